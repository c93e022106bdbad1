"""Python's `bytes` objects for strings that are known by address and size."""

import numpy as np

from feedline.core.kernel import brief_kernel, lock_again, unlock_for
from feedline.core.lexicon import borrowed, repeats
from feedline.core.native import address_of, array_at, c_function, copy_bytes, prefetch
from feedline.core.options import KIB
from feedline.core.types import Array, Ints

_LARGE = 4 * KIB
_CONTENT = bytes.__basicsize__ - 1  # Where in its object a string starts.
_NO_NUMBERS = np.empty(0, np.int32)

_new_bytes = c_function("PyBytes_FromStringAndSize", "intp", "intp", "intp")
_hold = c_function("Py_IncRef", "void", "intp")
_clear_error = c_function("PyErr_Clear", "void")


def objects_of(table: Ints) -> Array:
    """Return an object array of the strings in `[N, 2]` addresses and sizes."""
    if repeats(table):
        with borrowed() as lexicon:
            if lexicon:
                return _objects(table, lexicon.numbers(table), address_of(lexicon.objects))
    return _objects(table, _NO_NUMBERS, 0)


def _objects(table: Ints, numbers: Array, words: int) -> Array:
    objects = np.empty(len(table), object)
    if not _make(table, numbers, words, id(None), address_of(objects)):
        raise MemoryError(f"Unable to allocate {table[:, 1].sum()} bytes.")
    return objects


@brief_kernel
def _make(table: Ints, numbers: Array, words: int, none: int, objects: int) -> bool:
    """Replace the None in each of `objects`. None is never freed, so its count is left as it is.

    Large objects are made empty, and are filled once the GIL is released.
    """
    slots, unfilled = array_at(objects, len(table), np.int64), 0
    for i in range(len(table)):
        number = numbers[i] if len(numbers) else 0
        if i + 16 < len(numbers):
            prefetch(array_at(words + 8 * numbers[i + 16], 1, np.int64)[0])
        word = array_at(words + 8 * number, 1, np.int64)
        made = word[0] if number else none
        if made == none:
            address, size = table[i, 0], table[i, 1]
            made = _new_bytes(address if size < _LARGE else 0, size)
            if made == 0:
                _clear_error()
                return False
            unfilled += size * (size >= _LARGE)
        if number:
            word[0] = made
            _hold(made)
        slots[i] = made
    state = unlock_for(unfilled // KIB)
    for i in range(len(table) if unfilled else 0):
        size = table[i, 1]
        if size >= _LARGE:
            source = array_at(table[i, 0], size, np.uint8)
            copy_bytes(array_at(slots[i] + _CONTENT, size, np.uint8), 0, source, 0, size)
    lock_again(state)
    return True
