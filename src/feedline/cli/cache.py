"""`feedline cache`: what the cache holds."""

import contextlib
from argparse import Namespace

from feedline.cli.output import counted, report, size_text
from feedline.core.files import PARTIAL_SUFFIX
from feedline.storage.cache import cache_folder, cache_limit, is_abandoned


def run(options: Namespace) -> None:
    parts, clear = {}, options.action == "clear"
    for part in "indexes", "inflated", "uploads":
        sizes = []
        for path in cache_folder(part).iterdir():
            with contextlib.suppress(FileNotFoundError):  # Another process removed it.
                status = path.stat()
                if clear and path.name.endswith(PARTIAL_SUFFIX) and not is_abandoned(status):
                    continue
                sizes.append(status.st_size)
                if clear:
                    path.unlink()
        parts[part] = {"files": len(sizes), "bytes": sum(sizes)}
    folder = cache_folder("indexes").parent
    report(
        options,
        {"folder": str(folder), "limit": cache_limit(), "cleared": clear, **parts},
        f"Cleared {folder}" if clear else f"{folder}, with room for {size_text(cache_limit())}",
        *(
            f"  {name}: {counted(p['files'], 'file')}, {size_text(p['bytes'])}"
            for name, p in parts.items()
        ),
    )
