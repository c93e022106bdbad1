"""Protobuf's text format, read without a schema: for label maps and pipeline configs."""

import codecs
import re
from typing import Any, TypeAlias

from feedline.core.errors import DataError
from feedline.storage.paths import PathLike
from feedline.storage.text import line_error, read_text

Message: TypeAlias = dict[str, list[Any]]

_TOKEN = re.compile(r"""\s+|#.*|("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+/-]+|.)""")
_ESCAPE = re.compile(rb"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}|[0-3]?[0-7]{1,2}|.)")
_CLOSERS = {"{": "}", "<": ">"}
_DEEPEST = 100


def read_pbtxt(path: PathLike) -> Message:
    """Read a file in protobuf's text format as a dict, without its schema.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("labels.pbtxt").write_text('item { id: 1 name: "cat" }')
        >>> fl.read_pbtxt("labels.pbtxt")
        {'item': [{'id': [1], 'name': ['cat']}]}

    Each field's name gives the list of its values: numbers, booleans, strings, the names of enum
    values, and dicts like this one. An extension's name is what stands between its brackets.

    Args:
        path: The path or URL of the file.

    Raises:
        DataError: The text is malformed.
    """
    return parse_pbtxt(read_text(path), path)


def parse_pbtxt(text: str, path: PathLike) -> Message:
    """Return the message in `text`, which errors say is from `path`."""
    return _Parser(text, path).message("", 0)


class _Parser:
    def __init__(self, text: str, path: PathLike) -> None:
        self._text, self._path = text, path
        self._tokens = (match for match in _TOKEN.finditer(text) if match[1])
        self._next = next(self._tokens, None)

    def message(self, closer: str, depth: int) -> Message:
        if depth > _DEEPEST:
            raise self._expected(f"at most {_DEEPEST} nested messages")
        message: Message = {}
        while not self._skip(closer):
            bracketed = self._skip("[")
            if not re.fullmatch(r"[A-Za-z_][\w./]*", self._peek()):
                raise self._expected("the name of a field" + (closer and f" or {closer!r}"))
            values = message.setdefault(self._take(), [])
            if bracketed and not self._skip("]"):
                raise self._expected("']'")
            if not self._skip(":") and self._peek() not in (*_CLOSERS, "["):
                raise self._expected("':' or '{'")
            if self._skip("["):
                while not self._skip("]"):
                    values.append(self._value(depth))
                    self._skip(",")
            else:
                values.append(self._value(depth))
            self._skip(",", ";")
        return message

    def _value(self, depth: int) -> Any:
        if self._peek() in _CLOSERS:
            return self.message(_CLOSERS[self._take()], depth + 1)
        if self._at_string():
            return self._string()
        if self._next and self._peek() in "\"'":
            rest = self._text[self._next.end() :].partition("\n")[0]
            odd = re.findall("[\u2018-\u201f\"']", rest)
            ending = f"the quote {odd[-1]}" if odd else "the end of the line"
            raise self._expected(f"a straight {self._peek()} to close this string", ending)
        if not re.fullmatch(r"[\w.+-]+", self._peek()):
            raise self._expected("a number, a message or a string in straight quotes")
        word = self._take()
        if re.fullmatch(r"[+-]?(\d{1,20}|0[xX][0-9a-fA-F]{1,16})", word):
            return int(word, 16 if "x" in word.lower() else 10)
        if re.fullmatch(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)[fF]?", word):
            return float(word.rstrip("fF"))
        return {"true": True, "false": False}.get(word.lower(), word)

    def _string(self) -> str:
        data = b""
        try:
            while self._at_string():
                data += _ESCAPE.sub(_unescape, self._take()[1:-1].encode())
            return data.decode()
        except ValueError:
            raise self._expected("a string before this whose escapes give UTF-8") from None

    def _at_string(self) -> bool:
        return len(self._peek()) > 1 and self._peek()[0] in "'\""

    def _peek(self) -> str:
        return self._next[1] if self._next else ""

    def _take(self) -> str:
        token, self._next = self._peek(), next(self._tokens, None)
        return token

    def _skip(self, *tokens: str) -> bool:
        if found := self._peek() in tokens:
            self._take()
        return found

    def _expected(self, what: str, found: str = "") -> DataError:
        line = self._text.count("\n", 0, self._next.start() if self._next else None) + 1
        found = found or (f"{self._peek()!r:.60}" if self._next else "the end of the file")
        return line_error(self._path, line, f"expected {what}, but found {found}. Correct it.")


def _unescape(match: re.Match[bytes]) -> bytes:
    if not re.match(rb"[0-7abfnrtv]|[uUx].", match[1]):
        return match[1] if match[1] in b"\\'\"?" else match[0]
    character = codecs.decode(match[0], "unicode_escape")
    return character.encode("utf-8" if match[1][:1] in b"uU" else "latin-1")
