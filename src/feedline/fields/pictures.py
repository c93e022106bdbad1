"""Fields that read pictures: `Image` and `Mask`."""

import math

import numpy as np
from numpy.typing import DTypeLike

from feedline.arrays.batches import interleave
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.spans import Spans
from feedline.arrays.specs import Spec
from feedline.arrays.types import Column, Nest
from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError, RowError, renumbering
from feedline.core.options import one_of
from feedline.core.types import Flags, Ints
from feedline.fields.arrays import Fixed, Raw
from feedline.fields.base import Columns, KeySpec
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.dtypes import declared_dtype, dtype_name
from feedline.fields.encoded import Encoded
from feedline.fields.other_kinds import naming_other_kinds
from feedline.fields.raw_pixels import check_axes, raw_pixels
from feedline.fields.record import Payload
from feedline.fields.shapes import Shape, ShapeLike
from feedline.fields.tensor import Tensor
from feedline.media.images.drawing import DECODINGS
from feedline.media.images.headers import read_headers
from feedline.media.images.pictures import Pictures, naming
from feedline.media.images.pixels import UINT16, Pixels
from feedline.media.images.portable import decode_frames

_AXES = ("y", "x", "channel")
_RAW_NAMES = (b"raw", b"RAW")


@keyed_by_repr
class Image:
    """A field for a picture: a JPEG, PNG, WebP, BMP or GIF, known by its content, or raw pixels.

    Examples:
        >>> from imagecodecs import png_encode
        >>> with fl.Writer("pictures") as writer:
        ...     writer.write({"png": png_encode(np.zeros((48, 64), "uint8"))})
        >>> fl.open("pictures", {"image": fl.Image(key="png")})[0]["image"].shape
        (48, 64, 3)

    A batch is `[B, H, W, C]` once `shape` or a transform fixes the size, and until then a list.

    Args:
        pixels: A `Raw`, `Fixed` or `Tensor` field of shape `[H, W]` or `[H, W, C]`, to read instead
            of an encoded picture. It keeps its channels. `Payload()` says that each record is
            itself an encoded picture.
        key: The stored key to read. By default it is the name that the field is given.
        channels: 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA, or 0 for as stored. By
            default `shape` decides, and without one there are 3.
        shape: The shape that each picture must have. It never resizes. `(H, W)` leaves out the axis
            of a single channel. By default sizes may vary.
        dtype: A type to cast to, without scaling, except that `"uint8"` cuts 16 bits to the high 8.
            By default the stored type is kept.
        format_key: A key whose value `raw` or `RAW` says that a record's bytes are not encoded, but
            are pixels of `shape` and `dtype`.
        default_format: The format of records that lack `format_key`.
        decode: `"exact"` decodes a JPEG accurately and at its full size. `"fast"` allows the fast
            DCT, and decoding at a reduced size before a resize. `"fast_dct"` takes that DCT at the
            full size, as TensorFlow does by default.
        animated: Whether to give every frame of a GIF or WebP, as ragged steps, and not just the
            first.
        missing: What an absent key or empty bytes gives. `"raise"` is an error. `"zeros"` gives a
            black picture, of `shape` or else of one pixel, and false in the added column
            `_present/<name>`.
    """

    _mask = False

    def __init__(
        self,
        pixels: Raw | Fixed | Tensor | Payload | None = None,
        *,
        key: str | None = None,
        channels: int | None = None,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        format_key: str | None = None,
        default_format: str | bytes | None = None,
        decode: str = "exact",
        animated: bool = False,
        missing: str = "raise",
    ) -> None:
        self.missing = one_of("missing", missing, ["raise", "zeros"])
        source = pixels if isinstance(pixels, Payload) else getattr(pixels, "source", None)
        self.pixels = None if isinstance(pixels, Payload) else pixels
        self.key, self.format_key, self.animated = key, format_key, animated
        self.shape = None if shape is None else Shape(shape)
        self.dtype = None if dtype is None else declared_dtype(dtype).newbyteorder("=")
        self.default_format = default_format
        self.decode = one_of("decode", decode, DECODINGS)
        self.channels = one_of("channels", channels, [None, 0, 1, 2, 3, 4])
        self._data = Encoded(source, key)
        self._format = KeySpec(format_key, "bytes", 1, shared=True) if format_key else None
        self._raw_by_default = default_format in (*_RAW_NAMES, "raw", "RAW")
        self._check()

    def __repr__(self) -> str:
        names = "key", "channels", "shape", "format_key", "default_format"
        options = {name: getattr(self, name) for name in names}
        options["dtype"] = self.dtype and dtype_name(self.dtype)
        options |= {
            "decode": self.decode if self._fast else None,
            "animated": self.animated or None,
        }
        options["missing"] = self.missing if self.missing == "zeros" else None
        return call_text(self, *filter(None, [self.pixels or self._data.source]), **options)

    def specs(self) -> dict[str, Spec]:
        parts = {"": self._picture().inside("time") if self.animated else self._picture()}
        return parts | ({"_present": Spec(dtype=bool)} if self.missing == "zeros" else {})

    def _picture(self) -> Spec:
        """Return the spec of one picture. Unless its dtype is declared, the data decides that."""
        shape = self.shape or (self.pixels.shape if self.pixels else None)
        sizes: tuple[int | None, ...] = shape.static if shape and shape.static else (None, None)
        if self.pixels:
            dtype = (self.dtype or self.pixels.dtype.newbyteorder("=")) if sizes[0] else None
            if len(self.pixels.shape.sizes) == 3 or not sizes[0]:
                sizes = (*sizes, None)[:3]
                dtype = dtype if sizes[2] else None
        else:
            dtype = None if self._format or self._raw_by_default else self.dtype
            sizes = sizes[:2] if self._flat else (*sizes[:2], self._channels or None)
        return Spec("mask" if self._mask else "image", dtype, _AXES[: len(sizes)], sizes)

    def needs(self) -> tuple[KeySpec, ...]:
        sizes = self.shape.needs() if self.shape else ()
        if self.pixels:
            return (*map(self._keyed, self.pixels.needs()), *sizes)
        return (*self._data.needs(), *filter(None, [self._format]), *sizes)

    def build(self, parsed: Columns) -> Nest:
        if self.missing == "raise":
            return self._build_present(parsed)
        if (present := self._present(parsed)).all():
            return {"": self._build_present(parsed), "_present": present}
        zeros = Pictures.zeros(int(np.sum(~present)), self._picture(), self._name(parsed))
        shares: list[tuple[Column, Ints]] = [(zeros, np.flatnonzero(~present))]
        if present.any():
            with renumbering(rows := np.flatnonzero(present)):
                shares.append((self._build_present(parsed.select(rows)), rows))
        return {"": interleave(shares), "_present": present}

    def _present(self, parsed: Columns) -> Flags:
        if self._data.source:
            return self._data.spans(parsed).sizes > 0
        spec = self.needs()[0]
        present = (lists := parsed.lists(spec)).counts > 0
        if spec.dtype == "bytes":
            present[present] = lists.values.sizes[lists.offsets()[:-1][present]] > 0
        return present

    def _name(self, parsed: Columns) -> str:
        """Return the key as errors quote it. A bare record goes by the field's name."""
        return repr(parsed.name if self._data.source else parsed.key(self.needs()[0]))

    def _build_present(self, parsed: Columns) -> Column:
        raw = None if self.pixels else self._raw_rows(parsed)
        if raw is None or raw.all():
            return self._build(parsed, raw is not None)
        shares = []
        for is_raw in False, True:
            with renumbering(rows := np.flatnonzero(raw == is_raw)):
                shares.append((self._build(parsed.select(rows), is_raw), rows))
        return interleave(shares)

    def _build(self, parsed: Columns, raw: bool) -> Column:
        key = self._name(parsed)
        read = self._from_field if self.pixels else self._from_raw if raw else self._from_encoded
        pictures = read(parsed, key)
        if self.shape:
            self._check_shape(pictures, self.shape, parsed, key)
        if self.animated:
            return self._frames(pictures, key)
        dtype = self.dtype or pictures.dtype
        return pictures.convert(channels=pictures.channels, dtype=dtype, fast=self._fast)

    @property
    def _fast(self) -> int:
        return DECODINGS[self.decode]

    def _check(self) -> None:
        if self.dtype and self.dtype.hasobject:
            raise ArgumentError('A picture holds numbers. For its bytes, use Fixed("bytes").')
        if not isinstance(self.pixels, Raw | Fixed | Tensor | None):
            raise ArgumentError(
                f"pixels must be Raw, Fixed, Tensor or Payload, not {self.pixels!r:.80}. To name "
                "the stored key, use key=."
            )
        if self.pixels and self.pixels.dtype.kind not in "biuf":
            raise ArgumentError(
                f"Pixels cannot be {dtype_name(self.pixels.dtype)}. Leave Image out."
            )
        if self.pixels and (self.format_key or self.default_format or self.animated):
            raise ArgumentError("With pixels=, there is no format or animation. Leave those out.")
        if self._data.source and self.needs():
            raise ArgumentError("A bare picture has no keys. Leave out format_key and sizes' keys.")
        if (self.format_key or self._raw_by_default) and self.animated:
            raise ArgumentError("Raw pixels cannot be animated. Leave the format out.")
        if self.channels == 0 and self.missing == "zeros":
            raise ArgumentError("A missing picture has no channels of its own. Give channels=.")
        if self.animated and self.missing == "zeros":
            raise ArgumentError("A missing animation has no length. Leave missing out.")
        if self._raw_by_default and not self.shape:
            raise ArgumentError("Raw pixels need a shape. Pass shape=(height, width, channels).")
        for shape in filter(None, [self.shape, self.pixels.shape if self.pixels else None]):
            if not shape.needs():
                check_axes(shape, len(shape.sizes))

    def _keyed(self, spec: KeySpec) -> KeySpec:
        return KeySpec(self.key, spec.dtype, spec.count) if spec.key is None else spec

    def _from_field(self, parsed: Columns, key: str) -> Pictures:
        field = self.pixels
        assert field
        inner = Columns(
            self.key or parsed.name,
            parsed.records,
            parsed.rows,
            lambda spec: parsed.lists(self._keyed(spec)),
        )
        if isinstance(field, Raw) and field.dtype.isnative:
            data = Encoded(field.source, field.key)
            with naming_other_kinds(data, inner, "pixels"):
                pixels, flat = raw_pixels(data.spans(inner), field.shape, field.dtype, inner, key)
            shape = (self.shape and self.shape.static) or field.shape.static
            known = {"size": shape[:2], "channels": math.prod(shape[2:])} if shape else {}
            return Pictures.stored(
                pixels, key, flat=flat, mask=self._mask, dtype=field.dtype, **known
            )
        if field.shape.static:
            return Pictures.of(np.asarray(field.build(inner)), key, mask=self._mask)
        if isinstance(field, Tensor):
            return Pictures.of(field.arrays(inner), key, mask=self._mask)
        arrays = []
        for row in np.arange(parsed.rows)[:, None]:
            with renumbering(row):
                arrays.append(field.build(inner.select(row))[0])
        return Pictures.of(arrays, key, mask=self._mask)

    def _from_raw(self, parsed: Columns, key: str) -> Pictures:
        if not self.shape:
            raise RowError(0, f"key {key} holds raw pixels. Give its field a shape.")
        dtype, spans = self.dtype or np.dtype(np.uint8), self._data.spans(parsed)
        pixels, flat = raw_pixels(spans, self.shape, dtype, parsed, key)
        channels = math.prod(self.shape.static[2:]) if self.shape.static else 0
        return Pictures.stored(
            pixels, key, size=self._size, channels=channels, flat=flat, mask=self._mask
        )

    def _from_encoded(self, parsed: Columns, key: str) -> Pictures:
        with naming_other_kinds(self._data, parsed, "picture"):
            pixels = self._headers(self._data.spans(parsed), key)
        return Pictures.stored(
            pixels, key, size=self._size, channels=self._channels, flat=self._flat, mask=self._mask
        )

    @property
    def _channels(self) -> int:
        """The channels that an encoded picture is decoded to, or 0 for as stored."""
        if self.channels is not None:
            return self.channels
        declared = self.shape.sizes[2] if self.shape and len(self.shape.sizes) == 3 else None
        return int(declared) if declared in (1, 2, 3, 4) else 1 if self._mask else 3

    @property
    def _flat(self) -> bool:
        return bool(self.shape and len(self.shape.sizes) == 2 and self._channels == 1)

    @property
    def _size(self) -> tuple[int, ...] | None:
        return self.shape.static[:2] if self.shape and self.shape.static else None

    def _headers(self, spans: Spans, key: str) -> Pixels:
        small = self.dtype is not None and self.dtype.itemsize == 1
        with naming(key):
            pixels = read_headers(spans, indices=self._mask, narrow=small and not self._mask)
        vague = self.missing == "zeros" and self.dtype is None
        if vague and len(rows := np.flatnonzero(pixels.table["type"] == UINT16)):
            problem = f"key {key} holds 16 bits, and a missing picture must be alike."
            raise RowError(rows[0], f'{problem} Give its field dtype="uint16".')
        if small and self._mask and len(rows := np.flatnonzero(pixels.table["type"] == UINT16)):
            raise RowError(rows[0], f"key {key} holds 16-bit classes. Give a wider dtype.")
        return pixels

    def _raw_rows(self, parsed: Columns) -> Flags | None:
        """Return which rows hold raw pixels, or None if none does."""
        if not self._format:
            return np.ones(parsed.rows, bool) if self._raw_by_default and parsed.rows else None
        stored = parsed.lists(self._format)
        raw = np.full(parsed.rows, self._raw_by_default)
        if stored.most > 1 or (stored.least <= 0 and (stored.counts == 0).any()):
            raise RowError(
                int(np.argmax((stored.counts == 0) | (stored.counts > 1))),
                f"key {self.format_key!r} must hold one format or be absent. Check format_key.",
            )
        if stored.most == 1:
            raw[stored.counts > 0] = stored.values.among(_RAW_NAMES)
        return raw if raw.any() else None

    def _check_shape(self, pictures: Pictures, shape: Shape, parsed: Columns, key: str) -> None:
        wanted = shape.per_row(parsed) if shape.needs() else np.array([shape.sizes], np.int64)
        if (row := pictures.pixels.first_misfit(wanted, pictures.channels)) >= 0:
            found = (
                *pictures.sizes[row].tolist(),
                pictures.channels or int(pictures.pixels.table[row]["channels"]),
            )
            raise RowError(
                row,
                f"key {key} holds a picture of shape {found}, but its field has the shape "
                f"{tuple(wanted[row % len(wanted)].tolist())}. A shape only checks: to change the "
                "size, leave it out and map Resize.",
            )

    def _frames(self, pictures: Pictures, key: str) -> RaggedArray:
        with naming(key):
            rows = enumerate(pictures.pixels.table)
            clips = [decode_frames(picture, row, indices=self._mask) for row, picture in rows]
        pixels = Pixels.of([frame for clip in clips for frame in clip])
        frames = Pictures.stored(
            pixels, key, size=pictures.size, flat=pictures.flat, mask=self._mask
        )
        converted = frames.convert(channels=pictures.channels, dtype=self.dtype)
        return RaggedArray.from_lengths(converted, [len(clip) for clip in clips])


