"""`hf://` URLs, against a stand-in on loopback for what huggingface_hub expects of the Hub."""

import hashlib
import json
import re
import threading
import time
import urllib.parse

import pytest

import feedline as fl
from tests.support.numbered import FIELDS, rows_of
from tests.support.processes import run_script

ALL, TOKEN = list(range(300)), "hf_dummy"


class Hub:
    """`repositories` maps the start of a file's URL and a revision to files."""

    def __init__(self, server, storage):
        self.server, self.storage, self.token, self.signature = server, storage, None, "1"
        files = {f"data/a b/{name}": data for name, data in server.files.items()}
        self.repositories = {("datasets/me/set", "main"): files | {"README.md": b"Hello"}}
        self.limit = lambda request: {}
        server.before = self.serve
        storage.before = lambda r: r.query["s"] == self.signature or r.refuse(403, "AccessDenied")

    def serve(self, request):
        headers = self.limit(request)
        if request.answered:
            return
        pattern = r"(/api(?:/models)?)?/(.+?)/(?:tree|resolve)/([^/?]+)/?([^?]*)"
        listing, name, *rest = re.match(pattern, request.path).groups()
        revision, path = map(urllib.parse.unquote, rest)
        allowed = not self.token or request.headers["Authorization"] == f"Bearer {self.token}"
        if not allowed or name not in dict(self.repositories.keys()):
            request.reply(401, "", headers | {"X-Error-Code": "RepoNotFound"})
        elif (files := self.repositories.get((name, revision))) is None:
            request.reply(404, "", headers | {"X-Error-Code": "RevisionNotFound"})
        elif listing and (entries := self.entries(files, path)):
            start = int(request.query.get("cursor", 0))
            if start + 1 < len(entries):
                following = f"{self.server.url}{request.path.partition('?')[0]}?cursor={start + 1}"
                headers["Link"] = f'<{following}>; rel="next"'
            request.reply(200, json.dumps(entries[start : start + 1]), headers)
        elif listing or path not in files:
            request.reply(404, "", headers | {"X-Error-Code": "EntryNotFound"})
        else:
            digest = hashlib.sha256(files[path]).hexdigest()
            self.storage.files[digest] = files[path]
            target = f"{self.storage.url}/{digest}?s={self.signature}"
            request.reply(302, "", headers | {"Location": target, "X-Linked-Etag": f'"{digest}"'})

    @staticmethod
    def entries(files, folder):
        prefix = folder and f"{folder}/"
        inside = (
            key.removeprefix(prefix).partition("/") for key in files if key.startswith(prefix)
        )
        kinds = {prefix + name: "directory" if slash else "file" for name, slash, _ in inside}
        return [{"type": kind, "path": path, "size": 0, "oid": "0"} for path, kind in kinds.items()]


@pytest.fixture
def hub(cloud, elsewhere):
    return Hub(cloud, elsewhere)


@pytest.mark.parametrize("path", ["data/a b", "data/a b/", "data/*/part-*", "**/part-000[01]"])
def test_folders_and_patterns_over_paged_listings(hub, path):
    assert rows_of(f"hf://datasets/me/set/{path}") == ALL


@pytest.mark.parametrize(
    ("url", "name", "revision"),
    [
        ("me/net", "me/net", "main"),
        ("models/me/net@v1.0", "me/net", "v1.0"),
        ("datasets/me/x@refs/convert/parquet", "datasets/me/x", "refs/convert/parquet"),
        ("datasets/me/x@refs/pr/7", "datasets/me/x", "refs/pr/7"),
        ("spaces/me/x@my%2Fbranch", "spaces/me/x", "my/branch"),
    ],
)
def test_models_revisions_and_shards(hub, url, name, revision):
    shards = {f"t-0000{n}-of-00002": hub.server.files[f"part-000{n}"] for n in (0, 1)}
    hub.repositories[name, revision] = shards | {"README.md": b"Hi", ".gitattributes": b"*"}
    assert rows_of(f"hf://{url}/t@2") == rows_of(f"hf://{url}") == ALL


