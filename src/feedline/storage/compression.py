"""Whole-file GZIP and ZLIB streams."""

from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, TypeAlias

from isal import igzip_lib, isal_zlib

from feedline.core.errors import DataError, printable
from feedline.core.options import KIB, MIB

Compression: TypeAlias = Literal["gzip", "zlib"]

_INPUT = 256 * KIB


def compression_of(head: bytes) -> Compression | None:
    """Return the kind of stream that could start with these bytes."""
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    if len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    return None


def inflate(file: BinaryIO, compression: Compression, most: int = MIB) -> Iterator[bytes]:
    """Yield the content of `file` in pieces. It may hold several streams, end to end."""
    flag = igzip_lib.DECOMP_GZIP if compression == "gzip" else igzip_lib.DECOMP_ZLIB
    data = b""
    # Each stream starts on a full buffer, so that its header arrives in one piece.
    while data := data + file.read(max(0, _INPUT - len(data))):
        stream = igzip_lib.IgzipDecompressor(flag)
        while not stream.eof:
            starved = stream.needs_input and not data and not (data := file.read(_INPUT))
            try:
                piece = stream.decompress(data, most)
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise _damaged(file, compression, f"is damaged ({error})") from None
            if starved and not piece and not stream.eof:
                raise _damaged(file, compression, "is cut short")
            data = b""
            if piece:
                yield piece
        data = stream.unused_data


def new_compressor(compression: Compression) -> Any:
    """Return an object with zlib's `compress` and `flush`."""
    return isal_zlib.compressobj(wbits=31 if compression == "gzip" else 15)


def _damaged(file: BinaryIO, compression: Compression, problem: str) -> DataError:
    return DataError(
        f"{printable(file.name)}, at or before byte {file.tell()}: the {compression.upper()} "
        f"stream {problem}. Copy or write the file again."
    )
