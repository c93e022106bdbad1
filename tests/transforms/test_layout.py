"""Random crops, the order of axes, and pictures whose axes a function has changed."""

import numpy as np
import pytest

import feedline as fl
from tests.support.pictures import dataset_of, encode, one_batch, scenery

FRAMES = np.stack([scenery(12, 17, seed) for seed in range(3)])


@pytest.fixture
def clips(tmp_path):
    row = {
        "image": encode(FRAMES[0]),
        "clip": list(map(encode, FRAMES)),
        "mask": encode(FRAMES[0, ..., 0]),
    }
    shape = FRAMES.shape[1:]
    fields = {
        "image": fl.Image(shape=shape),
        "clip": fl.Steps(fl.Image(shape=shape)),
        "mask": fl.Mask(),
    }
    return dataset_of(tmp_path, [row] * 300, fields)


@pytest.mark.parametrize("padding", [0, 2])
def test_a_random_crop_is_one_window_on_the_padded_pictures_and_takes_every_place(clips, padding):
    size = 10 + padding, 15 + padding
    crop = fl.RandomCrop(size, padding=padding, fill=7, mask_fill=255, on=["image", "clip", "mask"])
    batch, border = one_batch(clips.map(crop)), [(padding, padding)] * 2 + [(0, 0)]
    frames = np.pad(FRAMES, [(0, 0), *border], constant_values=7)
    mask = np.pad(FRAMES[0, ..., :1], border, constant_values=255)
    windows = {
        frames[0, y : y + size[0], x : x + size[1]].tobytes(): np.s_[
            y : y + size[0], x : x + size[1]
        ]
        for y, x in np.ndindex(3 + padding, 3 + padding)
    }
    assert {image.tobytes() for image in batch["image"]} == windows.keys()
    for row, image in enumerate(batch["image"]):
        window = windows[image.tobytes()]
        assert np.array_equal(batch["clip"][row], frames[:, *window])
        assert np.array_equal(batch["mask"][row], mask[window])


def test_a_picture_smaller_than_its_random_crop_is_an_error(clips):
    with pytest.raises(fl.DataError, match=r"record 0.*\(14, 19\) is too small for RandomCrop"):
        clips.map(fl.RandomCrop(15, padding=1, on="image"))[0]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_channels_first_is_the_transpose(clips, dtype):
    typed = clips[:5].map(fl.Resize((12, 17), mode="legacy", dtype=dtype, on=["image", "clip"]))
    moved = typed.map(fl.ChannelsFirst(on=["image", "clip", "mask"]))
    batch, expected = one_batch(moved), FRAMES.transpose(0, 3, 1, 2).astype(dtype)
    np.testing.assert_array_equal(batch["image"][4], expected[0], strict=True)
    np.testing.assert_array_equal(batch["clip"][4], expected, strict=True)
    assert np.array_equal(batch["mask"][4], expected[0, :1])
    assert batch["image"].flags.c_contiguous
    assert fl.preview(moved, 2).tobytes() == fl.preview(typed, 2).tobytes()


@pytest.mark.parametrize(
    "move",
    [fl.ChannelsFirst(on="image"), lambda b: b | {"image": b["image"].transpose(0, 3, 1, 2)}],
)
def test_no_transform_works_on_the_wrong_axes_after_the_channels_have_moved(clips, move):
    with pytest.raises(fl.ArgumentError, match=r"'image' has its channels first.*ChannelsFirst"):
        clips.map(move, fl.RandomFlip(on="image"))[0]


@pytest.mark.parametrize("part", [np.s_[:, 1], np.s_[:, :1], np.s_[..., 0], np.s_[:, 1, ..., 0]])
def test_a_flip_mirrors_the_width_whichever_axis_a_function_has_dropped(clips, part):
    windows = clips[:1].windows({"clip": range(3)})[:1]
    dataset = windows.map(lambda b: b | {"clip": b["clip"][part]}, fl.RandomFlip(1, on="clip"))
    assert np.array_equal(one_batch(dataset)["clip"], FRAMES[None, :, :, ::-1][part])
