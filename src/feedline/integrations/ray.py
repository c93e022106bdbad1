"""Ray Data: reading through Arrow, writing, and indexing and storing results as tasks."""

import contextlib
import functools
import glob
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feedline.arrays.batches import map_columns, size_in_memory
from feedline.arrays.ragged import take
from feedline.core.errors import ArgumentError, Error, MissingFileError, printable
from feedline.core.extras import require
from feedline.core.options import MIB
from feedline.core.threads import Tick, no_tick
from feedline.core.types import Bytes
from feedline.datasets import opening
from feedline.datasets.dataset import Dataset, table_of
from feedline.datasets.stored.pieces import Maker, Pieces, cluster
from feedline.formats.stored.manifest import Piece
from feedline.formats.tfrecord.files import RecordFiles
from feedline.formats.tfrecord.shard import Shard
from feedline.formats.tfrecord.surveying import survey_files
from feedline.loader.loader import Loader
from feedline.storage import cache
from feedline.storage.paths import PathLike, Paths, as_path, map_waiting
from feedline.storage.remote import AnyPath
from feedline.writing.writer import Writer

require("Ray Data", "ray[data]", "pyarrow")

import ray  # noqa: E402
from ray.data.block import BlockAccessor, BlockMetadata  # noqa: E402
from ray.data.extensions import ArrowTensorArray  # noqa: E402

from feedline.integrations.arrow import from_arrow, to_arrow  # noqa: E402

_BLOCK_SIZE = 32 * MIB
_LEAST_TASK = 16 * MIB  # A smaller share is read sooner than Ray schedules it.
_SAMPLE_ROWS = 8
_LEAST_AT_ONCE = 16  # Tasks that wait let a cluster grow.


def open(
    source: Paths,
    fields: Mapping[str, object] | None = None,
    *,
    split: str | None = None,
    on_error: str = "raise",
    index: PathLike | None = None,
    message: object = None,
) -> Dataset:
    """Open files as `fl.open` does, with a Ray task to index each file that is new.

    Examples:
        >>> from feedline.integrations import ray as flray
        >>> dataset = flray.open("/shared/data/train-*")

    Args:
        source: The files, which every node must reach by the same path or URL.
        fields: The name of each column, and the field that reads it. By default they are inferred.
        split: A split of a TFDS folder, or a slice of one.
        on_error: `"raise"` stops at a damaged record, and `"skip"` reports it and goes on.
        index: A folder or URL that keeps indexes for other users and machines too.
        message: The type of the records, unless they are Examples or SequenceExamples.
    """
    return opening.open_after(_index_in_tasks, source, fields, split, on_error, index, message)


def _index_in_tasks(shards: list[Shard], folders: list[AnyPath], infer: bool) -> None:
    lacks = map_waiting(lambda shard: shard.stored_index(folders) is None, shards, folders)
    new = [shard for shard, lacking in zip(shards, lacks, strict=True) if lacking]
    task = ray.remote(_entries)
    for entries in ray.get([task.remote(shard, infer) for shard in new]):
        for name, content in entries.items():
            cache.save_entry(folders, name, content)


def _entries(shard: Shard, infer: bool) -> dict[str, bytes]:
    """Return what indexing a file leaves in this worker's cache. The driver reports any error."""
    with contextlib.suppress(Error):
        files = RecordFiles([shard])
        if infer:
            survey_files(files)
    folder = cache.cache_folder("indexes")
    names = [path.name for path in folder.glob(shard.entry_name("*"))]
    return {
        name: entry for name in names if (entry := cache.load_entry([folder], name)) is not None
    }


@contextlib.contextmanager
def storing() -> Iterator[None]:
    """Make each piece of a stored result a Ray task, inside a `with` block.

    Examples:
        >>> from feedline.integrations import ray as flray
        >>> with flray.storing():
        ...     dataset = dataset.cache("/shared/stored")

    The results and their places are the same as without Ray, so a later program finds them.
    """
    token = cluster.set(_maker_of)
    try:
        yield
    finally:
        cluster.reset(token)


def _maker_of(pieces: Pieces) -> tuple[Maker, int]:
    shared, task, folder = ray.put(pieces), ray.remote(_made_piece), pieces.folder

    def make(number: int, tick: Tick) -> Piece:
        # It is never cancelled: Ray aborts the whole driver if a task ends at that moment.
        running = task.remote(shared, number)
        try:
            while not ray.wait([running], timeout=0.1)[0]:
                tick(0)
            piece, content = ray.get(running)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        if content is not None:
            with folder.new_file() as (file, path), folder.explaining():
                file.write(content.data)
                file.flush()
                folder.grow(len(content))
                folder.keep(path, piece.name)
        tick(piece.given)
        return piece  # type: ignore[no-any-return]

    return make, max(_LEAST_AT_ONCE, int(ray.cluster_resources().get("CPU", 0)))


