"""The description of a source, from a sample of its records or from them all."""

import ast
import collections
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.calls import in_full
from feedline.core.options import MIB
from feedline.core.progress import progress
from feedline.core.threads import Tick
from feedline.datasets.tfds.info import TfdsInfo
from feedline.fields.base import Field, Fields
from feedline.fields.inference import names_of
from feedline.fields.pictures import Image
from feedline.fields.record import Payload
from feedline.fields.steps import Steps
from feedline.fields.video import Video
from feedline.formats.arrayrecord.footer import summary_of
from feedline.formats.keys import Key, Survey
from feedline.formats.protos.survey import Surveyor, agreeing_groups, merge_surveys
from feedline.formats.protos.wire import BYTES, FLOATS, KIND_NAMES
from feedline.formats.tfrecord.framing import FRAME
from feedline.formats.tfrecord.shard import Shard
from feedline.formats.tfrecord.stream import read_records
from feedline.inspection.bare import RECORD, BareRecords
from feedline.inspection.expected import Expected
from feedline.inspection.keys import KeyFacts, Values, values_in
from feedline.inspection.labels import LABEL, Labelled
from feedline.inspection.messages import declared_type, doubts, fields_of, picked
from feedline.inspection.sources import Found, are_examples

_SAMPLE_FILES, _SAMPLE_SIZE = 16, 64 * MIB
_RECORD_COST = 256  # Bytes that a record counts for beyond its own, so that tiny ones end too.
_BATCH_SIZE = 4 * MIB
_MOST_CLASSES, _LEAST_ROWS = 100_000, 100


