"""From `features.json`, in its old and new forms, to fields."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.arrays.dtypes import as_dtype
from feedline.fields.arrays import Fixed, Ragged, Raw
from feedline.fields.audio import Audio
from feedline.fields.base import Field, column_name
from feedline.fields.dtypes import stored_type
from feedline.fields.pictures import Image, Mask
from feedline.fields.steps import Steps
from feedline.fields.tfds.fields import (
    Box,
    ClassLabel,
    FloatImage,
    Nested,
    Objects,
    TensorFeature,
    Unsigned,
)
from feedline.fields.tfds.pictures import LabeledImage, ScaledImage
from feedline.storage.paths import has_optional
from feedline.storage.remote import AnyPath
from feedline.storage.text import read_text

# The kind of each class in the old form. The new form gives it as the name of a member.
_KINDS = {
    **dict.fromkeys(["Tensor", "Scalar"], "tensor"),
    **dict.fromkeys(["Sequence", "Dataset"], "sequence"),
    **dict.fromkeys(["Translation", "TranslationVariableLanguages"], "translation"),
    **dict.fromkeys(["Image", "LabeledImage"], "image"),
    "FeaturesDict": "features_dict",
    "ClassLabel": "class_label",
    "Text": "text",
    "Audio": "audio",
    "Video": "video",
    "BBoxFeature": "bounding_box",
}
_DEEPEST = 32
_FLAT = "/ragged_flat_values"  # Ends the key of the items of sequences in sequences.


@dataclass
class Features:
    """The fields of a folder."""

    fields: dict[str, Field] = field(default_factory=dict)
    """All of them, with boxes and the rest of their objects together."""
    by_key: dict[str, Field] = field(default_factory=dict)
    """Each on its own, to be picked by name."""
    unknown: list[str] = field(default_factory=list)
    """Features of other kinds, which are read as they are stored."""


def read_features(description: Any, folder: AnyPath) -> Features:
    """Return the fields that the content of `features.json` describes."""
    walker = _Walker(folder)
    walker.features.fields = walker.walk(description, (), ())
    return walker.features


class _Walker:
    def __init__(self, folder: AnyPath) -> None:
        self.features, self._folder = Features(), folder

    def walk(self, node: Any, path: tuple[str, ...], lengths: tuple[int, ...]) -> dict[str, Field]:
        """Return the fields of a feature that lies in sequences of these lengths."""
        if len(path) + len(lengths) > _DEEPEST:
            raise ValueError(f"features are nested more than {_DEEPEST} deep")
        kind, content = _kind_and_content(node)
        if kind == "features_dict":
            parts = [
                self.walk(child, (*path, name), lengths) for name, child in sorted(content.items())
            ]
            return {name: field for part in parts for name, field in part.items()}
        if kind == "sequence":
            found = self.walk(
                content["feature"], path, (*lengths, int(content.get("length") or -1))
            )
            for member in found.values():
                if isinstance(member, Steps) and not lengths:
                    member.sequence = "/".join(path)
            if lengths or content.get("is_dataset"):  # An episode's steps are no objects.
                return found
            return self._with_boxes(content["feature"], "/".join(path), found)
        if kind == "translation":
            several = content.get("variable_languages_per_example")
            names = ["language", "translation"] if several else content["languages"]
            return self.walk(
                _old("FeaturesDict", dict.fromkeys(names, _old("Text", {}))),
                path,
                (*lengths, -1) if several else lengths,
            )
        if kind == "video":
            frames, *shape = _shape(content) or (-1, -1, -1, 3)
            return self.walk(_old("Image", content | {"shape": shape}), path, (*lengths, frames))
        name = "/".join(path)
        if (made := self._in_sequences(kind, content, path, lengths)) is None:
            self.features.unknown.append(name)
            return {}
        self.features.by_key[name] = made
        return {name: made}

    def _in_sequences(
        self, kind: str, content: Any, path: tuple[str, ...], lengths: tuple[int, ...]
    ) -> Field | None:
        name = "/".join(path)
        if (
            len(lengths) == 1
            and lengths[0] > 0
            and kind in ("tensor", "text")
            and _encoding(content) == "none"
        ):
            return _tensor(content, name, (lengths[0],))
        leaf = self._leaf(kind, content, path, name + _FLAT if len(lengths) > 1 else name)
        if leaf is None or not lengths:
            return leaf
        if any(spec.count is None for spec in leaf.needs()):
            return None  # Nothing says where one item ends.
        stem = str(leaf.needs()[0].key).removesuffix(_FLAT)
        keys = tuple(f"{stem}/ragged_row_lengths_{k}" for k in range(len(lengths) - 1))
        return Nested(Steps(leaf, listed=False), keys) if keys else Steps(leaf, listed=False)

    def _leaf(self, kind: str, content: Any, path: tuple[str, ...], key: str) -> Field | None:
        if kind == "class_label":
            count = int(content.get("num_classes") or 0)
            return ClassLabel(key, count if count > 0 else None, self._class_names(path))
        if kind == "image":
            return _image(content, key, self._class_names(path) if content.get("labeled") else None)
        if kind == "bounding_box":
            return Box(key, _box_format(content))
        if kind == "audio" and content.get("lazy_decode"):
            return _encoded_audio(content, key)
        return _tensor(content, key) if kind in ("tensor", "text", "audio") else None

    def _class_names(self, path: tuple[str, ...]) -> tuple[str, ...] | None:
        file = self._folder / f"{'-'.join(part.replace('/', '.') for part in path)}.labels.txt"
        lines = read_text(file).split("\n") if has_optional(file) else None
        return lines and tuple(filter(None, map(str.strip, lines)))  # type: ignore[return-value]

    def _with_boxes(self, node: Any, name: str, found: dict[str, Field]) -> dict[str, Field]:
        """Return the fields of a sequence as one of objects, if each has a normalised box."""
        kind, content = _kind_and_content(node)
        for part, child in sorted(content.items()) if kind == "features_dict" else [("", node)]:
            kind, options = _kind_and_content(child)
            if kind == "bounding_box" and _box_format(options) == "REL_YXYX" and name:
                key = column_name(name, part)
                others = {own[len(name) + 1 :]: field for own, field in found.items() if own != key}
                return {name: Objects(part, key, others)}
        return found


def _old(class_name: str, content: Any) -> Any:
    return {"type": class_name, "content": content}


def _kind_and_content(node: Any) -> tuple[str, Any]:
    """Return a feature's kind and options. The options of a dict are its features."""
    members = _snake_case(node)
    class_name = str(members.get("type") or members.get("python_class_name")).rpartition(".")[2]
    kind, is_proto = _KINDS.get(class_name, ""), "proto_cls" in members
    if "type" in members:
        content = members["content"]
    elif "json_feature" in members:
        content = members["json_feature"]["json"]
    else:
        kind = next((name for name in members if name in _KINDS.values()), "")
        content, is_proto = members.get(kind, {}), True
    content = json.loads(content) if isinstance(content, str) and kind else content
    if kind == "features_dict":
        return kind, content.get("features", {}) if is_proto else content
    options = _snake_case(content) if kind else {}
    if class_name == "Dataset":
        options["is_dataset"] = True
    if class_name == "LabeledImage":
        options |= {
            "use_colormap": True,
            "labeled": True,
            "shape": options.get("shape") or [-1, -1, 1],
        }
    if class_name == "TranslationVariableLanguages":
        options["variable_languages_per_example"] = True
    if kind == "text":  # With an encoder, it holds the ids of its words.
        ids = {"dtype": "int64", "shape": [-1]}
        return kind, ids if options.get("use_encoder") else {"dtype": "string"}
    return kind, options


