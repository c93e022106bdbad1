"""Buckets on S3, Google Cloud Storage and Azure: requests, and what follows when they fail."""

import contextlib
import functools
import gzip
import io
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from feedline.core.errors import Error, StorageError
from feedline.storage import retries, stores
from feedline.storage.connections import send
from feedline.storage.credentials import Access, find_access, trouble_of, unsigned
from feedline.storage.limits import limit_of
from feedline.storage.redirects import confining_options
from feedline.storage.relay import Relay
from feedline.storage.replies import LARGEST_WHOLE, Reply, Span, check_whole, reply_of
from feedline.storage.retries import PATIENCE, CredentialsError, RequestError, network_timeout
from feedline.storage.symptoms import Symptom, symptom_of
from feedline.storage.waiting import pause_until

R = TypeVar("R")

_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_", "CLOUDSDK_", "FEEDLINE_NETWORK_")
_PART_SIZE = 16 << 20
_MOST_CHANGES = 10  # Of the region or the credentials, within one try.
_MORE_SEARCHES = 2  # A service that gives credentials is more often absent than down.
_CLIENTS: dict[str, dict[str, Any]] = {
    "single": {},
    "in parts": {"in_parts": True},
    "as stored": {"client_options": {"default_headers": {"Accept-Encoding": "gzip"}}},
}


@dataclass(frozen=True)
class _Session:
    """Credentials, and the clients that use them."""

    access: Access
    since: float
    clients: dict[str, Any]


class Bucket:
    """The client of a bucket. Each call is one try, and raises `RequestError` if it fails."""

    def __init__(self, root: str) -> None:
        self._root, self._scheme = root, root.partition(":")[0]
        self._changing, self._asking = threading.Lock(), threading.Lock()
        self._session: _Session | None = None
        self._region: dict[str, str] = {}
        self._had_credentials = False
        self._searches: deque[float] = deque([-float("inf")] * _MORE_SEARCHES, _MORE_SEARCHES)
        self._next_question = -float("inf")

    def get(self, key: str, span: Span | None, *, fresh: bool = False) -> Reply:
        """Fetch a range or all of an object. A bucket's replies are always `fresh`."""

        def fetch(client: Callable[[str], Any]) -> Reply:
            if span:
                try:
                    return reply_of(client("single").get(key, options={"range": span}), whole=False)
                except Exception as error:  # An empty object has no range to give either.
                    if not symptom_of(error, key).may_lack_ranges:
                        raise
            if self._scheme == "gs":
                return _inflated(client("as stored").get(key), span)
            return _whole(client("single").get(key), span)

        return self._call(key, fetch)

    def children(self, key: str) -> tuple[list[str], list[str]]:
        """Return the keys of the folders and of the files in a folder."""
        found = self._call(key, lambda client: client("in parts").list_with_delimiter(key or None))
        files = [item["path"] for item in found["objects"] if item["path"] != key]
        return list(found["common_prefixes"]), files

    def upload(self, key: str, content: bytes | Path) -> None:
        options = {"chunk_size": _PART_SIZE, "max_concurrency": 8}
        self._call(key, lambda client: client("in parts").put(key, content, **options))

    def create(self, key: str, content: bytes) -> bool:
        def put(client: Callable[[str], Any]) -> bool:
            try:
                client("single").put(key, content, mode="create", use_multipart=False)
            except Exception as error:
                if type(error).__name__ != "AlreadyExistsError":
                    raise
                return False
            return True

        return self._call(key, put)

    def delete(self, key: str) -> None:
        self._call(key, lambda client: client("single").delete(key))

    def _call(self, key: str, work: Callable[[Callable[[str], Any]], R]) -> R:
        """Return what `work` gives, which takes a function from a kind of client to that client."""
        for _ in range(_MOST_CHANGES):
            with limit_of(self._root).turn():
                session = self._current()
                try:
                    result = work(functools.partial(self._client, session))
                except (Error, RequestError):
                    raise
                except Exception as error:
                    symptom = symptom_of(error, key)
                else:
                    self._had_credentials |= not session.access.lacking
                    return result
            if not self._adapts(session, symptom):
                break
        raise self._explained(session, symptom)

    def _current(self) -> _Session:
        with self._changing:
            if self._session is None:
                self._session = _Session(find_access(self._scheme), time.monotonic(), {})
            return self._session

    def _client(self, session: _Session, kind: str) -> Any:
        with self._changing:
            if kind not in session.clients:
                settings: dict[str, Any] = _CLIENTS[kind] | session.access.settings | self._region
                if session.access.has_token:
                    settings["client_options"] = confining_options(self._scheme, settings)
                try:
                    session.clients[kind] = stores.new_store(self._root, **settings)
                except Exception:
                    raise _misconfigured(self._scheme) from None
            return session.clients[kind]

    def _change(self, old: _Session, access: Access | None) -> None:
        """Go on with other clients, unless a thread already has. With None, search anew."""
        with self._changing:
            if self._session is old:
                self._session = _Session(access, time.monotonic(), {}) if access else None

    def _adapts(self, session: _Session, symptom: Symptom) -> bool:
        """Return whether something has changed, so that another try makes sense at once."""
        if symptom.is_elsewhere and self._scheme == "s3":
            with self._asking:
                if self._session is session and (region := _region_of(symptom)):
                    self._region = {"region": region}
                    self._change(session, session.access)
        elif symptom.lacks_credentials:
            if self._had_credentials or retries.is_passing(symptom.status or 0):
                return False
            self._change(session, unsigned(self._scheme, trouble_of(session.access)))
        elif symptom.status in (401, 403) and session.access.lacking and session.access.renewable:
            # The bucket is not public, and the service of credentials may have been down briefly.
            with self._asking:
                now, timeout = time.monotonic(), network_timeout()
                if self._session is session and now > self._searches[0] + timeout:
                    self._searches.append(now)
                    pause_until(session.since + timeout / 150)
                    self._change(session, None)
        else:
            return False
        return self._session is not session

    def _explained(self, session: _Session, symptom: Symptom) -> RequestError:
        access, status = session.access, symptom.status
        is_unsigned = access.lacking and status in (401, 403)
        if symptom.lacks_credentials or (is_unsigned and self._had_credentials):
            self._renew(session)
            advice = "Check your credentials and their service, and resume from a saved state."
            cause = access.lacking or trouble_of(access)
            return RequestError(CredentialsError, cause, advice, PATIENCE)
        if is_unsigned:  # Some services answer 401 for what is missing, if nobody has logged in.
            return retries.refusal(403, f"The request was not signed, since {access.lacking}.")
        if symptom.has_expired or status == 401:
            self._renew(session)
            cause = "have expired" if symptom.has_expired else "are refused, and may have expired"
            # What renews a file of keys may be late. Keys that never worked get a short while.
            patience = access.renewable * (PATIENCE if self._had_credentials else 1 / 10)
            advice = "Renew them, and resume from a saved state."
            return RequestError(CredentialsError, f"the credentials {cause}", advice, patience)
        if symptom.has_wrong_keys:
            advice = "Check them. To ask without any, set the provider's _SKIP_SIGNATURE to true."
            return RequestError(CredentialsError, "access is denied to these credentials", advice)
        if symptom.is_elsewhere:
            return RequestError(StorageError, "the bucket is in another region", "Set AWS_REGION.")
        if status:
            return retries.refusal(status, "Check the URL and your rights.", self._wait(symptom))
        return symptom.otherwise

    def _renew(self, session: _Session) -> None:
        """Have the next try look for credentials again, unless that has only just been done."""
        if time.monotonic() > session.since + network_timeout() / 30:
            self._change(session, None)

    def _wait(self, symptom: Symptom) -> float:
        """Hold all requests back for as long as a busy server asks, and return those seconds.

        obstore neither heeds `Retry-After` nor shows it, so it takes a request of our own.
        """
        if symptom.status not in (429, 503):
            return 0
        with self._asking:
            if time.monotonic() < self._next_question or not (told := _ask_unsigned(symptom)):
                return 0
            seconds = limit_of(self._root).heed(*told)
            if seconds <= retries.LONGEST_WAIT:
                self._next_question = time.monotonic() + (seconds or network_timeout() / 30)
            return seconds


