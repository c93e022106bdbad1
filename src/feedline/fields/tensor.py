"""The field that reads serialized tensors."""

import itertools

import numpy as np
from numpy.typing import DTypeLike

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import Spec
from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError, RowError
from feedline.core.types import Array, Ints
from feedline.fields.base import Columns, KeySpec
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.dtypes import declared_dtype, dtype_name
from feedline.fields.encoded import Encoded
from feedline.fields.other_kinds import naming_other_kinds
from feedline.fields.record import Payload
from feedline.fields.shapes import Shape, ShapeLike
from feedline.formats.protos.tensor import CODES, Tensors


@keyed_by_repr
class Tensor:
    """A field for a bytes value that `tf.io.serialize_tensor` wrote. A batch is `[B, *shape]`.

    Examples:
        >>> one_two = bytes.fromhex("080412041202080222020102")
        >>> fl.parse([one_two], {"x": fl.Tensor("uint8", (2,), fl.Payload())})
        {'x': array([[1, 2]], dtype=uint8)}

    Args:
        dtype: The stored type, which is checked and never converted. Strings are `"bytes"`.
        shape: The stored shape, with -1 for each size that varies. If only the first does, a batch
            is a `RaggedArray`, and if another does, a list of arrays.
        source: `Payload()` says that each record is itself a tensor. By default a key is read.
        key: The stored key to read. By default it is the name that the field is given.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        shape: ShapeLike,
        source: Payload | None = None,
        *,
        key: str | None = None,
    ) -> None:
        self.dtype = declared_dtype(dtype, any_number=True).newbyteorder("=")
        self.shape, self.source, self.key = Shape(shape, stored=True), source, key
        self._type, self._data = dtype_name(self.dtype), Encoded(source, key)
        self._sizes = tuple(map(int, self.shape.sizes))
        if self._type not in CODES:
            raise ArgumentError(f"TensorFlow has no {self._type}. The types are {list(CODES)}.")

    def __repr__(self) -> str:
        return call_text(self, self._type, self.shape, *filter(None, [self.source]), key=self.key)

    def specs(self) -> Spec:
        spec = self.shape.spec(self.dtype)
        return spec.item().inside(None) if self.shape.ragged else spec

    def needs(self) -> tuple[KeySpec, ...]:
        return self._data.needs()

    def build(self, parsed: Columns) -> Array | RaggedArray | list[Array]:
        if self.shape.static is None and not self.shape.ragged:
            return self.arrays(parsed)
        values, tensors = self._read(parsed)
        if not self.shape.ragged:
            return values.reshape(parsed.rows, *self._sizes)
        offsets = offsets_of(tensors.shapes[:, 0])
        return RaggedArray(values.reshape(offsets[-1], *self._sizes[1:]), offsets)

    def type_and_shape(self) -> tuple[str, tuple[int, ...]]:
        """Return what it reads, with the dtype by name."""
        return self._type, self._sizes

    def arrays(self, parsed: Columns) -> list[Array]:
        """Return each row's tensor as an array of its own shape."""
        values, tensors = self._read(parsed)
        offsets: Ints = offsets_of(tensors.heads["count"])
        parts = zip(itertools.pairwise(offsets.tolist()), tensors.shapes.tolist(), strict=True)
        return [values[start:stop].reshape(shape) for (start, stop), shape in parts]

    def _read(self, parsed: Columns) -> tuple[Array, Tensors]:
        tensors = Tensors(self._data.spans(parsed), len(self._sizes))
        try:
            for row in np.flatnonzero(tensors.misfits(self._type, self._sizes))[:1].tolist():
                raise RowError(
                    row, tensors.problem(row, self._type, self._sizes, bool(self.source))
                )
            return tensors.values(self._type), tensors
        except RowError as error:
            with naming_other_kinds(self._data, parsed, "tensor"):
                subject = self._data.subject(parsed)
                raise RowError(error.row, f"{subject} {error.problem}") from None
