"""Keeping a bucket's redirect from handing a token to another host.

obstore follows redirects by itself. It drops `Authorization` on the way, but it keeps an AWS
session token, and it sends an Azure SAS token in the `Referer`. It has no setting against that, but
it has some for a proxy. So the hosts that it needs are exempt from a proxy that takes no calls.
"""

import contextlib
import os
import re
import socket
import urllib.request
from collections.abc import Mapping
from typing import Any

from feedline.core.errors import StorageError
from feedline.storage.connections import origin_of
from feedline.storage.retries import RequestError

_TRUSTED = "FEEDLINE_NETWORK_TRUSTED_HOSTS"
_ENDPOINTS = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
_PROVIDERS = ".amazonaws.com", ".amazonaws.com.cn", ".core.windows.net"
# Where obstore asks for credentials, unless a variable names another place.
_SERVICES = "169.254.169.254", "169.254.170.2", "login.microsoftonline.com"
_dead_ends: list[str] = []


def confining_options(scheme: str, settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the options that keep a client to the hosts that the user has named.

    There are none for a provider's own endpoint, which redirects only to that provider, or if the
    user has a proxy, which these would replace.
    """
    get, prefix = os.environ.get, "AWS_" if scheme == "s3" else "AZURE_"
    endpoints = [_host(url) for url in map(get, _ENDPOINTS[scheme]) if url]
    proxies = urllib.request.getproxies_environment().keys() & {"http", "https", "all"}
    if proxies or all(host.endswith(_PROVIDERS) for host in endpoints):
        return {}
    names = [name for name in os.environ if name.startswith((prefix, "IDENTITY_ENDPOINT"))]
    named = [_host(os.environ[name]) for name in names]
    regions = settings.get("region"), get("AWS_REGION"), get("AWS_DEFAULT_REGION"), "us-east-1"
    exchanges = [f"sts.{region}.amazonaws.com" for region in regions if region]
    hosts = [*named, *exchanges, *_SERVICES, get(_TRUSTED)]
    return {"proxy_url": f"http://{_dead_end()}", "proxy_excludes": ",".join(filter(None, hosts))}


def refusal_in(text: str) -> RequestError | None:
    """Return the error to raise, if one of obstore's tells that it was kept from another host."""
    if not any(re.search(rf"\b{re.escape(address)}\b", text) for address in _dead_ends):
        return None
    cause = "the server redirects to another host, which would get your session or SAS token"
    return RequestError(StorageError, cause, f"If you trust that host, name it in {_TRUSTED}.")


def _host(url: str) -> str:
    with contextlib.suppress(RequestError):
        return origin_of(url)[1]
    return ""


def _dead_end() -> str:
    """Return the address of a socket that never listens, which no other program can then take."""
    if not _dead_ends:
        (held := socket.socket()).bind(("127.0.0.1", 0))
        _dead_ends.append(f"127.0.0.1:{held.getsockname()[1]}")
        held.detach()  # It stays bound until the process ends.
    return _dead_ends[0]
