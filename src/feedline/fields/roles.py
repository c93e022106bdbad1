"""What each column of a batch is, so that transforms know what to act on and how."""

from dataclasses import dataclass, replace
from typing import Literal

from feedline.fields.base import Field, Fields, column_name


@dataclass(frozen=True)
class Role:
    """The meaning of one column."""

    kind: Literal["image", "mask", "boxes", "keypoints", "other"] = "other"
    timed: bool = False
    """Whether the axis after the rows' is time."""
    window: tuple[int, ...] = ()
    """The shape of the steps, if they are windows."""
    per_object: bool = False
    """Whether the next axis is the objects of a `Boxes` field."""
    channels: int | None = None
    """Of pictures, how many were declared, or 0 if they have no such axis."""
    channels_first: bool = False
    mirror: tuple[int, ...] | None = None
    """For keypoints, which one each becomes in a flip."""
    class_names: tuple[str, ...] | None = None
    field: str = ""

    @property
    def time_axes(self) -> int:
        """How many axes after the rows' are time."""
        return len(self.window) or int(self.timed)


def parts_of(field: Field) -> dict[str, Role]:
    """Return the role of each part of a field. A single column is the part `""`."""
    parts = getattr(field, "parts", None)
    return parts() if parts else {"": Role()}


def is_built_in(field: Field) -> bool:
    """Return whether a field and all that it wraps are ours, so that its repr says what it does."""
    inner = [
        getattr(field, "field", None),
        *getattr(field, "fields", ()),
        *getattr(field, "per_object", {}).values(),
    ]
    return type(field).__module__.startswith("feedline.") and all(
        map(is_built_in, filter(None, inner))
    )


def roles_of(fields: Fields) -> dict[str, Role]:
    """Return the role of each column that `fields` give."""
    return {
        column_name(name, part): replace(role, field=name)
        for name, field in fields.items()
        for part, role in parts_of(field).items()
    }
