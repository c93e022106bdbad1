"""Every public name."""

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.sparse import SparseArray
from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError, DataError, Error, RowError
from feedline.datasets.assembling import concat, from_arrays, mix
from feedline.datasets.dataset import Dataset
from feedline.datasets.opening import open, parse
from feedline.datasets.stored.wrappers import PerSequence
from feedline.datasets.tfds.info import TfdsInfo, read_tfds
from feedline.datasets.views.windows import Future
from feedline.fields.arrays import Fixed, Ragged, Raw
from feedline.fields.audio import Audio
from feedline.fields.base import Columns, Field, KeySpec
from feedline.fields.first_of import FirstOf
from feedline.fields.label_files import read_labels
from feedline.fields.lookup import Hash, Lookup
from feedline.fields.objects import Boxes, Keypoints
from feedline.fields.pictures import Image, Mask
from feedline.fields.record import Location, Payload, RowId
from feedline.fields.sparse import Sparse
from feedline.fields.steps import Steps
from feedline.fields.tensor import Tensor
from feedline.fields.video import Video
from feedline.formats.protos.text_format import read_pbtxt
from feedline.formats.tfrecord.stream import read_records
from feedline.inspection.preview import preview
from feedline.integrations.adapters import for_jax, for_keras, for_torch
from feedline.loader.loader import Loader
from feedline.planning.buckets import Buckets
from feedline.planning.segments import Segments
from feedline.state.carried import CarriedState
from feedline.state.queueing import SequenceBatch, batch_sequences_with_states
from feedline.transforms.affine import RandomAffine
from feedline.transforms.base import Transform
from feedline.transforms.channels import ChannelsFirst
from feedline.transforms.choices import OneOf, RandomApply
from feedline.transforms.clips import RandomClip
from feedline.transforms.colour import ColorJitter, GaussianBlur, Grayscale, Solarize, ToRGB
from feedline.transforms.crops import CenterCrop, RandomCrop
from feedline.transforms.cross import Cross
from feedline.transforms.draws import Draws
from feedline.transforms.erasing import RandomErasing
from feedline.transforms.flips import RandomFlip, RandomRot90
from feedline.transforms.framing import Letterbox, PadTo
from feedline.transforms.geometric import Geometric
from feedline.transforms.mixup import CutMix, Mixup
from feedline.transforms.naming import RandomChoice
from feedline.transforms.normalize import Normalize
from feedline.transforms.objects import CropMasks, FilterObjects
from feedline.transforms.one_hot import OneHot
from feedline.transforms.pad import Pad
from feedline.transforms.policies import RandAugment, TrivialAugment
from feedline.transforms.resizing import RandomResizedCrop, Resize, ScaleJitter
from feedline.transforms.rotation import RandomRotate
from feedline.transforms.scene import Scene
from feedline.transforms.spec_augment import SpecAugment
from feedline.transforms.spectrogram import Spectrogram
from feedline.transforms.ssd_crop import SSDRandomCrop
from feedline.transforms.standardize import Standardize
from feedline.transforms.views import Views
from feedline.writing.writer import Writer

__all__ = [
    "ArgumentError",
    "Audio",
    "Boxes",
    "Buckets",
    "CarriedState",
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Columns",
    "CropMasks",
    "Cross",
    "CutMix",
    "DataError",
    "Dataset",
    "Draws",
    "Error",
    "Field",
    "FilterObjects",
    "FirstOf",
    "Fixed",
    "Future",
    "GaussianBlur",
    "Geometric",
    "Grayscale",
    "Hash",
    "Image",
    "KeySpec",
    "Keypoints",
    "Letterbox",
    "Loader",
    "Location",
    "Lookup",
    "Mask",
    "Mixup",
    "Normalize",
    "OneHot",
    "OneOf",
    "Pad",
    "PadTo",
    "Payload",
    "PerSequence",
    "Ragged",
    "RaggedArray",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomClip",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "RandomRot90",
    "RandomRotate",
    "Raw",
    "Resize",
    "RowError",
    "RowId",
    "SSDRandomCrop",
    "ScaleJitter",
    "Scene",
    "Segments",
    "SequenceBatch",
    "Solarize",
    "Sparse",
    "SparseArray",
    "Spec",
    "SpecAugment",
    "Spectrogram",
    "Standardize",
    "Steps",
    "Tensor",
    "TfdsInfo",
    "ToRGB",
    "Transform",
    "TrivialAugment",
    "Video",
    "Views",
    "Writer",
    "batch_sequences_with_states",
    "concat",
    "for_jax",
    "for_keras",
    "for_torch",
    "from_arrays",
    "mix",
    "open",
    "parse",
    "preview",
    "read_labels",
    "read_pbtxt",
    "read_records",
    "read_tfds",
]
