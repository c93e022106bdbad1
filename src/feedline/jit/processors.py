"""The processor that kernels are compiled for, and the families that `feedline compile` serves."""

import functools
from typing import NamedTuple

import numba
from llvmlite import binding


class Processor(NamedTuple):
    """A target, by LLVM's names, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` take."""

    name: str
    features: tuple[str, ...]


def _processor(name: str, features: str) -> Processor:
    return Processor(name, tuple(sorted(features.split())))


_AVX2 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
_AVX512 = "avx512bw avx512cd avx512dq avx512f avx512vbmi avx512vbmi2 avx512vl"
_FAMILIES = {
    "x86_64": {
        "avx512": _processor("x86-64-v4", f"{_AVX2} {_AVX512}"),
        "avx2": _processor("x86-64-v3", _AVX2),
    },
    "aarch64": {"armv8": _processor("generic", "crc neon")},
}

TRIPLE: str = binding.get_process_triple()
FAMILIES = _FAMILIES.get(TRIPLE.partition("-")[0], {})
"""What many processors of this architecture have in common, with the fastest first."""


@functools.cache
def this_processor() -> Processor:
    """Return the processor that Numba compiles for: this one, unless its settings name another."""
    if (features := numba.config.CPU_FEATURES) is None:
        try:
            found = binding.get_host_cpu_features()
        except RuntimeError:  # LLVM cannot tell on every system.
            found = {}
        barred = () if numba.config.ENABLE_AVX else ("avx",)
        names = [name for name, has in found.items() if has and not name.startswith(barred)]
    else:
        names = [feature[1:] for feature in features.split(",") if feature.startswith("+")]
    return _processor(numba.config.CPU_NAME or binding.get_host_cpu_name(), " ".join(names))


def has_feature(name: str) -> bool:
    """Return whether the processor that is compiled for has a feature, by LLVM's name for it."""
    return name in this_processor().features


def families_here() -> list[Processor]:
    """Return the families whose code runs here. A processor that was named gets only its own."""
    if numba.config.CPU_NAME:
        return []
    return [family for family in FAMILIES.values() if all(map(has_feature, family.features))]
