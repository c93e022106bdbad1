"""The exceptions that feedline raises."""


class Error(Exception):
    """The base of every error that feedline raises."""


class DataError(Error):
    """Stored data is damaged, or does not fit the fields that read it."""


class ArgumentError(Error, ValueError):
    """An argument, or a combination of them, cannot work."""


class OutOfRangeError(ArgumentError, IndexError):
    """A row or step lies past the end."""


class EndlessError(Error, TypeError):
    """The length of something endless was asked for."""


class StorageError(Error, OSError):
    """The system could not read or write a file."""


class MissingFileError(StorageError, ArgumentError, FileNotFoundError):
    """A path or pattern names no file."""


class RowError(DataError):
    """One row of a batch is bad. The code that knows where the row is stored adds its place."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = int(row)
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row} of the batch: {self.problem}"


def printable(text: object) -> str:
    """Return `text` with control characters escaped, so that it cannot act on a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
