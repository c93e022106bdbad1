import numpy as np
import pytest

import feedline as fl
from feedline.recipes import segmentation

IMAGES = np.random.default_rng(0).random((10, 4, 4), np.float32)


def write(path, masks):
    with fl.Writer(path) as writer:
        for n, (image, mask) in enumerate(zip(IMAGES, masks, strict=True)):
            writer.write(
                {"train": {"image": image.tobytes(), "label": mask.tobytes(), "id": f"{n}"}}
            )
    return path


def test_epochs_run_together_with_one_short_batch(tmp_path):
    path = write(tmp_path / "a", np.int32(IMAGES > 0.5))
    batches = list(segmentation.make_loader(path, 4, batch_size=8, epochs=2))
    rows = [batch["id"].astype(int) for batch in batches]
    assert list(map(len, rows)) == [8, 8, 4]
    assert np.bincount(np.concatenate(rows)).tolist() == [2] * 10
    for batch, images in zip(batches, (IMAGES[own] for own in rows), strict=True):
        np.testing.assert_array_equal(batch["image"], images, strict=True)
        expected = np.stack([images <= 0.5, images > 0.5], -1).astype(np.float32)
        np.testing.assert_array_equal(batch["label"], expected, strict=True)


def test_testing_keeps_the_order(tmp_path):
    path = write(tmp_path / "a", np.int32(IMAGES > 0.5))
    (batch,) = segmentation.make_loader(path, 4, training=False, classes=None)
    np.testing.assert_array_equal(batch["label"], np.int32(IMAGES > 0.5), strict=True)


@pytest.mark.parametrize("masks", [np.int32(IMAGES > 0.5) * 255, np.float32(IMAGES > 0.5)])
def test_masks_of_another_kind_are_an_error(tmp_path, masks):
    with pytest.raises(fl.DataError, match=r"record 0 .*'train/label' holds the class"):
        list(segmentation.make_loader(write(tmp_path / "a", masks), 4, training=False))
