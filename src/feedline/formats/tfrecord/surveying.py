"""The pass over every record from which fields are inferred. It is cached with each index."""

import numpy as np

from feedline.core.errors import DataError, RowError, printable
from feedline.core.threads import Tick, usable_cores
from feedline.formats.keys import Key, Survey
from feedline.formats.protos.parser import malformed
from feedline.formats.protos.survey import Surveyor, merge_surveys, two_types, well_formed
from feedline.formats.tfrecord.files import RecordFiles
from feedline.formats.tfrecord.first_pass import FirstPass
from feedline.formats.tfrecord.shard import Shard
from feedline.jit.memory import Recycler
from feedline.storage import cache
from feedline.storage.chunks import CHUNK_SIZE
from feedline.storage.freshness import Freshness
from feedline.storage.paths import map_waiting

_ENTRY = "keys1"  # The number is the version of the format.


def survey_files(files: RecordFiles) -> Survey:
    """Return what keys the records of `files` hold."""
    folders, threads = files.index_folders, usable_cores()

    def stored(shard: Shard) -> Survey | None:
        names = dict.fromkeys([shard.entry_name(_ENTRY), shard.own_name(_ENTRY)])
        found = (cache.load_entry(folders, name) for name in names)
        return Survey.loads(next(filter(None, found), None))

    entries = dict(zip(files.shards, map_waiting(stored, files.shards, folders), strict=True))
    numbers = {shard: n for n, shard in enumerate(files.shards) if entries[shard] is None}
    recycler = Recycler(2 * threads * CHUNK_SIZE)

    def name(shard: Shard) -> str:
        return shard.entry_name(_ENTRY)

    def make(shard: Shard, tick: Tick) -> Survey:
        with recycler.serving(), Freshness().serving():
            try:
                entry = _survey_shard(files, numbers[shard], tick)
            except DataError:
                if not files.skips:
                    raise
                # This is not stored, since it would hide the damage from an open that raises.
                return _survey_shard(files, numbers[shard], tick, skip=True)
        cache.save_entry(folders, name(shard), entry.dumps())
        return entry

    # Each machine starts with the files that it has just indexed, which its cache holds.
    new = sorted(numbers, key=lambda shard: bool(shard.cached and shard.cached.missing()))
    work = FirstPass("Inferring fields", name, stored, make, entries.__setitem__, reads_cache=True)
    work.run(new, folders, threads)

    surveys = [entry for shard in files.shards if (entry := entries[shard])]
    seen: dict[Key, tuple[int, str]] = {}
    for shard, survey in zip(files.shards, surveys, strict=True):
        for key, summary in survey.keys.items():
            if summary.kind:
                kind, path = seen.setdefault(key, (summary.kind, str(shard.path)))
                if kind != summary.kind:
                    problem = two_types(key, summary.kind, kind, printable(path))
                    raise DataError(f"{printable(shard.path)}: {problem}")
    if len(files) and not any(survey.records for survey in surveys):  # All were skipped.
        raise DataError(f"{files.describe(0)}: {malformed(0, 'the record').problem}")
    return merge_surveys(surveys)


def _survey_shard(files: RecordFiles, number: int, tick: Tick, *, skip: bool = False) -> Survey:
    surveyor = Surveyor()
    chunks = files.chunks(np.arange(*files.layout.shards[number : number + 2]))[::-1]
    total = max(1, sum(chunk.size for chunk in chunks))
    while chunks:
        chunk = chunks.pop()
        try:
            files.check_faults(records := well_formed(chunk.records()) if skip else chunk.records())
            surveyor.add(records)
        except RowError as error:
            row = int(files.layout.starts[chunk.blocks[0]]) + error.row
            raise DataError(f"{files.describe(row)}: {error.problem}") from None
        tick(chunk.size * files.shards[number].size // total)
    return surveyor.survey
