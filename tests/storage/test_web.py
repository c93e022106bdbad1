"""Web servers: passwords, spelling, redirects, and files that come without ranges."""

import base64
import logging
import re
import threading
import traceback
from pathlib import Path

import pytest

import feedline as fl
from feedline.cli.main import main
from tests.support.numbered import FIELDS, flat, numbers, rows_of, write_numbered
from tests.support.servers import serving, tls_in

FIRST = list(range(150))


def test_a_password_goes_out_as_basic_authentication(cloud):
    expected = "Basic " + base64.b64encode("me:p@ss/wörd".encode()).decode()
    cloud.before = lambda r: r.headers["Authorization"] == expected or r.reply(401)
    assert rows_of(f"http://me:p%40ss%2Fw%C3%B6rd@{cloud.host}/part-0000") == FIRST
    with pytest.raises(fl.Error, match=f"{cloud.url}/part-0000: access is denied"):
        fl.open(f"http://me:other@{cloud.host}/part-0000")


@pytest.mark.parametrize("name", ["dir%2Fa", "a%2fb%252Fc", "a%2Bb+c", "%7Ea%20%C3%A9", "100%25"])
def test_a_path_is_sent_as_it_was_written(cloud, name):
    path, data = f"/o/{name}/{name}?alt=media&sig=a%2Fb%3D", cloud.files["part-0000"]
    cloud.before = lambda r: r.send_file(data if r.path == path else None)
    assert rows_of(cloud.url + path) == FIRST


def test_shards_keep_an_encoded_slash(cloud):
    files = {f"/o/d%2Ft-0000{n}-of-00002?alt=media": cloud.files[f"part-000{n}"] for n in (0, 1)}
    cloud.before = lambda r: r.send_file(files.get(r.path))
    assert rows_of(f"{cloud.url}/o/d%2Ft@2?alt=media") == list(range(300))


def test_a_redirect_is_followed_once_and_again_when_its_target_expires(cloud, elsewhere, tmp_path):
    elsewhere.hold(write_numbered(tmp_path, 30_000, padding=400, shards=1))
    valid = ["1"]
    cloud.before = lambda r: r.reply(
        302, "", {"Location": f"{elsewhere.url}/part-0000?s={valid[0]}"}
    )
    elsewhere.before = lambda r: r.query["s"] in valid or r.refuse(403, "AccessDenied")
    dataset = fl.open(f"{cloud.url}/part-0000", FIELDS)
    assert cloud.heard().count("part-0000") == 1 < elsewhere.heard().count("part-0000")
    cloud.asked.clear()
    valid[0] = "2"
    assert sorted(flat(numbers(fl.Loader(dataset, 100, shuffle=True)))) == list(range(30_000))
    assert len(cloud.asked) == 1


@pytest.mark.parametrize("login", ["me:hunter2@", ""])
@pytest.mark.parametrize("late", [False, True])
def test_no_secret_follows_a_redirect_or_shows(
    cloud, elsewhere, tmp_path, cache, caplog, capsys, login, late
):
    caplog.set_level(logging.DEBUG)
    cloud.hold(write_numbered(tmp_path, 1000, padding=400, shards=1))
    elsewhere.files, url = cloud.files, f"http://{login}{cloud.host}/part-0000?sig=hunter2"

    def redirect(request):
        request.reply(307, "", {"Location": f"{elsewhere.url}/part-0000?signed=swordfish"})

    cloud.before = cloud.before if late else redirect
    dataset = fl.open(url, FIELDS | {"at": fl.Location()})
    cloud.before = redirect
    loader = fl.Loader(dataset, 100)
    shown = [list(loader), dataset, loader, loader.state_dict(), loader.stats()]
    for command in "inspect", "verify":
        main([command, url])
    elsewhere.before = lambda r: r.reply(403, f"Request has expired: {r.path}")
    with pytest.raises(fl.Error, match="part-0000: its signature or token has expired") as caught:
        fl.open(url)
    assert caught.value.__context__ is None
    shown += [traceback.format_exception(caught.value, limit=0), caplog.text, capsys.readouterr()]
    shown += [(path, path.is_file() and path.read_bytes()) for path in cache.rglob("*")]
    secrets = "hunter2", base64.b64encode(b"me:hunter2").decode()
    assert elsewhere.asked
    assert [word for word in secrets if word in elsewhere.heard()] == []
    assert [word for word in (*secrets, "swordfish") if word in str(shown)] == []


