"""Every public name is in the reference, explains its arguments, and has an example that runs."""

import doctest
import importlib
import importlib.util
import inspect
import re
from pathlib import Path
from types import FunctionType, MethodType

import numpy as np
import pytest

import feedline as fl
from feedline.transforms.op import Op
from tests.support.samples import write_samples

ROOT = Path(__file__).parent.parent
MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if ">>> " in path.read_text()
]
EXTRAS = {  # What a module's examples need, beyond feedline's own dependencies.
    "arrays.ragged": ["torch"],
    "arrays.sparse": ["torch"],
    "fields.audio": ["soundfile"],
    "fields.video": ["av"],
    "integrations.adapters": ["torch", "jax", "keras"],
}
OUTSIDE = "feedline.integrations.ray", "feedline.integrations.huggingface"
"""The manual's pages run these modules' examples, each in a process of its own."""

NOT_CONSTRUCTED = {"Columns", "Digits", "Draws", "Field", "Scene", "SequenceBatch", "TfdsInfo"}
"""Users are given these, and never call their constructors."""
PLUMBING = {
    "Columns": {"key", "select"},
    "Draws": {"part", "streams"},
    "Geometric": {"changes", "default_fields", "former_names", "spec_after", "specs", "targets"},
    "RaggedArray": {"checked_offsets", "measured"},
    "Scene": {"absent", "change_pictures", "place_points", "settle", "unequal_frames"},
    "Spec": {"inside", "item", "meaning"},
    "Transform": {"default_fields", "inputs", "specs", "targets"},
}
"""Methods that only feedline's own modules call. The reference leaves them out."""


def public_names():
    names = {name: getattr(fl, name) for name in fl.__all__}
    for recipe in fl.recipes.__all__:
        for name, value in vars(getattr(fl.recipes, recipe)).items():
            if name[0] != "_" and getattr(value, "__module__", "").startswith("feedline.recipes."):
                names[f"recipes.{recipe}.{name}"] = value
    return names


def public_methods(name, value):
    """Users only construct the ready fields and transforms, whose methods serve a protocol."""
    ready = inspect.isclass(value) and issubclass(value, Op | fl.Field)
    if not inspect.isclass(value) or (ready and name not in ("Field", "Geometric", "Transform")):
        return {}
    return {
        f"{name}.{method}": getattr(value, method)
        for method in vars(value)
        if method[0] != "_"
        and isinstance(getattr(value, method), FunctionType | MethodType)
        and method not in PLUMBING.get(name, ())
    }


NAMES = public_names()
PUBLIC = NAMES | {k: v for item in NAMES.items() for k, v in public_methods(*item).items()}


def arguments_of(value):
    is_class = inspect.isclass(value)
    if is_class and (value.__name__ in NOT_CONSTRUCTED or not inspect.isfunction(value.__init__)):
        return []
    parameters = inspect.signature(value.__init__ if is_class else value).parameters
    return [name for name in parameters if name != "self"]


def explained_in(docstring):
    section = re.search(r"^Args:\n((?:    .*\n?)+)", docstring, re.M)
    return re.findall(r"^    \*{0,2}(\w+): \S", section[1], re.M) if section else []


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_and_explains_each_argument(name):
    docstring = inspect.cleandoc(PUBLIC[name].__doc__ or "")
    assert re.search(r"^Examples:\n    >>> ", docstring, re.M)
    assert sorted(explained_in(docstring)) == sorted(arguments_of(PUBLIC[name]))


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: feedline\.(\S+)", (ROOT / "docs/reference.md").read_text(), re.M)
    assert set(fl.__all__) - {path.rpartition(".")[2] for path in listed} == set()
    assert {f"recipes.{name}" for name in fl.recipes.__all__} - set(listed) == set()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.mark.parametrize("module", [name for name in MODULES if name not in OUTSIDE])
def test_the_examples_of_a_module_run(module, samples, monkeypatch):
    for package in EXTRAS.get(module.removeprefix("feedline."), ()):
        pytest.importorskip(package)
    monkeypatch.chdir(samples)
    public = any(value.__module__ == module for value in NAMES.values())
    # A user has only these two names, where a private module's examples have all its own.
    names = {"globs" if public else "extraglobs": {"fl": fl, "np": np, "__name__": "example"}}
    failed, tried = doctest.testmod(importlib.import_module(module), **names)
    assert tried > failed == 0
