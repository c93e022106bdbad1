"""A release of Numba that changes a private part makes feedline slower, and no more."""

import pkgutil
import sys

import pytest

from feedline.jit import internals, kernel, kernel_files, self_test
from tests.support.processes import output_of, start_script


def test_this_release_has_every_part():
    assert kernel.trusted == set(internals.PARTS)
    assert self_test._passes()


def gone(*_, **__):
    raise TypeError("takes other arguments now")


def numbas_only(real):
    """Return a function that serves Numba as before, and fails for feedline."""

    def changed(*arguments, **options):
        ours = sys._getframe(1).f_globals["__name__"].startswith("feedline")
        return (gone if ours else real)(*arguments, **options)

    return changed


def without_the_option(real):
    return lambda *all, **options: (gone if "_nrt" in options else real)(*all, **options)


CHANGES = [
    ("numba.np.arrayobj.populate_array", numbas_only, {"ARRAYS", "UNCOUNTED"}),
    ("numba.core.base.BaseContext.make_array", numbas_only, {"ARRAYS", "UNCOUNTED"}),
    ("numba.core.base.BaseContext.call_internal_no_propagate", numbas_only, {"CALLBACKS", "CACHE"}),
    ("numba.njit", without_the_option, {"UNCOUNTED"}),
    ("numba.core.compiler.CompilerBase.__init__", numbas_only, {"HELPERS"}),
    ("numba.types.unliteral", numbas_only, {"CONSTANTS"}),
    ("numba.core.compiler.CompileResult._rebuild", lambda real: gone, {"CACHE"}),
    ("numba.core.compiler.CompileResult._reduce", lambda real: lambda _: (), {"CACHE"}),
    ("numba.core.serialize.dumps", numbas_only, {"CACHE"}),
]


@pytest.mark.parametrize(("name", "change", "lost"), CHANGES, ids=[name for name, *_ in CHANGES])
def test_a_part_that_changes_is_left_out(name, change, lost, monkeypatch, caplog):
    assert self_test._passes()  # Numba now has all its modules.
    monkeypatch.setattr(name, change(pkgutil.resolve_name(name)))
    monkeypatch.setattr(kernel_files.Files, "read", lambda *_: None)
    try:
        self_test.choose_parts()
        assert set(internals.PARTS) - internals.trusted == {getattr(internals, n) for n in lost}
        assert self_test._passes()
    finally:
        internals.trusted.update(internals.PARTS)
    assert "Results are the same" in caplog.text


def test_rows_are_padded_with_no_private_part(tmp_path):
    code = """
        import numpy
        from feedline.jit.internals import trusted
        print(fl.RaggedArray.from_lengths(numpy.arange(3, 6), [2, 1]).to_dense().tolist(), trusted)
    """
    process = start_script(code, FEEDLINE_PUBLIC_NUMBA="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert output_of(process) == "[[3, 4], [5, 0]] set()\n"
    assert not list(tmp_path.rglob("*.kernel"))
