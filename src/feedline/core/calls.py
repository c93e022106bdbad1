"""Reprs that read like the call that makes an object.

A repr is for people, so it shortens large values and hides credentials. Text that is used as a key
or as code must be made inside `in_full`.
"""

import contextlib
import contextvars
import functools
import inspect
import itertools
import numbers
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from feedline.core.errors import printable

P = ParamSpec("P")
T = TypeVar("T")

CALL = "_call_text"
"""The attribute in which an object keeps its call. It is part of no key."""

_MOST_ITEMS, _ITEMS_KEPT, _MOST_CHARACTERS, _DEEPEST = 20, 3, 200, 6
_in_full = contextvars.ContextVar("in_full", default=False)


class ShownAsCall:
    """Gives a class, and all its subclasses, a repr of the arguments that it was made with.

    Only the text is kept, so no argument is kept alive or pickled for its sake.
    """

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        vars(made)[CALL] = _bound_text(cls.__name__, cls.__init__, (made, *arguments), keywords, 1)
        return made

    def __repr__(self) -> str:
        text: str = vars(self).get(CALL, "")
        # The text may be shortened, so a key gets the address, which stands for nothing else.
        return text if text and not is_in_full() else super().__repr__()


def shown_as_call(function: Callable[P, T]) -> Callable[P, T]:
    """Make the `ShownAsCall` that a function returns show the call of that function."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        made = function(*arguments, **keywords)
        vars(made)[CALL] = _bound_text(function.__name__, function, arguments, keywords, 0)
        return made

    return call


def call_text(instance: object, /, *arguments: object, **keywords: object) -> str:
    """Return a call of the class of `instance`. Keywords that are None are left out."""
    named = {name: value for name, value in keywords.items() if value is not None}
    show = repr if is_in_full() else functools.partial(_shown, other=repr)
    return _text(type(instance).__name__, list(arguments), named, show)


@contextlib.contextmanager
def in_full() -> Iterator[None]:
    """Make `call_text`, and so the repr of every field, leave nothing out."""
    token = _in_full.set(True)
    try:
        yield
    finally:
        _in_full.reset(token)


def is_in_full() -> bool:
    """Return whether the caller runs inside `in_full`."""
    return _in_full.get()


def _text(name: str, listed: list[Any], named: dict[str, Any], show: Callable[[Any], str]) -> str:
    words = (f"{k if is_in_full() else printable(k)}={show(v)}" for k, v in named.items())
    return f"{name}({', '.join([*map(show, listed), *words])})"


_signature = functools.lru_cache(256)(inspect.signature)


def _bound_text(
    name: str, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], skipped: int
) -> str:
    """Return a call with required arguments by position, and others by name unless default."""
    signature = _signature(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError:  # A copy, which is given its text next, or a call that is about to fail.
        return ""
    listed: list[Any] = []
    named: dict[str, Any] = {}
    starred = any(signature.parameters[n].kind is inspect.Parameter.VAR_POSITIONAL for n in given)
    for parameter in (signature.parameters[n] for n in given):
        value, required = given[parameter.name], parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_POSITIONAL:
            listed += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= value
        elif parameter.kind is parameter.POSITIONAL_ONLY or (
            parameter.kind is not parameter.KEYWORD_ONLY and (required or starred)
        ):
            listed.append(value)
        elif required or not _is_default(value, parameter.default):
            named[parameter.name] = value
    return _text(name, listed[skipped:], named, _shown)


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return len(value) == len(default) and all(map(_is_default, value, default))
    plain = str, bytes, numbers.Number
    return value is default or (
        isinstance(value, plain) and isinstance(default, plain) and bool(value == default)
    )


def _outline(value: object) -> str:
    """Name a value without running a repr of a user's, which may be slow or hold a secret."""
    kind = type(value)
    if hasattr(kind, "_in_a_call"):
        return str(kind._in_a_call(value))
    if isinstance(value, ShownAsCall) or kind.__module__.startswith("feedline."):
        return repr(value)
    if isinstance(value, type) or inspect.isroutine(value):
        return str(getattr(value, "__name__", kind.__name__))
    is_device = (kind.__module__, kind.__name__) == ("torch", "device")
    return repr(str(value)) if is_device else f"<{kind.__name__}>"


def _shown(value: Any, depth: int = 0, other: Callable[[Any], str] = _outline) -> str:
    """Return a short text of an argument. `other` gives that of an object of no plain type."""
    if isinstance(value, np.ndarray) and value.size > _MOST_ITEMS:
        return f"<{value.dtype} array of shape {value.shape}>"
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, np.dtype):
        value = str(value)
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | bytes):
        text = _without_credentials(value)
        return repr(text[:_MOST_CHARACTERS]) + "..." * (len(text) > _MOST_CHARACTERS)
    if value is None or isinstance(value, numbers.Number | range):
        return repr(value)
    if isinstance(value, dict | list | tuple):  # Another mapping may read files.
        return _items_text(value, depth + 1, other) if depth < _DEEPEST else "..."
    return printable(other(value))


def _items_text(items: Any, depth: int, other: Callable[[Any], str]) -> str:
    show = functools.partial(_shown, depth=depth, other=other)
    kept = list(itertools.islice(items, _ITEMS_KEPT if len(items) > _MOST_ITEMS else None))
    keyed = isinstance(items, dict)
    parts = [f"{show(item)}: {show(items[item])}" if keyed else show(item) for item in kept]
    text = ", ".join(parts + [f"<{len(items) - len(kept):,} more>"] * (len(kept) < len(items)))
    if isinstance(items, tuple):
        return f"({text}{',' * (len(items) == 1)})"
    return f"{{{text}}}" if keyed else f"[{text}]"


def _without_credentials(text: str | bytes) -> str | bytes:
    """Hide the user, the password and the query of a URL. A `Path` has made its `//` one `/`."""
    if isinstance(text, bytes):
        return str(_without_credentials(text.decode("latin-1"))).encode("latin-1")
    if not (scheme := re.search(r"\w:/+", text)):
        return text
    place, *query = re.split(r"[?#]", text[scheme.end() :], maxsplit=1)
    if query and "@" in query[0]:  # A password may hold the one, and a query the other.
        return f"{text[: scheme.end()]}***"
    place = re.sub(r"(?s)^.*@(?!\d+(\.\w+)?$)", "***@", place)  # `name@N` names shards.
    return text[: scheme.end()] + place + "?***" * len(query)
