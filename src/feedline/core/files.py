"""Writing a file so that nobody ever sees part of it."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


def partial_path(path: Path) -> Path:
    """Return a new hidden name beside `path`, to write under until the file is whole."""
    return path.with_name(f".{path.name[:128]}.{secrets.token_hex(6)}{PARTIAL_SUFFIX}")


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that appears at `path` when the block ends, or nowhere if it raises."""
    partial = partial_path(path)
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