def test_a_password_follows_a_redirect_on_its_own_server(cloud):
    def guard(request):
        if not request.headers["Authorization"]:
            request.reply(401)
        elif request.key == "old":
            request.reply(301, "", {"Location": "part-0000"})

    cloud.before = guard
    assert rows_of(f"http://me:word@{cloud.host}/old") == FIRST


@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (302, {"Location": "/part-0000"}, "redirects without end"),
        (302, {"Location": "file:///dummy"}, "not valid"),
        (200, {"Content-Type": "text/html; charset=utf-8"}, "a web page"),
        (206, {"Content-Range": "bytes 1-3/999"}, "another range"),
    ],
)
def test_replies_that_make_no_sense(cloud, status, headers, words):
    cloud.before = lambda r: r.reply(status, "abc", headers)
    with pytest.raises(fl.Error, match=f"part-0000: .*{words}"):
        fl.open(f"{cloud.url}/part-0000", FIELDS, on_error="skip")


@pytest.mark.parametrize("length", [{}, {"Content-Length": None}])
def test_small_files_need_no_ranges(cloud, length):
    names = ["x" * 5_000_000, "dog"]
    cloud.files["labels.txt"] = "".join(f"{n}:{name}\n" for n, name in enumerate(names)).encode()
    cloud.before = lambda r: r.reply(200, cloud.files[r.key], length) if r.key in cloud.files else 0
    assert fl.read_labels(f"{cloud.url}/labels.txt") == dict(enumerate(names))
    assert rows_of(f"{cloud.url}/part-0000") == FIRST
    with pytest.raises(fl.Error, match="ignores requests for a range"):
        fl.open(f"{cloud.url}/labels.txt", on_error="skip")


def test_connections_are_kept_and_may_be_closed_by_the_server(cloud):
    assert rows_of(f"{cloud.url}/part-0000") == FIRST
    assert len({address for *_, address in cloud.asked}) < len(cloud.asked) / 2
    cloud.before = lambda r: setattr(r, "close_connection", True)
    assert rows_of(f"{cloud.url}/part-0001") == list(range(150, 300))


def test_files_are_looked_at_side_by_side(cloud):
    together = threading.Barrier(2, timeout=20)
    cloud.before = lambda r: len(cloud.asked) <= 2 and together.wait()
    fl.open([f"{cloud.url}/{name}" for name in cloud.files], FIELDS)
    assert not together.broken


def test_large_ranges_of_a_plain_url_go_through_obstore(cloud, tmp_path):
    cloud.hold(write_numbered(tmp_path, 1000, padding=400, shards=1))
    cloud.before = lambda r: r.send_file(cloud.files.get(r.key), {"ETag": None})
    assert rows_of(f"{cloud.url}/part-0000") == list(range(1000))
    assert "object_store/" in cloud.heard()


def test_a_proxy(cloud, elsewhere, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:word@{elsewhere.host}")
    monkeypatch.delenv("NO_PROXY")
    files = {f"{cloud.url}/part-0000": cloud.files["part-0000"]}
    elsewhere.before = lambda r: r.send_file(r.headers["Proxy-Authorization"] and files.get(r.path))
    assert rows_of(f"{cloud.url}/part-0000") == FIRST
    assert not cloud.asked


def test_a_certificate_is_checked(cloud, tmp_path, monkeypatch):
    with serving(tls_in(tmp_path)) as server:
        server.files = cloud.files
        with pytest.raises(fl.Error, match="certificate is not valid"):
            fl.open(f"{server.url}/part-0000")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
        assert rows_of(f"{server.url}/part-0000") == FIRST


@pytest.mark.parametrize(
    "mistake",
    [
        lambda url: fl.Loader(url, 10),
        lambda url: fl.concat([url, url]),
        lambda url: fl.open(url, url),
        lambda url: fl.open(f" {url}"),
        lambda url: fl.open(f"simplecache::{url}"),
        lambda url: fl.open(Path(url).absolute()),
        lambda url: main([url]),
        lambda url: main(["cache", url]),
    ],
)
def test_a_url_in_the_wrong_place_shows_no_secret(cloud, capsys, mistake):
    with pytest.raises((fl.Error, SystemExit)) as caught:
        mistake(f"http://me:hunter2@{cloud.host}/part-0000?a=1&sig=hunter2")
    shown = f"{caught.value} {caught.value!r} {capsys.readouterr()}"
    assert f"***@{cloud.host}/part-0000?***" in shown
    assert "hunter2" not in shown


def test_errors_keep_what_only_looks_like_a_secret(cloud):
    for url in "s3://bucket/none@2", "s3://bucket/none-?", "hf://datasets/me/set@v1/none":
        with pytest.raises(fl.Error, match=re.escape(url)):
            fl.open(url)
