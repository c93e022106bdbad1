"""The fast Fourier transform of sixteen real frames at once, one in each place of a vector.

The frames never mix, so a frame's spectrum does not depend on its neighbours. A frame's even and
odd samples are one complex signal of half the length, which goes through Stockham's passes.
"""

from typing import Any, NamedTuple

import numpy as np

from feedline.core.types import Array, Ints
from feedline.jit.kernel import helper, inline
from feedline.media.images.simd import TILE, load16, minus, plus, scaled, store16, times

LANES = TILE
_PAIR = 2 * LANES  # The floats of a complex value: its real parts, and then its imaginary ones.


class Plan(NamedTuple):
    """What the transform of one length needs."""

    radices: Ints
    """The factors of half the length, one for each pass."""
    roots: Array
    """`[length, 2]`: the real and imaginary parts of the roots of unity, clockwise."""


def plan_for(length: int) -> Plan:
    """Return the plan for frames of an even length."""
    radices, rest = [], length // 2
    for radix in 4, *range(2, rest + 1):
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    roots = np.exp(-2j * np.pi * np.arange(length) / length).astype(np.complex64)
    return Plan(np.array(radices, np.int64), roots.view(np.float32).reshape(length, 2))


@helper
def power_spectra(frames: Array, spare: Array, radices: Ints, roots: Array, powers: Array) -> None:
    """Fill `powers` from `frames`, which is overwritten. Both hold a vector for each position."""
    half, stride = len(roots) // 2, 1
    for radix in radices:
        if radix == 4:
            _pass_of_four(frames, spare, roots, stride)
        else:
            _pass(frames, spare, roots, stride, radix)
        frames, spare, stride = spare, frames, stride * radix
    quarter = np.float32(0.25)
    for k in range(half // 2 + 1):  # Separates the spectra of the even and the odd samples.
        a, b = _load(frames, k), _load(frames, half - k if k else 0)
        even = plus(a[0], b[0]), minus(a[1], b[1])
        odd = _turned((plus(a[1], b[1]), minus(b[0], a[0])), roots, k)
        store16(powers, k * LANES, scaled(_squared(_sum(even, odd)), quarter))
        store16(powers, (half - k) * LANES, scaled(_squared(_difference(even, odd)), quarter))


@inline
def _pass_of_four(source: Array, target: Array, roots: Array, stride: int) -> None:
    apart = len(roots) // 8
    for first in range(0, apart, stride):
        for i in range(first, first + stride):
            a, b = _load(source, i), _load(source, i + apart)
            c, d = _load(source, i + 2 * apart), _load(source, i + 3 * apart)
            ac, bd, to = _sum(a, c), _sum(b, d), i + 3 * first
            across, turned = _difference(a, c), (minus(b[1], d[1]), minus(d[0], b[0]))
            _store(target, to, _sum(ac, bd))
            _store(target, to + stride, _turned(_sum(across, turned), roots, 2 * first))
            _store(target, to + 2 * stride, _turned(_difference(ac, bd), roots, 4 * first))
            _store(target, to + 3 * stride, _turned(_difference(across, turned), roots, 6 * first))


@inline
def _pass(source: Array, target: Array, roots: Array, stride: int, radix: int) -> None:
    apart = len(roots) // 2 // radix
    for first in range(0, apart, stride):
        for k in range(radix):
            for i in range(first, first + stride):
                total, root = _load(source, i), 0
                for j in range(1, radix):
                    root += k if root + k < radix else k - radix
                    term = _turned(_load(source, i + j * apart), roots, 2 * apart * root)
                    total = _sum(total, term)
                to = i + (radix - 1) * first + k * stride
                _store(target, to, _turned(total, roots, 2 * first * k))


@inline
def _load(values: Array, i: int) -> Any:
    return load16(values, i * _PAIR), load16(values, i * _PAIR + LANES)


@inline
def _store(values: Array, i: int, z: Any) -> None:
    store16(values, i * _PAIR, z[0])
    store16(values, i * _PAIR + LANES, z[1])


@inline
def _sum(a: Any, b: Any) -> Any:
    return plus(a[0], b[0]), plus(a[1], b[1])


@inline
def _difference(a: Any, b: Any) -> Any:
    return minus(a[0], b[0]), minus(a[1], b[1])


@inline
def _turned(z: Any, roots: Array, k: int) -> Any:
    real, imaginary = roots[np.uint64(k), 0], roots[np.uint64(k), 1]
    return (
        minus(scaled(z[0], real), scaled(z[1], imaginary)),
        plus(scaled(z[0], imaginary), scaled(z[1], real)),
    )


@inline
def _squared(z: Any) -> Any:
    return plus(times(z[0], z[0]), times(z[1], z[1]))