class Description:
    """A sample is the start of up to 16 files, spread over them all."""

    def __init__(self, found: Found, *, everything: bool = False) -> None:
        self._found, self._shards = found, Shard.of_all(found.paths)
        self._message = found.message
        self._surveyor = found.message.surveyor if found.message else Surveyor
        self.records = self._size = self._unparsed = 0
        self._sizes: list[int] = []
        self._keys: dict[Key, KeyFacts] = {}
        self._files: dict[str, int] = collections.Counter()  # The Examples that were read of each.
        self._survey, self._bare = Survey(0, {}), BareRecords()
        self._labels: dict[Key, _Labels] = collections.defaultdict(_Labels)
        count = len(self._shards) if everything else min(len(self._shards), _SAMPLE_FILES)
        chosen = [self._shards[i] for i in np.linspace(0, len(self._shards) - 1, count, dtype=int)]
        self._summaries = {shard: summary_of(shard.path) for shard in chosen if shard.grouped}
        self.complete, self._stored = count == len(self._shards), 0.0
        with progress("Reading", sum(shard.size for shard in chosen)) as tick:
            for shard in chosen:
                self._read(shard, np.inf if everything else _SAMPLE_SIZE / count, tick)

    @property
    def fields(self) -> dict[str, Field]:
        """Fields that read these records, with their pictures and what marks those."""
        return self.labelled(self._found.info).fields

    def labelled(self, info: TfdsInfo | None) -> Labelled:
        """Return a TFDS folder's fields or else inferred ones, with the labels that keys show."""
        facts = {name: self._keys[key] for name, key in names_of(self._survey).items()}
        return Labelled((info and not self._message and info.fields) or self._inferred(), facts)

    def _inferred(self) -> dict[str, Field]:
        if self._unparsed or not self._survey.keys:
            return (not self._survey.keys and self._bare.fields()) or {"record": Payload()}
        fields, names = fields_of(self._survey, self._message), names_of(self._survey)
        for name, key in names.items():
            _, least, most = self._survey.keys[key]
            if len(self._keys[key].kinds) > 1:
                del fields[name]
            elif self._keys[key].pictures and (least == most == 1 or not key.listed):
                image = Image(key=key.name)
                fields[name] = image if least == most == 1 and not key.listed else Steps(image)
            elif self._keys[key].videos and (least == most == 1 or not key.listed):
                video = Video(key=key.name)
                fields[name] = video if least == most == 1 and not key.listed else Steps(video)
            elif self._keys[key].sounds and (least == most == 1 or not key.listed):
                audio = self._keys[key].sounds.field(key=key.name)
                fields[name] = audio if least == most == 1 and not key.listed else Steps(audio)
            elif (tensor := self._keys[key].tensors.field(key=key.name)) and (
                least == most == 1 or not key.listed
            ):
                fields[name] = tensor if least == most == 1 and not key.listed else Steps(tensor)
        return fields or {"record": Payload()}

    def expected(self) -> Expected:
        """Return what its inferred fields demand of any record."""
        if self._unparsed and self._keys:  # Its field is the whole record.
            return Expected()
        facts, source = (
            (self._keys, None) if self._keys else ({RECORD: self._bare.facts}, Payload())
        )
        tensors = {key: field for key in facts if (field := facts[key].tensors.field(source))}
        media = {key: kind for key in facts if (kind := facts[key].medium)}
        if self._message:  # Its type says what each key has.
            return Expected(tensors, media)
        alike = {key: own for key, own in self._survey.keys.items() if len(facts[key].kinds) == 1}
        kinds = {key: own.kind for key, own in alike.items()}
        counts = {key: most for key, (_, least, most) in alike.items() if least == most > 0}
        return Expected(tensors, media, kinds, counts)

    def to_dict(self) -> dict[str, Any]:
        size, info = sum(shard.size for shard in self._shards), self._found.info
        records = (
            self.records if self.complete else round(self.records * size / max(1, self._stored))
        )
        if info and not self.complete:
            records = sum(info.records_in[path] for path in self._found.paths)
        summaries = [summary for summary in self._summaries.values() if summary]
        if listed := len(summaries) == len(self._shards):
            records = sum(summary.records for summary in summaries)
        labelled = self.labelled(info)
        kind = "SequenceExample" if any(key.listed for key in self._keys) else "Example"
        described = info.fields if info and not self._message else picked(labelled.fields)
        return {
            "files": len(self._shards),
            "bytes": size,
            "formats": sorted({"arrayrecord" if s.grouped else "tfrecord" for s in self._shards}),
            "compression": sorted(
                {shard.compression or "none" for shard in self._shards if not shard.grouped}
                | {summary.compression for summary in summaries}
            ),
            "group_sizes": sorted({summary.group_size for summary in summaries}),
            "records": records,
            "records_exact": self.complete or bool(info) or listed,
            "records_read": self.records,
            "complete": self.complete,
            "record_sizes": self._sizes
            and [min(self._sizes), self._size // self.records, max(self._sizes)],
            "kind": self._message.name if self._message else kind if self._keys else "other",
            "bare": None if self._keys else self._bare.text(),
            "tfds": info and {"name": info.name, "version": info.version, "splits": info.splits},
            "keys": [
                self._keys[key].to_dict() | declared_type(key, self._message)
                for key in sorted(self._keys)
            ],
            "warnings": [*self._warnings(), *labelled.warnings],
            "fields": _code(labelled.fields, described),
        }

    def _read(self, shard: Shard, budget: float, tick: Tick) -> None:
        stream, examples, size = read_records(shard.path), True if self._message else None, 0
        before = self.records
        while batch := _next_batch(stream):
            records = Spans.of(batch)
            self.records, self._size = self.records + len(batch), self._size + records.total
            sizes = [*self._sizes, int(records.sizes.min()), int(records.sizes.max())]
            self._sizes = [min(sizes), max(sizes)]
            self._unparsed += len(batch)
            if examples := are_examples(batch) if examples is None else examples:
                for group in agreeing_groups(records, self._surveyor):
                    self._add(group, str(shard.path))
                    self._unparsed -= len(group)
            else:
                self._bare.add(records)
            size += records.total + FRAME * len(batch)
            budget -= records.total + _RECORD_COST * len(batch)
            if budget < 0 and next(stream, None) is not None:
                sample = b"".join(batch)[:MIB] or b" "
                ratio = len(zlib.compress(sample)) / len(sample) if shard.compression else 1
                if summary := self._summaries.get(shard):
                    ratio = shard.size * (self.records - before) / max(1, summary.records) / size
                self.complete, self._stored = False, self._stored + min(shard.size, size * ratio)
                return
        self._stored += shard.size
        tick(shard.size)

    def _add(self, records: Spans, file: str) -> None:
        survey = self._surveyor().add(records)
        before = sum(self._files.values())
        self._survey = merge_surveys([self._survey, survey])
        self._files[file] += len(records)
        for found in values_in(records, survey, self._message):
            self._keys.setdefault(found.key, KeyFacts(found.key)).add(found, file, before)
            if LABEL.search(found.key.name) and found.kind != FLOATS and (found.counts == 1).all():
                self._labels[found.key].add(found)

    def _warnings(self) -> Iterator[str]:
        if self._message:
            yield from doubts(self._message, self._keys, self._unparsed)
        elif self._unparsed and self._keys:
            yield f"{self._unparsed:,} records are no Examples."
        yield from self._bare.facts.tensors.warnings("the record")
        yield from self._bare.facts.mixture("the data")
        drifting: dict[tuple[str, str], list[str]] = {}
        for key, facts in sorted(self._keys.items()):
            if len(facts.kinds) > 1:
                one = len(files := set(facts.kinds.values())) == 1
                kinds = (KIND_NAMES[k] + f" in {f}" * (not one) for k, f in facts.kinds.items())
                where = f" in different records of {min(files)}" * one
                yield f"{key.name!r} is {' and '.join(kinds)}{where}, so the fields leave it out."
            yield from facts.mixture(repr(key.name))
            yield from facts.videos.warnings(repr(key.name))
            yield from facts.sounds.warnings(repr(key.name))
            yield from facts.tensors.warnings(repr(key.name))
            whole = [file for file, count in facts.files.items() if count == self._files[file]]
            if whole and (without := [file for file in self._files if file not in facts.files]):
                drifting.setdefault((whole[0], without[0]), []).append(repr(key.name))
        for (whole_file, other), names in drifting.items():
            listed = ", ".join(names[:3]) + f" and {len(names) - 3} more keys" * (len(names) > 3)
            yield f"Every record of {whole_file} has {listed}, but none of {other} has."
        for key, labels in self._labels.items():
            if labels.look_sorted(self.complete):
                yield f"The records look sorted by {key.name!r}. Load them with shuffle=True."


def _code(fields: Fields, described: Fields) -> str:
    """Names are written as Python literals, so no key can end its string."""
    lines = []
    for name, field in fields.items():
        text = repr(name) if field is described.get(name) else _call(field, name)
        lines.append(f"    {name!r}: {text},\n")
    return f"fields = {{\n{''.join(lines)}}}"


@in_full()
def _call(field: Field, name: str) -> str:
    """Return a field's repr with `fl.` before each class, and no key that its name implies."""

    def text(node: ast.expr, indent: str) -> str:
        if not isinstance(node, ast.Call):
            return ast.unparse(node)
        kind, inner = ast.unparse(node.func), indent + "    "
        has_objects = kind in ("Boxes", "Keypoints")
        parts = [text(argument, indent) for argument in node.args] + [
            f"{word.arg}={text(word.value, inner)}"
            for word in node.keywords
            if has_objects or indent != top or (word.arg, ast.unparse(word.value)) != implied
        ]
        if kind == "Boxes" and len(parts) > 2:
            lines = "".join(f"{inner}{part},\n" for part in parts)
            return f"fl.{kind}(\n{lines}{indent})"
        return f"fl.{kind}({', '.join(parts)})"

    top, implied = "    ", ("key", ast.unparse(ast.Constant(name)))
    return text(ast.parse(repr(field), mode="eval").body, top)


class _Labels:
    """How often a label changes from one record to the next."""

    def __init__(self) -> None:
        self._counts: collections.Counter[Any] = collections.Counter()
        self._changes = 0

    def add(self, found: Values) -> None:
        if len(self._counts) < _MOST_CLASSES:
            labels = found.values.to_objects() if found.kind == BYTES else found.values
            self._counts.update(map(hash, labels.tolist()))
            self._changes += int(np.count_nonzero(labels[1:] != labels[:-1]))

    def look_sorted(self, complete: bool) -> bool:
        """A sample that shows one label may be the start of sorted data."""
        rows = self._counts.total()
        by_chance = rows - sum(count * count for count in self._counts.values()) / max(1, rows)
        if len(self._counts) == 1:
            return not complete and rows >= _LEAST_ROWS
        return by_chance >= 20 and self._changes < by_chance / 4


def _next_batch(records: Iterator[bytes]) -> list[bytes]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        if (size := size + len(record) + _RECORD_COST) > _BATCH_SIZE:
            break
    return batch
