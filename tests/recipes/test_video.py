import dataclasses
import itertools

import numpy as np
import pytest

import feedline as fl
from feedline.recipes import video
from tests.support.clips import clip
from tests.support.messages import sequence_example
from tests.support.records import write_records

CONFIG = """
# The settings that the recipe reads, in the published layout.
[lstm_object_detection.protos.lstm_model] { train_unroll_length: 4 eval_unroll_length: 2 DEPTH }
model { ssd { num_classes: 30  # Unused.
  image_resizer { fixed_shape_resizer { height: SIDE width: SIDE } } } }
train_config: { batch_size: 8 AUGMENTATIONS optimizer { learning_rate: 2e-3 } }
train_input_reader: { queue_capacity: 12 min_after_dequeue: 4 label_map_path: "ignored"
  external_input_reader { [lstm_object_detection.protos.GoogleInputReader.google_input_reader] {
    tf_record_video_input_reader: { input_path: "PATH" data_type: TF_SEQUENCE_EXAMPLE
                                    video_length: 4 } } } }
eval_input_reader: { tf_record_input_reader { input_path: "PATH" } }
"""
AUGMENTED = """data_augmentation_options { random_horizontal_flip { } }
    data_augmentation_options { ssd_random_crop { } }"""


def config_file(folder, side=256, depth="", augmentations=AUGMENTED):
    words = {"SIDE": side, "DEPTH": depth, "AUGMENTATIONS": augmentations, "PATH": folder / "clips"}
    text = CONFIG
    for word, value in words.items():
        text = text.replace(word, str(value))
    (folder / "pipeline.config").write_text(text)
    return folder / "pipeline.config"


def run(config):
    for output in video.build(config):
        yield output
        for name in "lstm_state_c", "lstm_state_h", "lstm_state_step":
            output["batch"].save_state(name, output["batch"].state(name) - 1)


@pytest.mark.parametrize(("side", "options"), [(256, ()), (320, ("lstm_state_depth: 320", ""))])
def test_the_published_configurations(tmp_path, side, options):
    write_records(tmp_path / "clips", [clip()] * 3)
    config = video.Config.read(config_file(tmp_path, side, *options))
    first, _ = itertools.islice(run(config), 2)
    assert first["batch"].state("lstm_state_h").shape == (8, side // 32, side // 32, side)
    assert first["batch"].state("lstm_state_step").tolist() == [1] * 8
    assert [(image.shape, image.dtype) for image in first["image"]] == [
        ((side, side, 3), "f4")
    ] * 32
    assert sum(map(len, first["groundtruth_boxes"])) > 24
    for entry, image in enumerate(first["image"]):
        for box, label in zip(
            first["groundtruth_boxes"][entry], first["groundtruth_classes"][entry], strict=True
        ):
            white = np.argwhere(image[..., 0] > 128)
            assert np.concatenate([white.min(0), white.max(0) + 1]) / side == pytest.approx(
                box, abs=0.03
            )
            assert label == 1 + entry // 8
    assert (len({image.tobytes() for image in first["image"][:8]}) > 1) == (not options)


@pytest.fixture
def small(tmp_path):
    sizes = {"video_length": 3, "height": 32, "width": 64, "unroll_length": 2, "batch_size": 2}
    return video.Config(
        input_path=tmp_path / "clips", **sizes, shuffle=False, num_epochs=1, max_boxes=2
    )


def test_short_batches_padded_frames_and_clips_without_boxes(small):
    write_records(small.input_path, [clip(3, 2), clip(3, 0), clip(3)])
    outputs = list(run(small))
    assert [list(map(len, o["groundtruth_boxes"])) for o in outputs] == [
        [2, 0, 2, 0],
        [2, 0, 0, 0],
        [1, 1],
        [1, 0],
    ]
    assert outputs[1]["mask"].tolist() == [True, True, False, False]
    assert [o["batch"].state("lstm_state_step")[0] for o in outputs] == [2, 1, 2, 1]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (clip(3, 3), r"3 items, more than Pad\(2\)"),
        (clip(4), "4 frames, not video_length"),
        (clip(3, **{"bbox/label/index": [[1], None, [1]]}), "step 1, key 'bbox/label/index' has 0"),
        (sequence_example({}, {}), "'image/encoded' is absent"),
    ],
    ids=range(4),
)
def test_bad_clips(small, record, message):
    write_records(small.input_path, [record])
    with pytest.raises(fl.DataError, match=f"clips, record 0 .*{message}"):
        list(run(small))


def test_boxes_are_cut_only_on_request(small):
    write_records(small.input_path, [clip(3, 3)])
    assert (
        len(next(run(dataclasses.replace(small, overflow="truncate")))["groundtruth_boxes"][0]) == 2
    )


def test_bad_configs(tmp_path):
    path = config_file(tmp_path)
    with pytest.raises(fl.ArgumentError, match=r"must be a video\.Config"):
        video.build({"input_path": "a"})
    with pytest.raises(fl.ArgumentError, match="must be the video reader"):
        video.Config.read(path, training=False)
    with pytest.raises(fl.ArgumentError, match="no input_path"):
        video.Config.read(path, input_path=[])
    with pytest.raises(fl.ArgumentError, match="random_rgb_to_gray"):
        video.Config.read(
            config_file(
                tmp_path, augmentations="data_augmentation_options { random_rgb_to_gray {} }"
            )
        )
