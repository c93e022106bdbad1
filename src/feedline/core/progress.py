"""A progress bar for long passes over files."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from feedline.core.threads import Tick, no_tick

_PATIENCE = 0.2  # Seconds before a bar appears. Quicker work does not even import rich.


@contextlib.contextmanager
def progress(label: str, total: int) -> Iterator[Tick]:
    """Yield a function to call with the bytes just done. A labelled bar shows on a terminal."""
    if not (label and sys.stderr and sys.stderr.isatty()):
        yield no_tick
        return
    lock, due, done = threading.Lock(), time.monotonic() + _PATIENCE, 0
    bar = None
    with contextlib.ExitStack() as stack:

        def tick(size: int) -> None:
            nonlocal bar, done
            with lock:
                done += size
                if bar is None and time.monotonic() > due:
                    bar = stack.enter_context(_new_bar())
                    bar.add_task(label, total=total)
                if bar is not None:
                    bar.update(bar.task_ids[0], completed=done)

        yield tick


def _new_bar() -> Any:
    from rich import console, progress

    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
