"""Files of names and their ids: a name on each line, `id:name` lines, or a label map."""

import re
from typing import Any

from feedline.core.errors import DataError, printable
from feedline.protos.text_format import parse_pbtxt
from feedline.storage.sources import PathLike, as_path
from feedline.storage.text import line_error, read_text

_NUMBERED = re.compile(r"(-?\d{1,18})[ \t]*:[ \t]*(.*)")
_LABEL_MAP = re.compile(
    r"^[ \t]*item[\s:]*[{<]\s*(#.*\n\s*)*(id|name|display_name)\s*:", re.MULTILINE
)


def read_labels(path: PathLike) -> dict[int, str]:
    """Return the name of each id in a vocabulary file, `labels.txt` or a `.pbtxt` label map.

    Where a label map gives a `display_name`, that is the name.
    """
    return {number: name for name, number in read_vocabulary(path)}


def read_vocabulary(path: PathLike) -> list[tuple[str, int]]:
    """Return each name in a file, with its id."""
    text = read_text(path)
    if as_path(path).name.lower().endswith(".pbtxt") or _LABEL_MAP.search(text):
        entries = _label_map(parse_pbtxt(text, path).get("item", []), path)
    else:
        entries = _lines([line.strip(" \t") for line in text.rstrip(" \t\n").split("\n")], path)
    if not entries:
        raise DataError(f"{printable(path)} holds no names. Check that it is the right file.")
    return entries


def _lines(lines: list[str], path: PathLike) -> list[tuple[str, int]]:
    filled = {n: line for n, line in enumerate(lines, 1) if line and not line.startswith("#")}
    numbered = {n: match for n, line in filled.items() if (match := _NUMBERED.fullmatch(line))}
    if 2 * len(numbered) > len(filled):
        seen: dict[int, int] = {}
        for n, line in filled.items():
            if n not in numbered or not numbered[n][2]:
                problem = f"{line!r:.80} is not id:name, as most lines are. Correct or remove it."
                raise line_error(path, n, problem)
            if (first := seen.setdefault(int(numbered[n][1]), n)) != n:
                raise line_error(path, n, f"its id is also on line {first}. Keep one of them.")
        return [(match[2], int(match[1])) for match in numbered.values()]
    if lines != [""] and "" in lines:
        raise line_error(
            path,
            lines.index("") + 1,
            "it is blank, so the later names could have either of two ids. Remove it, or pass the "
            "names as a list.",
        )
    return [(line, number) for number, line in enumerate(lines) if line]


def _label_map(items: list[Any], path: PathLike) -> list[tuple[str, int]]:
    entries, shown = [], []
    for number, item in enumerate(items, 1):
        fields: dict[str, list[Any]] = item if isinstance(item, dict) else {}
        ids, names, displays = (fields.get(field, []) for field in ("id", "name", "display_name"))
        texts = [*names, *displays]
        if list(map(type, ids)) != [int] or set(map(type, texts)) != {str} or len(names) > 1:
            raise DataError(
                f"{printable(path)}: item {number} needs one id, which is a whole number, and one "
                f"name in quotes, but it is {item!r:.200}. Correct it."
            )
        entries.append((texts[0], ids[0]))
        shown += [(display, ids[0]) for display in texts[1:]]
    # A display name stands for its id too, unless it is also a name or several items share it.
    owners: dict[str, set[int]] = {}
    for name, number in entries + shown:
        owners.setdefault(name, set()).add(number)
    return list(dict.fromkeys(entries + [pair for pair in shown if len(owners[pair[0]]) == 1]))
