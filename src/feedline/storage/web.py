"""Files on web servers: passwords, ranges, and redirects that are followed once."""

import contextlib
import email.message
import email.utils
import os
import re
import threading
import urllib.parse
from dataclasses import dataclass, field
from datetime import UTC, datetime

from feedline.core.errors import StorageError
from feedline.storage import retries, stores
from feedline.storage.connections import Response, basic_header, origin_of, send
from feedline.storage.limits import Limit, limit_of
from feedline.storage.replies import LARGEST_WHOLE, Reply, Span, check_whole, reply_of
from feedline.storage.retries import CredentialsError, RequestError, network_timeout
from feedline.storage.urls import decoded, encoded

_MOST_REDIRECTS = 10
_MOST_TARGETS = 1 << 16
_LARGE = 256 << 10  # From this size on, a range is worth a client that never takes the GIL.
_EXCUSE_SIZE = 4096
_STALE = 400, 401, 403, 404, 410


@dataclass(frozen=True, repr=False)
class Answer:
    """The last reply of a chain of redirects."""

    url: str
    status: int
    headers: email.message.Message
    body: bytes
    wait: float
    """The seconds of quiet that a busy server asked for."""
    version: str | None
    """What a redirect on the way said about the file's content."""


@dataclass(repr=False)
class _Target:
    """Where a URL led last time. It may be signed, so it stays in this process's memory."""

    found: tuple[str, str | None] | None = None
    following: threading.Lock = field(default_factory=threading.Lock)


_targets: dict[str, _Target] = {}
os.register_at_fork(after_in_child=_targets.clear)


