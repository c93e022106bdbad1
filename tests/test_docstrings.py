"""Every public name is in the reference, explains its arguments, and has an example that runs."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path
from types import FunctionType, MethodType

import numpy as np
import pytest

import feedline as fl
from feedline.integrations.base import Adapter
from feedline.transforms.op import Op
from tests.support.samples import write_samples

ROOT = Path(__file__).parent.parent
MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if ">>> " in path.read_text()
]
LISTED = re.findall(r"^::: feedline\.(\S+)", (ROOT / "docs/reference.md").read_text(), re.M)
EXTRAS = {  # What a module's examples need, beyond feedline's own dependencies.
    "arrays.ragged": ["torch"],
    "arrays.sparse": ["torch"],
    "fields.audio": ["soundfile"],
    "fields.video": ["av"],
    "integrations.base": ["torch"],
    "integrations.adapters": ["torch", "jax", "keras"],
}
NEED_A_CLUSTER_OR_MODEL = "feedline.integrations.ray", "feedline.integrations.huggingface"
"""Their examples are fragments. The manual's pages run whole programs with the same calls."""

NOT_CONSTRUCTED = {
    "Adapter",
    "Columns",
    "Digits",
    "Draws",
    "Field",
    "Scene",
    "SequenceBatch",
    "TfdsInfo",
}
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
    names = {name: getattr(fl, name) for name in fl.__all__} | {"Adapter": Adapter}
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
    return list(inspect.signature(value.__init__ if is_class else value).parameters)


def check(docstring, arguments):
    assert re.search(r"^Examples:\n    >>> ", docstring, re.M)
    section = re.search(r"^Args:\n((?:    .*\n?)+)", docstring, re.M)
    explained = re.findall(r"^    \*{0,2}(\w+): \S", section[1], re.M) if section else []
    assert set(explained) == set(arguments) - {"self"}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_and_explains_each_argument(name):
    check(inspect.cleandoc(PUBLIC[name].__doc__ or ""), arguments_of(PUBLIC[name]))


@pytest.mark.parametrize(
    "path", [path for path in LISTED if f"feedline.{path}".startswith(NEED_A_CLUSTER_OR_MODEL)]
)
def test_so_does_a_name_whose_framework_is_slow_to_import(path):
    *module, name = path.split(".")
    tree = ast.parse(ROOT.joinpath("src/feedline", *module).with_suffix(".py").read_text())
    [node] = [node for node in tree.body if getattr(node, "name", None) == name]
    call = next((n for n in node.body if getattr(n, "name", None) == "__init__"), node)
    given = [*call.args.args, *call.args.kwonlyargs] if hasattr(call, "args") else []
    check(ast.get_docstring(node), [one.arg for one in given])


def test_the_reference_lists_every_public_name():
    assert set(fl.__all__) - {path.rpartition(".")[2] for path in LISTED} == set()
    assert {f"recipes.{name}" for name in fl.recipes.__all__} - set(LISTED) == set()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.mark.parametrize(
    "module", [name for name in MODULES if name not in NEED_A_CLUSTER_OR_MODEL]
)
def test_the_examples_of_a_module_run(module, samples, monkeypatch):
    for package in EXTRAS.get(module.removeprefix("feedline."), ()):
        pytest.importorskip(package)
    monkeypatch.chdir(samples)
    public = any(value.__module__ == module for value in NAMES.values())
    # A user has only these two names, where a private module's examples have all its own.
    names = {"globs" if public else "extraglobs": {"fl": fl, "np": np, "__name__": "example"}}
    failed, tried = doctest.testmod(importlib.import_module(module), **names)
    assert tried > failed == 0
