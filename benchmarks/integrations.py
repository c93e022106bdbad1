"""The tables of the adapters, object stores, Ray and `verify`: python -m benchmarks.integrations.

It needs the data of `python -m benchmarks`, the frameworks, and SeaweedFS.
"""

import argparse
import contextlib
import io
import itertools
import os
import shutil
import tempfile
import time
import unittest.mock
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

import feedline as fl
from benchmarks import with_feedline
from benchmarks.measure import drain, repeat
from benchmarks.tables import table
from benchmarks.workloads import RECORDS, WORKLOADS
from feedline.cli.main import main as command
from tests.support import s3

FOLDER = platformdirs.user_cache_path("feedline-benchmarks")
_PEER_ROWS = 30_000


def files_of(name):
    return sorted(map(str, (FOLDER / name).glob("*.tfrecord")))


def loader_of(name, files=None):
    return with_feedline.batches(name, files or files_of(name), WORKLOADS[name].batch_size)


def seconds(batches):
    return repeat(lambda: drain(batches))


def adapters():
    """An adapter's share of the lower of the bare loader's rate and its framework's own"""
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)  # The tabular integers need it.

    for name in "patches", "tabular", "jpeg":
        loader = loader_of(name)
        first = loader.batch_at(0)
        x = tuple(first)
        ways = {
            "torch": (
                fl.for_torch(loader),
                lambda batch: [torch.from_numpy(a) for a in batch.values()],
            ),
            "jax": (fl.for_jax(loader), jax.device_put),
            "keras": (KerasEpoch(fl.for_keras(loader, x)), tuple),
        }
        row = {"workload": name}
        for framework, (batches, accept) in ways.items():
            ready = seconds(Mapped(accept, [first] * len(loader)))
            row[framework] = max(seconds(loader), ready) / seconds(batches)
        yield row


class Mapped:
    def __init__(self, function, items):
        self.function, self.items = function, items

    def __iter__(self):
        return map(self.function, self.items)


class KerasEpoch:
    """The calls that Keras makes in an epoch."""

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        self.batches.on_epoch_begin()
        yield from map(self.batches.__getitem__, range(self.batches.num_batches))
        self.batches.on_epoch_end()


def stores():
    """MiB a second of a shuffled epoch from the S3 server, with 30 ms added to each request"""
    import obstore

    with (
        tempfile.TemporaryDirectory(dir=FOLDER) as folder,
        s3.s3_server(Path(folder)) as port,
        s3.proxy_process(port, 0.03) as slow,
    ):
        for name in "patches", "segmentation", "jpeg":
            os.environ.update(s3.environment(port))
            store = obstore.store.from_url("s3://private", client_options={"allow_http": True})
            paths = {f"{name}/{Path(file).name}": Path(file) for file in files_of(name)}
            for key, path in paths.items():
                store.put(key, path)
            os.environ.update(s3.environment(slow))
            store = obstore.store.from_url("s3://private", client_options={"allow_http": True})
            yield store_row(name, store, {key: path.stat().st_size for key, path in paths.items()})
            empty_remote_cache()


def store_row(name, store, sizes):
    size, url = sum(sizes.values()) / 2**20, f"s3://private/{name}"
    bulk = size / seconds_of_bulk(store, sizes)
    with unittest.mock.patch.dict(os.environ, FEEDLINE_CACHE_REMOTE="0"):
        uncached = size / seconds(loader_of(name, url))
    remote = loader_of(name, url)
    first, stats = size / repeat(lambda: drain(remote), empty_remote_cache), remote.stats()
    os.sync()  # The system would write the cache out while the next two are timed.
    later, local = size / seconds(remote), size / seconds(loader_of(name))
    return {
        "workload": name,
        "bulk download": bulk,
        "from disk": local,
        "first epoch": first,
        "share of the lower": first / min(bulk, local),
        "share with no cache": uncached / min(bulk, local),
        "fetched": stats["bytes_read"] / 2**20 / (size * stats["rows"] / RECORDS[name]),
        "later epoch": later,
        "share of disk": later / local,
    }


def seconds_of_bulk(store, sizes):
    piece = 8 << 20
    ranges = [
        (key, at, min(at + piece, size))
        for key, size in sizes.items()
        for at in range(0, size, piece)
    ]

    def fetch(part):
        return len(store.get_range(part[0], start=part[1], end=part[2]))

    with ThreadPoolExecutor(16) as threads:
        return repeat(lambda: drain(threads.map(fetch, ranges)))


def empty_remote_cache():
    shutil.rmtree(Path(os.environ["FEEDLINE_CACHE_DIR"], "remote"), ignore_errors=True)


def ray_data():
    """Rows a second into Ray Data's object store"""
    import ray

    from feedline.integrations.ray import Datasource

    ray.init(include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    ray.data.DataContext.get_current().enable_progress_bars = False
    for name in "tabular", "patches":
        files = files_of(name)
        source = Datasource(getattr(with_feedline, name)(files))
        ray.data.read_datasource(source).materialize()
        ours = RECORDS[name] / repeat(
            lambda source=source: ray.data.read_datasource(source).materialize()
        )
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            # Two files keep both cores busy, and all the records would take minutes.
            for stem, count in ("warm", 100), ("timed", _PEER_ROWS):
                with fl.Writer(Path(folder, stem, "part@2.tfrecords")) as writer:
                    for record in itertools.islice(fl.read_records(files), count):
                        writer.write(record)
                began = time.perf_counter()
                ray.data.read_tfrecords(f"{folder}/{stem}").materialize()
            theirs = _PEER_ROWS / (time.perf_counter() - began)
        yield {"workload": name, "feedline": ours, "read_tfrecords": theirs, "ratio": ours / theirs}
    ray.shutdown()


def verify():
    """GB a second on one core, of `feedline verify` and of a bare read"""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    for name in "tabular", "patches", "segmentation":
        files, buffer = files_of(name), bytearray(1 << 20)
        size = sum(Path(file).stat().st_size for file in files) / 1e9

        def read(files=files, buffer=buffer):
            for file in files:
                with Path(file).open("rb", buffering=0) as opened:
                    drain(itertools.takewhile(bool, map(opened.readinto, itertools.repeat(buffer))))

        with contextlib.redirect_stdout(io.StringIO()):
            rate = size / repeat(lambda files=files: command(["verify", *files]))
        yield {"workload": name, "verify": rate, "bare read": size / repeat(read)}
    os.sched_setaffinity(0, cores)


if __name__ == "__main__":
    os.environ.update(
        FEEDLINE_CACHE_DIR=str(FOLDER / "cache"),
        AWS_EC2_METADATA_DISABLED="true",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        KERAS_BACKEND="jax",
    )
    tables = {function.__name__: function for function in (verify, stores, adapters, ray_data)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(tables)}; all by default")
    for name in parser.parse_args().tables or tables:
        print(f"\n{tables[name].__doc__}:\n\n{table(list(tables[name]()))}", flush=True)
