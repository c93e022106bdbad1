"""`feedline cache`: what the cache holds."""

import contextlib
from argparse import Namespace
from pathlib import Path
from typing import Any

from feedline.cli.output import counted, report, size_text
from feedline.formats.stored.manifest import MANIFEST, Manifest
from feedline.storage.cache import (
    REMOTE,
    cache_folder,
    cache_limit,
    entries_in,
    evict,
    folder_size,
    is_being_written,
)


def run(options: Namespace) -> None:
    parts, clear = {}, options.action == "clear"
    for part in "indexes", "inflated", "uploads":
        sizes = []
        for path in cache_folder(part).iterdir():
            with contextlib.suppress(FileNotFoundError):  # Another process removed it.
                status = path.stat()
                if clear and is_being_written(path):
                    continue
                sizes.append(status.st_size)
                if clear:
                    path.unlink()
        parts[part] = {"files": len(sizes), "bytes": sum(sizes)}
    arrays, remote = _arrays(clear), _remote(clear)
    results = [
        result
        for path in sorted(cache_folder("stored").iterdir())
        if (result := _result(path, clear))
    ]
    folder, size = cache_folder("indexes").parent, sum(result["bytes"] for result in results)
    report(
        options,
        {
            "folder": str(folder),
            "limit": cache_limit(),
            "cleared": clear,
            **parts,
            "remote": remote,
            "arrays": arrays,
            "stored": results,
        },
        f"Cleared {folder}" if clear else f"{folder}, with room for {size_text(cache_limit())}",
        *(
            f"  {name}: {counted(p['files'], 'file')}, {size_text(p['bytes'])}"
            for name, p in parts.items()
        ),
        f"  remote: {counted(remote['objects'], 'object')}, {size_text(remote['bytes'])}"
        + f" of the {size_text(remote['room'])} set aside" * bool(remote["objects"]),
        f"  arrays: {counted(arrays['sets'], 'set')} for columns, views and indexes, "
        + size_text(arrays["bytes"])
        + f". In use, and kept: {arrays['kept']}." * bool(arrays["kept"]),
        f"  stored: {counted(len(results), 'result')}, {size_text(size)}",
        *map(_line, results),
    )


def _remote(clear: bool) -> dict[str, int]:
    """Return what is kept of remote objects, and with `clear` remove it."""
    objects = [entry for entry in entries_in(cache_folder(REMOTE).parent) if entry.is_remote]
    for entry in objects if clear else ():
        evict(entry.path)
    return {
        "objects": len(objects),
        "bytes": sum(entry.written for entry in objects),
        "room": sum(entry.size for entry in objects),
    }


def _arrays(clear: bool) -> dict[str, int]:
    """Return what the shared arrays take, and with `clear` remove those that are not in use."""
    facts = {"sets": 0, "bytes": 0, "kept": 0}
    for path in cache_folder("arrays").iterdir():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            facts["bytes"] += folder_size(path)
            facts["sets"] += 1
            if clear:
                facts["kept"] += is_being_written(path) or not evict(path)
    return facts


def _result(path: Path, clear: bool) -> dict[str, Any] | None:
    """Return what a stored result is, and with `clear` remove it unless it is in use."""
    facts: dict[str, Any] = {"name": path.name, "rows": None}
    try:
        facts["bytes"] = folder_size(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.suppress(FileNotFoundError):
        if manifest := Manifest.load((path / MANIFEST).read_bytes()):
            facts["rows"] = sum(int(piece.blocks["count"].sum()) for piece in manifest.pieces)
            facts["columns"] = [n for n in manifest.about["columns"]["specs"] if n != "_keep"]
            facts |= {name: manifest.about[name] for name in ("made by", "from")}
    return facts | {"kept": not evict(path)} if clear else facts


def _line(result: dict[str, Any]) -> str:
    what = "unfinished"
    if result["rows"] is not None:
        what = f"{counted(result['rows'], 'row')} of {', '.join(result['columns'])}"
        what += f", by {result['made by']} from {result['from']} on"
    kept = " It is in use, and was kept." * result.get("kept", False)
    return f"    {result['name']}: {size_text(result['bytes'])}, {what}.{kept}"
