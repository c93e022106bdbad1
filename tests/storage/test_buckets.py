"""Buckets that may not be listed, are in another region, or are used after a fork."""

import gzip
from pathlib import Path

import pytest

import feedline as fl
from tests.support import s3
from tests.support.numbered import rows_of
from tests.support.processes import run_script

ALL = list(range(300))
TFDS = Path(__file__).parents[1] / "datasets/tfds/every/1.10.0"


@pytest.fixture
def locked(cloud, monkeypatch):
    """A bucket that denies listings, missing keys, and the keys in `forbidden`."""

    def guard(request):
        if request.key in cloud.forbidden or not (
            request.key in cloud.files or cloud.lists(request)
        ):
            request.refuse(403, "AccessDenied")

    cloud.before, cloud.forbidden, cloud.lists = guard, [], lambda request: False
    cloud.files = {f"t-0000{n}-of-00002": cloud.files[f"part-000{n}"] for n in (0, 1)}
    cloud.hold(TFDS, "set/")
    for name, value in s3.KEYS.items():
        monkeypatch.setenv(name, value)
    return cloud


@pytest.mark.parametrize("root", ["s3://bucket", "gs://bucket", None])
def test_shards_where_missing_keys_are_denied(locked, root):
    url = f"{root or locked.url}/t@2"
    assert rows_of(url) == rows_of([url]) == ALL
    locked.forbidden = ["t-00001-of-00002"]
    with pytest.raises(fl.Error, match="t-00001-of-00002: access is denied, or it is missing"):
        fl.open(url, on_error="skip")


@pytest.mark.parametrize("path", ["t-*", "none", "none/"])
def test_what_needs_a_listing_is_denied(locked, path):
    with pytest.raises(fl.Error, match="access is denied"):
        fl.open(f"s3://bucket/{path}", on_error="skip")


@pytest.mark.parametrize("folder", ["s3://bucket/set", "s3://bucket/set/", "{}/set/"])
def test_tfds_where_missing_keys_are_denied(locked, caplog, folder):
    url, expected = folder.format(locked.url), fl.open(TFDS, split="train")
    assert list(map(repr, fl.open(url, split="train"))) == list(map(repr, expected))
    labels = [key for key in locked.files if key.endswith(".labels.txt")]
    locked.forbidden = labels
    assert len(fl.open(url, split="train")) == len(expected)
    assert f"{labels[0]} is missing, or access to it is denied" in caplog.text
    locked.forbidden = [next(key for key in locked.files if "train.tfrecord" in key)]
    with pytest.raises(fl.Error, match=f"{locked.forbidden[0]}: access is denied"):
        fl.open(url, split="train", on_error="skip")


def test_a_listing_tells_a_denial_from_absence(locked):
    locked.lists = lambda request: "list-type" in request.query
    assert len(fl.open("s3://bucket/set", split="train")) == len(fl.open(TFDS, split="train"))
    locked.forbidden = ["set/features.json"]
    with pytest.raises(fl.Error, match=r"features\.json: access is denied"):
        fl.open("s3://bucket/set", split="train")


def test_wrong_keys_are_not_taken_for_a_missing_file(locked):
    guard = locked.before
    wrong = "set/features.json"
    locked.before = lambda r: r.refuse(403, "InvalidAccessKeyId") if r.key == wrong else guard(r)
    with pytest.raises(fl.Error, match="denied to these credentials"):
        fl.open("s3://bucket/set/", split="train")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_metadata_without_ranges(cloud, scheme):
    def transcode(request):
        if request.key.endswith((".json", ".txt")) and (data := cloud.files.get(request.key)):
            if scheme == "s3":
                request.reply(200, data)
            elif request.headers["Accept-Encoding"] == "gzip":
                request.reply(200, gzip.compress(data), {"Content-Encoding": "gzip"})
            else:
                request.reply(200, data, {"Content-Length": None})

    cloud.hold(TFDS, "set/")
    cloud.before = transcode
    assert repr(fl.read_tfds(f"{scheme}://bucket/set/").fields) == repr(fl.read_tfds(TFDS).fields)


@pytest.mark.parametrize("told", ["header", "body"])
def test_the_region_is_found(cloud, monkeypatch, told):
    def guard(request):
        if "/eu-west-3/s3/" in request.headers.get("Authorization", ""):
            return
        if told == "header":
            request.reply(301, "", {"x-amz-bucket-region": "eu-west-3"})
        else:
            request.refuse(400, "AuthorizationHeaderMalformed", "<Region>eu-west-3</Region>")

    cloud.before = guard
    for name, value in s3.KEYS.items():
        monkeypatch.setenv(name, value)
    assert rows_of("s3://bucket/part-*") == ALL


def test_a_forked_child_falls_back_on_a_helper_process(cloud, monkeypatch):
    """In the second child, loading obstore again gives the same module, whose threads are gone."""
    script = """
        import importlib, os, threading
        from feedline.storage import relay, stores
        os.environ["FEEDLINE_NETWORK_TIMEOUT"] = "6"
        list(fl.read_records("s3://bucket/part-0000"))
        for name in "copy", "helper":
            if not (child := os.fork()):
                if name == "helper":
                    stores._second_copy = lambda: importlib.import_module("obstore.store")
                with fl.Writer(f"s3://bucket/{name}") as writer:
                    writer.write(b"x" * 1_000_000)
                sizes = list(map(len, fl.read_records(f"s3://bucket/{name[:3]}*")))
                try:
                    list(fl.read_records("s3://bucket/none/"))
                except FileNotFoundError:
                    print(name, sizes, len(relay._helpers), flush=True)
                os._exit(0)
            os.wait()
    """
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert run_script(script).splitlines() == ["copy [1000000] 0", "helper [1000000] 1"]
