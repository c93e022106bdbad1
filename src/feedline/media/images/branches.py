"""Stages that only some pictures of a column go through."""

from dataclasses import dataclass

import numpy as np

from feedline.core.copies import replaced
from feedline.core.errors import renumbering
from feedline.core.types import Array
from feedline.media.images.pictures import Pictures, Stage
from feedline.media.images.pixels import Pixels
from feedline.media.images.render import Render


def with_same_stages(parts: list[Pictures]) -> list[Pictures]:
    """Return the same pictures so that they can be one column, if they start with the same stage.

    Each part then has the later stages of all, and skips those that were not its own.
    """
    common = 0
    for stages in zip(*(part.stages for part in parts), strict=False):
        if any(stage != stages[0] for stage in stages):
            break
        common += 1
    first = parts[0].stages[0] if common else None
    # A resize that is still to come may let such pictures decode at a reduced size.
    if not common or (isinstance(first, Render) and first.fast and not first.rounds):
        return parts
    later = [
        (number, _Sometimes(stage), parameters)
        for number, part in enumerate(parts)
        for stage, parameters in zip(part.stages[common:], part.parameters[common:], strict=True)
    ]
    aligned = []
    for number, part in enumerate(parts):
        lists = list(part.parameters[:common])
        for owner, _, own in later:
            lists.append(np.zeros(len(part), [("runs", bool), ("own", own.dtype, own.shape[1:])]))
            if owner == number:
                lists[-1]["runs"], lists[-1]["own"] = True, own
        stages = (*part.stages[:common], *(stage for _, stage, _ in later))
        aligned.append(replaced(part, stages=stages, parameters=tuple(lists)))
    return aligned


@dataclass(frozen=True)
class _Sometimes:
    """Runs a stage on some pictures. The others stay where they lie, uncopied."""

    stage: Stage

    def __call__(self, pixels: Pixels, parameters: Array) -> Pixels:
        if not len(rows := np.flatnonzero(parameters["runs"])):
            return pixels
        with renumbering(rows):
            own = np.ascontiguousarray(parameters["own"][rows])
            changed = self.stage(Pixels(pixels.table[rows], pixels.owner), own)
        table = pixels.table.copy()
        table[rows] = changed.table
        return Pixels(table, (pixels.owner, changed.owner))
