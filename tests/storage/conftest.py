import pytest

from tests.support import servers
from tests.support.numbered import write_numbered


@pytest.fixture
def cloud(tmp_path_factory, monkeypatch):
    """A bucket, web server or hub that holds `part-0000` and `part-0001`, with 300 rows."""
    pytest.importorskip("obstore")
    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")  # So that each read is a request.
    with servers.cloud(monkeypatch, tmp_path_factory.mktemp("home")) as server:
        server.hold(write_numbered(tmp_path_factory.mktemp("data"), 300, shards=2))
        yield server


@pytest.fixture
def elsewhere():
    with servers.serving() as server:
        yield server
