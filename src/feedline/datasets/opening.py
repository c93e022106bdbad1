"""The two ways from records to rows: opening files, and parsing bytes."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from feedline.arrays.deferred import resolved
from feedline.arrays.spans import Spans
from feedline.arrays.types import UserBatch
from feedline.core import damage
from feedline.core.errors import ArgumentError, DataError, RowError, StorageError, printable
from feedline.core.options import one_of
from feedline.datasets.dataset import Dataset
from feedline.datasets.messages import message_fields, message_table
from feedline.datasets.source_table import SourceTable
from feedline.datasets.table import Table
from feedline.datasets.tfds.info import TfdsInfo, find_info, info_in, read_tfds
from feedline.datasets.tfds.splits import checked_ranges, select_split
from feedline.datasets.views.concatenation import Concatenation
from feedline.datasets.views.filling import Filled
from feedline.datasets.views.selection import Selection
from feedline.fields.base import Field
from feedline.fields.declarations import declared_specs
from feedline.fields.inference import complete_fields, infer_fields
from feedline.fields.schema import Schema, flatten
from feedline.formats.arrayrecord.inflating import has_large_groups, inflated
from feedline.formats.protos.naming import message_of
from feedline.formats.protos.parser import parser_of
from feedline.formats.protos.survey import Surveyor
from feedline.formats.source import Records
from feedline.formats.tfrecord.files import RecordFiles, index_folders
from feedline.formats.tfrecord.shard import Shard
from feedline.formats.tfrecord.source import RecordSource
from feedline.formats.tfrecord.surveying import survey_files
from feedline.storage.paths import OnFault, PathLike, Paths, as_path, find_files, refuse
from feedline.storage.remote import AnyPath, RemotePath

Preparation: TypeAlias = Callable[[list[Shard], list[AnyPath], bool], None]
"""Takes the shards, the folders for indexes, and whether fields will be inferred."""


def open(
    source: Paths,
    fields: Mapping[str, object] | None = None,
    *,
    split: str | None = None,
    on_error: str = "raise",
    index: PathLike | None = None,
    message: object = None,
) -> Dataset:
    """Open TFRecord or ArrayRecord files as a dataset. Files new to the cache are indexed first.

    Examples:
        >>> with fl.Writer("digits@2") as writer:
        ...     writer.write_batch({"label": np.arange(10)})
        >>> fl.open("digits-*", {"label": fl.Fixed("uint8")})
        <Dataset of 10 rows
          label: uint8>

    Args:
        source: A path or URL, a folder, a pattern, `name@N` for N shards, or a list of them. Files
            are sorted by path.
        fields: The name of each column, and the field that reads it. A string in place of a field
            picks the inferred field of that key. By default a field is inferred for every key,
            which reads every record once. In a TFDS folder, the metadata gives the fields instead.
        split: A split of a TFDS folder, a slice such as `"train[:90%]"`, or a sum of them.
        on_error: `"raise"` stops at a damaged record. `"skip"` reports it and goes on, for up to 10
            rows or 1% of them.
        index: A folder or URL that keeps indexes for other users and machines too. By default they
            are kept only in this user's cache.
        message: What the records are, unless they are Examples or SequenceExamples: a protobuf
            class or descriptor, or `"example_list"` for TF-Ranking's lists. Keys are then paths
            such as `"pose/x"`. A class may be named by its import path, or as `"schema.pb:Name"` in
            a descriptor set.

    Raises:
        ArgumentError: `source` names no file, or a field or an option cannot work.
        DataError: A file is damaged, or holds something other than records.
    """
    return open_after(None, source, fields, split, on_error, index, message)


def open_after(
    prepare: Preparation | None,
    source: Paths,
    fields: Mapping[str, object] | None,
    split: str | None,
    on_error: str,
    index: PathLike | None,
    message: object = None,
) -> Dataset:
    """Do what `open` does, once `prepare` has had its turn at the files."""
    one_of("on_error", on_error, ["raise", "skip"])
    declared = None if fields is None else flatten(fields)
    shared, other = shared_folder(index), message_of(message)
    info, paths, ranges = find_shards(source, split)
    shards = Shard.of_all(paths, on_error == "skip")
    if prepare:
        prepare(shards, index_folders(shared), not (info or other) and _needs_inference(declared))
    files = RecordFiles(shards, shared)
    if info and ranges is not None:
        ranges = checked_ranges(info, files, ranges)
    damage.accept(files.losses, len(files))
    if has_large_groups(files):
        files = inflated(files)
    table: Table = (
        message_table(RecordSource(files), declared, other)
        if other
        else SourceTable(RecordSource(files), _fields(declared, files, info))
    )
    specs = declared_specs(table.fields)
    if any(name.startswith("_present/") and spec.timed for name, spec in specs.items()):
        table = Filled(table, {})
    if ranges is None or sum(map(len, ranges)) == len(files):
        return Dataset(table)
    parts = [Selection(table, rows) for rows in ranges or [range(0)]]
    return Dataset(parts[0] if len(parts) == 1 else Concatenation(parts))


def shared_folder(index: PathLike | None) -> AnyPath | None:
    """Return the place that a user named for indexes."""
    shared = None if index is None else as_path(index).absolute()
    if isinstance(shared, Path) and shared.is_file():
        raise ArgumentError(f"index must be a folder, but {printable(shared)} is a file.")
    return shared


def find_shards(
    source: Paths, split: str | None, on_fault: OnFault = refuse
) -> tuple[TfdsInfo | None, list[AnyPath], list[range] | None]:
    """Return any TFDS metadata, the files, and for a split which of their rows."""
    if split is not None:
        return (info := read_tfds(source)), *select_split(info, split, on_fault)  # type: ignore[arg-type]
    if isinstance(source, str | os.PathLike | RemotePath):
        found = find_info(as_path(source).absolute())
        if found:
            return found, *select_split(found, None, on_fault)
    paths = find_files(source, on_fault)
    with contextlib.suppress(DataError, StorageError):  # Files that were named need no metadata.
        beside = info_in(paths[0].parent)
        if beside and beside.records_in.keys() >= set(paths):
            return beside, paths, None
    return None, paths, None


def _needs_inference(declared: Mapping[str, Field | str] | None) -> bool:
    return declared is None or any(isinstance(field, str) for field in declared.values())


def _fields(
    declared: Mapping[str, Field | str] | None, files: RecordFiles, info: TfdsInfo | None
) -> dict[str, Field]:
    def inferred() -> dict[str, Field]:
        return infer_fields(survey_files(files))

    if not info or not _needs_inference(declared):
        return complete_fields(declared, inferred)
    features = info.features

    def described() -> dict[str, Field]:
        folders = tuple(f"{name}/".lstrip("/") for name in features.unknown)
        stored = inferred() if folders else {}
        return features.fields | {k: f for k, f in stored.items() if f"{k}/".startswith(folders)}

    return complete_fields(declared, described, features.fields | features.by_key)


def parse(
    records: Iterable[bytes], fields: Mapping[str, object] | None = None, *, message: object = None
) -> UserBatch:
    """Parse serialized Examples, SequenceExamples or other messages into one batch.

    Examples:
        >>> label_3 = bytes.fromhex("0a100a0e0a056c6162656c12051a030a0103")
        >>> fl.parse([label_3, b""], {"label": fl.Fixed("int64", default=-1)})
        {'label': array([ 3, -1])}

    The arrays are yours: no later call reuses them.

    Args:
        records: The bytes of each message.
        fields: The name of each column, and the field that reads it, as for `open`. By default they
            are inferred from these records.
        message: The type of the messages, as for `open`. By default they are Examples or
            SequenceExamples.

    Raises:
        DataError: A record is malformed, or does not fit the fields.
    """
    try:
        payloads = Spans.of(list(records))
    except TypeError:
        raise ArgumentError(
            f"records must be a list of bytes, not {records!r:.80}. Put a single record in a list."
        ) from None
    declared = None if fields is None else flatten(fields)
    try:
        schema = Schema(
            message_fields(declared, other, lambda: other.surveyor().add(payloads))
            if (other := message_of(message))
            else complete_fields(declared, lambda: infer_fields(Surveyor().add(payloads)))
        )
        parser = other.parser if other else parser_of
        parsed = parser(schema.keys).parse(payloads) if schema.keys else []
        whole = Records(np.arange(len(payloads)), payloads.__getitem__)
        return resolved(schema.decode(whole, parsed))
    except RowError as error:
        raise DataError(f"record {error.row}: {error.problem}") from None
