"""Dummy credentials from stand-ins on loopback: how they are found, renewed and done without."""

import importlib.util
import json
import os
import re
import sys
import time
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import feedline as fl
from tests.support.numbered import FIELDS, rows_of
from tests.support.servers import serving, tls_in

ALL = list(range(300))
needs_boto3 = pytest.mark.skipif(not importlib.util.find_spec("boto3"), reason="needs boto3")


def without(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)


def in_an_hour():
    return (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")


def accept_only(cloud, keys):
    """Have the bucket take the keys in a list, and say of any other that it has expired."""

    def guard(request):
        if not (used := re.search(r"Credential=(\w+)", request.headers.get("Authorization", ""))):
            request.refuse(403, "AccessDenied")
        elif used[1] not in keys:
            echo = f"<Token-0>{request.headers['X-Amz-Security-Token']}</Token-0>"
            request.refuse(400, "ExpiredToken", echo)

    cloud.before = guard


def give_keys(cloud, monkeypatch, keys, expiry=in_an_hour):
    """Start a container's service of credentials, which gives the last key in a list."""

    def give(request):
        secrets = {"SecretAccessKey": "dummy", "Token": "hunter2", "Expiration": expiry()}
        allowed = request.headers["Authorization"] == "dummy" and keys
        request.reply(
            200, json.dumps({"AccessKeyId": keys[-1], **secrets})
        ) if allowed else request.reply(400)

    cloud.metadata.before = give
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{cloud.metadata.url}/keys")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "dummy")


def write_profile(key):
    lines = f"[default]\naws_access_key_id={key}\naws_secret_access_key=dummy\n"
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(
        f"{lines}aws_session_token=hunter2\n"
    )


@needs_boto3
@pytest.mark.parametrize("source", ["container", "file"])
def test_keys_that_expire_early_are_renewed(cloud, monkeypatch, source):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "10")
    accept_only(cloud, keys := ["first"])
    give_keys(cloud, monkeypatch, keys) if source == "container" else write_profile("first")
    dataset = fl.open("s3://bucket/part-*", FIELDS)
    keys[0] = "second"
    if source == "file":
        write_profile("second")
    assert [n for batch in fl.Loader(dataset, 100) for n in batch["n"]] == ALL
    assert "Credential=second" in cloud.heard()


@needs_boto3
def test_short_lived_keys_are_renewed_before_the_bucket_refuses_them(cloud, monkeypatch):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "1.5")
    soon = lambda: (datetime.now(UTC) + timedelta(seconds=30)).isoformat()  # noqa: E731
    give_keys(cloud, monkeypatch, keys := ["first"], soon)
    fl.open("s3://bucket/part-0000", FIELDS)
    keys.append("second")
    time.sleep(0.6)
    fl.open("s3://bucket/part-0001", FIELDS)
    assert "Credential=second" in cloud.asked[-1][1]["Authorization"]


@pytest.mark.parametrize("source", ["variables", pytest.param("file", marks=needs_boto3)])
def test_keys_that_stay_expired_are_named(cloud, monkeypatch, caplog, source):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "2")
    accept_only(cloud, [])
    write_profile("old")
    for name in ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"] * (source == "variables"):
        monkeypatch.setenv(f"AWS_{name}", "hunter2")
    with pytest.raises(fl.Error, match="the credentials have expired") as caught:
        fl.open("s3://bucket/t@2", on_error="skip")
    assert (len(cloud.asked) > 1) == (source == "file")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0)) + caplog.text


@needs_boto3
def test_a_service_of_credentials_that_fails_once(cloud, monkeypatch):
    accept_only(cloud, ["key"])
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    keys = {"AccessKeyId": "key", "SecretAccessKey": "-", "Token": "-", "Expiration": in_an_hour()}

    def instance(request):  # It comes up only once the bucket has refused an unsigned request.
        body = json.dumps(keys) if request.key.endswith("/role") else "role"
        request.reply(200, body) if cloud.asked else request.reply(404)

    cloud.metadata.before = instance
    assert rows_of("s3://bucket/part-*") == ALL


@needs_boto3
@pytest.mark.parametrize(
    ("variables", "region"),
    [
        ([], "profile"),
        (["DEFAULT_REGION"], "default-region"),
        (["DEFAULT_REGION", "REGION"], "region"),
    ],
)
def test_which_region_comes_first(cloud, monkeypatch, variables, region):
    write_profile("key")
    Path(os.environ["AWS_CONFIG_FILE"]).write_text("[default]\nregion=profile\n")
    for name in variables:
        monkeypatch.setenv(f"AWS_{name}", name.lower().replace("_", "-"))
    fl.open("s3://bucket/part-0000", FIELDS)
    assert set(re.findall(r"/([\w-]+)/s3/aws4", cloud.heard())) == {region}


def test_a_containers_keys_without_boto3(cloud, monkeypatch, tmp_path):
    without(monkeypatch, "boto3")
    accept_only(cloud, ["key"])
    give_keys(cloud, monkeypatch, ["key"])
    with pytest.raises(fl.Error, match="FULL_URI needs boto3"):
        fl.open("s3://bucket/part-0000")
    (tmp_path / "token").write_text("dummy")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
    assert rows_of("s3://bucket/part-*") == ALL


