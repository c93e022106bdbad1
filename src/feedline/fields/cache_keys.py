"""The strings under which columns are cached on disk. A field gives one by `cache_key()`."""

from collections.abc import Iterator
from typing import Any, TypeVar

from feedline.core.calls import in_full
from feedline.fields.base import Field, Fields

T = TypeVar("T")


@in_full()  # A user's key may hold the repr of one of our fields.
def cache_key_of(field: Field) -> str | None:
    """Return a field's key, or None if it has none.

    The method is not inherited, since a subclass may build other values.
    """
    name, method = type(field).__name__, vars(type(field)).get("cache_key")
    if method is None or (key := method(field)) is None:
        return None
    return key if str(key).startswith(f"{name}(") else f"{name}({key!r})"


def cache_key_of_all(fields: Fields) -> str | None:
    """Return the key of some named fields, or None unless each has one."""
    keys = {name: cache_key_of(field) for name, field in fields.items()}
    entries = ", ".join(f"{name!r}: {key}" for name, key in keys.items())
    return None if None in keys.values() else f"{{{entries}}}"


def keyed_by_repr(cls: type[T]) -> type[T]:
    """Give a `cache_key` to a class of fields whose repr, in full, shows every argument."""

    def cache_key(field: Field) -> str | None:  # Stored results look for just one parameter.
        with in_full():
            return _repr_key(field)

    cls.cache_key = cache_key  # type: ignore[attr-defined]
    return cls


def _repr_key(field: Field) -> str | None:
    """Return the repr of a field, with the keys of those that it wraps in place of their reprs."""
    text, keys = repr(field), []
    for number, inner in enumerate(_wrapped(field)):
        if (key := cache_key_of(inner)) is None:
            return None
        if key != repr(inner):
            text = text.replace(repr(inner), "...")
            keys.append(f" {number}: {key}")
    return text + "".join(keys)


def fields_within(field: Field) -> Iterator[Field]:
    """Yield a field, and all that it wraps at any depth."""
    yield field
    for inner in _wrapped(field):
        yield from fields_within(inner)


def _wrapped(field: Any) -> Iterator[Field]:
    for name in "field", "pixels":
        if (inner := getattr(field, name, None)) is not None:
            yield inner
    yield from getattr(field, "fields", ())
    yield from getattr(field, "per_object", {}).values()
