"""Fields that tell of the record itself, and parse nothing."""

from dataclasses import dataclass

import numpy as np

from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Ints
from feedline.fields.base import Columns, KeySpec
from feedline.fields.cache_keys import keyed_by_repr


class _Keyless:
    def needs(self) -> tuple[KeySpec, ...]:
        return ()


@keyed_by_repr
@dataclass(frozen=True)
class Payload(_Keyless):
    """A field for the undecoded record, as `bytes`. The record need not be an Example.

    Examples:
        >>> fl.parse([b"any bytes"], {"record": fl.Payload()})["record"][0]
        b'any bytes'

    As the source of another field, as in `Image(Payload())`, it has that field decode the whole
    record.
    """

    def specs(self) -> Spec:
        return Spec(dtype=object)

    def build(self, parsed: Columns) -> Array:
        return parsed.records.payloads.to_objects()


@keyed_by_repr
@dataclass(frozen=True)
class RowId(_Keyless):
    """A field for the record's number, counted from 0 through the sorted files. Views keep it.

    Examples:
        >>> with fl.Writer("five") as writer:
        ...     writer.write_batch({"n": np.zeros(5)})
        >>> fl.open("five", {"id": fl.RowId()})[3:].column("id")
        array([3, 4])
    """

    def specs(self) -> Spec:
        return Spec(dtype=np.int64)

    def build(self, parsed: Columns) -> Ints:
        return parsed.records.ids.copy()


@dataclass(frozen=True)
class Location(_Keyless):
    """A field for the place where the record is stored, as `b"<path>:<byte offset>"`.

    Examples:
        >>> with fl.Writer("one") as writer:
        ...     writer.write({"n": 1})
        >>> fl.open("one", {"where": fl.Location()})[0]["where"].endswith(b"/one:0")
        True

    In a compressed file, the offset counts inflated bytes.
    """

    def specs(self) -> Spec:
        return Spec(dtype=object)

    def build(self, parsed: Columns) -> Array:
        if parsed.records.locate is None:
            raise ArgumentError("These records lie in no file, so they have no Location.")
        return parsed.records.locate(slice(None))