def _made_piece(pieces: Pieces, number: int) -> tuple[Piece, Bytes | None]:
    """Upload a piece, or return its bytes if its place is a folder, which may be the driver's."""
    if not isinstance(pieces.folder.path, Path):
        return pieces.make(number, no_tick), None
    with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
        with (path := Path(folder, "piece")).open("xb") as file:
            piece = pieces.write(number, file, path, no_tick, no_tick)
        return piece, np.fromfile(path, np.uint8)


class Datasource(ray.data.Datasource):  # type: ignore[misc]
    """The rows of any dataset, for `ray.data.read_datasource`.

    Examples:
        >>> import ray
        >>> from feedline.integrations import ray as flray
        >>> rows = ray.data.read_datasource(flray.Datasource(fl.open("/shared/data/train-*")))

    Args:
        dataset: The dataset, with any transforms. Every node must reach its files.
    """

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        table = table_of(dataset)
        self._rows, self._exact = len(table), not table.skips
        self._row_size = 1
        if self._rows:
            sample = Loader(dataset, _SAMPLE_ROWS, shard=(0, 1)).batch_at(0)
            self._row_size = max(1, size_in_memory(sample) // min(_SAMPLE_ROWS, self._rows))
            self._row_size = max(self._row_size, table.layout().size // self._rows)
        self._dataset = ray.put(dataset)

    def get_name(self) -> str:
        return "feedline"

    def estimate_inmemory_data_size(self) -> int:
        return self._rows * self._row_size

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[Any]:
        count = min(
            parallelism, self._rows, max(1, self.estimate_inmemory_data_size() // _LEAST_TASK)
        )
        edges = np.linspace(0, self._rows, count + 1).astype(int).tolist()
        batch_size = max(1, _BLOCK_SIZE // self._row_size)
        return [
            ray.data.ReadTask(
                functools.partial(_blocks, self._dataset, start, stop, batch_size),
                BlockMetadata(
                    num_rows=stop - start if self._exact else None,
                    size_bytes=(stop - start) * self._row_size,
                    exec_stats=None,
                    input_files=None,
                ),
                per_task_row_limit=per_task_row_limit,
            )
            for start, stop in itertools.pairwise(edges)
        ]


def _blocks(dataset: Any, start: int, stop: int, batch_size: int) -> Iterator[Any]:
    """A task that is run again gives the same blocks, random draws included."""
    rows = ray.get(dataset)[start:stop]
    for batch in Loader(rows, batch_size, seed=start, shard=(0, 1), threads=1):
        if table_of(rows).skips:
            batch = map_columns(
                functools.partial(take, rows=np.flatnonzero(batch.pop("_valid"))), batch
            )
        yield to_arrow(batch, ArrowTensorArray.from_numpy)


class Datasink(ray.data.Datasink):  # type: ignore[misc]
    """Writes the rows of a Ray dataset as Examples, for its `write_datasink`.

    Examples:
        >>> from feedline.integrations import ray as flray
        >>> rows.write_datasink(flray.Datasink("/shared/copy/train"))

    Args:
        path: The path or URL that the files' names start with. Each task writes `<path>-<its
            number>`.
        compression: `"gzip"` or `"zlib"`. By default the files are not compressed.
    """

    def __init__(self, path: PathLike, *, compression: str | None = None) -> None:
        self._stem, self._compression = as_path(path).absolute(), compression

    def get_name(self) -> str:
        return "feedline"

    def on_write_start(self, schema: Any = None) -> None:
        for path in self._written()[:1]:
            raise ArgumentError(
                f"{printable(path)} exists, and would be read along with the new files. Remove the "
                "old ones, or write elsewhere."
            )

    def write(self, blocks: Iterable[Any], ctx: Any) -> None:
        path = self._stem.with_name(f"{self._stem.name}-{ctx.task_idx:06d}")
        with Writer(path, compression=self._compression) as writer:
            for block in blocks:
                table = BlockAccessor.for_block(block).to_arrow()
                if table.num_rows:
                    writer.write_batch(from_arrow(table))

    def _written(self) -> list[AnyPath]:
        with contextlib.suppress(MissingFileError):
            return list(self._stem.parent.glob(f"{glob.escape(self._stem.name)}-{'[0-9]' * 6}"))
        return []