@keyed_by_repr
class Mask(Image):
    """A field for a picture of class numbers, such as a segmentation mask.

    Examples:
        >>> from imagecodecs import png_encode
        >>> with fl.Writer("masks") as writer:
        ...     writer.write({"mask": png_encode(np.uint8([[0, 9]]))})
        >>> fl.open("masks", {"mask": fl.Mask()}).map(fl.Resize((1, 4)))[0]["mask"].ravel()
        array([0, 0, 9, 9], dtype=uint8)

    A palette's indices are kept, and resizing and rotating take the nearest pixel.

    Args:
        pixels: A `Raw`, `Fixed` or `Tensor` field to read instead of an encoded picture, or
            `Payload()` if each record is itself an encoded picture.
        key: The stored key to read. By default it is the name that the field is given.
        channels: The number of channels. By default `shape` decides, and without one there is 1.
        shape: The shape that each mask must have. `(H, W)` leaves out the axis of channels.
        dtype: A type to cast to. By default the stored type is kept.
        format_key: A key whose value may say that the bytes are raw pixels, as for `Image`.
        default_format: The format of records that lack `format_key`.
        decode: How a JPEG is decoded, as for `Image`.
        animated: Whether to give every frame of a GIF or WebP, and not just the first.
        missing: `"raise"` makes an absent mask an error, and `"zeros"` gives zeros, as for `Image`.
    """

    _mask = True