_buckets: dict[tuple[str, int], Bucket] = {}


def bucket_of(root: str) -> Bucket:
    """Return this process's client of a bucket, for the environment as it is now."""
    settings = (f"{name}={os.environ[name]}" for name in os.environ if name.startswith(_SETTINGS))
    if (key := (root, hash(frozenset(settings)))) not in _buckets:
        stores.check_installed()
        _buckets.setdefault(key, Bucket(root) if stores.library() else cast(Bucket, Relay(*key)))
    return _buckets[key]


def _whole(result: Any, span: Span | None) -> Reply:
    check_whole(result.meta["size"], span)
    return reply_of(result, whole=True)


def _inflated(result: Any, span: Span | None) -> Reply:
    """Google inflates what `gsutil cp -z` stored, but then gives no length, which obstore needs."""
    told, reply = result.attributes, _whole(result, span)
    if told.get("Content-Encoding") != "gzip" or "no-transform" in told.get("Cache-Control", ""):
        return reply
    with gzip.open(io.BytesIO(reply.data)) as file:
        data = file.read(LARGEST_WHOLE + 1 if span else -1)
    check_whole(len(data), span)
    return replace(reply, size=len(data), data=data)


def _ask_unsigned(symptom: Symptom) -> tuple[int, Any] | None:
    """Return the status and the headers for a request that failed, sent without credentials."""
    if symptom.url:
        with contextlib.suppress(RequestError), send(symptom.url, {"Range": "bytes=0-0"}) as reply:
            return reply.status, reply.headers
    return None


def _region_of(symptom: Symptom) -> str | None:
    told = None if symptom.region else _ask_unsigned(symptom)
    region = told[1]["x-amz-bucket-region"] if told else symptom.region
    return region if re.fullmatch(r"[a-z0-9-]+", region or "") else None


def _misconfigured(scheme: str) -> RequestError:
    advice = {
        "s3": "Check the AWS_ variables. AWS_ACCESS_KEY_ID needs AWS_SECRET_ACCESS_KEY.",
        "gs": "Check the GOOGLE_ variables, and any file of credentials that they name.",
        "az": "Check the AZURE_ variables. AZURE_STORAGE_ACCOUNT_NAME is always needed.",
    }
    return RequestError(StorageError, "its settings are not valid", advice[scheme])


def _forget_parent() -> None:
    global _buckets
    stores.inherited.append(_buckets)
    _buckets = {}


os.register_at_fork(after_in_child=_forget_parent)
