"""The loop over a chunk's groups, which the decoders of both layouts share."""

from collections.abc import Callable

from feedline.core.types import Array, Bytes, Ints
from feedline.formats.arrayrecord.codecs import release
from feedline.formats.arrayrecord.framing import TRANSPOSED
from feedline.jit.kernel import helper, inline


@inline
def decode_groups(
    decode: Callable[..., int],
    transposed: bool,
    codecs: Array,
    groups: Array,
    raw: Bytes,
    data: Bytes,
    table: Ints,
    scratch: Bytes,
) -> tuple[int, int]:
    """Decode the transposed groups, or the others, into `data`, and enter their records in `table`.

    `decode` is a helper that returns 0, a fault, or the bytes of scratch that it needs.
    Returns how many groups are done, and the bytes of scratch that the next one needs.
    """
    done = needed = 0
    while done < len(groups) and needed <= 0:
        group = groups[done]
        if (group["kind"] == TRANSPOSED) == transposed:
            out = data[group["target"] : group["target"] + group["decoded"]]
            records = table[group["row"] : group["row"] + group["count"]]
            needed = decode(codecs[0], group, raw, out, records, scratch)
            set_fault(records, needed)
        done += needed <= 0
    release(codecs[0])
    return done, needed


@helper
def set_fault(records: Ints, status: int) -> None:
    """Give records a fault in place of their sizes, if `status` is one."""
    for i in range(len(records) if status < 0 else 0):
        records[i, 1] = status
