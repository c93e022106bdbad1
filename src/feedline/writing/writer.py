"""The writer that users hold."""

import functools
import logging
import os
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from feedline.arrays.spans import Spans
from feedline.core.errors import ArgumentError, printable
from feedline.core.options import KIB, MIB, one_of, whole_number
from feedline.core.threads import submit, thread_map
from feedline.jit.memory import Recycler
from feedline.storage.compression import Compression
from feedline.storage.paths import PathLike, as_path, shard_paths
from feedline.writing.declared import Declared
from feedline.writing.encoding import Encoder
from feedline.writing.lists import Lists, Rows, batch_lists, fix_kinds, flat_items
from feedline.writing.output import Output

_COMPRESSIONS: dict[str | None, Compression | None] = {None: None, "gzip": "gzip", "zlib": "zlib"}
_GATHERED_ROWS = 4096
_GATHERED_BYTES = MIB
_QUEUED_BUFFERS = 4
_UPLOADS = 4
_BYTES = bytes, bytearray, memoryview
_CLOSED = "The writer is closed. Make a new one."
_FAILED = "The writer failed, and its files were discarded. Make a new one."
_FORKED = "This writer belongs to another process. Give each its own file."

_writers: "weakref.WeakSet[Writer]" = weakref.WeakSet()


