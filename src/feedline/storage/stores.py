"""Clients of object stores and web servers: credentials, retries, threads and errors."""

import functools
import importlib.util
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any, TypeVar

from feedline.core.errors import ArgumentError, Error, MissingFileError, StorageError, printable
from feedline.core.extras import require
from feedline.core.threads import submit

R = TypeVar("R")

IN_FLIGHT = 64
"""Requests at once. At 30 ms and 1 MiB each, that leaves room for 2 GiB a second."""

_AWS_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SKIP_SIGNATURE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_PROVIDERS = ("AWS_", "GOOGLE_", "AZURE_")
_CREDENTIALS_ADVICE = (
    "Check your credentials. For a public bucket, set AWS_SKIP_SIGNATURE, GOOGLE_SKIP_SIGNATURE or "
    "AZURE_SKIP_SIGNATURE to true."
)
_NETWORK_ADVICE = "Check the server and the network, and resume from a saved state."
_ATTEMPTS = 4
_CUT = r"response body|IncompleteBody|kind: Decode"
_TROUBLES = {
    r"Range request not supported|non-partial response": (
        "the server ignores requests for a range",
        "Use one that serves ranges, or download the file.",
    ),
    r"redirect without LOCATION": ("the bucket is in another region", "Set AWS_REGION."),
    r"\b40[13] |privileges|credential|token request|api/token": (
        "access is denied, or no credentials were found",
        _CREDENTIALS_ADVICE,
    ),
    r"timed ?out": ("the server stalls", _NETWORK_ADVICE),
    _CUT: ("its reply is cut short", _NETWORK_ADVICE),
    r"error sending|connect": ("the server cannot be reached", _NETWORK_ADVICE),
}
_MOST_STORES = 1024  # Each signed URL has a client of its own.
_making = threading.Lock()
_stores: dict[tuple[str, float, int], Any] = {}
_inherited: list[tuple[str, object]] = []


def store_of(root: str) -> Any:
    """Return this process's client of a bucket or a web server."""
    settings = (f"{name}={os.environ[name]}" for name in os.environ if name.startswith(_PROVIDERS))
    key = root, _timeout(), hash(frozenset(settings))
    with _making:
        if key not in _stores:
            if len(_stores) == _MOST_STORES:
                del _stores[next(iter(_stores))]
            _stores[key] = _new_store(*key[:2])
        return _stores[key]


def start(work: Callable[[], R]) -> Future[R]:
    """Run `work`, which must not wait for other such work, on a thread that is kept for waiting."""
    return submit(_threads(), work)


def ask(action: str, url: object, call: Callable[[], R]) -> R:
    """Return what a call of a client gives, or raise an error that names `url` and no secret."""
    main = threading.current_thread() is threading.main_thread()
    for _ in range(_ATTEMPTS):  # The client retries a request, and this a reply that breaks off.
        try:
            return start(call).result() if main else call()  # A client does not see Ctrl-C.
        except Error:
            raise
        except Exception as error:
            # The client's own words may hold a signed query, or the keys that a server echoes.
            words = re.sub(r"\w+://(?!169\.254\.169\.254)\S+", "", str(error))
            failure = _explained(f"Cannot {action} {printable(url)}", error, words)
        if not re.search(_CUT, words, re.IGNORECASE):
            break
    raise failure


def _explained(opening: str, error: Exception, words: str) -> StorageError:
    if isinstance(error, FileNotFoundError) or re.search(r"\b404 Not Found", words):
        return MissingFileError(f"{opening}: it or its bucket does not exist. Check the URL.")
    status = re.search(r"status code: (\d{3} [A-Z][A-Za-z ]+)", words)
    cause = f"the server answers {status[1]}" if status else type(error).__name__
    advice = _NETWORK_ADVICE
    if not status or status[1][0] != "5":
        found = (told for sign, told in _TROUBLES.items() if re.search(sign, words, re.IGNORECASE))
        cause, advice = next(found, (cause, advice))
    return StorageError(f"{opening}: {cause}. {advice}")


def _timeout() -> float:
    text = os.environ.get("FEEDLINE_NETWORK_TIMEOUT") or "30"
    if not re.fullmatch(r"\d{1,5}(\.\d+)?", text) or not float(text):
        raise ArgumentError(f"FEEDLINE_NETWORK_TIMEOUT must be a number of seconds, not {text!r}.")
    return float(text)


def _new_store(root: str, seconds: float) -> Any:
    store, timeout = _library(), timedelta(seconds=seconds)
    options: dict[str, Any] = {
        # Providers' own endpoints are HTTPS, so plain HTTP is only ever what the user named.
        "client_options": {
            "allow_http": True,
            "connect_timeout": timeout,
            "read_timeout": timeout,
            "timeout": timedelta(hours=1),
        },
        "retry_config": {
            "max_retries": 10,
            "retry_timeout": 4 * timeout,
            "backoff": {"init_backoff": timeout / 600, "max_backoff": timeout / 3, "base": 2},
        },
    }
    if root.startswith("http"):
        return store.HTTPStore.from_url(root, **options)
    return store.from_url(root, **options, **_aws_credentials() if root.startswith("s3") else {})


def _aws_credentials() -> dict[str, Any]:
    """The client reads the environment and the instance's role. Profiles and SSO take boto3."""
    if any(map(os.environ.get, _AWS_CREDENTIALS)):
        return {}
    if importlib.util.find_spec("boto3"):
        from obstore.auth.boto3 import Boto3CredentialProvider

        try:
            return {"credential_provider": Boto3CredentialProvider()}
        except ValueError:  # There are none.
            return {"skip_signature": True}
    return {"skip_signature": os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"}


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(IN_FLIGHT, "feedline-network")


@functools.cache
def _library() -> Any:
    """Return `obstore.store`.

    Its threads do not survive a fork, and it starts no others, so every call would hang. A forked
    child therefore loads the compiled module again from a copy, which has a state of its own.
    """
    require("Reading and writing URLs", "obstore")
    if not _inherited:
        return importlib.import_module("obstore.store")
    names = [name for name in sys.modules if name.partition(".")[0] == "obstore"]
    theirs = {name: sys.modules.pop(name) for name in names}
    try:
        with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
            copy = shutil.copy(_inherited[-1][0], folder)
            spec: Any = importlib.util.spec_from_file_location("obstore._obstore", copy)
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])
        return importlib.import_module("obstore.store")
    finally:
        sys.modules.update(theirs)


def _forget_parent() -> None:
    global _making, _stores
    if compiled := sys.modules.get("obstore._obstore"):
        # Dropping a client would close the parent's connections, so they are kept.
        _inherited.append((str(compiled.__file__), _stores))
    _making, _stores = threading.Lock(), {}
    _threads.cache_clear()
    _library.cache_clear()


os.register_at_fork(after_in_child=_forget_parent)
