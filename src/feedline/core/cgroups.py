"""The limit on processor time that Linux's control groups put on this process."""

import contextlib
import functools
import math
import re
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def quota_in_cores() -> int | None:
    """Return the lowest quota of this process's group and those above it, rounded up."""
    quotas = []
    with contextlib.suppress(OSError, ValueError):  # Only Linux has these files.
        for version, folder in _groups(_PROCESS):
            with contextlib.suppress(OSError, ValueError):  # It has no quota, or that is "max".
                words = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version])
                quota, period = map(int, words.split())
                if quota > 0 and period > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


@functools.cache  # A machine may have thousands of mounts. Quotas change, but not their places.
def _groups(process: Path) -> list[tuple[str, Path]]:
    """Return each group that holds a process, with the type of its file system."""
    own, groups = {}, list[tuple[str, Path]]()
    for line in _lines(process / "cgroup"):
        controllers, path = line.split(":", 2)[1:]
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        place, kind = line.split(" - ", 1)
        version, *_, options = kind.split(" ")
        if version in own and (version == "cgroup2" or "cpu" in options.split(",")):
            root, mount = map(_unescaped, place.split(" ")[3:5])
            # A container sees its own group, or one above it, as the top of the mount.
            inside = own[version].is_relative_to(root) and ".." not in own[version].parts
            below = own[version].relative_to(root) if inside else PurePosixPath()
            groups += [(version, Path(mount, group)) for group in (below, *below.parents)]
    return groups


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="surrogateescape").splitlines()


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
