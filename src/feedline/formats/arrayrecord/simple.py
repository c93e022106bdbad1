"""Simple groups: a buffer of the records' sizes, and one of their bytes."""

from feedline.core.types import Array, Bytes, Ints, Struct
from feedline.formats.arrayrecord.codecs import declared_size, expand, is_known, read_size
from feedline.formats.arrayrecord.faults import MALFORMED, UNKNOWN
from feedline.formats.arrayrecord.framing import SIMPLE
from feedline.formats.arrayrecord.groups import decode_groups
from feedline.jit.kernel import helper, kernel
from feedline.jit.native import SLACK

_LONGEST_VARINT = 10


@kernel
def decode_simple(
    codecs: Array, groups: Array, raw: Bytes, data: Bytes, table: Ints, scratch: Bytes
) -> tuple[int, int]:
    """Decode all groups but the transposed ones, as `decode_groups` does."""
    return decode_groups(_decode, False, codecs, groups, raw, data, table, scratch)


@helper
def _decode(
    codecs: Struct, group: Struct, raw: Bytes, out: Bytes, records: Ints, scratch: Bytes
) -> int:
    """Return 0, a fault, or the bytes of scratch that it needs."""
    end, kind = group["source"] + group["size"], int(raw[group["source"]])
    if group["kind"] != SIMPLE or (group["size"] > 0 and not is_known(kind)):
        return UNKNOWN
    stored, start = read_size(raw, group["source"] + 1, end)
    if start < 0 or stored > end - start:
        return MALFORMED
    size = declared_size(kind, raw, start, start + stored)
    if not len(records) <= size <= _LONGEST_VARINT * len(records):
        return MALFORMED
    if size + SLACK > len(scratch):
        return size + SLACK
    if not expand(codecs, kind, raw, start, start + stored, scratch[:size]):
        return MALFORMED
    position = total = 0
    for i in range(len(records)):
        length, position = read_size(scratch, position, size)
        if length > len(out) - total:
            return MALFORMED
        records[i, 0], records[i, 1] = out.ctypes.data + total, length
        total += length
    if position != size or total != len(out):
        return MALFORMED
    return 0 if expand(codecs, kind, raw, start + stored, end, out) else MALFORMED
