"""Changed copies of small objects, for code that runs for every batch with the GIL held."""

from typing import Any, TypeVar

T = TypeVar("T")


def replaced(original: T, **changes: Any) -> T:
    """Return what `dataclasses.replace` would, in a fifth of its time, by not calling `__init__`.

    So the class must keep nothing that it derives from its fields.
    """
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **changes)
    return copy
