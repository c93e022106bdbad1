"""Small text files that users give: vocabularies, label maps and configs."""

from pathlib import Path

from feedline.core.errors import DataError, printable
from feedline.storage.sources import PathLike, local_name, storage_error


def read_text(path: PathLike) -> str:
    """Return a UTF-8 file's text, with any kind of line ending as a newline."""
    name = local_name(path)
    try:
        text = Path(name).read_text("utf-8-sig")
    except OSError as error:
        raise storage_error("read", name, error) from error
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise _not_utf8(path, text.count("\n", 0, text.index("\0")) + 1)
    return text


def line_error(path: PathLike, line: int, problem: str) -> DataError:
    """Return the error for a line of a text file."""
    return DataError(f"{printable(path)}, line {line}: {problem}")


def _not_utf8(path: PathLike, line: int) -> DataError:
    return line_error(path, line, "this is not UTF-8 text. Save the file as UTF-8.")
