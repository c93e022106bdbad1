"""The dataset that users hold: a thin face on a table."""

import copy
import functools
import operator
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from feedline.arrays.batches import map_columns, size_in_memory
from feedline.arrays.ragged import row_number
from feedline.arrays.specs import Spec, Specs, UnknownSpecs
from feedline.arrays.types import Nest, UserBatch
from feedline.core.errors import ArgumentError, printable
from feedline.core.options import whole_number
from feedline.core.types import Ints
from feedline.datasets.decoding import batches_of, decode, decode_until_error, on_first_row
from feedline.datasets.display import html_table
from feedline.datasets.passes.filtering import filtered
from feedline.datasets.passes.scanning import column_of, without_damage
from feedline.datasets.passes.statistics import statistics_of
from feedline.datasets.stored.caching import cached
from feedline.datasets.stored.flattening import flat_mapped
from feedline.datasets.stored.keys import contents_of
from feedline.datasets.stored.sequence_maps import sequences_mapped
from feedline.datasets.stored.storing import storing_each_source
from feedline.datasets.table import Table
from feedline.datasets.views.clips import clipped, clips_of
from feedline.datasets.views.mapped import Mapped
from feedline.datasets.views.mixture import (
    first_epoch_of,
    for_each_source,
    mixture_in,
    selected_by_source,
    selection_of,
)
from feedline.datasets.views.packing import Packed
from feedline.datasets.views.selection import rows_listed
from feedline.datasets.views.sequences import sequences_of
from feedline.datasets.views.windows import WindowLike, Windows
from feedline.fields.base import Field, Fields
from feedline.jit.hashing import keys_of
from feedline.planning.request import Request
from feedline.storage.paths import PathLike, as_path
from feedline.transforms.base import On
from feedline.transforms.cast import Cast
from feedline.transforms.clips import RandomClip
from feedline.transforms.function import Function
from feedline.transforms.naming import Rename, columns_named
from feedline.transforms.op import Op
from feedline.transforms.row_function import RowFunction
from feedline.workers.pool import pool_for_pass

_AT_ONCE = 1 << 20  # Bytes of rows that iteration decodes together.


