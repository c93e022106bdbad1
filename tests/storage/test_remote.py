"""Object stores and web servers, against a real S3 server."""

import contextlib
import json
import pickle
import shutil
import traceback
import uuid
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.support import s3
from tests.support.episodes import write_episodes
from tests.support.numbered import FIELDS, flat, numbers, rows_of, write_numbered
from tests.support.processes import run_script
from tests.support.records import flip_bit, unframed


@pytest.fixture
def store(proxy):
    with contextlib.closing(s3.client(proxy.target)) as client:
        yield client


@pytest.fixture
def upload(store):
    def upload(folder, bucket="private", prefix=None):
        prefix = prefix or uuid.uuid4().hex
        for path in filter(Path.is_file, folder.rglob("*")):
            store.put_object(
                Bucket=bucket, Key=f"{prefix}/{path.relative_to(folder)}", Body=path.read_bytes()
            )
        return f"s3://{bucket}/{prefix}"

    return upload


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_form_of_source(tmp_path, upload, compression):
    with fl.Writer(tmp_path / "a/b c/t@3", compression=compression) as writer:
        writer.write_batch({"n": np.arange(90)})
    (tmp_path / "a/b c/_SUCCESS").touch()
    (tmp_path / "a/b c/u-empty").touch()
    write_numbered(tmp_path / "a/.staging", 3)
    url, expected = upload(tmp_path), rows_of(tmp_path / "a/b c")
    for source in "a/b c", "a//b c/", "a/*/*", "a/b c/t@3", "a/*/t-?????-of-*", "**/t-*":
        assert rows_of(f"{url}/{source}") == expected
    assert sorted(
        rows_of([f"{url}/a/b c/t-00000-of-00003", tmp_path / "a/b c/t-0000[12]*"])
    ) == list(range(90))
    assert list(fl.read_records(f"{url}/a/b c")) == list(fl.read_records(tmp_path / "a/b c"))


def test_a_listing_of_several_pages(tmp_path, upload):
    assert rows_of(upload(write_numbered(tmp_path, 1010, shards=1010))) == list(range(1010))


def test_the_other_schemes(tmp_path, upload, proxy, store, monkeypatch):
    key = upload(write_numbered(tmp_path, 50, shards=1), "public")[5:]
    here = f"http://127.0.0.1:{proxy.port}"
    for name, value in {
        "GOOGLE_BASE_URL": here,
        "AZURE_STORAGE_ENDPOINT": here,
        "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
        "GOOGLE_SKIP_SIGNATURE": "true",
        "AZURE_SKIP_SIGNATURE": "true",
    }.items():
        monkeypatch.setenv(name, value)
    for url in f"gs://{key}/part-*", f"az://{key}/part-0000", f"{here}/{key}/part-0000":
        assert rows_of(url) == list(range(50))
    with pytest.raises(fl.Error, match="web server has no folders"):
        fl.open(f"{here}/{key}/part-*")


def test_a_profile_or_no_credentials_at_all(tmp_path, upload, monkeypatch):
    public, private = (upload(write_numbered(tmp_path / "d", 9), b) for b in ("public", "private"))
    for name in s3.KEYS:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    assert len(rows_of(public)) == 9
    with pytest.raises(fl.Error, match=f"{private}: access is denied"):
        fl.open(private)
    (tmp_path / "keys").write_text(
        "[own]\n" + "".join(f"{k.lower()} = {v}\n" for k, v in s3.KEYS.items())
    )
    monkeypatch.setenv("AWS_PROFILE", "own")
    assert len(rows_of(private)) == 9


def test_no_signature_shows_anywhere(tmp_path, upload, proxy, cache):
    key = upload(write_numbered(tmp_path, 50, shards=1)).split("/", 3)[3] + "/part-0000"
    with contextlib.closing(s3.client(proxy.port)) as client:
        url = client.generate_presigned_url("get_object", {"Bucket": "private", "Key": key})
    dataset = fl.open(url, FIELDS | {"at": fl.Location()})
    shown = [dataset[3], dataset, fl.Loader(dataset, 4).state_dict(), *cache.rglob("*")]
    with pytest.raises(fl.Error, match="part-0000: access is denied") as caught:
        fl.open(url.replace("Signature=", "Signature=0"))
    shown += traceback.format_exception(caught.value, limit=0)
    assert dataset[3]["n"] == 3
    assert [word for word in ("Signature", "dummy-key") if word in str(shown)] == []


