"""Fields for records that came with none."""

import difflib
from collections.abc import Callable, Mapping

from feedline.core.errors import ArgumentError, DataError
from feedline.fields.arrays import Fixed, Ragged
from feedline.fields.base import Field
from feedline.fields.steps import Steps
from feedline.protos.parser import Key
from feedline.protos.survey import Survey
from feedline.protos.wire import KIND_NAMES


def complete_fields(
    declared: Mapping[str, Field | str] | None, survey: Callable[[], Survey]
) -> dict[str, Field]:
    """Return the fields to read. The records are surveyed only if something must be inferred."""
    if declared is None:
        return _infer(survey())
    picks = any(isinstance(field, str) for field in declared.values())
    return _pick(declared, survey() if picks else Survey(0, {}))


def _infer(survey: Survey) -> dict[str, Field]:
    if survey.records and not survey.keys:
        raise DataError(
            "No record has any key, so these are probably not Examples. To get records undecoded, "
            'use the fields {"record": Payload()}.'
        )
    return {name: _field(key, survey, name) for name, key in _names(survey).items()}


def _pick(fields: Mapping[str, Field | str], survey: Survey) -> dict[str, Field]:
    """Return `fields`, with each string replaced by the inferred field of that name."""
    names, picked = _names(survey), {}
    for name, field in fields.items():
        if not isinstance(field, str):
            picked[name] = field
        elif key := names.get(field):
            picked[name] = _field(key, survey, name)
        else:
            close = difflib.get_close_matches(field, names, 5) or list(names)[:20]
            raise ArgumentError(
                f"The field {name!r} picks the key {field!r}, which no record has. Among the keys "
                f'are {close}. To declare a type instead, give a field such as Fixed("int64").'
            )
    return picked


def _names(survey: Survey) -> dict[str, Key]:
    names = {key.name: key for key in survey.keys if key.listed}
    for key in sorted(survey.keys):
        name = key.name
        while not key.listed and names.setdefault(name, key) != key:
            name = f"context/{name}"  # A feature list has the name.
    return dict(sorted(names.items()))


def _field(key: Key, survey: Survey, name: str) -> Field:
    summary = survey.keys[key]
    dtype = KIND_NAMES.get(summary.kind, "bytes")  # A key that never has a kind has no values.
    stored_key = None if key.name == name else key.name
    field: Field = Ragged(dtype, key=stored_key)
    if summary.least == summary.most > 0:
        field = Fixed(dtype, (summary.most,) if summary.most > 1 else (), key=stored_key)
    return Steps(field, listed=Key(key.name) in survey.keys or None) if key.listed else field
