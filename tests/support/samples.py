"""Tiny stand-ins for the data sets that examples in docstrings name."""

import importlib.util
import json
import struct

import numpy as np

import feedline as fl
from tests.support.clips import clip
from tests.support.episodes import write_episodes
from tests.support.pictures import encode, scenery
from tests.support.records import write_records
from tests.support.rlds import write_rlds

CONFIG = """
model { ssd { image_resizer { fixed_shape_resizer { height: 32 width: 32 } } } }
lstm_model { train_unroll_length: 2 }
train_input_reader { external_input_reader { google_input_reader {
  tf_record_video_input_reader { input_path: "clips/train" video_length: 4 }
} } }
"""


def write_samples(folder):
    jpeg = encode(scenery(180, 320), "JPEG")
    box = {"ymin": 0.1, "xmin": 0.2, "ymax": 0.8, "xmax": 0.7}
    objects = {"bbox": box, "class/label": 1, "mask": encode(np.ones((180, 320), "uint8"))}
    plane = np.zeros((8, 8), "int32").tobytes()
    rows = {
        "imagenet": {"image": jpeg, "label": 1},
        "coco": {"image": {"encoded": jpeg, "source_id": "1", "object": objects}},
        "kinetics": {"image/encoded": [jpeg] * 2, "clip/label/index": 1},
        "glyphs": {"patch": np.ones((18, 15)), "height": 18, "width": 15, "label": 1},
        "scans": {"train": {"image": plane, "label": plane, "id": "1"}},
    }
    if importlib.util.find_spec("av"):
        from tests.support.videos import video

        rows["videos"] = {"mp4": video(frames=6)}
    for name, row in rows.items():
        with fl.Writer(folder / name / "train") as writer:
            for _ in range(3):
                writer.write(row)
    write_records(folder / "clips/train", [clip()])
    (folder / "clips/pipeline.config").write_text(CONFIG)
    write_episodes(folder / "tfds/bridge", count=1)
    _write_flowers(folder / "tfds/flowers")
    _write_droid(folder / "tfds/droid", jpeg)
    _write_digits(folder)


def _write_flowers(folder):
    with fl.Writer(folder / "flowers-train.tfrecord", shards=1) as writer:
        writer.write_batch({"label": np.arange(4) % 2})
    features = {"featuresDict": {"features": {"label": {"classLabel": {"numClasses": 2}}}}}
    splits = [{"name": "train", "shardLengths": [4]}]
    info = {"name": "flowers", "version": "1.0.0", "splits": splits}
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "label.labels.txt").write_text("daisy\nrose\n")


def _write_droid(folder, jpeg):
    arm = {"joint_position": np.zeros((2, 7), "f4"), "gripper_position": np.zeros((2, 1), "f4")}
    cameras = "exterior_image_1_left", "exterior_image_2_left", "wrist_image_left"
    steps = {f"language_instruction{end}": [b"Wave"] * 2 for end in ("", "_2", "_3")}
    steps |= {"observation": arm | dict.fromkeys(cameras, [jpeg] * 2), "action_dict": arm}
    about = {"recording_folderpath": "videos/0", "file_path": "success/0"}
    write_rlds(folder, [{"steps": steps, "episode_metadata": about}])


def _write_digits(folder):
    files = {
        "mnist/train-images-idx3-ubyte": struct.pack(">4I", 2051, 2, 28, 28) + bytes(2 * 28 * 28),
        "mnist/train-labels-idx1-ubyte": struct.pack(">2I", 2049, 2) + bytes(2),
        "mnist_m/mnist_m_test/0.png": encode(scenery(32, 32)),
        "mnist_m/mnist_m_test_labels.txt": b"0.png 7\n",
    }
    for name, content in files.items():
        (path := folder / "downloads" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    fl.recipes.digits.convert_mnist(folder / "downloads/mnist", folder / "digits")
