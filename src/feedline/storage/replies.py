"""What buckets, web servers and the Hugging Face Hub answer to a request for a file."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from feedline.core.errors import StorageError
from feedline.core.options import MIB
from feedline.storage.retries import RequestError

Span: TypeAlias = tuple[int, int]
"""The start and the stop of a range of bytes."""

LARGEST_WHOLE = 32 * MIB
"""The largest object that is accepted whole, when a range of it was asked for."""
NO_RANGES = (
    "the server ignores requests for a range",
    "Use one that serves ranges, or download the file.",
)


@dataclass(frozen=True)
class Reply:
    """Some bytes of an object, with the size and the version of all of it."""

    size: int
    version: str
    data: Any
    whole: bool
    """Whether `data` is the entire object, rather than the range that was asked for."""


def check_whole(size: int, span: Span | None) -> None:
    """Raise if an object is too large to stand in for a range of it."""
    if span and size > LARGEST_WHOLE:
        raise RequestError(StorageError, *NO_RANGES)


def reply_of(result: Any, *, whole: bool) -> Reply:
    """Download the body of what obstore's `get` returned."""
    meta = result.meta
    return Reply(meta["size"], str(meta["e_tag"] or meta["last_modified"]), result.bytes(), whole)
