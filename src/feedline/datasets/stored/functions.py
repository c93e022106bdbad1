"""What `map_sequences` and `flat_map` share: a function of a row, and the columns that it reads."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import Batch
from feedline.core.types import Ints
from feedline.datasets.stored.work import Work, random_error
from feedline.datasets.stored.wrappers import Wrapper
from feedline.datasets.table import Table
from feedline.datasets.views.mapped import note_rows
from feedline.storage.blocks import BlockCache
from feedline.transforms.row_function import columns_read, specs_of_results
from feedline.transforms.rows import RowRunner


class FunctionWork(Work):
    """Work that runs a function on some columns of each row."""

    def __init__(self, table: Table, wrapper: Wrapper, reads: Collection[str] | None) -> None:
        if RowRunner(wrapper.function, self.name).random:
            raise random_error(self.name)
        super().__init__(table if reads is None else table.only(reads))
        self._function, self._reads = wrapper.function, reads
        self._runner = RowRunner(wrapper, self.name)  # type: ignore[arg-type]
        self.read: Specs = table.specs if reads is None else {n: table.specs[n] for n in reads}
        if len(self.read) < len(table.specs):
            self.table = self.table.by_steps()

    def identity(self) -> object:
        return self._function, self._reads

    def is_random(self) -> bool:
        return self._runner.random or self.table.is_random(self._reads)

    def uses_processes(self) -> bool:
        return True

    def taken(self, rows: Ints, cache: BlockCache) -> Batch:
        """Return the columns that the function reads."""
        taken: Batch = columns_read(self.batch(rows, cache), self._reads)
        return taken

    def run(self, batch: Batch, rows: Ints) -> list[Any]:
        """Return what the wrapper gives for each row."""
        try:
            return self._runner.results(batch, np.zeros(len(rows), np.int64))
        except Exception as error:
            note_rows(error, self.table, rows)
            raise

    def learned(self, result: Batch, origins: Mapping[str, str], batch: Batch) -> dict[str, Spec]:
        """Return the specs of results, given the old names of those that were handed on."""
        return specs_of_results(result, origins, batch, self.read)
