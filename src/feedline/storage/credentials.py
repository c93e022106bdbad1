"""Where the credentials for a bucket come from, as settings for obstore."""

import contextlib
import importlib
import importlib.util
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from feedline.core.options import is_switched_on
from feedline.storage.connections import send
from feedline.storage.retries import RequestError, network_timeout

_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_GOOGLE_KEYS = (
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "SERVICE_ACCOUNT",
)
_AWS_SERVICES = "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"
_AWS_TOKENS = "AWS_SESSION_TOKEN", "AWS_TOKEN"
_AZURE_TOKENS = "AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN"
_NONE_FOUND = "no credentials were found"


@dataclass(frozen=True)
class Access:
    """One way to ask a bucket."""

    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    lacking: str | None = None
    """Why requests go unsigned, if they do."""
    renewable: bool = True
    """Whether looking again may find newer credentials."""
    has_token: bool = False
    """Whether requests carry a secret outside `Authorization`, which a redirect would hand on."""


class _Provider:
    """What obstore calls for credentials. It would show an error's text, so only a name is kept."""

    refresh_threshold = timedelta(0)
    trouble: str | None = None

    def __call__(self) -> dict[str, Any]:
        try:
            credentials, self.trouble = self._fetch(), None
            return credentials
        except Exception as error:
            self.trouble = _trouble(error)
        raise PermissionError

    def _fetch(self) -> dict[str, Any]:
        raise LookupError


def find_access(scheme: str) -> Access:
    """Look for credentials. Without any, requests go unsigned, which a public bucket allows."""
    prefix = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}[scheme]
    if is_switched_on(f"{prefix}_SKIP_SIGNATURE"):
        return replace(unsigned(scheme, f"{prefix}_SKIP_SIGNATURE is set"), renewable=False)
    try:
        return _aws() if scheme == "s3" else _google() if scheme == "gs" else _azure()
    except Exception as error:
        return unsigned(scheme, _trouble(error))


def unsigned(scheme: str, reason: str) -> Access:
    """Return the way to ask without credentials."""
    # Without a provider, obstore reads Google's file even so, and fails on most kinds.
    unused = {"credential_provider": _Provider()} if scheme == "gs" else {}
    return Access({"skip_signature": True, **unused}, reason)


def trouble_of(access: Access) -> str:
    """Say why credentials could not be had, once obstore has failed for want of them."""
    provider = access.settings.get("credential_provider")
    return getattr(provider, "trouble", None) or "no service gave credentials"


def _trouble(error: Exception) -> str:
    if isinstance(error, RequestError):
        return f"fetching credentials failed ({error.cause})"
    return f"fetching credentials failed with {type(error).__name__}"


def _azure() -> Access:
    return Access(has_token=any(map(os.environ.get, _AZURE_TOKENS)))


def _aws() -> Access:
    get = os.environ.get
    if get("AWS_ACCESS_KEY_ID"):
        return Access(renewable=False, has_token=any(map(get, _AWS_TOKENS)))
    has_boto3 = importlib.util.find_spec("boto3")
    if any(map(get, _AWS_SERVICES)) and not (has_boto3 and get("AWS_PROFILE")):
        return Access(has_token=True)  # obstore renews these itself.
    if not has_boto3:
        if get("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
            if get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"):  # obstore knows only this form.
                return Access(has_token=True)
            return unsigned("s3", "AWS_CONTAINER_CREDENTIALS_FULL_URI needs boto3 installed")
        if is_switched_on("AWS_EC2_METADATA_DISABLED"):
            return unsigned("s3", f"{_NONE_FOUND}, and a profile needs boto3 installed")
        return Access(has_token=True)
    # botocore does not know AWS_REGION, which comes first for Amazon's other tools.
    session = importlib.import_module("boto3").Session(region_name=get("AWS_REGION") or None)
    region = {"region": session.region_name} if session.region_name else {}
    if (found := session.get_credentials()) is None:
        return Access(unsigned("s3", _NONE_FOUND).settings | region, _NONE_FOUND)
    # Keys that can be refreshed always come with a token, and asking for it would fetch them.
    has_token = hasattr(found, "refresh_needed") or bool(found.token)
    return Access({"credential_provider": _Boto3(found), **region}, has_token=has_token)


class _Boto3(_Provider):
    """botocore knows when its keys expire, and renews them in time if it is asked often."""

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    def _fetch(self) -> dict[str, Any]:
        keys = self._credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(seconds=network_timeout() / 3),
        }


def _google() -> Access:
    get = os.environ.get
    if get("GOOGLE_BEARER_TOKEN"):
        return Access(renewable=False)
    if any(map(get, _GOOGLE_KEYS)):
        return Access()
    folder = Path(get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    named = get("GOOGLE_APPLICATION_CREDENTIALS")
    path = Path(named) if named else folder / "application_default_credentials.json"
    if not named and not path.exists():
        return unsigned("gs", _NONE_FOUND) if is_switched_on("NO_GCE_CHECK") else Access()
    info = None
    with contextlib.suppress(OSError, ValueError):
        info = json.loads(path.read_bytes())
    if not isinstance(info, dict):  # The variable may hold the key itself, so it is not shown.
        source = "GOOGLE_APPLICATION_CREDENTIALS" if named else "gcloud's login"
        return unsigned("gs", f"the file of {source} is missing, or is not JSON")
    if info.get("type") in ("service_account", "authorized_user"):
        return Access({"application_credentials": str(path)})
    try:
        credentials = _google_credentials(info)
    except ImportError:
        return unsigned("gs", "this kind of Google's credentials needs google-auth installed")
    return Access({"credential_provider": _Google(credentials)})


def _google_credentials(info: dict[str, Any]) -> Any:
    """`google.auth.default` would also ask Google for a project, which a bucket does not need."""

    def kind(module: str) -> Any:
        return importlib.import_module(f"google.auth.{module}").Credentials

    if info["type"] == "impersonated_service_account":
        load = kind("impersonated_credentials").from_impersonated_service_account_info
        return load(info, scopes=_GOOGLE_SCOPES)
    if info["type"] == "external_account_authorized_user":
        return kind(info["type"]).from_info(info)
    source = info["credential_source"]
    on_aws = "environment_id" in source
    module = "aws" if on_aws else "pluggable" if "executable" in source else "identity_pool"
    return kind(module).from_info(info, scopes=_GOOGLE_SCOPES)


class _Google(_Provider):
    """Federated and impersonated credentials, which google-auth exchanges for tokens."""

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    def _fetch(self) -> dict[str, Any]:
        self._credentials.refresh(_google_request)
        now, expiry = datetime.now(UTC), self._credentials.expiry
        life = expiry.replace(tzinfo=UTC) - now if expiry else timedelta(hours=1)
        return {"token": self._credentials.token, "expires_at": now + 0.75 * life}


def _google_request(
    url: str,
    method: str = "GET",
    body: bytes | str | None = None,
    headers: Mapping[str, str] | None = None,
    **_: object,
) -> SimpleNamespace:
    """Do the work of a `google.auth.transport.Request`, whose own kinds need more packages."""
    content = body.encode() if isinstance(body, str) else body
    with send(url, headers or {}, method, content) as response:
        data = response.read()
    return SimpleNamespace(status=response.status, headers=response.headers, data=data)
