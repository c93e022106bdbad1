"""Packages that only some features need."""

import importlib.util

from feedline.core.errors import MissingPackageError


def require(purpose: str, *packages: str) -> None:
    """Raise unless the packages, which are named as for pip, are installed."""
    if missing := [p for p in packages if not importlib.util.find_spec(p.partition("[")[0])]:
        listed = " ".join(f"'{package}'" if "[" in package else package for package in missing)
        raise MissingPackageError(f"{purpose} needs more packages. Run: pip install {listed}")
