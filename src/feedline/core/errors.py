"""The exceptions that feedline raises."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, SupportsInt

# A `Path` has made a URL's two slashes one. `name@N` and a pattern's `?` are no secrets.
_LOGIN = re.compile(r"""(\w:/+)[^/\s'"]*@""")
_QUERY = re.compile(r"""(\w:/[^?\s]{0,4096}\?)[\w-]+=[^\s'"]*""")


class Error(Exception):
    """The base of every error that feedline raises.

    Examples:
        >>> try:
        ...     fl.open("no-such-file")
        ... except fl.Error as error:
        ...     print(isinstance(error, FileNotFoundError))
        True

    Where one of Python's own exceptions fits too, as it does here, the error is also one of those.

    Args:
        *arguments: The message. Any URL in it loses its password and its query.
    """

    def __init__(self, *arguments: object) -> None:
        # Many errors repeat a wrong argument, and any of those may be a URL in the wrong place.
        super().__init__(*(without_secrets(a) if type(a) is str else a for a in arguments))


class DataError(Error):
    """Stored data is damaged, or does not fit the fields that read it.

    Examples:
        >>> try:
        ...     fl.parse([b""], {"label": fl.Fixed("int64")})
        ... except fl.DataError as error:
        ...     print(str(error).partition(":")[0])
        record 0

    For a record in a file, the message gives the file, the record's number and its byte offset.

    Args:
        *arguments: The message.
    """


class ArgumentError(Error, ValueError):
    """An argument, or a combination of them, cannot work. It is also a `ValueError`.

    Examples:
        >>> try:
        ...     fl.Segments(0)
        ... except fl.ArgumentError as error:
        ...     print(error)
        steps must be a whole number of at least 1, not 0.

    Args:
        *arguments: The message.
    """


class OutOfRangeError(ArgumentError, IndexError):
    """A row or step lies past the end."""


class MissingNameError(ArgumentError, KeyError):
    """A name is not among those that were declared."""

    __str__ = ArgumentError.__str__


class EndlessError(Error, TypeError):
    """The length of something endless was asked for."""


class StorageError(Error, OSError):
    """The system could not read or write a file."""


class MissingFileError(StorageError, ArgumentError, FileNotFoundError):
    """A path or pattern names no file."""


class MissingPackageError(Error, ImportError):
    """A feature needs a package that is not installed."""


class UnlikeError(DataError):
    """The parts of one column differ in kind. The code that knows its name adds that."""


class RowError(DataError):
    """Says that one row of a batch is bad. Raise it in a function, transform or field of your own.

    Examples:
        >>> print(fl.RowError(2, "its label is negative. Correct it."))
        row 2 of the batch: its label is negative. Correct it.

    feedline reports it as a `DataError` that names the row's file and record. With
    `on_error="skip"`, the row is skipped.

    Args:
        row: The row's position in the batch that your code was given, counted from 0.
        problem: What is wrong with the row, and what to do about it.
    """

    def __init__(self, row: SupportsInt, problem: str) -> None:
        super().__init__(row, problem)
        self.row = int(row)
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row} of the batch: {self.problem}"


def mark_as_users(error: Exception, row: int | None = None) -> None:
    """Note that a user's function raised `error`, which is then never skipped or tried again."""
    vars(error).update(_is_users=not isinstance(error, RowError), _users_row=row)


def users_row(error: Exception) -> int | None:
    """Return the row of its batch on which a user's function raised `error`, if that is known."""
    return vars(error).get("_users_row")


def is_users(error: Exception) -> bool:
    """Return whether `mark_as_users` has marked an error."""
    return bool(vars(error).get("_is_users"))


def is_damage(error: Exception) -> bool:
    """Return whether an error is about stored rows, which may be sound alone or be skipped."""
    return isinstance(error, DataError) and not is_users(error)


@contextlib.contextmanager
def renumbering(rows: Any) -> Iterator[None]:
    """Turn an error in a row of a selection into one in `rows[row]`."""
    try:
        yield
    except RowError as error:
        if not 0 <= error.row < len(rows):  # It is about some array of a user's function.
            raise
        raise RowError(rows[error.row], error.problem) from None


def printable(text: object) -> str:
    """Return `text` with control characters escaped, so that it cannot act on a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def without_secrets(message: str) -> str:
    """Return a message with the user, the password and the query of each URL in it hidden."""
    return _QUERY.sub(r"\1***", _LOGIN.sub(r"\1***@", message))
