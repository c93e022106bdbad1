"""Kernels are compiled once: across runs, across ranks, and whoever may write where."""

import os
import signal

import pytest

from tests.support.processes import output_of, start_script

CODE = "import numpy; print(fl.RaggedArray.from_lengths(numpy.arange(3), [2, 1]).to_dense().sum())"
WATCHED = """
from numba.core import event

class Watcher(event.Listener):
    def on_start(self, event):
        if event.data["dispatcher"] in KERNELS.values():
            print("compiles", event.data["dispatcher"].py_func.__name__, flush=True)
            {then}

    def on_end(self, event):
        pass

from feedline.jit.kernel import KERNELS
event.register("numba:compile", Watcher())
"""


def start_watched(folder, then=""):
    return start_script(WATCHED.format(then=then) + CODE, NUMBA_CACHE_DIR=str(folder))


def remarks(folder, **variables):
    out, errors = start_script(CODE, NUMBA_CACHE_DIR=str(folder), **variables).communicate()
    assert out == "3\n", errors
    return errors


def test_kernels_compile_again_after_a_torn_write(tmp_path):
    assert "compiling" in remarks(tmp_path)
    for path in tmp_path.rglob("*.kernel"):
        path.write_bytes(path.read_bytes()[:-9])
    assert "compiling" in remarks(tmp_path)


@pytest.fixture
def homeless(tmp_path):
    """The variables of a user who can write only to the temporary folder."""
    (file := tmp_path / "file").touch()
    return {"folder": file, "HOME": str(file), "XDG_CACHE_HOME": str(file), "TMPDIR": str(tmp_path)}


def test_a_user_without_a_home_compiles_once_unless_others_could_write_the_code(tmp_path, homeless):
    assert "compiling" in remarks(**homeless)
    assert remarks(**homeless) == ""
    (tmp_path / f"feedline-kernels-{os.getuid()}").chmod(0o777)
    assert "Set NUMBA_CACHE_DIR to a writable folder" in remarks(**homeless)


def test_ranks_compile_each_kernel_once_although_its_first_compiler_is_killed(tmp_path):
    first = start_watched(tmp_path, "import signal; signal.pause()")
    try:
        unfinished = first.stdout.readline()
        waits = "import feedline.jit.kernel_files as f; lock = f._lock\n"
        waits += "f._lock = lambda *all: (print('waits', flush=True), lock(*all))\n"
        code = waits + WATCHED.format(then="") + CODE
        ranks = [start_script(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
        assert [os.read(rank.stdout.fileno(), 5) for rank in ranks] == [b"waits"] * 2
    finally:
        first.kill()
    output_of(first, -signal.SIGKILL)
    outputs = [output_of(rank).splitlines(keepends=True) for rank in ranks]
    assert [lines[-1] for lines in outputs] == ["3\n"] * 2
    compiled = [line for lines in outputs for line in lines if line.startswith("compiles")]
    assert unfinished in compiled
    assert len(compiled) == len(set(compiled))


def test_an_edit_is_noticed_however_its_module_is_imported(tmp_path):
    (tmp_path / "part").mkdir()
    (tmp_path / "top.py").write_text(
        "\nfrom feedline.part import a as first  # A remark."
        "\nfrom feedline.part import (\n    b,\n    c as third,\n)\n"
    )
    for name in "abc":
        (tmp_path / f"part/{name}.py").write_text("import numba")
    code = f"""
        from pathlib import Path
        from feedline.jit import kernel_files as cache
        cache._PACKAGE = Path({str(tmp_path)!r})
        for name in "aabc":
            with (cache._PACKAGE / "part" / (name + ".py")).open("a") as file:
                file.write(" ")
            cache._module.cache_clear()
            print(cache._sources_digest.__wrapped__("feedline.top"))
    """
    assert len(set(output_of(start_script(code)).split())) == 4
