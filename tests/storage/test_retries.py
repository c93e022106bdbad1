"""Outages, against a small server on loopback that speaks HTTP and a little of S3."""

import email.utils
import http.server
import re
import signal
import threading
import time

import pytest

import feedline as fl
from tests.support import s3
from tests.support.numbered import FIELDS, flat, numbers, write_numbered
from tests.support.processes import assert_interrupted, start_script


class Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        server, path = self.server, self.path.partition("?")[0].removeprefix("/bucket").lstrip("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (status := server.fault(self)) is not None:
            server.refused += 1
            if status:
                self.reply(status, b"", server.advice)
        elif self.command == "PUT":
            server.files[path] = body
            self.reply(200, b"", {})
        elif "list-type" in self.path:
            item = (
                "<Contents><Key>{}</Key><Size>{}</Size>"
                "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            )
            items = "".join(item.format(key, len(data)) for key, data in server.files.items())
            self.reply(200, f"<ListBucketResult>{items}</ListBucketResult>".encode(), {})
        elif (data := server.files.get(path)) is None:
            self.reply(404, b"", {})
        elif "Range" in self.headers:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            part = data[first : last + 1]
            span = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
            self.reply(206, part, {"Content-Range": span})
        else:
            self.reply(200, data, {})

    def reply(self, status, body, headers):
        self.send_response(status)
        usual = {"ETag": "1", "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
        for name, value in (usual | headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = serve

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """`server.fault(request)` gives a status to answer with, 0 to hang up, or None to serve."""
    pytest.importorskip("obstore")
    write_numbered(tmp_path, 300, shards=2)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        server.fault, server.advice, server.refused = lambda _: None, {}, 0
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        for name, value in s3.environment(server.server_address[1]).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def outage(server, seconds, status, hits=lambda request: True):
    """Fail some requests for so long, from the first of them."""
    ends = []

    def fault(request):
        if hits(request):
            ends.append(time.monotonic() + seconds)
            return status if time.monotonic() < ends[0] else None
        return None

    server.fault = fault


def rows_of(source, **options):
    return flat(numbers(fl.Loader(fl.open(source, FIELDS, **options), 64)))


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
    dataset = fl.open(f"{server.url}/part-0000", FIELDS)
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
    server.fault = lambda _: 500
    assert rows_of(tmp_path / "part-0000", index="s3://bucket/down")[:3] == [0, 1, 2]
    refused = server.refused
    assert rows_of(tmp_path, index="s3://bucket/down") == list(range(300))
    assert server.refused == refused > 0


@pytest.mark.parametrize("when", ["opening", "loading"])
def test_ctrl_c_ends_the_process_in_an_outage(server, monkeypatch, when):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "600")
    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")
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
