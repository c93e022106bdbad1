import gzip
import itertools
import random
import struct

import numpy as np
import pytest

import feedline as fl
from feedline.recipes import digits
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.pictures import encode, pillow


def normalised(images):
    return (images * np.float32(1 / 255) - np.float32(0.5)) * np.float32(2)


def enlarged(images):
    """TensorFlow's legacy resize from 28 to 32: along x, and then along y."""
    at = np.arange(32, dtype=np.float32) * np.float32(28 / 32)
    low, high = np.floor(at).astype(int), np.ceil(at).astype(int).clip(0, 27)
    for _ in range(2):
        images = (images[..., low] + (images[..., high] - images[..., low]) * (at % 1)).swapaxes(
            1, 2
        )
    return images[..., None].repeat(3, 3)


def write_idx(folder, stem, images, labels):
    for kind, array in ("images-idx3", images), ("labels-idx1", labels):
        header = struct.pack(f">{1 + array.ndim}I", 2048 + array.ndim, *array.shape)
        (folder / f"{stem}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))


def assert_provides(name, folder, images, labels):
    found, targets = next(iter(digits.provide_batch(name, "test", folder, len(images))))
    assert (found.dtype, found.shape[1:]) == (np.float32, (32, 32, 3))
    ours = zip(
        map(np.ndarray.tobytes, found), map(np.ndarray.tobytes, targets["classes"]), strict=True
    )
    expected = zip(images, np.eye(10, dtype=np.float32)[labels], strict=True)
    assert sorted(ours) == sorted((image.tobytes(), label.tobytes()) for image, label in expected)


@pytest.fixture
def noise(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 28, 28), np.uint8)
    write_idx(tmp_path, "t10k", images, labels := np.arange(30, dtype=np.uint8) % 10)
    return images, labels


@pytest.fixture(scope="module")
def mnist():
    images, labels = (gzip.decompress(p.read_bytes()) for p in sorted((CORPUS / "mnist").iterdir()))
    return np.frombuffer(images[16:], np.uint8).reshape(-1, 28, 28), np.frombuffer(
        labels[8:], np.uint8
    )


def test_conversion_description_and_endless_batches(tmp_path, noise):
    assert digits.convert_mnist(tmp_path) == {"test": 30}
    dataset = digits.get_dataset("mnist", "test", tmp_path)
    assert (dataset.num_samples, dataset.num_classes, dataset.labels_to_names[6]) == (30, 10, "six")
    assert np.array_equal(dataset[7]["image"], noise[0][7, ..., None])
    assert_provides("mnist", tmp_path, enlarged(normalised(noise[0])), noise[1])
    batches = itertools.islice(digits.provide_batch("mnist", "test", tmp_path, 8), 10)
    assert [len(images) for images, _ in batches] == [8] * 10


def test_raw_records_under_another_pattern_and_a_digit_with_no_label(tmp_path):
    with fl.Writer(tmp_path / "my-train-0") as writer:
        writer.write({"image/encoded": bytes(range(28)) * 28, "image/class/label": 4})
        writer.write({"image/encoded": bytes(784)})
    dataset = digits.get_dataset("mnist", "train", tmp_path, "my-%s-*")
    assert (dataset[0]["image"][3, 5, 0], dataset[0]["label"], dataset.labels_to_names) == (
        5,
        4,
        None,
    )
    with pytest.raises(fl.DataError, match=r"record 1 .*'image/class/label' is absent"):
        dataset[1]


@pytest.mark.parametrize(("name", "split"), [("svhn", "train"), ("mnist", "valid")])
def test_unknown_names(tmp_path, name, split):
    with pytest.raises(ValueError, match="Choose one of"):
        digits.get_dataset(name, split, tmp_path)


def test_bad_idx_files_write_nothing(tmp_path, noise):
    write_idx(tmp_path, "train", noise[0], noise[1][:-1])
    with pytest.raises(fl.DataError, match="29 labels"):
        digits.convert_mnist(tmp_path, tmp_path / "out")
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"<html>"))
    with pytest.raises(fl.DataError, match="no whole IDX file"):
        digits.convert_mnist(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_validation_split_is_the_same_everywhere(tmp_path):
    (folder := tmp_path / "mnist_m/mnist_m_train").mkdir(parents=True)
    order = list(range(1010))
    for n in reversed(order):
        (folder / f"{n:05}.png").write_bytes(encode(np.full((32, 32, 3), n % 256, np.uint8)))
    listing = folder.with_name("mnist_m_train_labels.txt")
    listing.write_text("".join(f"{n:05}.png {n % 10}\r\n" for n in order))
    assert digits.convert_mnist_m(tmp_path) == {"train": 10, "valid": 1000}
    random.Random(0).shuffle(order)
    rows = digits.get_dataset("mnist_m", "train", tmp_path)
    assert [(r["image"][0, 0, 0], r["label"]) for r in rows] == [
        (n % 256, n % 10) for n in order[1000:]
    ]
    listing.write_text("00000.png 0\n")
    with pytest.raises(fl.DataError, match=r"00001\.png' has no label"):
        digits.convert_mnist_m(tmp_path)


@needs_corpus
def test_real_digits_bit_for_bit(tmp_path, mnist):
    assert digits.convert_mnist(CORPUS / "mnist", tmp_path) == {"test": 10_000}
    assert_provides("mnist", tmp_path, enlarged(normalised(mnist[0])), mnist[1])
    assert digits.convert_mnist_m(CORPUS, tmp_path) == {"test": 100}
    names, labels = np.loadtxt(CORPUS / "mnist_m/mnist_m_test_labels.txt", str).T
    images = np.stack([pillow((CORPUS / "mnist_m/mnist_m_test" / n).read_bytes()) for n in names])
    assert_provides("mnist_m", tmp_path, normalised(images), labels.astype(int))


@needs_corpus
def test_a_small_model_learns_real_digits(tmp_path, mnist):
    write_idx(tmp_path, "train", mnist[0][:8000], mnist[1][:8000])
    write_idx(tmp_path, "t10k", mnist[0][8000:], mnist[1][8000:])
    digits.convert_mnist(tmp_path)
    weights = np.zeros((1024, 10), np.float32)

    def inputs(images):
        return images[..., 0].reshape(-1, 1024) + 1

    for images, targets in itertools.islice(
        digits.provide_batch("mnist", "train", tmp_path, 64), 1000
    ):
        chances = np.exp(inputs(images) @ weights)
        weights -= (
            0.0005
            * inputs(images).T
            @ (chances / chances.sum(1, keepdims=True) - targets["classes"])
        )
    images, targets = next(iter(digits.provide_batch("mnist", "test", tmp_path, 2000)))
    assert np.mean((inputs(images) @ weights).argmax(1) == targets["classes"].argmax(1)) > 0.9
