import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Kernels check their bounds here. Tests that start a process run them as users do.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", RAY_USAGE_STATS_ENABLED="0", NO_GCE_CHECK="true"
)

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    own = Path(__file__).parent / "golden/cases"
    parser.addoption("--golden", type=Path, default=own, help="a folder of recorded cases")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Gives each test an empty cache folder."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder))
    return folder
