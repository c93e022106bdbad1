"""Records from a folder that has a subfolder of pictures for each class."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import feedline as fl

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif")


def find_pictures(folder: Path) -> list[tuple[Path, int, str]]:
    """Return each picture with its class's number, in sorted order, and name."""
    classes = sorted(
        path for path in folder.iterdir() if path.is_dir() and path.name[0] not in "._"
    )
    pictures = [
        (path, number, own.name)
        for number, own in enumerate(classes)
        for path in sorted(own.rglob("[!.]*"))
        if path.suffix.lower() in _SUFFIXES and path.is_file()
    ]
    if not pictures:
        raise fl.ArgumentError(
            f"{str(folder)!r} has no pictures in subfolders. Give each class one, as in cats/1.jpg."
        )
    taken = {path for path, _, _ in pictures}
    if others := [
        path for path in sorted(folder.rglob("[!.]*")) if path not in taken and path.is_file()
    ]:
        logging.getLogger("feedline").warning(
            "%d files are left out, such as %r: they are in no class, or do not end in %s.",
            len(others),
            str(others[0]),
            ", ".join(_SUFFIXES),
        )
    return pictures


def write_pictures(pictures: Sequence[tuple[Path, int, str]], writer: fl.Writer) -> int:
    """Write the files as they are, under slim's keys, and return how many."""
    for path, number, name in pictures:
        label = {"label": number, "text": os.fsencode(name)}
        writer.write(
            {
                "image": {
                    "encoded": path.read_bytes(),
                    "filename": os.fsencode(path.name),
                    "class": label,
                }
            }
        )
    return len(pictures)
