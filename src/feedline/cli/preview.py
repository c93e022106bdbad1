"""`feedline preview`: a contact sheet of the pictures."""

import itertools
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import feedline as fl
from feedline.cli.output import check_outputs, counted, report
from feedline.core.errors import printable
from feedline.core.files import atomic_write
from feedline.core.options import whole_number
from feedline.fields.roles import parts_of
from feedline.inspection.description import Description
from feedline.inspection.preview import MASK
from feedline.inspection.sources import Found
from feedline.storage.sources import storage_error

_CORNERS = ("ymin", "xmin", "ymax", "xmax")


def run(options: Namespace) -> None:
    found, output = Found.of(options.sources, options.split), Path(options.output)
    whole_number("-n", options.n, most=1024)
    check_outputs([output], found.inputs, options.force)
    # A copy of the first records needs no long index.
    with tempfile.TemporaryDirectory() as folder:
        with fl.Writer(Path(folder, "first")) as writer:
            for record in itertools.islice(found.records(), options.n):
                writer.write(record)
        fields = (found.info and found.info.fields) or _fields(
            Description(Found.of([folder])).fields
        )
        try:
            dataset = fl.open(writer.paths, fields, index=folder)
            sheet = fl.preview(dataset, options.n)
        except fl.Error as error:
            message = str(error).replace(str(writer.paths[0]), printable(found.paths[0]))
            raise fl.DataError(message) from None
    try:
        with atomic_write(output) as file:
            sheet.save(file, "PNG")
    except OSError as error:
        raise storage_error("write", output, error) from None
    facts = {"output": str(output), "records": len(dataset)}
    report(options, facts, f"Wrote {output}, which shows {counted(len(dataset), 'record')}.")


def _fields(inferred: dict[str, Any]) -> dict[str, Any]:
    """Return the fields with the masks and boxes that their names suggest."""
    fields = dict(inferred)
    pictures = [name for name, field in fields.items() if parts_of(field)[""].kind == "image"]
    timed = any(isinstance(fields[name], fl.Steps) and not MASK.search(name) for name in pictures)
    for name, field in inferred.items():
        prefix = name.removesuffix("ymin")
        if name in pictures and MASK.search(name) and len(pictures) > 1:
            fields[name] = (
                fl.Steps(fl.Mask(key=name)) if isinstance(field, fl.Steps) else fl.Mask(key=name)
            )
        elif (
            prefix != name
            and all(prefix + corner in inferred for corner in _CORNERS)
            and timed == isinstance(field, fl.Steps)
        ):
            fields[name] = fl.Steps(fl.Boxes(prefix)) if timed else fl.Boxes(prefix)
    return fields