class Web:
    """The client of the URL that a user gave, and of the files around it.

    Each call is one try, and raises `RequestError` if it fails.
    """

    def __init__(self, root: str) -> None:
        self._root = root

    def get(self, key: str, span: Span | None, *, fresh: bool = False) -> Reply:
        """Fetch a range or all of a file. With `fresh`, no remembered redirect is used."""
        url = self._url_of(key)
        if len(_targets) > _MOST_TARGETS:
            _targets.clear()
        target = _targets.get(url) or _targets.setdefault(url, _Target())
        if fresh or not span:
            return self._resolve(url, span, target)
        known = target.found
        if known and known[0] == url:
            return self._in_bulk(url, span) or self._resolve(url, span, target)
        if reply := self._from_target(known, span):
            return reply
        # One thread follows the redirect for all. If it stalls, the others go by themselves.
        alone = target.following.acquire(timeout=network_timeout())
        try:
            if (newer := target.found) is known:
                return self._resolve(url, span, target)
        finally:
            if alone:
                target.following.release()
        return self._from_target(newer, span) or self._resolve(url, span, target)

    def _url_of(self, key: str) -> str:
        """Names that the user wrote keep their spelling, since a signature may cover it."""
        address, mark, query = self._root.partition("?")
        scheme, _, place, *names = address.replace("#", "%23").split("/")
        spelling = {decoded(name): name for name in names}
        path = "/".join(spelling.get(name) or encoded(name) for name in key.split("/"))
        return f"{scheme}//{place}/{path}{mark}{query}"

    def _authorization(self) -> dict[str, str]:
        return basic_header(self._root)

    def _limit(self, url: str) -> Limit:
        _, host, port = origin_of(url)
        return limit_of(f"{host}:{port}")

    def _refusal(self, answer: Answer) -> RequestError:
        if answer.status in (400, 401, 403) and re.search(rb"(?i)expired|expiry", answer.body):
            advice = "Sign a new URL, and resume from a saved state."
            return RequestError(CredentialsError, "its signature or token has expired", advice)
        advice = "Check the URL, with its password or signature."
        return retries.refusal(answer.status, advice, answer.wait)

    def _is_home(self, url: str) -> bool:
        """Return whether a URL is on the server that the credentials are meant for."""
        home, other = origin_of(self._url_of("")), origin_of(url)
        return other == home or (home[::2] == ("http", 80) and other == ("https", home[1], 443))

    def _resolve(self, url: str, span: Span | None, target: _Target) -> Reply:
        reply = self._reply(answer := self._follow(url, span))
        target.found = answer.url, answer.version
        return reply

    def _from_target(self, found: tuple[str, str | None] | None, span: Span) -> Reply | None:
        """Return None if there is none, or it refuses, as it does once its signature expires."""
        answer = found and self._follow(found[0], span, found[1])
        return self._reply(answer) if answer and answer.status not in _STALE else None

    def _follow(self, url: str, span: Span | None, version: str | None = None) -> Answer:
        ranged = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        for _ in range(_MOST_REDIRECTS):
            headers = ranged | (self._authorization() if self._is_home(url) else {})
            with (limit := self._limit(url)).turn(), send(url, headers) as response:
                status, told = response.status, response.headers
                wait, body = limit.heed(status, told), _body(response, span)
                # The Hub names a file's content so. The tags of its storage's replicas may differ.
                version = version or told["X-Linked-Etag"]
                if status in (301, 302, 303, 307, 308) and told["Location"]:
                    url = urllib.parse.urljoin(url, told["Location"].encode("latin-1").decode())
                elif status == 416 and ranged:  # The file is empty, or has shrunk.
                    ranged = {}
                else:
                    return Answer(url, status, told, body, wait, version)
        raise RequestError(StorageError, "it redirects without end", "Check the URL.")

    def _reply(self, answer: Answer) -> Reply:
        if answer.status not in (200, 206):
            raise self._refusal(answer)
        version = answer.version or answer.headers["ETag"] or _modified(answer.headers)
        if answer.status == 200:
            return Reply(len(answer.body), version, answer.body, whole=True)
        size = int(answer.headers["Content-Range"].rpartition("/")[2])
        return Reply(size, version, answer.body, whole=False)

    def _in_bulk(self, url: str, span: Span) -> Reply | None:
        """Fetch a large range with obstore, or return None.

        Python's own TLS takes the GIL for every 16 KiB. But obstore encodes a path anew, sees no
        rate limit, and hands a query on as the `Referer` of a redirect, so it only gets plain URLs.
        If it fails, a request of our own finds out why.
        """
        plain = re.fullmatch(r"(https?://[^/@]+)/([\w./~=-]+)", url, re.ASCII)
        if not plain or span[1] - span[0] < _LARGE:
            return None
        if (limit := self._limit(url)).announced or self._authorization():
            return None
        with limit.turn(), contextlib.suppress(Exception):
            result = stores.web_store(plain[1]).get(plain[2], options={"range": span})
            return reply_of(result, whole=False)
        return None


def _body(response: Response, span: Span | None) -> bytes:
    """Return the body of a reply, or for a refusal its first words."""
    if response.status not in (200, 206):
        return response.read(_EXCUSE_SIZE)
    if response.status == 206:
        told = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
        first, last, size = map(int, told.groups()) if told else (-1, 0, 0)
        if not span or (first, last + 1) != (span[0], min(span[1], size)):
            advice = "Use a server that gives the ranges it is asked for, or download the file."
            raise RequestError(StorageError, "the server answers with another range", advice)
        if len(body := response.read()) != last + 1 - first:
            raise retries.outage(retries.CUT)
        return body
    if response.headers.get_content_type() == "text/html" and span:
        # Taken for the file, it would count as damage, which on_error="skip" leaves out.
        advice = "It may be asking you to log in. Check the URL, with its password or signature."
        raise RequestError(StorageError, "the server answers with a web page", advice)
    check_whole(response.length or 0, span)
    body = response.read(LARGEST_WHOLE + 1 if span and response.length is None else None)
    check_whole(len(body), span)
    return body


def _modified(headers: email.message.Message) -> str:
    """Return the time of the last change as obstore gives it, which indexes are named after."""
    try:
        return str(email.utils.parsedate_to_datetime(headers["Last-Modified"]).astimezone(UTC))
    except (ValueError, OverflowError):
        return str(datetime.fromtimestamp(0, UTC))
