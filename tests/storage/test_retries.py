"""Outages, against a small server on loopback that speaks HTTP and a little of S3."""

import email.utils
import signal
import threading
import time

import pytest

import feedline as fl
from tests.support import s3
from tests.support.numbered import FIELDS, rows_of, write_numbered
from tests.support.processes import assert_interrupted, start_script


@pytest.fixture
def server(cloud, monkeypatch):
    """`server.fault(request)` gives a status to answer with, 0 to hang up, or None to serve."""

    def before(request):
        if (status := cloud.fault(request)) is not None:
            cloud.refused += 1
            request.reply(status, b"", cloud.advice) if status else request.hang_up()

    cloud.before, cloud.fault, cloud.advice, cloud.refused = before, lambda _: None, {}, 0
    for name, value in s3.KEYS.items():
        monkeypatch.setenv(name, value)
    return cloud


def outage(server, seconds, status, hits=lambda request: True):
    """Fail some requests for so long, from the first of them."""
    ends = []

    def fault(request):
        if hits(request):
            ends.append(time.monotonic() + seconds)
            return status if time.monotonic() < ends[0] else None
        return None

    server.fault = fault


@pytest.mark.parametrize(
    ("status", "hits"),
    [
        (503, lambda request: "list-type" in request.path),
        (429, lambda request: request.headers["Range"] == "bytes=0-15"),
        (500, lambda request: request.headers["Range"] not in (None, "bytes=0-15")),
        (0, lambda request: "/index/" in request.path),
        (502, lambda request: request.command == "PUT"),
    ],
    ids=["listing", "status", "ranges", "indexes", "uploads"],
)
def test_every_kind_of_request_outlasts_an_outage(server, monkeypatch, status, hits):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "1")
    outage(server, 1, status, hits)
    assert rows_of("s3://bucket/part-*", index="s3://bucket/index") == list(range(300))
    assert server.refused > 5
    assert sum(name.startswith("index/") for name in server.files) == 2


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_heeded(server, monkeypatch, as_date):
    dataset = fl.open(f"{server.url if as_date else 's3://bucket'}/part-0000", FIELDS)
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "2")
    later = email.utils.formatdate(time.time() + 2, usegmt=True)
    server.advice = {"Retry-After": later if as_date else "1"}
    outage(server, 0.5, 429)
    assert dataset[7]["n"] == 7
    assert server.refused <= 2  # The request, and the one that reads the header.


def test_a_wait_of_hours_is_an_error(server):
    server.fault, server.advice = lambda _: 503, {"Retry-After": "7200"}
    with pytest.raises(fl.Error, match=r"part-0000: .*503.*7,200 seconds"):
        fl.open(f"{server.url}/part-0000")


@pytest.mark.parametrize("status", [400, 403, 404, 501])
def test_a_final_answer_is_asked_for_once(server, status):
    dataset = fl.open(f"{server.url}/part-0000", FIELDS)
    server.fault = lambda _: status
    with pytest.raises(fl.Error, match="part-0000"):
        dataset[0]
    assert server.refused == 1


def test_shared_indexes_that_are_down_are_waited_for_once(server, monkeypatch, tmp_path):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "0.1")
    write_numbered(tmp_path, 300, shards=2)
    server.fault = lambda _: 500
    assert rows_of(tmp_path / "part-0000", index="s3://bucket/down")[:3] == [0, 1, 2]
    refused = server.refused
    assert rows_of(tmp_path, index="s3://bucket/down") == list(range(300))
    assert server.refused == refused > 0


@pytest.mark.parametrize("when", ["opening", "loading"])
def test_ctrl_c_ends_the_process_in_an_outage(server, monkeypatch, when):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "600")
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        dataset = fl.open(sys.argv[1:], {"n": fl.Fixed("int64")})
        list(fl.Loader(dataset, 10))
    """
    urls = [f"{server.url}/{name}" for name in server.files]
    fl.open(urls, FIELDS)
    large = {f"bytes=0-{len(data) - 1}" for data in server.files.values()}
    outage(
        server, 9999, 503, lambda request: when == "opening" or request.headers["Range"] in large
    )
    with start_script(script, *urls) as process:
        try:
            while not server.refused and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            assert_interrupted(process, timeout=60)
        finally:
            process.kill()


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_ctrl_c_ends_the_process_in_a_stall(server, monkeypatch, scheme):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "600")
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        fl.open(sys.argv[1:])
    """
    stalled, over = threading.Event(), threading.Event()
    server.before = lambda _: (stalled.set(), over.wait())
    place = server.host if scheme == "http" else "bucket"
    with start_script(script, *(f"{scheme}://{place}/{name}" for name in server.files)) as process:
        try:
            assert stalled.wait(120)
            process.send_signal(signal.SIGINT)
            assert_interrupted(process, timeout=60)
        finally:
            process.kill()
            over.set()
