"""How a request, and the pieces that its job returns, become finished batches."""

import itertools
import operator
from collections.abc import Callable, Iterator

from feedline.core.batches import cut, join, map_columns
from feedline.core.deferred import resolved
from feedline.core.errors import ArgumentError, RowError, StorageError, renumbering
from feedline.core.request import Request
from feedline.core.types import Batch
from feedline.datasets.table import Job, Table
from feedline.tfrecord.reader import Reader


def batches_of(pieces: list[Batch], request: Request) -> Iterator[Batch]:
    """Yield a job's pieces as a piece for each batch, and keep none that it has yielded."""
    if len(pieces) == 1:
        return cut(pieces.pop(), request.bounds)
    return emptying(pieces)


def emptying(batches: list[Batch]) -> Iterator[Batch]:
    """Yield the items of a list, each once it is removed."""
    batches.reverse()
    return (batches.pop() for _ in range(len(batches)))


def as_one(pieces: list[Batch]) -> Batch:
    """Return a job's pieces as one."""
    return pieces[0] if len(pieces) == 1 else map_columns(join, *pieces)


def change_pieces(
    pieces: list[Batch], request: Request, change: Callable[[Batch, slice], Batch]
) -> list[Batch]:
    """Return `change(piece, its rows)` for each piece of a job."""
    bounds = request.bounds if len(pieces) > 1 else [0, len(request)]
    for i, (start, stop) in enumerate(itertools.pairwise(bounds)):
        try:
            pieces[i] = change(pieces[i], slice(start, stop))
        except RowError:  # A context for each batch would cost more than a light change does.
            with renumbering(range(start, stop)):
                raise
    return pieces


def decode(table: Table, request: Request, job: Job | None = None) -> list[Batch]:
    """Return the finished batches of `request`. A `job` is one prepared for it already."""
    return list(batches_of(finished_pieces(table, request, job), request))


def finished_pieces(table: Table, request: Request, job: Job | None) -> list[Batch]:
    """Return the pieces of a job with no work left to do, and with the request's extras."""
    with table.locating_errors(request.rows):
        pieces = (job or table.prepare(request, Reader()))()
        pieces = change_pieces(pieces, request, lambda piece, _: resolved(piece))
    if request.extras:
        need_dict(pieces[0], f"take {', '.join(request.extras)}")
        extras = [request.extras] if len(pieces) == 1 else cut(request.extras, request.bounds)
        pieces = list(map(operator.or_, pieces, extras))
    return pieces


def need_dict(batch: Batch, purpose: str) -> None:
    """Raise unless `batch` is a dict."""
    if not isinstance(batch, dict):
        raise ArgumentError(
            f"A batch must be a dict to {purpose}, but it is a {type(batch).__name__}. Put a dict "
            "at the top."
        )


def decode_until_error(
    table: Table, request: Request, job: Job | None = None
) -> tuple[list[Batch], Exception | None]:
    """Return finished pieces, or the batches before the first that fails and its error."""
    try:
        return finished_pieces(table, request, job), None
    except Exception as error:
        if len(request.bounds) == 2 or (table.remote and isinstance(error, StorageError)):
            return [], error
    batches = []
    for single in request.single_batches():
        try:
            batches += decode(table, single)
        except Exception as error:
            return batches, error
    return batches, None