def _snake_case(members: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("[A-Z]", r"_\g<0>", name).lower(): value for name, value in members.items()}


def _shape(content: Any) -> tuple[int, ...]:
    shape = content.get("shape") or []
    sizes = shape.get("dimensions", []) if isinstance(shape, dict) else shape
    return tuple(-1 if size is None else int(size) for size in sizes)


def _encoding(content: Any) -> str:
    return str(content.get("encoding") or "none").lower()


def _box_format(content: Any) -> str:
    return str(content.get("bbox_format") or "REL_YXYX").upper()


def _image(content: Any, key: str, names: tuple[str, ...] | None) -> Field:
    *frames, height, width, channels = _shape(content) or (-1, -1, 3)
    dtype, floats = content.get("dtype") or "uint8", content.get("dtype") == "float32"
    channels = 4 if floats else max(0, channels)
    shape = (height, width, channels) if min(height, width, channels) > 0 else None
    if floats:
        return FloatImage(Image(key=key, channels=4, shape=shape, dtype="uint8"))
    options: dict[str, Any] = {"key": key, "channels": channels, "shape": shape, "dtype": dtype}
    if frames:
        options |= {"animated": True, "channels": channels or 3}
    if content.get("use_colormap") and channels == 1:
        return LabeledImage(names, **options) if names or dtype == "uint16" else Mask(**options)
    return (ScaledImage if dtype == "uint16" else Image)(**options)


def _encoded_audio(content: Any, key: str) -> Field:
    """Its `sample_rate` is only a note, which TFDS neither checks nor resamples to."""
    if (content.get("file_format") or "wav").lower() not in ("wav", "flac", "mp3", "ogg", "opus"):
        return Fixed("bytes", key=key)
    return Audio(key=key, channels=max(1, (*_shape(content), 1, 1)[1]))


def _tensor(content: Any, key: str, outer: tuple[int, ...] = ()) -> Field | None:
    name, shape, encoding = content["dtype"], (*outer, *_shape(content)), _encoding(content)
    if not re.fullmatch(
        r"string|bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16|complex(64|128)", name
    ):
        return None
    dtype = as_dtype(object if name == "string" else name)
    if encoding in ("bytes", "zlib"):
        if shape.count(-1) > 1:
            stem = key.removesuffix(_FLAT)
            flat = key[len(stem) :]
            return TensorFeature(
                dtype, shape, encoding, f"{stem}/value{flat}", f"{stem}/shape{flat}"
            )
        if encoding == "bytes" and -1 not in shape:
            return Raw(dtype, shape, key=key)
        if encoding == "bytes" and shape[0] == -1 and 0 not in shape:
            return Raw(dtype, shape, key=key, ragged=True)
        return TensorFeature(dtype, shape, encoding, key)
    if encoding != "none" or shape.count(-1) > 1 or dtype.kind in "cV":
        return None
    if -1 in shape[1:]:
        return TensorFeature(dtype, shape, f"list of {stored_type(dtype)}", key)
    declared = "int64" if name == "uint64" else dtype
    default = _default(dtype) if content.get("optional") else None
    made: Field
    if -1 in shape:
        made = Ragged(declared, shape[1:], key=key)
    else:
        made = Fixed(declared, shape, default=default, key=key)
    return Unsigned(made) if name == "uint64" else made


def _default(dtype: np.dtype[Any]) -> Any:
    """Return what TFDS gives for an optional value that is absent."""
    if dtype == np.float64:  # Its least value passes through float32.
        return -np.inf
    if dtype.kind in "iuf":
        return np.finfo(dtype).min if dtype.kind == "f" else np.iinfo(dtype).min
    return b"" if dtype.hasobject else False
