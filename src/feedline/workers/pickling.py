"""Pickling functions and exceptions for another process, which never runs the main module."""

import contextlib
import io
import pickle
import sys
import traceback
import types
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from feedline.workers.variables import Variables

_SMALL = 1024  # Bytes of an array.
_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
"""The classes that went to workers with a function, by their identity in the parent."""
_numbers: dict[type, int] = {}
"""In a worker, the number of each of those."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        small = type(item) is np.ndarray and item.nbytes < _SMALL
        if small and item.dtype.kind in "biuf" and item.dtype.isbuiltin == 1:
            # NumPy's own way takes over twice as long.
            return np.ndarray, (item.shape, item.dtype.char, bytearray(item.tobytes()))
        # A class that came back by value would overwrite the methods of the original.
        if isinstance(item, type) and item in _numbers:
            return _class_of, (_numbers[item],)
        return super().reducer_override(item)


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also takes by value the code of modules that were loaded from outside `sys.path`."""

    def __init__(self, file: io.BytesIO, classes: dict[int, type], variables: Variables) -> None:
        super().__init__(file)
        self._classes, self._variables = classes, variables
        self._seen: set[str] = {"__main__"}

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type | types.FunctionType):
            self._look_at(item.__module__)
        elif isinstance(item, types.ModuleType):
            self._look_at(item.__name__)
        reduced = super().reducer_override(item)
        if isinstance(item, type) and reduced is not NotImplemented:
            self._classes[id(item)] = item
        self._variables.look_at(item)
        return reduced

    def _look_at(self, name: str) -> None:
        if name not in self._seen and name in sys.modules:
            self._seen.add(name)
            if not _can_be_imported(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])


def _can_be_imported(name: str) -> bool:
    top = name.partition(".")[0]
    found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    file = getattr(sys.modules[name], "__file__", None)
    if found is None:  # An extension may make modules that have no file and no Python code.
        return file is not None and not file.endswith(".py")
    places = found.submodule_search_locations
    return bool(found.origin or not file or not places or file.startswith(tuple(places)))


def dumps(message: Any, in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    """Return the pickle of a message."""
    _Pickler(file := io.BytesIO(), 5, in_band).dump(message)
    return file.getvalue()


def dump_function(function: Any) -> bytes:
    """Return the pickle of a function, with all that it captures and the variables that it uses."""
    classes: dict[int, type] = {}
    variables, settings = Variables(), []
    pickler = _FunctionPickler(file := io.BytesIO(), classes, variables)
    pickler.dump(function)
    for owner, name, value in variables:
        module = owner.__module__ if isinstance(owner, type) else owner.__name__
        if module == "__main__" or "<locals>" in getattr(owner, "__qualname__", ""):
            continue
        with contextlib.suppress(Exception):  # The worker's import makes a lock or file of its own.
            if _can_be_imported(module):
                _FunctionPickler(own := io.BytesIO(), classes, variables).dump(value)
                settings.append((owner, name, own.getvalue()))
    pickler.dump((dict(classes), settings))
    _classes.update(classes)
    return file.getvalue()


def load_function(pickled: bytes) -> Any:
    """Return what `dump_function` was given, and set the variables that differ here."""
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    function, (classes, settings) = unpickler.load(), unpickler.load()
    _numbers.update({kind: number for number, kind in classes.items()})
    for owner, name, value in settings:
        with contextlib.suppress(Exception):
            if cloudpickle.dumps(vars(owner)[name]) == value:  # Markers must keep their identity.
                continue
        with contextlib.suppress(Exception):
            setattr(owner, name, pickle.loads(value))
    return function


def _class_of(number: int) -> type:
    return _classes[number] if number in _classes else {n: c for c, n in _numbers.items()}[number]


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process, which shows where it was raised."""


class Raised:
    """An exception on its way to another process, with its type, attributes and traceback."""

    def __init__(self, error: Exception) -> None:
        self._text = "".join(traceback.format_exception(error)).rstrip()
        self._whole = error if _survives(error) else None
        self._kind: Any = next(filter(_survives, type(error).__mro__))
        self._arguments = tuple(item if _survives(item) else repr(item) for item in error.args)
        self._state = {name: item for name, item in vars(error).items() if _survives(item)}

    def error(self) -> Exception:
        """Return the exception."""
        if (error := self._whole) is None:  # Its constructor does not take its own `args`.
            error = self._kind.__new__(self._kind)
            error.args = self._arguments
        vars(error).update(self._state)
        error.__cause__ = WorkerTraceback(f"in a worker process:\n{self._text}")
        return error


def _survives(item: Any) -> bool:
    with contextlib.suppress(Exception):
        copy = pickle.loads(dumps(item))
        return not isinstance(item, Exception) or (type(copy), str(copy)) == (type(item), str(item))
    return False
