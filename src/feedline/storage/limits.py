"""Keeping within what a server allows: its `Retry-After` and `RateLimit` headers."""

import contextlib
import email.message
import email.utils
import os
import re
import threading
import time
from collections.abc import Iterator

from feedline.storage.retries import LONGEST_WAIT, network_timeout, warn_seldom
from feedline.storage.waiting import POLL, check_wanted

_NEVER = -float("inf")
_QUOTA = re.compile(r";\s*r\s*=\s*(\d{1,9})\s*;\s*t\s*=\s*(\d{1,9})")


class Limit:
    """What all requests of a process know of one server's limit. Times are `time.monotonic()`."""

    def __init__(self, server: str, expected: bool) -> None:
        self.announced = expected
        """Whether the server tells in its replies how many more requests it allows."""
        self._server, self._changed = server, threading.Condition()
        self._quiet_until = self._window_end = self._last_start = _NEVER
        self._remaining = self._in_flight = 0

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until a request may go out, and count it as in flight within the block."""
        with self._changed:
            while (left := self._next_start() - time.monotonic()) > 0:
                if left > network_timeout() / 6 and not self._in_flight:
                    wait = f"feedline waits {left:.0f} seconds, as {self._server} asks."
                    warn_seldom(self._server, wait)
                self._changed.wait(min(left, POLL))
                check_wanted()
            self._in_flight += 1
            self._last_start = time.monotonic()
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def heed(self, status: int, headers: email.message.Message) -> float:
        """Take note of a reply, and return the seconds for which a busy server asks for quiet."""
        now, quota, wait = time.monotonic(), _quota(headers), 0.0
        if status in (429, 503):
            wait = max(_retry_after(headers), quota[1] if quota and not quota[0] else 0)
        with self._changed:
            if 0 < wait <= LONGEST_WAIT:
                self._quiet_until = max(self._quiet_until, now + wait)
            self.announced = bool(quota) or (self.announced and status >= 400)
            # Replies come in any order, so within a window only a lower count is news.
            is_news = quota and (now >= self._window_end or quota[0] < self._remaining)
            if quota and is_news and quota[1] <= LONGEST_WAIT:
                self._remaining, self._window_end = quota[0], now + quota[1]
        return wait

    def _next_start(self) -> float:
        if time.monotonic() < self._window_end:
            allowed = self._window_end if self._remaining <= self._in_flight else _NEVER
        elif self.announced and self._in_flight:  # The first reply will tell how many may follow.
            allowed = self._last_start + network_timeout() / 30
        else:
            allowed = _NEVER
        return max(allowed, self._quiet_until)


_limits: dict[tuple[str, str], Limit] = {}
os.register_at_fork(after_in_child=_limits.clear)


def limit_of(server: str, quota: str = "") -> Limit:
    """Return the limit of a host or a bucket, or of one of the named quotas that it keeps."""
    key = server, quota
    return _limits.get(key) or _limits.setdefault(key, Limit(server, bool(quota)))


def _quota(headers: email.message.Message) -> tuple[int, int] | None:
    """Return the requests and the seconds that are left, from a header like `"api";r=9;t=55`.

    A second is added, since the server may have rounded down.
    """
    found = _QUOTA.findall(headers.get("RateLimit", ""))
    return min(((int(left), int(seconds) + 1) for left, seconds in found), default=None)


def _retry_after(headers: email.message.Message) -> float:
    text = headers.get("Retry-After", "0").strip()
    with contextlib.suppress(ValueError, OverflowError):
        if text.isdigit():
            return float(text)
        return max(0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    return 0
