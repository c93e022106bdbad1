"""Making obstore's clients, in a forked child too."""

import functools
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from datetime import timedelta
from importlib.machinery import ExtensionFileLoader
from typing import Any

from feedline.core.extras import require
from feedline.storage.retries import network_timeout

_QUICK_RETRIES = 3
_loading = threading.Lock()
_is_inherited = False
_web_stores: dict[tuple[str, float], Any] = {}
inherited: list[object] = []
"""The clients of a parent process. Dropping one would close the parent's connections."""


def check_installed() -> None:
    """Raise unless buckets can be used."""
    require("Reading and writing buckets", "obstore")


def new_store(root: str, *, in_parts: bool = False, **settings: Any) -> Any:
    """Return a client of a bucket or a web server, which leaves retries to `retries.ask`.

    For a call `in_parts`, which takes many requests, the client first repeats the one that failed.
    """
    timeout = timedelta(seconds=network_timeout())
    # Providers' own endpoints are HTTPS, so plain HTTP is only ever what the user named.
    settings["client_options"] = settings.get("client_options", {}) | {
        "allow_http": True,
        "connect_timeout": timeout,
        "read_timeout": timeout,
        "timeout": timedelta(hours=1),
    }
    settings["retry_config"] = {
        "max_retries": _QUICK_RETRIES if in_parts else 0,
        "retry_timeout": 2 * timeout,
        "backoff": {"init_backoff": timeout / 600, "max_backoff": timeout / 3, "base": 2},
    }
    maker = library().HTTPStore if root.startswith("http") else library()
    return maker.from_url(root, **settings)


def web_store(origin: str) -> Any:
    """Return this process's client of a web server."""
    key = origin, network_timeout()
    return _web_stores.get(key) or _web_stores.setdefault(key, new_store(origin))


def library() -> Any:
    """Return `obstore.store`, or None if it cannot work in this process."""
    with _loading:
        return _library()


@functools.cache
def _library() -> Any:
    if not _is_inherited:
        return importlib.import_module("obstore.store")
    try:
        _self_test(store := _second_copy())
    except Exception:
        return None
    return store


def _second_copy() -> Any:
    """Import obstore again, with its compiled module loaded from a copy.

    Its threads do not survive a fork, and it starts no others, so every call would hang. The copy
    has a state of its own. Nothing promises that, so it is tested, and `relay.py` can stand in.
    """
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "obstore"]
    theirs = {name: sys.modules.pop(name) for name in names}
    try:
        for name, module in theirs.items():
            if isinstance(getattr(module, "__loader__", None), ExtensionFileLoader):
                with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
                    copy = shutil.copy(str(module.__file__), folder)
                    spec: Any = importlib.util.spec_from_file_location(name, copy)
                    sys.modules[name] = importlib.util.module_from_spec(spec)
                    spec.loader.exec_module(sys.modules[name])
        return importlib.import_module("obstore.store")
    finally:
        sys.modules.update(theirs)


def _self_test(store: Any) -> None:
    """Raise unless obstore's own threads run. An asynchronous call is done by them alone."""

    import asyncio

    async def write() -> None:
        await asyncio.wait_for(store.MemoryStore().put_async("test", b""), network_timeout() / 6)

    asyncio.run(write())


def _forget_parent() -> None:
    global _loading, _is_inherited, _web_stores
    inherited.append(_web_stores)
    _loading, _is_inherited, _web_stores = threading.Lock(), "obstore" in sys.modules, {}
    _library.cache_clear()


os.register_at_fork(after_in_child=_forget_parent)
