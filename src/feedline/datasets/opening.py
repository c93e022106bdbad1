"""The two ways from records to rows: opening files, and parsing bytes."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from feedline.core.deferred import resolved
from feedline.core.errors import ArgumentError, DataError, RowError, printable
from feedline.core.options import one_of
from feedline.core.spans import Spans
from feedline.core.types import Batch
from feedline.datasets.dataset import Dataset
from feedline.datasets.records import RecordTable
from feedline.datasets.surveying import survey_files
from feedline.fields.base import Records
from feedline.fields.inference import complete_fields
from feedline.fields.schema import Schema, flatten
from feedline.protos.survey import Surveyor
from feedline.storage.sources import PathLike, Source, find_files, local_name
from feedline.tfrecord.files import RecordFiles
from feedline.tfrecord.shard import Shard


def open(
    source: Source,
    fields: Mapping[str, object] | None = None,
    *,
    on_error: str = "raise",
    index: PathLike | None = None,
) -> Dataset:
    """Open TFRecord files as a dataset. Files that are new to the cache are indexed first.

    Args:
        source: A path, a folder, a pattern, `name@N`, or a list of them. Files are sorted by path.
        fields: Names, and the fields that give them. A string picks the inferred field of that
            key. None infers a field for every key, which reads every record once.
        on_error: What damage does. `"raise"` is the only choice.
        index: A folder that keeps indexes for other users and machines too.
    """
    one_of("on_error", on_error, ["raise"])
    declared = None if fields is None else flatten(fields)
    shared = None if index is None else Path(local_name(index)).absolute()
    if shared and shared.is_file():
        raise ArgumentError(f"index must be a folder, but {printable(shared)} is a file.")
    files = RecordFiles([Shard(path) for path in find_files(source)], shared)
    return Dataset(RecordTable(files, complete_fields(declared, lambda: survey_files(files))))


def parse(records: Iterable[bytes], fields: Mapping[str, object] | None = None) -> Batch:
    """Parse serialized Examples or SequenceExamples into one batch.

    >>> from feedline import Fixed
    >>> label_3 = bytes.fromhex("0a100a0e0a056c6162656c12051a030a0103")
    >>> parse([label_3, b""], {"label": Fixed("int64", default=-1)})
    {'label': array([ 3, -1])}

    `fields` is as for `open`. The arrays are yours: no later call reuses them.
    """
    try:
        payloads = Spans.of(list(records))
    except TypeError:
        raise ArgumentError(
            f"records must be a list of bytes, not {records!r:.80}. Put a single record in a list."
        ) from None
    declared = None if fields is None else flatten(fields)
    try:
        schema = Schema(complete_fields(declared, lambda: Surveyor().add(payloads)))
        return resolved(schema.decode(Records(payloads, np.arange(len(payloads)))))
    except RowError as error:
        raise DataError(f"record {error.row}: {error.problem}") from None
