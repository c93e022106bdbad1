"""What is measured, and the ratios to its peers that are aimed at."""

import itertools
from dataclasses import dataclass, field

SHARDS = 8

TF_DATA = {
    "tf_data": [
        {"autotune": autotune, "parallel_reads": parallel}
        for autotune, parallel in itertools.product([False, True], repeat=2)
    ]
}
_BOTH = TF_DATA | {"dali": [{}]}


@dataclass(frozen=True)
class Workload:
    name: str
    data: str
    batch_size: int
    must: float
    goal: float
    peers: dict = field(default_factory=TF_DATA.copy)
    """Each peer's variants, as options of its `batches`. The quickest one counts."""
    package: str = "benchmarks"
    """Where the modules `data`, `with_feedline` and `with_<peer>` are."""
    pipeline: str = ""
    peer_pipeline: str = ""
    rows: int = 0
    """What a rate counts, unless that is records."""
    empty_cache: bool = False
    """Whether each pass starts with an empty cache."""
    against: str = ""
    """The peer that `must` and `goal` are ratios to, unless that is the quickest."""
    other_musts: dict = field(default_factory=dict)
    """The least ratio to each of some other peers."""


RECORDS = {
    "patches": 400_000,
    "tabular": 400_000,
    "tabular_gz": 200_000,
    "tokens": 200_000,
    "segmentation": 2_000,
    "mnist": 60_000,
    "jpeg": 3_000,
    "sequences": 20_000,
    "video": 48,
    "episodes": 200,
}

EDITIONS = {"jpeg": 2, "video": 2, "episodes": 2}
"""Raise a number whenever that data changes, so that older copies are written again."""

_BESIDE_DALI = {"peers": _BOTH, "against": "tf_data"}

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("patches", "patches", 256, 10, 15, **_BESIDE_DALI),
        Workload("tabular", "tabular", 1024, 14, 20, **_BESIDE_DALI),
        Workload(
            "tabular_gz_first", "tabular_gz", 1024, 5, 8, pipeline="tabular", empty_cache=True
        ),
        Workload("tabular_gz", "tabular_gz", 1024, 14, 20, pipeline="tabular"),
        Workload("tokens", "tokens", 256, 7, 10, other_musts={"dali": 6}, **_BESIDE_DALI),
        Workload("segmentation", "segmentation", 16, 2.6, 4, _BOTH, against="dali"),
        Workload("mnist", "mnist", 256, 6, 8, **_BESIDE_DALI),
        Workload("jpeg", "jpeg", 64, 2.3, 3, **_BESIDE_DALI),
        Workload("sequences", "sequences", 64, 6, 10),
        Workload("segments", "sequences", 64, 6, 10, peer_pipeline="sequences"),
        Workload("video", "video", 2, 2, 3),
        Workload("episodes", "episodes", 64, 2.5, 4, rows=40_000),
        Workload("packing", "tokens", 64, 6, 10),
        Workload("buckets", "tokens", 256, 6, 10),
        Workload("write", "tabular", 1024, 20, 40),
    ]
}
