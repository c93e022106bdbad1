"""Single HTTP requests, over connections that are kept open.

obstore shows no headers and follows redirects by itself, and urllib3 logs each URL with its query.
So these go through the standard library.
"""

import atexit
import base64
import contextlib
import functools
import http.client
import importlib
import os
import ssl
import threading
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from feedline.core.errors import Error, StorageError
from feedline.storage import retries
from feedline.storage.retries import RequestError, network_timeout
from feedline.storage.waiting import IN_FLIGHT

Response: TypeAlias = http.client.HTTPResponse
Origin: TypeAlias = tuple[str, str, int]
_Route: TypeAlias = tuple[Origin, str | None, float]  # With any proxy, and the timeout.

_MOST_IDLE = 2 * IN_FLIGHT
_PUNCTUATION = "%!$&'()*+,/:;=?@[]|"
_idle: list[tuple[_Route, http.client.HTTPConnection]] = []
_taking = threading.Lock()


@contextlib.contextmanager
def send(
    url: str, headers: Mapping[str, str], method: str = "GET", body: bytes | None = None
) -> Iterator[Response]:
    """Yield the reply to one request, whatever its status. It follows no redirect.

    The URL's own user and password are not sent. Failures, in the block too, are `RequestError`s.
    """
    connection = None
    try:
        parts, origin = urllib.parse.urlsplit(url), origin_of(url)
        route = origin, (proxy := _proxy_for(origin)), network_timeout()
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        target = urllib.parse.quote(target, _PUNCTUATION)
        headers = {"User-Agent": "feedline", **headers}
        if proxy and parts.scheme == "http":
            target = f"http://{parts.netloc.rpartition('@')[2]}{target}"
            headers |= basic_header(proxy, "Proxy-Authorization")
        response = None
        if connection := _take(route):
            # The server may have closed it in the meantime.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                connection.request(method, target, body, headers)
                response = connection.getresponse()
            if response is None:
                connection.close()
        if response is None or connection is None:
            connection = _connection(*route)
            connection.request(method, target, body, headers)
            response = connection.getresponse()
        with response:
            yield response
            if response.isclosed() and not (response.will_close or response.length):
                _keep(route, connection)
                connection = None
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, Error):
            raise
        raise _explained(error) from None
    finally:
        if connection:
            connection.close()


def origin_of(url: str) -> Origin:
    """Return the scheme, the host and the port."""
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or (80, 443)[parts.scheme == "https"]
    raise _invalid()


def basic_header(url: str, name: str = "Authorization") -> dict[str, str]:
    """Return the header that carries the URL's user and password, if it has any."""
    if not (login := url.partition("?")[0].split("/")[2].rpartition("@")[0]):
        return {}
    pair = urllib.parse.unquote_to_bytes(login if ":" in login else f"{login}:")
    return {name: f"Basic {base64.b64encode(pair).decode()}"}


def _invalid() -> RequestError:
    cause = "its address, a redirect's, a proxy's or a token is not valid"
    advice = "Check the environment, and percent-encode any punctuation in a password."
    return RequestError(StorageError, cause, advice)


def _explained(error: Exception) -> RequestError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return retries.bad_certificate()
    if isinstance(error, ValueError | http.client.InvalidURL):
        return _invalid()
    if isinstance(error, TimeoutError):
        return retries.outage(retries.STALLS)
    is_cut = isinstance(error, http.client.IncompleteRead)
    return retries.outage(retries.CUT if is_cut else retries.UNREACHABLE)


def _proxy_for(origin: Origin) -> str | None:
    scheme, host, port = origin
    names = f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"
    proxy = next(filter(None, map(os.environ.get, names)), None)
    if not proxy or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _connection(origin: Origin, proxy: str | None, timeout: float) -> http.client.HTTPConnection:
    scheme, host, port = origin_of(proxy) if proxy else origin
    if "https" not in (scheme, origin[0]):
        return http.client.HTTPConnection(host, port, timeout)
    with _taking:  # Loading the authorities is slow, so one thread does it for all.
        context = _trust(os.environ.get("SSL_CERT_FILE"))
    connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=context)
    if proxy and origin[0] == "https":
        connection.set_tunnel(*origin[1:], basic_header(proxy, "Proxy-Authorization"))
    return connection


@functools.cache
def _trust(own_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not own_file:
        with contextlib.suppress(ImportError):  # Some builds of Python for macOS trust nobody.
            context.load_verify_locations(importlib.import_module("certifi").where())
    return context


def _take(route: _Route) -> http.client.HTTPConnection | None:
    with _taking:
        for place in reversed(range(len(_idle))):
            if _idle[place][0] == route:
                return _idle.pop(place)[1]
    return None


def _keep(route: _Route, connection: http.client.HTTPConnection) -> None:
    with _taking:
        _idle.append((route, connection))
        if len(_idle) > _MOST_IDLE:
            _idle.pop(0)[1].close()


def _close_idle() -> None:
    """Closing sends nothing, so in a forked child it leaves the parent's connections whole."""
    global _taking
    _taking = threading.Lock()
    while _idle:
        _idle.pop()[1].close()


os.register_at_fork(after_in_child=_close_idle)
atexit.register(_close_idle)
