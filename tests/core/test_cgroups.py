"""Threads follow a container's quota, in the layouts that Docker, Kubernetes and systemd make."""

import os

import pytest

from feedline.core import cgroups
from feedline.core.threads import usable_cores

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw,nsdelegate"
LAYOUTS = {
    "v2, own namespace": ("0::/", V2, "/", {"": 250_000}, 3),
    "v2, no limit": ("0::/a", V2, "/", {"a": None}, 64),
    "v2, limit above": ("0::/pod/box/job", V2, "/", {"pod": 400_000, "pod/box": None}, 4),
    "v2, limit below": ("0::/pod/box", V2, "/", {"pod": 800_000, "pod/box": 50_000}, 1),
    "v2, a neighbour's limit": ("0::/ours", V2, "/", {"theirs": 100_000}, 64),
    "v2, outside its namespace": ("0::/../other", V2, "/", {"": 200_000, "../other": 1}, 2),
    "v1, Docker": ("4:cpu,cpuacct:/docker/f00\n0::/", V1, "/docker/f00", {"": 600_000}, 6),
    "v1, within Docker's": ("4:cpu,cpuacct:/docker/f00/a", V1, "/docker/f00", {"a": 200_000}, 2),
    "v1, no limit": ("4:cpu,cpuacct:/", V1, "/", {"": None}, 64),
    "v1, limit above": ("5:cpuset:/b\n4:cpu:/a/c:d", V1, "/", {"a": 500_000, "b": 1}, 5),
    "more than the machine": ("0::/", V2, "/", {"": 9_000_000}, 64),
    "garbled": ("nonsense", V2, "/", {}, 64),
}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)


@pytest.mark.parametrize(("own", "kind", "root", "quotas", "cores"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_lowest_quota_counts(tmp_path, own, kind, root, quotas, cores):
    mount = tmp_path / "control groups"
    escaped = str(mount).replace(" ", r"\040")
    (tmp_path / "cgroup").write_text(f"{own}\n")
    (tmp_path / "mountinfo").write_text(
        f"27 1 8:1 / / rw - ext4  rw\n37 27 0:33 {root} {escaped} ro shared:9 - {kind}\n"
    )
    for group, quota in quotas.items():
        (folder := mount / group).mkdir(parents=True, exist_ok=True)
        if kind == V2:
            (folder / "cpu.max").write_text(f"{quota or 'max'} 100000\n")
        else:
            (folder / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (folder / "cpu.cfs_period_us").write_text("100000\n")
    assert usable_cores() == cores


def test_a_system_without_control_groups_has_all_its_cores():
    assert usable_cores() == 64
