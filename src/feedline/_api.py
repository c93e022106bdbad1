"""Every public name."""

from feedline.core.errors import DataError, Error, RowError
from feedline.core.ragged import RaggedArray
from feedline.core.sparse import SparseArray
from feedline.datasets.dataset import Dataset, concat, from_arrays
from feedline.datasets.opening import open, parse
from feedline.fields.arrays import Fixed, Ragged, Raw
from feedline.fields.base import Columns, Field, KeySpec
from feedline.fields.record import Location, Payload, RowId
from feedline.fields.sparse import Sparse
from feedline.fields.steps import Steps
from feedline.loader.loader import Loader
from feedline.tfrecord.stream import read_records
from feedline.transforms.draws import Draws
from feedline.writing.writer import Writer

__all__ = [
    "Columns",
    "DataError",
    "Dataset",
    "Draws",
    "Error",
    "Field",
    "Fixed",
    "KeySpec",
    "Loader",
    "Location",
    "Payload",
    "Ragged",
    "RaggedArray",
    "Raw",
    "RowError",
    "RowId",
    "Sparse",
    "SparseArray",
    "Steps",
    "Writer",
    "concat",
    "from_arrays",
    "open",
    "parse",
    "read_records",
]