@pytest.mark.parametrize(("padding", "count"), [(400, 60_000), (100_000, 240)])
@pytest.mark.parametrize("world_size", [1, 3])
def test_a_shuffled_epoch_fetches_the_data_once_in_few_requests(
    tmp_path, upload, proxy, padding, count, world_size, monkeypatch
):
    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")
    dataset = fl.open(upload(write_numbered(tmp_path, count, padding=padding)), FIELDS)
    size, rows = sum(path.stat().st_size for path in tmp_path.iterdir()), []
    proxy.sizes.clear()
    for rank in range(world_size):
        options = {"shuffle": True, "shuffle_pool": "12MiB", "shard": (rank, world_size)}
        rows += flat(numbers(fl.Loader(dataset, 20, **options)))
    assert sorted(rows) == list(range(count)) != rows
    assert sum(proxy.sizes) <= 1.2 * size


def test_neighbouring_blocks_come_in_one_request(tmp_path, upload, proxy, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")
    dataset = fl.open(upload(write_numbered(tmp_path, 60_000, padding=400)), FIELDS)
    proxy.sizes.clear()
    assert len(flat(numbers(fl.Loader(dataset, 64, shuffle=True)))) == 60_000
    assert len(proxy.sizes) < 12


def test_faults_change_no_batch_and_a_state_moves_between_disk_and_store(
    tmp_path, upload, proxy, monkeypatch
):
    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "1")
    url = upload(write_numbered(tmp_path, 40_000, padding=400))

    def loader(source):
        return fl.Loader(fl.open(source, FIELDS), 100, shuffle=True, shuffle_pool="4MiB")

    start, expected = loader(url).state_dict(), numbers(loader(url))
    proxy.rate, proxy.faults = 0.05, ["busy", "drop", "cut", "stall"]
    assert numbers(loader(url)) == expected
    assert len(proxy.met) > 5
    (local := loader(tmp_path)).load_state_dict(json.loads(json.dumps(start)))
    assert numbers(local) == expected


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("busy", "503"),
        ("drop", "cannot be reached"),
        ("cut", "cut short"),
        ("stall", "stalls"),
        ("whole", "ignores"),
    ],
)
def test_a_lasting_fault_is_an_error_even_when_damage_is_skipped(
    tmp_path, upload, proxy, monkeypatch, fault, words
):
    url = upload(write_numbered(tmp_path, 12_000, padding=400, shards=1), "public").replace(
        "s3:/", f"http://127.0.0.1:{proxy.port}"
    )
    dataset = fl.open(f"{url}/part-0000", FIELDS, on_error="skip")
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "0.1")
    proxy.rate, proxy.faults = 1, [fault]
    with pytest.raises(fl.Error, match=f"{url}/part-0000: .*{words}"):
        list(fl.Loader(dataset, 100))


