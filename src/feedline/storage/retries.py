"""Asking a server again, for as long as its trouble may pass, and saying what went wrong."""

import http
import logging
import os
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from feedline.core.errors import ArgumentError, MissingFileError, StorageError, printable
from feedline.storage.waiting import interruptibly, pause_until

R = TypeVar("R")

PATIENCE = 4
"""A request is tried again for so many times the timeout."""
LONGEST_WAIT = 600
"""The most seconds that a server may ask us to wait."""
STALLS = "the server stalls"
CUT = "its reply is cut short"
UNREACHABLE = "the server cannot be reached"

_FREE_WAITS = 4  # Other ranks may use up a rate limit again before this request has its turn.
_next_warnings: dict[str, float] = {}


class OutageError(StorageError):
    """A server was busy or out of reach for as long as it was tried."""


class DeniedError(StorageError):
    """Access was refused. Where listing is not allowed, that is also what a missing key gets."""


class CredentialsError(StorageError):
    """Credentials are wrong or have expired, which says nothing about the key."""


@dataclass
class RequestError(Exception):
    """Why one request failed, in our own words. A server's or a library's may hold secrets."""

    kind: type[StorageError]
    cause: str
    advice: str = "Check the server and the network, and resume from a saved state."
    patience: float = 0
    """For how many times the timeout it is worth another try."""
    wait: float = 0
    """The seconds that the server asked for. Its `Limit` holds the next request back."""

    def __reduce__(self) -> tuple[object, ...]:
        return RequestError, (self.kind, self.cause, self.advice, self.patience, self.wait)


def outage(cause: str, wait: float = 0) -> RequestError:
    """Return the error for trouble that may pass."""
    if wait > LONGEST_WAIT:
        return RequestError(OutageError, f"{cause}, and asks for a wait of {wait:,.0f} seconds")
    return RequestError(OutageError, cause, patience=PATIENCE, wait=wait)


def bad_certificate() -> RequestError:
    """Return the error for a server that cannot prove its name."""
    advice = "Check the URL, or name your own authority's certificate in SSL_CERT_FILE."
    return RequestError(StorageError, "the server's certificate is not valid", advice)


def is_passing(status: int) -> bool:
    """Return whether an HTTP status tells of trouble that may pass."""
    return status in (408, 429) or (status // 100 == 5 and status not in (501, 505))


def refusal(status: int, advice: str, wait: float = 0) -> RequestError:
    """Return the error for an HTTP status. `advice` is for a denial."""
    if status == 404:
        return RequestError(MissingFileError, "it or its bucket does not exist", "Check the URL.")
    if status == 403:
        cause = "access is denied, or it is missing from a place that you may not list"
        return RequestError(DeniedError, cause, advice)
    if status == 401:
        return RequestError(CredentialsError, "access is denied", advice)
    phrase = next((f" {known.phrase}" for known in http.HTTPStatus if known == status), "")
    cause = f"the server answers {status}{phrase}"
    return outage(cause, wait) if is_passing(status) else RequestError(StorageError, cause)


def network_timeout() -> float:
    """Return the seconds of silence that count as a stall."""
    text = os.environ.get("FEEDLINE_NETWORK_TIMEOUT") or "30"
    if not re.fullmatch(r"\d{1,5}(\.\d+)?", text) or not float(text):
        raise ArgumentError(f"FEEDLINE_NETWORK_TIMEOUT must be a number of seconds, not {text!r}.")
    return float(text)


def warn_seldom(server: str, message: str) -> None:
    """Log a warning, unless there has just been one about this server."""
    if (now := time.monotonic()) > _next_warnings.get(server, -float("inf")):
        _next_warnings[server] = now + network_timeout()
        logging.getLogger("feedline").warning("%s", message)


def ask(action: str, url: object, call: Callable[[], R]) -> R:
    """Return what a call of a client gives, or raise an error that names `url` and no secret."""
    return interruptibly(lambda: _keep_asking(action, str(url), call))


def _keep_asking(action: str, url: str, call: Callable[[], R]) -> R:
    timeout, began = network_timeout(), time.monotonic()
    delay, waits, counted_from = timeout / 600, 0, None
    while True:
        try:
            return call()
        except RequestError as error:
            kind, advice, patience, wait = error.kind, error.advice, error.patience, error.wait
            problem = f"Cannot {action} {printable(url)}: {error.cause}."
        # Outside the handler, an error has no context, which would show the library's words.
        now = time.monotonic()
        if wait and (waits := waits + 1) <= _FREE_WAITS:
            counted_from = now + wait
        counted_from = counted_from or now
        if not patience or now >= (deadline := counted_from + patience * timeout):
            raise kind(f"{problem} {advice}")
        if now > began + timeout / 6:
            warn_seldom(url.split("/")[2], f"{problem} feedline keeps trying.")
        pause_until(min(deadline, now + random.SystemRandom().uniform(delay / 2, delay)))
        delay = min(2 * delay, timeout / 6)