class Writer:
    """Writes TFRecord files, which get their names only when the `with` block ends without error.

    Examples:
        >>> with fl.Writer("train", shards=2) as writer:
        ...     for n in range(4):
        ...         writer.write({"label": n, "tokens": [n] * n})
        >>> [path.name for path in writer.paths]
        ['train-00000-of-00002', 'train-00001-of-00002']

    Threads may share a writer, but processes may not.

    Args:
        path: The file or URL. With `shards` it is the stem of `<path>-00000-of-0000N`, and `name@N`
            says both. Files of these names are replaced.
        fields: The fields that are to read some names back, as for `open`. `Steps` then writes a
            feature list of a SequenceExample, `Tensor` a serialized tensor, and `Raw` an array's
            memory. Values are checked against their field, and converted to its dtype. By default a
            value's own type decides how it is stored.
        compression: `"gzip"` or `"zlib"`. By default the files are not compressed.
        shards: How many files to deal the rows to, in turn. By default there is one, named `path`.
    """

    def __init__(
        self,
        path: PathLike,
        fields: Mapping[str, object] | None = None,
        *,
        compression: str | None = None,
        shards: int | None = None,
    ) -> None:
        self._declared = None if fields is None else Declared(fields)
        name = compression.lower() if isinstance(compression, str) else compression
        chosen = _COMPRESSIONS[one_of("compression", name, _COMPRESSIONS)]
        if shards is not None:
            shards = whole_number("shards", shards, least=1)
        stem = as_path(path).absolute()
        if str(path).endswith(os.sep) or not stem.name or (shards and shard_paths(stem)):
            raise ArgumentError(
                f"Cannot write to {printable(stem)}. Give a file's name, and any shards just once."
            )
        self.paths = shard_paths(stem, shards) or [stem]
        """The files that will appear."""
        self._outputs: list[Output] = []
        self._disk = ThreadPoolExecutor(1, "feedline-writer")  # It writes while the caller encodes.
        self._lock, self._process = threading.Lock(), os.getpid()
        self._finalizer = weakref.finalize(self, _discard, self._outputs, self._disk, self._process)
        self._outputs += (Output(file, chosen) for file in self.paths)
        self._buffer_size = max(32 * KIB, min(2 * MIB, 64 * MIB // len(self.paths)))
        self._recycler = Recycler(_QUEUED_BUFFERS * self._buffer_size)
        self._buffers = [(self._recycler.take(self._buffer_size), 0) for _ in self.paths]
        self._queued: deque[Future[None]] = deque()
        self._kinds: dict[str, int] = {}
        self._rows = Rows(self._kinds)
        self._payloads: list[bytes] = []
        self._payload_size = self._written = 0
        self._refusal = ""  # Why it takes no more rows.
        _writers.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        self._end()

    def write(self, row: Mapping[str, Any] | bytes) -> None:
        """Write one record.

        Examples:
            >>> with fl.Writer("pets") as writer:
            ...     writer.write({"name": "cat", "legs": 4})
            >>> fl.open("pets")[0]["name"]
            b'cat'

        Args:
            row: A dict, which becomes an Example or a SequenceExample, or bytes, which are written
                as they are. Integers and booleans are stored as int64, floats as float32, and text
                as UTF-8. Arrays and lists are flattened, and None leaves its key out. A name that
                has a field is stored as the field says.

        Raises:
            ArgumentError: A value cannot be stored, or the writer is closed.
        """
        declared = self._declared
        if declared and declared.bare and not isinstance(row, _BYTES):
            [row] = declared.payloads(row, batch=False)
        with self._lock:
            if self._refusal:
                raise ArgumentError(self._refusal)
            if isinstance(row, _BYTES):
                if self._rows.count or self._payload_size > _GATHERED_BYTES:
                    self._encode_gathered()
                self._payloads.append(bytes(row))
                self._payload_size += len(row) + _GATHERED_BYTES // _GATHERED_ROWS
            else:
                rows = self._rows
                if self._payloads or rows.size > _GATHERED_BYTES or rows.count >= _GATHERED_ROWS:
                    self._encode_gathered()
                if declared:
                    rest, cells = declared.cells(row)
                    self._rows.add(rest, cells)
                else:
                    self._rows.add(flat_items(row))

    def write_batch(self, batch: Mapping[str, Any]) -> None:
        """Write a record for each row of a batch, which is far quicker than `write` in a loop.

        Examples:
            >>> with fl.Writer("points") as writer:
            ...     writer.write_batch({"xy": np.zeros((100, 2)), "label": np.arange(100)})
            >>> len(fl.open("points"))
            100

        Args:
            batch: A dict of arrays, `RaggedArray`s and lists that all have as many rows. Values are
                stored as `write` stores them.

        Raises:
            ArgumentError: A column cannot be stored, or the writer is closed.
        """
        columns: list[Lists] = []
        payloads = None
        if self._declared and self._declared.bare:
            count = len(payloads := Spans.of(self._declared.payloads(batch, batch=True)))
        else:
            columns, count = self._declared.lists(batch) if self._declared else batch_lists(batch)
        plain = [column for column in columns if column.steps is None]
        with self._lock:
            if self._refusal:
                raise ArgumentError(self._refusal)
            fix_kinds(self._kinds, [(c.name, c.kind, c.values) for c in plain])
            for column in plain:
                column.kind = column.kind and self._kinds[column.name]
            self._encode_gathered()
            self._encode(Encoder(columns, payloads), count)

    def close(self) -> None:
        """Finish the files, and give them their names. The end of a `with` block calls this.

        Examples:
            >>> writer = fl.Writer("empty")
            >>> writer.close()
            >>> len(fl.open("empty"))
            0

        Raises:
            ArgumentError: The writer has failed, and its files were discarded.
        """
        with self._lock:
            if self._refusal == _CLOSED:
                return
            if self._refusal or not self._finalizer.alive:  # It also runs when Python exits.
                raise ArgumentError(self._refusal or _FAILED)
            try:
                self._encode_gathered()
                for shard in range(len(self._outputs)):
                    self._send(shard, last=True)
                while self._queued:
                    self._queued.popleft().result()
                threads = 1 if isinstance(self.paths[0], Path) else _UPLOADS
                thread_map(lambda output, _: output.publish(), self._outputs, threads)
                self._refusal = _CLOSED
            finally:
                self._end()

    def _end(self) -> None:
        """Remove whatever is not published."""
        self._refusal = self._refusal or _FAILED
        if self._finalizer.detach():
            _discard(self._outputs, self._disk, self._process, forgotten=False)

    def _encode_gathered(self) -> None:
        if self._payloads:
            self._encode(Encoder(payloads=Spans.of(self._payloads)), len(self._payloads))
            self._payloads, self._payload_size = [], 0
        if self._rows.count:
            self._encode(Encoder(self._rows.lists()), self._rows.count)
            self._rows = Rows(self._kinds)

    def _encode(self, encoder: Encoder, count: int) -> None:
        shards = len(self._outputs)
        try:
            for first in range(min(count, shards)):
                shard, rows = (self._written + first) % shards, range(first, count, shards)
                while rows:
                    buffer, used = self._buffers[shard]
                    rows, used, need = encoder.fill(buffer, used, rows)
                    self._buffers[shard] = buffer, used
                    if rows or len(buffer) > self._buffer_size:
                        self._send(shard)
                        size = max(self._buffer_size, 2 * need)
                        self._buffers[shard] = self._recycler.take(size), 0
        except BaseException:  # Some of the rows are written, so the files can never be right.
            self._end()
            raise
        self._written += count

    def _send(self, shard: int, *, last: bool = False) -> None:
        while len(self._queued) >= _QUEUED_BUFFERS:
            self._queued.popleft().result()
        buffer, used = self._buffers[shard]
        append = functools.partial(self._outputs[shard].append, buffer[:used], last=last)
        self._queued.append(submit(self._disk, append))


def _discard(
    outputs: list[Output], disk: ThreadPoolExecutor, process: int, *, forgotten: bool = True
) -> None:
    if os.getpid() == process:  # The exit of a forked child must leave them alone.
        if forgotten and outputs:
            logging.getLogger("feedline").warning(
                "A Writer was never closed, so %s was not written. Use it in a with block.",
                printable(outputs[0].path),
            )
        disk.shutdown(wait=False, cancel_futures=True)
        for output in outputs:
            output.discard()


def _disown_all() -> None:
    for writer in _writers:
        writer._refusal, writer._lock = writer._refusal or _FORKED, threading.Lock()


os.register_at_fork(after_in_child=_disown_all)
