"""Calls to buckets that a helper process makes, for a forked child in which obstore cannot run."""

import contextlib
import functools
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from feedline.storage.replies import Reply
from feedline.storage.retries import outage

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from feedline.storage import buckets, relay; "
    "relay.serve(buckets.bucket_of)"
)
_starting = threading.Lock()
_helpers: dict[int, tuple[subprocess.Popen[bytes], socket.socket]] = {}
_inherited: list[object] = []


class Relay:
    """Has the methods of a `Bucket`. `settings` stands for the environment that it must have."""

    def __init__(self, root: str, settings: int) -> None:
        self._root, self._settings = root, settings

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Each call has a socket of its own, so that calls run side by side."""
        try:
            helper = _helper(self._settings)
            ours, theirs = socket.socketpair()
            with ours, theirs, ours.makefile("rb") as replies:
                socket.send_fds(helper, [b"."], [theirs.fileno()])
                theirs.close()
                ours.sendall(pickle.dumps((self._root, method, arguments, options)))
                result = pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise outage("the process that makes the requests has ended") from None
        if isinstance(result, Exception):
            raise result
        return result


def serve(bucket_of: Callable[[str], Any]) -> None:
    """Answer on each socket that comes through the standard input, until that is closed."""
    control = socket.socket(fileno=0)
    while sockets := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_answer, args=(bucket_of, sockets[0]), daemon=True).start()
    os._exit(0)


def _answer(bucket_of: Callable[[str], Any], descriptor: int) -> None:
    with (
        contextlib.suppress(OSError, EOFError),
        socket.socket(fileno=descriptor) as caller,
        caller.makefile("rb") as calls,
    ):
        root, method, arguments, options = pickle.load(calls)
        try:
            result = getattr(bucket_of(root), method)(*arguments, **options)
        except Exception as error:
            result = error
        if isinstance(result, Reply):
            result = replace(result, data=bytes(result.data))
        caller.sendall(pickle.dumps(result))


def _helper(settings: int) -> socket.socket:
    with _starting:
        if settings in _helpers and _helpers[settings][0].poll() is not None:
            _helpers.pop(settings)[1].close()
        if settings not in _helpers:
            ours, theirs = socket.socketpair()
            with theirs:  # In a session of its own, it does not get the terminal's Ctrl-C.
                command = [sys.executable, "-c", _PROGRAM, *sys.path]
                process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
            _helpers[settings] = process, ours
        return _helpers[settings][1]


def _forget_parent() -> None:
    global _starting
    _starting = threading.Lock()
    while _helpers:
        process, control = _helpers.popitem()[1]
        control.close()  # A helper ends when the last copy of this is closed.
        _inherited.append(process)


os.register_at_fork(after_in_child=_forget_parent)
