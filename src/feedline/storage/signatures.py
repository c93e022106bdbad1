"""Files that people pass in place of records, known by their first bytes."""

import contextlib

from feedline.core.errors import Error
from feedline.core.magic import by_signature
from feedline.storage.compression import compression_of, inflate
from feedline.storage.remote import AnyPath

_HEAD = 512


def _compressed(name: str, command: str) -> str:
    return (
        f"is compressed with {name}, and only GZIP, ZLIB and TensorFlow's Snappy can be read. "
        f"Decompress it first: {command}."
    )


def _archive(name: str, command: str) -> str:
    return f"is {name} archive. Unpack it with {command}, and open the files that it holds."


_SIGNATURES = {
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _compressed("Zstandard", "zstd -d <FILE >NEW"),
    rb"BZh[1-9]": _compressed("bzip2", "bzip2 -d <FILE >NEW"),
    rb"\xfd7zXZ\0|\x5d\0\0..[\0\xff]{8}": _compressed("xz or LZMA", "xz -d <FILE >NEW"),
    rb"\x04\x22\x4d\x18": _compressed("LZ4", "lz4 -d <FILE >NEW"),
    rb"\xff\x06\0\0sNaPpY": _compressed("Snappy's own framing", "snzip -dc FILE >NEW"),
    rb"\x1f\x8b": _compressed("GZIP twice over", "gzip -d <FILE >NEW"),
    # ArrayRecord is read as it is, so its signature gets here only from inside a compressed file.
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "is an ArrayRecord or Riegeli file that was compressed "
    "as a whole. Decompress it first. For GZIP: gzip -d <FILE >NEW.",
    rb"PK(\x03\x04|\x05\x06|\x07\x08)": _archive("a ZIP", "unzip FILE"),
    rb".{257}ustar": _archive("a tar", "tar -xf FILE"),
    rb"7z\xbc\xaf\x27\x1c": _archive("a 7-Zip", "7z x FILE"),
    rb"Rar!\x1a\x07": _archive("a RAR", "unrar x FILE"),
    rb"version https://\S+/spec/v1\s": "is a Git LFS pointer, which stands for a file that was "
    "not downloaded. Run git lfs pull in its repository.",
    rb"/annex/objects/": "is a git-annex pointer, which stands for a file that was not "
    "downloaded. Run git annex get in its repository.",
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html|head|!--))": "is an HTML page, such as a site "
    "sends to ask for a login or a confirmation. Download the file itself, from its direct link.",
    rb"(<\?xml[^>]*>\s*)?<Error>": "is an object store's error message. Read it, and download the "
    "file again.",
    rb"PAR1": "is a Parquet file. To make records of it, run feedline convert FILE --from "
    "parquet -o NEW.",
    rb"\x89HDF\r\n": "is an HDF5 file. Read it with h5py, and write records with fl.Writer.",
    rb"\x93NUMPY": "is a NumPy array. Load it with np.load, and pass it to fl.from_arrays.",
    rb"\xff\xd8\xff|\x89PNG": "is a picture. For a folder with a folder of them for each class, "
    "run feedline convert FOLDER --from pictures -o NEW.",
}
_HADOOP = _compressed("Hadoop's framing of Snappy or LZ4", "hadoop fs -text FILE >NEW")


def other_kind(path: AnyPath) -> str | None:
    """Return what a file is and what to do, to follow its name, if it is of a known kind."""
    head = inner = b""
    with contextlib.suppress(OSError, Error):
        if path.is_file():  # A pipe cannot be read again.
            with path.open("rb") as file:
                if compression := compression_of(head := file.read(_HEAD)):
                    file.seek(0)
                    inner = next(inflate(file, compression, _HEAD), b"")
    if compression_of(head):
        head = inner
    return by_signature(_SIGNATURES, head) or (_HADOOP if _is_hadoops(head) else None)


def _is_hadoops(head: bytes) -> bool:
    """Its blocks begin with their size, and that of their first compressed part."""
    content, size = int.from_bytes(head[:4]), int.from_bytes(head[4:8])
    return len(head) > 8 and 1 < size <= 32 + 2 * content and 16 <= content < 1 << 24