def test_the_stand_in_satisfies_huggingface_hub(hub):
    pytest.importorskip("huggingface_hub")
    script = """
        from huggingface_hub import HfApi, hf_hub_url
        items = HfApi().list_repo_tree("me/set", "data/a b", repo_type="dataset")
        print(*(item.path for item in items))
        print(hf_hub_url("me/set", "data/a b/part-0000", repo_type="dataset"))
    """
    listed, url = run_script(script, HF_HUB_DISABLE_TELEMETRY="1").splitlines()
    assert listed == "data/a b/part-0000 data/a b/part-0001"
    hub.server.asked.clear()
    fl.open("hf://datasets/me/set/data/a b/part-0000")
    assert hub.server.url + hub.server.asked[0][0] == url


@pytest.mark.parametrize("place", ["HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH"])
def test_the_token_goes_to_the_hub_alone(hub, monkeypatch, tmp_path, place):
    hub.token, url = TOKEN, "hf://datasets/me/set/data/*/*"
    with pytest.raises(fl.Error, match=r"does not exist, or is private.*HF_TOKEN"):
        fl.open(url, on_error="skip")
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    values = {"HF_TOKEN": TOKEN, "HF_HOME": tmp_path, "HF_TOKEN_PATH": tmp_path / "token"}
    monkeypatch.setenv(place, str(values[place]))
    assert rows_of(url) == ALL
    assert hub.storage.asked
    assert TOKEN not in hub.storage.heard()


def test_an_expired_target_and_a_push(hub):
    dataset = fl.open("hf://datasets/me/set/data/a b/part-0000", FIELDS)
    hub.server.asked.clear()
    hub.signature = "2"
    assert [dataset[n]["n"] for n in (1, 149)] == [1, 149]
    assert len(hub.server.asked) == 1
    files = hub.repositories["datasets/me/set", "main"]
    files["data/a b/part-0000"], hub.signature = files["data/a b/part-0000"][::-1], "3"
    with pytest.raises(fl.Error, match="changed after it was opened"):
        list(fl.Loader(dataset, 10))


@pytest.mark.parametrize("others", [0, 8], ids=["alone", "used up by others"])
def test_the_rate_limit_is_kept(hub, monkeypatch, others):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "0.2" if others else "600")
    data, count = hub.server.files["part-0000"], 3 if others else 12
    hub.repositories["me/net", "main"] = {str(n): data for n in range(count)}
    window, refused, lock = {}, [], threading.Lock()

    def limit(request):
        with lock:
            if (now := time.monotonic()) > window.get("end", -1):
                window.update(left=8 - (0 if window else others), end=now + 0.99)
            window["left"] -= 1
            left, seconds = window["left"], int(window["end"] - now)
        headers = {"RateLimit": f'"resolvers";r={max(left, 0)};t={seconds}'}
        if left < 0:
            refused.append(request.path)
            request.reply(429, "", headers)
        return headers

    hub.limit = limit
    assert len(fl.open([f"hf://me/net/{n}" for n in range(count)], FIELDS)) == 150 * count
    assert len(refused) == len(set(refused)) <= others  # The wait is longer than any retries.


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("hf://datasets/me/set/none", "none does not exist"),
        ("hf://datasets/me/set@none/data", "revision does not exist"),
        ("hf://me/set/data", "starts with hf://datasets/"),
        ("hf://datasets/set", "OWNER/NAME"),
        ("hf://me:hunter2@datasets/me/set", "token goes in HF_TOKEN"),
        ("hf://datasets/me/set/x?token=hunter2", "takes no query"),
    ],
)
def test_mistakes(hub, url, words):
    with pytest.raises(fl.Error, match=words) as caught:
        fl.open(url)
    assert "hunter2" not in str(caught.value)


def test_offline_and_writing(hub, monkeypatch):
    with pytest.raises(fl.Error, match="Write to a bucket or a folder"):
        fl.Writer("hf://datasets/me/set/new")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(fl.Error, match="HF_HUB_OFFLINE is set"):
        fl.open("hf://datasets/me/set/data")
    assert not hub.server.asked