@pytest.mark.parametrize("service", ["refuses", "hangs up"])
@pytest.mark.parametrize("case", [pytest.param("s3", marks=needs_boto3), "s3 alone", "gs", "az"])
def test_a_public_bucket_needs_no_variable(cloud, monkeypatch, case, service):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")  # The stand-in is asked instead.
    monkeypatch.delenv("NO_GCE_CHECK")
    if case == "s3 alone":
        without(monkeypatch, "boto3")
    if service == "hangs up":
        cloud.metadata.before = lambda request: request.hang_up()
    assert rows_of(f"{case[:2]}://bucket/part-0000") == ALL[:150]
    assert cloud.metadata.asked
    assert "authorization" not in cloud.heard().lower()
    cloud.before = lambda request: request.refuse(403, "AccessDenied")
    with pytest.raises(fl.Error, match=r"access is denied.*was not signed, since no "):
        fl.open(f"{case[:2]}://bucket/part-0001")


def google_file(here, monkeypatch, folder, kind):
    """Write credentials whose every address is that of the stand-in."""
    (folder / "subject").write_text("dummy")
    impersonation = f"{here}/v1/projects/-/serviceAccounts/a@b.test:generateAccessToken"
    common = {"audience": "//iam.test/pool", "token_url": f"{here}/token"}
    federated = common | {
        "type": "external_account",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "credential_source": {"file": str(folder / "subject")},
    }
    user = common | dict.fromkeys(["client_id", "client_secret", "refresh_token"], "dummy")
    info = {
        "federated": federated,
        "federated as another": federated | {"service_account_impersonation_url": impersonation},
        "impersonated": {
            "type": "impersonated_service_account",
            "service_account_impersonation_url": impersonation,
            "source_credentials": user | {"type": "external_account_authorized_user"},
        },
    }
    (folder / "google.json").write_text(json.dumps(info[kind]))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(folder / "google.json"))


@pytest.mark.parametrize("kind", ["federated", "federated as another", "impersonated"])
def test_googles_other_files(cloud, monkeypatch, tmp_path, kind):
    # Older releases ignore the address in a file for impersonation, and would ask Google.
    pytest.importorskip("google.auth", "2.63" if kind == "impersonated" else None)
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "5")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
    valid = ["first"]

    def exchange(request):
        if request.key == "token" and b"dummy" in request.body:
            token = valid[0] if kind == "federated" else "source"
            request.reply(200, json.dumps({"access_token": token, "expires_in": 3600}))
        elif request.headers["Authorization"] == "Bearer source":
            request.reply(200, json.dumps({"accessToken": valid[0], "expireTime": in_an_hour()}))

    cloud.before = lambda r: r.headers["Authorization"] == f"Bearer {valid[0]}" or r.reply(401)
    with serving(tls_in(tmp_path)) as service:
        service.before = exchange
        google_file(service.url, monkeypatch, tmp_path, kind)
        assert rows_of("gs://bucket/part-0000") == ALL[:150]
        valid[0] = "second"
        assert rows_of("gs://bucket/part-*") == ALL


@pytest.mark.parametrize("installed", [False, True])
def test_a_public_bucket_opens_whatever_googles_file_is(cloud, monkeypatch, tmp_path, installed):
    if installed:
        pytest.importorskip("google.auth")
    else:
        without(monkeypatch, "google.auth.identity_pool")
    google_file(cloud.metadata.url, monkeypatch, tmp_path, "federated")
    assert rows_of("gs://bucket/part-*") == ALL
    cloud.before = lambda request: request.reply(401)
    with pytest.raises(fl.Error, match="failed with OAuthError" if installed else "google-auth"):
        fl.open("gs://bucket/part-0000")


@pytest.mark.parametrize(
    "source", ["variables", "azure", "pod", pytest.param("file", marks=needs_boto3), "no token"]
)
def test_no_token_follows_the_redirect_of_a_bucket(cloud, elsewhere, monkeypatch, tmp_path, source):
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "2")
    for name in "HTTP_PROXY", "HTTPS_PROXY":
        monkeypatch.delenv(name)
    if source == "azure":
        monkeypatch.setenv("AZURE_STORAGE_SAS_KEY", "sig=hunter2")
    elif source == "pod":  # obstore fetches these keys itself.
        without(monkeypatch, "boto3")
        give_keys(cloud, monkeypatch, ["key"])
        (tmp_path / "token").write_text("dummy")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
    elif source == "file":
        write_profile("key")
    else:
        for name in ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"][
            : 2 + (source != "no token")
        ]:
            monkeypatch.setenv(f"AWS_{name}", "hunter2")
    root = "az://bucket" if source == "azure" else "s3://bucket"
    dataset, elsewhere.files = fl.open(f"{root}/part-0000", FIELDS, on_error="skip"), cloud.files
    scheme, target = "http", f"localhost:{elsewhere.server_port}"
    cloud.before = lambda r: r.reply(307, "", {"Location": f"{scheme}://{target}/{r.key}"})
    if source != "no token":
        with pytest.raises(fl.Error, match="redirects to another host"):
            list(fl.Loader(dataset, 50))
        scheme = "https"
        with pytest.raises(fl.Error, match=r"Cannot list .* redirects to another host"):
            list(fl.read_records(f"{root}/"))
        scheme = "http"
        assert not elsewhere.asked
        monkeypatch.setenv("FEEDLINE_NETWORK_TRUSTED_HOSTS", "localhost")
    assert dataset.column("n").tolist() == ALL[:150]
    assert ("hunter2" in elsewhere.heard()) == (source != "no token")
