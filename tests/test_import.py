"""What importing costs. Its time follows from what it loads."""

from tests.support.processes import run_script

FRAMEWORKS = {"tensorflow", "torch", "jax", "keras", "ray", "pyarrow", "obstore"}


def loaded_after(code):
    return set(run_script(f"{code}\nprint(*sys.modules)").split())


def test_the_import_alone_loads_not_even_numpy():
    assert loaded_after("") & {"feedline", "numpy", "numba", *FRAMEWORKS} == {"feedline"}


def test_a_loader_loads_no_framework():
    loaded = loaded_after("list(fl.Loader(fl.from_arrays({'n': [1, 2]}), 1))")
    assert loaded & {"numba", *FRAMEWORKS} == {"numba"}
