"""Files of names and their ids: lines of names or of `id:name`, tables, JSON and label maps."""

import re
from typing import Any

from feedline.core.errors import DataError, printable
from feedline.fields.label_json import json_names
from feedline.fields.label_tables import ID, LIST_CURE, Named, most, table_names
from feedline.formats.protos.text_format import parse_pbtxt
from feedline.storage.paths import PathLike, as_path
from feedline.storage.text import line_error, read_text

_NUMBERED = re.compile(rf"({ID})[ \t]*:[ \t]*(.*)")
_FIGURES = re.compile(r"\d[\d:.-]*( ?[ap]m)?", re.IGNORECASE)
_MINUTES = re.compile(r"[0-5]\d(\D.*)?")
_LABEL_MAP = re.compile(
    r"^[ \t]*item[\s:]*[{<]\s*(#.*\n\s*)*(id|name|display_name)\s*:", re.MULTILINE
)
_JSON = re.compile(r"""\s*[\[{][\s\[{]*(\d+: *)?(".+"|'.+')""")


def read_labels(path: PathLike) -> dict[int, str]:
    r"""Return the name of each id in a file of class names.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("labels.txt").write_text("0:daisy\n1:rose\n")
        >>> fl.read_labels("labels.txt")
        {0: 'daisy', 1: 'rose'}

    Args:
        path: The path or URL of a file with a word on each line, `id:name` lines, a CSV or TSV
            table, JSON, or a `.pbtxt` label map. Where it gives a display name too, that is the
            name.

    Raises:
        DataError: The file holds no names, or could be read in two ways.
    """
    return {number: name for name, number in read_vocabulary(path)}


def read_vocabulary(path: PathLike) -> list[tuple[str, int]]:
    """Return each name in a file, with its id."""
    text, suffix = read_text(path), "".join(as_path(path).name.lower().rpartition(".")[1:])
    if suffix == ".pbtxt" or _LABEL_MAP.search(text):
        entries = _entries(_label_map(parse_pbtxt(text, path).get("item", []), path))
    elif suffix == ".json" or _looks_like_json(text):
        entries = _entries(json_names(text, path))
    else:
        lines = [line.strip(" \t") for line in text.rstrip(" \t\n").split("\n")]
        if not (entries := _numbered(lines, path)):
            if suffix in (".yaml", ".yml", ".xml", ".jsonl"):
                raise DataError(f"{printable(path)}: {suffix} files are not read. {LIST_CURE}")
            named = table_names(text, suffix, path)
            entries = _words(lines, path) if named is None else _entries(named)
    if not entries:
        raise DataError(f"{printable(path)} holds no names. Check that it is the right file.")
    return entries


def _looks_like_json(text: str) -> bool:
    return text.rstrip().endswith(("]", "}")) and _JSON.match(text) is not None


def _numbered(lines: list[str], path: PathLike) -> list[tuple[str, int]]:
    """Return the names and ids of `id:name` lines, or none if most lines are something else."""
    filled = {n: line for n, line in enumerate(lines, 1) if line and not line.startswith("#")}
    numbered = {n: match for n, line in filled.items() if (match := _NUMBERED.fullmatch(line))}
    if 2 * len(numbered) <= len(filled):
        return []
    entries = [(match[2], int(match[1])) for match in numbered.values()]
    if _may_be_figures(entries):
        n = min(numbered)
        problem = f"{filled[n]!r:.80} may be id:name, or one name such as a time. {LIST_CURE}"
        raise line_error(path, n, problem)
    seen: dict[int, int] = {}
    for n, line in filled.items():
        if n not in numbered or not numbered[n][2]:
            problem = f"{line!r:.80} is not id:name, as most lines are. Correct or remove it."
            raise line_error(path, n, problem)
        if (first := seen.setdefault(int(numbered[n][1]), n)) != n:
            raise line_error(path, n, f"its id is also on line {first}. Keep one of them.")
    return entries


def _may_be_figures(entries: list[tuple[str, int]]) -> bool:
    """Return whether lines could be times, ratios or scores. Classes named by numbers are not."""
    if not most([_FIGURES.fullmatch(name) for name, _ in entries]):
        return False
    if all(name == str(number) for name, number in entries):
        return False
    counted = sorted(number for _, number in entries) == list(range(len(entries)))
    return not counted or all(_MINUTES.fullmatch(name) for name, _ in entries)


def _words(lines: list[str], path: PathLike) -> list[tuple[str, int]]:
    if lines != [""] and "" in lines:
        raise line_error(
            path,
            lines.index("") + 1,
            "it is blank, so the later names could have either of two ids. Remove it, or pass the "
            "names as a list.",
        )
    return [(line, number) for number, line in enumerate(lines) if line]


def _label_map(items: list[Any], path: PathLike) -> Named:
    named = []
    for number, item in enumerate(items, 1):
        fields: dict[str, list[Any]] = item if isinstance(item, dict) else {}
        ids, names, displays = (fields.get(field, []) for field in ("id", "name", "display_name"))
        texts = [*names, *displays]
        if list(map(type, ids)) != [int] or set(map(type, texts)) != {str} or len(names) > 1:
            raise DataError(
                f"{printable(path)}: item {number} needs one id, which is a whole number, and one "
                f"name in quotes, but it is {item!r:.200}. Correct it."
            )
        named.append((texts, ids[0]))
    return named


def _entries(named: Named) -> list[tuple[str, int]]:
    entries = [(names[0], number) for names, number in named]
    shown = [(name, number) for names, number in named for name in names[1:]]
    # A display name stands for its id too, unless it is also a name or several items share it.
    owners: dict[str, set[int]] = {}
    for name, number in entries + shown:
        owners.setdefault(name, set()).add(number)
    return list(dict.fromkeys(entries + [pair for pair in shown if len(owners[pair[0]]) == 1]))
