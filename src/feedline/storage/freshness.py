"""Asking whether remote objects are unchanged, before their bytes in the cache are delivered."""

import contextlib
import contextvars
import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from feedline.storage.cached_objects import CachedObject
from feedline.storage.waiting import Errand

R = TypeVar("R")


class Freshness:
    """The questions of one pass over the data, which asks once about each object that it reads."""

    def __init__(self, *, deferred: bool = False) -> None:
        """If it is `deferred`, readers go ahead, and their results must be held until `wait`."""
        self._deferred = deferred
        self._questions: dict[CachedObject, Errand[None]] = {}
        self._needed: deque[Errand[None]] = deque()
        weakref.finalize(self, _cancel, self._questions)

    @staticmethod
    def current() -> "Freshness":
        """Return the one that serves this thread. A read outside any pass has its own."""
        return _current.get() or Freshness()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Make the reads that this thread starts in the block a part of the pass."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def run(self, work: Callable[[], R]) -> R:
        """Return `work()`, as a part of the pass."""
        with self.serving():
            return work()

    def ask(self, objects: Iterable[CachedObject]) -> list[Errand[None]]:
        """Start to ask about the objects that are new to the pass, and return all the questions."""
        questions = []
        for each in objects:
            each.mark_used()
            if each not in self._questions:  # Two threads may both ask, which does no harm.
                self._questions[each] = Errand(functools.partial(_confirm, each))
            questions.append(self._questions[each])
        return questions

    def rely_on(self, questions: list[Errand[None]]) -> None:
        """Take note that bytes are about to be used, which are stale unless these end well."""
        if self._deferred:
            self._needed.extend(questions)
            return
        for question in questions:
            question.result()

    def wait(self) -> None:
        """Raise if an object that has been read so far has changed, is gone or is denied."""
        for _ in range(len(self._needed)):
            self._needed.popleft().result()


_current: contextvars.ContextVar[Freshness | None] = contextvars.ContextVar("pass", default=None)


def _confirm(cached: CachedObject) -> None:
    cached.path.read_range(0, 1)


def _cancel(questions: dict[CachedObject, Errand[None]]) -> None:
    for question in questions.values():
        question.cancel()