class Dataset:
    """An immutable table of rows that are decoded on demand. `open` and `from_arrays` make one.

    Examples:
        >>> squares = fl.from_arrays({"n": np.arange(10)}).map(lambda batch: {"n": batch["n"] ** 2})
        >>> len(squares[2:5]), int(squares[2:5][-1]["n"])
        (3, 16)

    `len` gives the exact number of rows. An integer index gives one row without the batch axis, and
    a slice gives a view. Views are datasets too, and copy no records. To train on a dataset, give
    it to a `Loader`, which is far quicker than a loop over its rows.

    Args:
        rows: The dataset whose rows this one has. Only a subclass that adds attributes needs to
            call the constructor.
    """

    def __init__(self, rows: "Table | Dataset") -> None:
        """A subclass that adds attributes passes the dataset whose rows it has."""
        self._table = rows if isinstance(rows, Table) else table_of(rows)
        self._listed: Table | None = None

    def __repr__(self) -> str:
        try:
            columns = "".join(f"\n  {printable(n)}: {spec}" for n, spec in self.columns.items())
        except Exception as error:  # Whatever uses the columns will raise it.
            columns = f" whose first row raises {printable(repr(error))}"
        return f"<Dataset of {len(self):,} rows{columns}>"

    def _in_a_call(self) -> str:
        return f"<Dataset of {len(self):,} rows>"

    def _repr_html_(self) -> str:
        return html_table(list(self[:5]), len(self))

    def __len__(self) -> int:
        return len(self._table)

    @property
    def fields(self) -> Fields:
        """The fields that read the records, before any `map`."""
        return dict(self._table.fields)

    @property
    def columns(self) -> dict[str, Spec]:
        """What each column is. To learn those of a function, it is run on the first row."""
        return dict(self._table.specs)

    @property
    def damage(self) -> list[str]:
        """What `on_error="skip"` has left out of the rows, each by its file and offset."""
        return [loss.message for loss in self._table.losses()]

    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, which: slice) -> "Dataset": ...
    def __getitem__(self, which: Any) -> Any:
        """Return one row, without the batch axis, or a view of a slice of the rows."""
        try:
            if isinstance(which, slice):
                return Dataset(
                    selection_of(self._table, range(len(self))[which], self._first_epoch)
                )
            row = operator.index(which)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"A dataset takes a row number or a slice, not {which!r:.80}. For a list of rows, "
                "use take(rows)."
            ) from None
        rows = np.array([row_number(row, len(self))])
        return _only_row(decode(*self._single_rows(rows, secrets.randbits(63)))[0])

    def __getitems__(self, rows: Sequence[int]) -> list[Any]:
        """Return several rows, which are read together. PyTorch's `DataLoader` calls this."""
        numbers = np.array([row_number(row, len(self)) for row in rows], np.int64)
        if not len(numbers):
            return []
        return list(map(_only_row, decode(*self._single_rows(numbers, secrets.randbits(63)))))

    def __iter__(self) -> Iterator[Any]:
        """Yield the rows one by one. A `Loader` is far quicker."""
        start, count, key = 0, 1, secrets.randbits(63)
        while start < len(self):
            rows = np.arange(start, min(start + count, len(self)))
            table, request = self._single_rows(rows, key)
            pieces, error = decode_until_error(table, request)
            batches = pieces if error else list(batches_of(pieces, request))
            start += count
            count = min(256, 1 + _AT_ONCE // (1 + size_in_memory(batches[:1])))
            yield from map(_only_row, batches)
            if error:
                raise error

    def take(self, rows: ArrayLike | range) -> "Dataset":
        """Return a view of some of the rows.

        Examples:
            >>> fl.from_arrays({"n": np.arange(10, 15)}).take([3, 0, 3]).column("n")
            array([13, 10, 13])

        Args:
            rows: Row numbers in the order that is wanted, which may repeat, or a boolean mask with
                an entry for each row.

        Raises:
            ArgumentError: A number lies outside the dataset, or the mask has another length.
        """
        return Dataset(selection_of(self._table, rows_listed(rows, len(self)), self._first_epoch))

    def map(self, *transforms: Op | Callable[..., Nest]) -> "Dataset":
        """Return a view whose batches pass through transforms and functions.

        Examples:
            >>> rows = fl.from_arrays({"n": np.arange(3)})
            >>> rows.map(lambda batch: {"n": batch["n"] + 1}, fl.OneHot(4, on="n"))[0]
            {'n': array([0., 1., 0., 0.], dtype=float32)}

        Args:
            *transforms: Transforms and functions, which run in this order. A function takes a whole
                batch and returns one with as many rows. It runs on several threads at once. If it
                has a parameter named `rng`, that gets the `Draws` of the batch's rows.

        Raises:
            ArgumentError: A transform cannot work on the columns that it would be given.
        """
        table = self._table
        for op in transforms:
            op = op if isinstance(op, Op) else Function(op)
            table = clipped(table, op) if isinstance(op, RandomClip) else Mapped(table, op)
        return Dataset(table)

    def map_rows(
        self,
        function: Callable[..., Mapping[str, Any]],
        *,
        reads: str | Iterable[str] | None = None,
    ) -> "Dataset":
        """Return a view whose rows pass one by one through a function, in worker processes.

        Examples:
            >>> words = fl.from_arrays({"text": ["to be", "or not to"]})
            >>> words.map_rows(lambda row: {"sizes": [len(w) for w in row["text"].split()]})[1]
            {'sizes': array([2, 3, 2])}

        Use this for Python code that holds the GIL. In a batch, arrays, tensors and Pillow's images
        are stacked, and lists become ragged. Before each row, `random`, `np.random` and PyTorch are
        seeded for it.

        Args:
            function: Takes a row as a dict, and returns a dict. If it has a parameter named `rng`,
                that gets a NumPy `Generator` of the row's own.
            reads: The only columns or fields that the function gets. Its result is then added to
                the row. By default it gets the whole row, and its result replaces that.
        """
        table = self._table
        names = None if reads is None else columns_named(reads, table.specs, "reads")
        first_row = functools.partial(on_first_row, table) if len(table) else None
        return self.map(RowFunction(function, names, table.specs, first_row))

    def map_sequences(
        self,
        function: Callable[..., Mapping[str, Any]],
        *,
        reads: str | Iterable[str] | None = None,
        depends: object = (),
    ) -> "Dataset":
        """Return the sequences after a function of each, which runs once and is stored on disk.

        Examples:
            >>> x = fl.RaggedArray.from_lengths(np.array([1, 1, 4, 6]), [4])
            >>> walks = fl.from_arrays({"x": x})
            >>> walks.map_sequences(lambda walk: {"x": walk["x"] * 2, "_keep": walk["x"] > 1})[0]
            {'x': array([ 8, 12])}

        Args:
            function: Takes one sequence as a dict, and returns a dict. Each new array in it has an
                entry for each time step. A single value, or a `PerSequence`, belongs to the whole
                sequence. `_keep`, a boolean for each step, drops steps from every column that runs
                over time.
            reads: The only columns or fields that the function gets. Its result is then added to
                the row. By default it gets and replaces all but pictures, video and audio, which
                are kept.
            depends: Files, folders and values that the function uses in ways that its code does not
                show, such as a file that it opens. A change to any of them stores a new result.

        Raises:
            ArgumentError: The function or the rows are random, so no one result can be stored.
        """
        return self._stored_by(sequences_mapped, function, reads, depends)

    def flat_map(
        self,
        function: Callable[..., Iterable[Mapping[str, Any]]],
        *,
        reads: str | Iterable[str] | None = None,
        depends: object = (),
    ) -> "Dataset":
        """Return the rows that a function makes of each row. It runs once, and they are stored.

        Examples:
            >>> lines = fl.from_arrays({"text": ["to be", "", "or"]})
            >>> words = lines.flat_map(lambda row: [{"word": w} for w in row["text"].split()])
            >>> [row["word"] for row in words]
            ['to', 'be', 'or']

        Args:
            function: Takes a row as a dict, and returns or yields any number of dicts.
            reads: The only columns or fields that the function gets. Each result is then added to a
                copy of its row. By default it gets the whole row, and its results replace that.
            depends: Files, folders and values that the function uses in ways that its code does not
                show, such as a file that it opens. A change to any of them stores a new result.

        Raises:
            ArgumentError: The function or the rows are random, so no one result can be stored.
        """
        return self._stored_by(flat_mapped, function, reads, depends)

    def cache(
        self, place: PathLike | None = None, *, seed: int | None = None, depends: object = ()
    ) -> "Dataset":
        """Return the same rows, which are computed once and then read from files.

        Examples:
            >>> rows = fl.from_arrays({"n": np.arange(4)})
            >>> squares = rows.map(lambda batch: {"n": batch["n"] ** 2})
            >>> squares.cache().column("n")
            array([0, 1, 4, 9])

        Later runs and other ranks find the files. The rows are stored anew when the data, a
        transform, a function or a value that a function uses has changed.

        Args:
            place: A folder or URL to store the rows in. By default it is feedline's cache folder.
            seed: Allows random transforms, and decides the one draw of them that is stored.
            depends: Files, folders and values that the function uses in ways that its code does not
                show, such as a file that it opens. A change to any of them stores a new result.

        Raises:
            ArgumentError: The rows are random, and there is no `seed`.
        """
        folder = None if place is None else as_path(place).absolute()
        seed = None if seed is None else whole_number("seed", seed)
        needed = contents_of(depends)
        return Dataset(storing_each_source(self._table, lambda t: cached(t, folder, seed, needed)))

    def rename(self, names: Mapping[str, str]) -> "Dataset":
        """Return a view in which some columns have other names.

        Examples:
            >>> list(fl.from_arrays({"a": [1], "b": [2]}).rename({"a": "x"}).columns)
            ['x', 'b']

        Args:
            names: The new name for each old one. A field takes its columns and masks along.

        Raises:
            ArgumentError: An old name does not exist, or two columns would have the same name.
        """
        return self._naming(lambda specs: Rename.of(names, specs))

    def select(self, names: str | Iterable[str]) -> "Dataset":
        """Return a view of just some columns. Keys that only the others need are not parsed.

        Examples:
            >>> list(fl.from_arrays({"a": [1], "b": [2]}).select(["b"]).columns)
            ['b']

        Args:
            names: The column or field to keep, or a list of them. Their masks are kept too.

        Raises:
            ArgumentError: A name does not exist.
        """
        return self._naming(lambda specs: Rename.keeping(names, specs))

    def drop(self, names: str | Iterable[str]) -> "Dataset":
        """Return a view without some columns. Keys that only those need are not parsed.

        Examples:
            >>> list(fl.from_arrays({"a": [1], "b": [2]}).drop(["b"]).columns)
            ['a']

        Args:
            names: The column or field to leave out, or a list of them. Their masks go too.

        Raises:
            ArgumentError: A name does not exist.
        """
        return self._naming(lambda specs: Rename.dropping(names, specs))

    def cast(self, fields: Mapping[str, Field]) -> "Dataset":
        """Return a view that says what some columns are, so that transforms can work on them.

        Examples:
            >>> fl.from_arrays({"m": np.zeros((5, 8, 8), "u1")}).cast({"m": fl.Mask()}).columns
            {'m': mask uint8 [y=8, x=8]}

        Args:
            fields: A field for each column to change. An array can become an `Image()`, `Mask()`,
                `Boxes()` or `Keypoints()`, or `Steps` of one. `Fixed` or `Ragged` says that it is
                none of those, and converts it to their dtype. Bytes are read as the field reads
                stored ones, so pictures are decoded late and only in part.

        Raises:
            ArgumentError: A column does not exist, or cannot be what its field says.
        """
        return self._naming(lambda specs: Cast(fields, specs))

    def class_names(self, name: str) -> tuple[str, ...]:
        """Return the name of each class in a column of class labels, as a TFDS folder gives them.

        Examples:
            >>> fl.open("tfds/flowers", split="train").class_names("label")
            ('daisy', 'rose')

        Args:
            name: The name of the column.

        Raises:
            ArgumentError: The column has no class names.
        """
        if (spec := self._table.specs.get(name)) and spec.class_names:
            return spec.class_names
        named = [column for column, spec in self._table.specs.items() if spec.class_names]
        raise ArgumentError(f"{name!r} has no class names. The columns that have are {named}.")

    def column(self, name: str) -> Any:
        """Return one small column for all the rows. It is computed once, and cached.

        Examples:
            >>> fl.from_arrays({"label": [3, 1, 4]})[1:].column("label")
            array([1, 4])

        The result is a copy, in the form that the column has in a batch.

        Args:
            name: The name of the column. Only the keys that it needs are parsed.

        Raises:
            ArgumentError: There is no such column.
        """
        return copy.deepcopy(column_of(self._first_epoch(), name))

    def statistics(self, name: str, quantiles: Sequence[float] = (0.01, 0.99)) -> dict[str, Any]:
        """Return a column's `mean`, `std`, `min`, `max`, `quantiles` and `count`, in float64.

        Examples:
            >>> figures = fl.from_arrays({"x": np.float32([[0, 10], [2, 30]])}).statistics("x")
            >>> figures["mean"], figures["count"]
            (array([ 1., 20.]), 2)

        They are taken over all rows and ragged steps, and keep the other axes. Past 2 GiB of
        values, the quantiles may be off by the share of the ranks that `rank_error` gives.

        Args:
            name: The name of a column of numbers.
            quantiles: Shares from 0 to 1. They are the keys of the result's dict `quantiles`.

        Raises:
            ArgumentError: There is no such column, or the dataset is a mixture.
        """
        if mixture_in(table := self._table):
            raise ArgumentError("A mixture's rows change by epoch. Take each source's statistics.")
        quantiles = np.atleast_1d(np.asarray(quantiles)).tolist()
        if not all(isinstance(q, int | float) and 0 <= q <= 1 for q in quantiles):
            raise ArgumentError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
        return statistics_of(without_damage(table), name, quantiles)

    def filter(
        self, predicate: Callable[[UserBatch], ArrayLike], names: str | Sequence[str]
    ) -> "Dataset":
        """Return a view of the rows that pass a test. The test runs now, so the length is known.

        Examples:
            >>> rows = fl.from_arrays({"n": np.arange(6)})
            >>> rows.filter(lambda columns: columns["n"] % 2 == 0, "n").column("n")
            array([0, 2, 4])

        Args:
            predicate: Takes a dict of the named columns for all the rows, and returns a boolean for
                each row.
            names: The column that the predicate needs, or a list of them.

        Raises:
            ArgumentError: A column does not exist or depends on random draws, or the predicate does
                not return a boolean for each row.
        """
        listed: list[Any] = list(names) if isinstance(names, list | tuple) else [names]
        if not callable(predicate):
            raise ArgumentError("filter takes a function first, and then the names of its columns.")

        return Dataset(selected_by_source(self._table, lambda t: filtered(t, predicate, listed)))

    def windows(
        self,
        windows: Mapping[str, WindowLike] | None = None,
        *,
        steps: slice = slice(None),
        positions: bool = False,
    ) -> "Dataset":
        """Return a view with a row for each time step of each sequence, and the steps around it.

        Examples:
            >>> episodes = fl.from_arrays({"x": fl.RaggedArray.from_lengths(np.arange(3), [3])})
            >>> [row["x"].tolist() for row in episodes.windows({"x": [-1, 0]})]
            [[0, 0], [0, 1], [1, 2]]

        Args:
            windows: The steps that some `Steps` fields give. A list of distances from the row's
                step gives `[B, len(distances), ...]`. Past an edge the edge repeats, and
                `_mask/<name>` is false. `"first"`, `"last"` or `"future"`, which is a random later
                one, gives a single step of the whole sequence, as does `Future(within)`. Fields
                that are not named give the row's own step.
            steps: The part of each sequence that rows and distances keep to. By default it is all.
            positions: Whether to add `_position`, the row's step, and `_length`, that of its part.
                Each single step then also has `_step/<name>`, its number in the whole sequence.
        """
        named = {} if windows is None else windows
        return self._viewed(lambda table: Windows(table, named, steps, positions))

    def clips(
        self, count: int, length: int, stride: int = 1, *, short: str = "repeat", on: On = None
    ) -> "Dataset":
        """Return a view with several evenly spaced clips of each sequence, as evaluation needs.

        Examples:
            >>> walks = fl.from_arrays({"t": fl.RaggedArray.from_lengths(np.arange(9), [9])})
            >>> [row["t"].tolist() for row in walks.clips(3, 2, stride=2)]
            [[0, 2], [3, 5], [6, 8]]

        Each clip is a row, and the column `_clip` numbers those of a sequence.

        Args:
            count: The number of clips of each sequence. They run from its start to its end, and a
                single one lies in the middle.
            length: The number of time steps in a clip.
            stride: The distance between those steps. With 1 they are consecutive.
            short: What follows the end of a sequence that is too short: `"repeat"`, `"edge"`,
                `"pad"` or `"raise"`, as for `RandomClip`.
            on: The columns to cut. By default they are all that run over time.
        """
        count = whole_number("count", count, least=1, most=1 << 20)
        clip = RandomClip(length, stride=stride, short=short, on=on)
        return self._viewed(lambda table: clips_of(table, count, clip))

    def sequences(self, by: str | None = None) -> "Dataset":
        """Return a view in which consecutive rows become the time steps of one row.

        Examples:
            >>> steps = fl.from_arrays({"episode": [7, 7, 8], "x": [1, 2, 3]})
            >>> [row["x"].tolist() for row in steps.sequences(by="episode")]
            [[1, 2], [3]]

        Args:
            by: The name of a column. Each run of rows in which it is equal makes one sequence. By
                default each file makes one.
        """
        return self._viewed(lambda table: sequences_of(table, by))

    def pack(
        self,
        length: int | Mapping[str, int],
        *,
        end: Any = None,
        split: bool = True,
        overflow: str = "raise",
    ) -> "Dataset":
        """Return a view whose rows have a fixed length, and are filled with many documents' tokens.

        Examples:
            >>> rows = fl.from_arrays({"x": [[1, 2], [3]], "y": [[4], [5, 6]]})
            >>> pairs = rows.pack({"x": 4, "y": 3})
            >>> pairs[0]["x"].tolist(), pairs[0]["_segment/y"].tolist()
            ([3, 1, 2, 0], [1, 1, 2])

        A batch also has `_segment`, which numbers the documents in a row from 1, `_position`, which
        counts the tokens of each, and `_mask`, which is false for padding. Columns that are not
        packed are left out.

        Args:
            length: The number of tokens in a row, for all ragged columns. A dict gives a length for
                each column to pack. Those then lie side by side, in whole documents, and have
                `_segment/<name>` and so on.
            end: A token to add to each document, or a dict with one for each column. By default
                nothing is added.
            split: Whether a document may go on in the next row. If not, it must fit into one.
            overflow: What happens to a document that must fit into one row and does not. `"raise"`
                is an error, and `"truncate"` cuts it to the length and keeps its `end`.
        """
        return self._viewed(lambda table: Packed(table, length, end, split, overflow))

    def _single_rows(self, rows: Ints, key: int) -> tuple[Table, Request]:
        """Return a table, and the request to it for a batch of each row."""
        table, keys = self._table, np.full(len(rows), key)
        if mixture := mixture_in(table):
            rows, epochs = mixture.first_epoch(rows)
            keys = keys_of(key, epochs)
        return table, Request(rows, keys, list(range(len(rows) + 1)))

    def _first_epoch(self) -> Table:
        if self._listed is None:
            self._listed = first_epoch_of(self._table)
        return self._listed

    def _naming(self, make: Callable[[Specs], Op]) -> "Dataset":
        specs = self._table.specs
        return Dataset(self._table) if isinstance(specs, UnknownSpecs) else self.map(make(specs))

    def _stored_by(
        self, store: Callable[..., Table], function: Any, reads: Any, depends: object
    ) -> "Dataset":
        needed = contents_of(depends)

        def stored(table: Table) -> Table:
            names = None if reads is None else columns_named(reads, table.specs, "reads")
            return store(table, function, names, needed)

        return Dataset(storing_each_source(self._table, stored))

    def _viewed(self, view: Callable[[Table], Table]) -> "Dataset":
        with pool_for_pass():  # A view's passes and checks share their workers.
            return Dataset(for_each_source(self._table, lambda table: view(without_damage(table))))


def table_of(dataset: Dataset) -> Table:
    """Return the table behind something that a user passed as a dataset."""
    if not isinstance(dataset, Dataset):
        raise ArgumentError(
            f"Expected a dataset, not {dataset!r:.80}. Make one with feedline.open or from_arrays."
        )
    return dataset._table


def _only_row(batch: Nest) -> Any:
    return map_columns(operator.itemgetter(0), batch)