def test_what_is_missing_or_denied(proxy, monkeypatch):
    for url in "s3://nowhere/train", "s3://nowhere/train-*", "s3://private/nothing":
        with pytest.raises(FileNotFoundError, match=url[:12]):
            fl.open(url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistaken")
    with pytest.raises(fl.Error, match=r"s3://private/x.*access is denied"):
        fl.open("s3://private/x")


@pytest.mark.parametrize("count", [100, 500])
def test_an_object_that_changed(tmp_path, upload, count):
    dataset = fl.open(url := upload(write_numbered(tmp_path, 500, padding=400, shards=1)), FIELDS)
    upload(write_numbered(tmp_path, count, padding=404, shards=1), prefix=url.split("/")[-1])
    with pytest.raises(fl.Error, match="changed after it was opened"):
        dataset[499]
    assert rows_of(url) == list(range(count))


def test_an_index_is_built_once_and_shared(tmp_path, upload, proxy, cache):
    url = upload(write_numbered(tmp_path, 30_000, padding=400))
    fields = fl.open(url, index=f"{url}/index").fields
    shutil.rmtree(cache)
    proxy.sizes.clear()
    assert repr(fl.open(url, index=f"{url}/index").fields) == repr(fields)
    assert sum(proxy.sizes) < 20_000


def test_records_larger_than_a_request_and_damage(tmp_path, upload):
    write_numbered(tmp_path, 3, padding=9_000_000, shards=1)
    assert rows_of(upload(tmp_path)) == [0, 1, 2]
    flip_bit(tmp_path / "part-0000", (tmp_path / "part-0000").stat().st_size // 3 + 1)
    with pytest.raises(fl.DataError, match=r"s3://.*record 1 "):
        fl.open(url := upload(tmp_path))
    assert rows_of(url, on_error="skip") == [0, 2]


def test_tfds_folders_and_windows(tmp_path, upload, cache):
    every = Path(__file__).parents[1] / "datasets/tfds/every"
    ours, theirs = (fl.open(s, split="train[2:]+test") for s in (upload(every), every))
    assert [repr(row) for row in ours] == [repr(row) for row in theirs]
    random = np.random.default_rng(0)
    frames = [[random.bytes(20_000) for _ in range(10)] for _ in range(4)]
    with fl.Writer(tmp_path / "large/episodes") as writer:
        for episode in frames:
            writer.write({"frame": episode})
    url, fields = upload(tmp_path / "large"), {"frame": fl.Steps(fl.Fixed("bytes"))}
    for _ in range(2):
        steps = fl.open(url, fields, index=f"{url}/index").windows()
        assert [frame for batch in fl.Loader(steps, 8) for frame in batch["frame"]] == flat(frames)
        shutil.rmtree(cache)
    write_episodes(tmp_path / "rlds")
    assert len(fl.open(upload(tmp_path / "rlds")).windows()) == len(
        fl.open(tmp_path / "rlds").windows()
    )


def test_the_writer(store, cache):
    url, payloads = f"s3://private/{uuid.uuid4().hex}/out", [bytes([n]) * 100 for n in range(9)]
    with pytest.raises(ZeroDivisionError), fl.Writer(url) as writer:
        writer.write({"n": 1 / 0})
    with pytest.raises(FileNotFoundError):
        fl.open(url)
    with fl.Writer(f"{url}@1") as writer:
        for payload in payloads:
            writer.write(payload)
    assert (
        unframed(
            store.get_object(Bucket="private", Key=f"{url[13:]}-00000-of-00001")["Body"].read()
        )
        == payloads
    )
    write = fl.Writer(url)  # It is large enough to go in parts.
    with write:
        write.write_batch({"n": np.arange(40), "padding": np.ones((40, 250_000), "f4")})
    assert rows_of(url) == list(range(40))
    assert list((cache / "uploads").iterdir()) == []


def test_pickling_and_fork(tmp_path, upload):
    url = upload(write_numbered(tmp_path, 100))
    assert pickle.loads(pickle.dumps(fl.open(url)))[7]["n"] == 7
    script = """
        import os
        dataset = fl.open(sys.argv[1])
        print(dataset[1]["n"], flush=True)
        child = os.fork()
        child and os.wait()
        print(dataset[99]["n"], flush=True)
        child or os._exit(0)
    """
    assert run_script(script, url).split() == ["1", "99", "99"]


def test_web_files_with_one_name_size_and_time_are_told_apart(tmp_path, upload, proxy):
    for name, n in ("a", 1), ("b", 2):
        with fl.Writer(tmp_path / name / "part", compression="gzip") as writer:
            writer.write({"n": n})
    url = upload(tmp_path, "public").replace("s3:/", f"http://127.0.0.1:{proxy.port}")
    proxy.hidden = ["etag", "last-modified"]
    assert rows_of([f"{url}/a/part", f"{url}/b/part"]) == [1, 2]


def test_stats_count_what_is_downloaded(tmp_path, upload):
    url = upload(write_numbered(tmp_path, 300, padding=1000))
    list(loader := fl.Loader(fl.open(url, FIELDS), 64, shuffle=True))
    assert loader.stats()["bytes_read"] == sum(path.stat().st_size for path in tmp_path.iterdir())
