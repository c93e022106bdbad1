"""The sources whose rows are the Examples or SequenceExamples of TFRecord or ArrayRecord files."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.errors import renumbering
from feedline.core.options import KIB, MIB
from feedline.core.types import Array, Ints
from feedline.formats.keys import KeySpec
from feedline.formats.outlines.reading import (
    Outlines,
    further_outlines_of,
    outlines_of,
    whole_records,
)
from feedline.formats.protos.parser import parser_of
from feedline.formats.source import Messages, Records, Source
from feedline.formats.tfrecord.files import RecordFiles
from feedline.storage import view_layouts
from feedline.storage.blocks import BlockCache, Claim
from feedline.storage.layout import Layout

_PIECE_COST = 16 * KIB  # Fetching one piece takes as long as reading so much of a whole record.
# Data that fits the default pool is read once. Parsing 200 lists took a third of fetching them.
_FEW_KEYS, _POOLED = 8, 256 * MIB


class RecordSource(Source):
    """Records that are read whole."""

    def __init__(self, files: RecordFiles) -> None:
        self.files = files
        self.remote, self.skips, self.losses = files.remote, files.skips, files.losses

    def is_on_disk(self) -> bool:
        return self.files.is_on_disk()

    def layout(self) -> Layout:
        return self.files.layout

    def fingerprint(self) -> str:
        return self.files.fingerprint

    def describe(self, row: int) -> str:
        return self.files.describe(row)

    def stamps(self) -> list[str]:
        return [shard.identity.stamp for shard in self.files.shards]

    def compile(self, keys: Sequence[KeySpec]) -> Any:
        return parser_of(keys) if keys else None

    def locate(self, rows: Ints, cache: BlockCache) -> Claim:
        return cache.claim(self.files, rows)

    def read(self, rows: Ints, located: Claim, keys: Any) -> Messages:
        payloads, offsets = located.read()
        records = Records(
            rows, payloads.__getitem__, lambda at: self._locations(rows[at], offsets()[at])
        )
        return Messages(records, lambda at: keys.parse(payloads[at]) if keys else [])

    def by_steps(self) -> Source:
        return self if self.reads_steps else self._outlined or self

    def in_pieces(self, keys: int) -> Source:
        source, layout = self.by_steps(), self.files.layout
        pooled = keys > _FEW_KEYS and layout.size <= _POOLED
        if source.reads_steps or pooled or keys * _PIECE_COST > layout.largest:
            return source
        return self._further_outlined or self

    @functools.cached_property
    def _further_outlined(self) -> "OutlineSource | None":
        outlines = further_outlines_of(self.files)
        return OutlineSource(self.files, outlines) if outlines else None

    @functools.cached_property
    def _outlined(self) -> "OutlineSource | None":
        outlines = outlines_of(self.files)
        return OutlineSource(self.files, outlines) if outlines else None

    def _locations(self, rows: Ints, offsets: Ints) -> Array:
        shards = (np.searchsorted(self.files.shard_starts, rows, "right") - 1).tolist()
        paths = {shard: os.fsencode(str(self.files.shards[shard].path)) for shard in set(shards)}
        pairs = zip(shards, offsets.tolist(), strict=True)
        return np.array([b"%b:%d" % (paths[shard], offset) for shard, offset in pairs], object)


class OutlineSource(RecordSource):
    """Large records that are read from their outlines, and then piece by piece."""

    reads_steps = True

    def __init__(self, files: RecordFiles, outlines: Outlines) -> None:
        super().__init__(files)
        self._outlines = outlines

    def layout(self) -> Layout:
        return replace(self.files.layout, held=self._outlines.held)

    def compile(self, keys: Sequence[KeySpec]) -> Any:
        return self._outlines.parser(parser_of(keys)) if keys else None

    def locate(self, rows: Ints, cache: BlockCache) -> Any:
        return self._outlines.claim(rows, cache)

    def read(self, rows: Ints, located: Any, keys: Any) -> Messages:
        outlines = self._outlines.records(located, rows)
        records = Records(
            rows,
            lambda at: whole_records(self.files, rows[at]),
            lambda at: self._locations(rows[at], self._offsets(rows[at])),
        )
        return Messages(records, lambda at: keys.parse(outlines[at], rows[at]) if keys else [])

    def _offsets(self, rows: Ints) -> Ints:
        """Return where records start. The index knows that of a large one, which is a block."""
        blocks = view_layouts.blocks_of(self.files.layout, rows)
        offsets: Ints = self.files.blocks["offset"][blocks].astype(np.int64)
        if len(inner := np.flatnonzero(rows != self.files.layout.starts[blocks])):
            with renumbering(inner):
                offsets[inner] = BlockCache().claim(self.files, rows[inner]).read()[1]()
        return offsets
