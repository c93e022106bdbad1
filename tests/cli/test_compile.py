"""After `feedline compile`, a program compiles nothing."""

import importlib
import os
from pathlib import Path

import pytest

import feedline
from feedline.cli.signatures import listed
from feedline.jit.processors import FAMILIES, families_here
from tests.jit.test_kernel_cache import CODE as PADDING
from tests.support import signatures
from tests.support.processes import output_of, start_script

# The whole list takes minutes in an empty folder.
COMMAND = """
    import os
    os.umask(0o077)
    from feedline.cli import compile, main
    few = [line for line in compile.listed() if line.kernel.startswith("arrays.ragged_kernels")]
    compile.listed = lambda: few
    sys.exit(main.main(["compile", *sys.argv[1:]]))
"""


def test_the_list_has_every_kernel_and_no_other():
    package = Path(feedline.__file__).parent
    for path in package.rglob("*.py"):
        if "jit.kernel import" in path.read_text():
            name = ".".join(path.relative_to(package).with_suffix("").parts)
            importlib.import_module(f"feedline.{name}")
    assert {line.kernel for line in listed()} == set(signatures.kernels()), signatures.CURE
    assert all(map(signatures.is_current, listed())), signatures.CURE


def test_a_call_with_other_types_is_noticed():
    line = next(line for line in listed() if line.arguments.startswith("int64[1], "))
    first, *others = line.types()
    assert not signatures.unlisted({(line.kernel, (first, *others))})
    (new,) = signatures.unlisted({(line.kernel, changed := (first.copy(layout="A"), *others))})
    assert new.types() == changed


def test_every_signature_compiles_and_is_stored(run):
    (facts,) = run("compile", "--processor", "this", "--json")
    assert facts["kernels"] == len(listed()) > 100
    assert run("compile", "--check").startswith("All ")


@pytest.mark.skipif(not families_here(), reason="this processor belongs to no family")
def test_kernels_for_a_family_serve_its_members_and_all_users(tmp_path):
    folder = {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    slowest = list(FAMILIES)[-1]
    printed = output_of(start_script(COMMAND, "--processor", slowest, **folder))
    assert f"chmod a+x {tmp_path / 'kernels'}" in " ".join(printed.split())
    files = sorted(tmp_path.rglob("*.kernel"))
    assert all(path.stat().st_mode & 0o004 and path.parent.stat().st_mode & 0o001 for path in files)
    assert start_script(PADDING, **folder).communicate() == ("3\n", "")
    assert sorted(tmp_path.rglob("*.kernel")) == files
    # A processor that lacks one of the family's features must not run them.
    older = start_script(COMMAND, "--check", **folder, NUMBA_ENABLE_AVX="0")
    older.communicate()
    assert older.returncode == (os.uname().machine == "x86_64")


def test_refusals_say_what_to_do(run, tmp_path, monkeypatch):
    assert "this here, not z80" in run("compile", "--processor", "z80", status=2)
    (tmp_path / "file").touch()
    monkeypatch.setattr("feedline.cli.compile.shared_folder", lambda: tmp_path / "file")
    assert "set NUMBA_CACHE_DIR" in run("compile", status=2)
