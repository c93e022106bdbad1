"""The source whose rows are a stored result."""

import copy
import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.lists import Unread
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import Specs
from feedline.core.damage import Loss
from feedline.core.errors import renumbering
from feedline.core.types import Ints
from feedline.datasets.stored.columns import StoredColumns
from feedline.datasets.stored.forms import Form, Lists, Numbers, RawPictures, Runs
from feedline.datasets.table import digest
from feedline.fields.unbuilt import LARGE_STEP, UnreadSteps
from feedline.formats.source import ColumnRows, Source
from feedline.formats.stored.manifest import Manifest
from feedline.formats.stored.reading import Buffers, PieceFiles
from feedline.storage.blocks import BlockCache, Claim
from feedline.storage.layout import Layout
from feedline.storage.results import ResultFolder


class StoredSource(Source):
    """It holds its folder, which keeps that from being evicted."""

    def __init__(self, folder: ResultFolder, manifest: Manifest) -> None:
        self._folder, self._columns = folder, StoredColumns.of_plain(manifest.about["columns"])
        pieces, forms = manifest.pieces, self._columns.forms
        names = [piece.name for piece in pieces]
        self._files = self._outlines = PieceFiles(folder.path, names, [p.blocks for p in pieces])
        if any(piece.blocks.tobytes() != piece.outlined.tobytes() for piece in pieces):
            self._outlines = PieceFiles(folder.path, names, [p.outlined for p in pieces])
        *firsts, self._buffers = offsets_of([form.buffers for form in forms.values()]).tolist()
        self._firsts = dict(zip(forms, firsts, strict=True))
        """The first buffer of each column that is read."""
        self._fingerprint = digest(self._files.fingerprint, json.dumps(manifest.about["columns"]))
        self.remote, self.skips = self._files.remote, manifest.about["skips"]
        skipped = [Loss(message) for piece in pieces for message in piece.losses]
        self.losses = [*(Loss(*loss) for loss in manifest.about["losses"]), *skipped]

    def is_on_disk(self) -> bool:
        return self._files.is_on_disk()

    def layout(self) -> Layout:
        if self._read_files is not self._files:
            return replace(self._files.layout, held=self._outlines.layout.size)
        return self._files.layout

    def fingerprint(self) -> str:
        return self._fingerprint

    def cache_key(self) -> str:
        return f"stored {list(self._firsts)}"

    def stamps(self) -> list[str]:
        return [str(self._folder.path)]

    def describe(self, row: int) -> str:
        return self._files.describe(row)

    def specs(self) -> Specs:
        return {name: self._columns.specs[name] for name in self._firsts}

    def only(self, names: Collection[str]) -> Source:
        nest = self._columns.nest
        if not isinstance(nest, dict) or not all(isinstance(n, str) for n in nest.values()):
            return self
        if not self._firsts.keys() > {*names}:
            return self
        source = copy.copy(self)
        source._firsts = {name: first for name, first in self._firsts.items() if name in names}
        return source

    def by_steps(self) -> Source:
        if self.reads_steps:
            return self
        source = copy.copy(self)
        source.reads_steps = True
        return source

    def as_steps(self, names: Collection[str]) -> Source:
        source, specs = copy.copy(self), self._columns.specs
        timed = {name: specs[name].item().inside("time") for name in names}
        source._columns = replace(self._columns, specs=specs | timed)
        return source

    def locate(self, rows: Ints, cache: BlockCache) -> Claim:
        return cache.claim(self._read_files, rows)

    def read(self, rows: Ints, located: Claim, keys: None) -> ColumnRows:
        buffers = Buffers(self._files, rows, located.records(), self._buffers)
        whole = Runs(buffers, np.arange(len(rows)), np.zeros_like(rows), np.ones_like(rows))
        columns = {}
        for name, first in self._firsts.items():
            form = self._columns.forms[name]
            if self.reads_steps and isinstance(form, Lists) and self._has_steps(name):
                columns[name] = _unread_steps(buffers, form.items, first + 1, whole.inner(first)[0])
            else:
                columns[name] = form.read(whole, first)
        return ColumnRows(self._columns.nested(columns), None)

    @property
    def _read_files(self) -> PieceFiles:
        """Outlines serve where parts of rows may do: some steps, or crops of local pictures."""
        forms = self._columns.forms.values()
        crops = not self.remote and any(isinstance(form, RawPictures) for form in forms)
        return self._outlines if self.reads_steps or crops else self._files

    def _has_steps(self, name: str) -> bool:
        spec, nest = self._columns.specs[name], self._columns.nest
        return spec.timed and 0 in spec.ragged and isinstance(nest, dict) and name in nest


def _unread_steps(buffers: Buffers, form: Form, first: int, lengths: Ints) -> RaggedArray:
    def fetch(rows: Ints, starts: Ints, offsets: Ints) -> Any:
        with renumbering(offsets[:-1]):
            return form.read(Runs(buffers, rows, starts, starts + np.diff(offsets)), first)

    large = isinstance(form, Numbers) and form.width >= LARGE_STEP
    waits = large or isinstance(form, RawPictures)
    steps = UnreadSteps(Unread.of(fetch, lengths, 0), waits, isinstance(form, Lists))
    return RaggedArray.from_lengths(steps, lengths)
