import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Kernels check their bounds here. A few tests start a process that runs them as users do.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.setdefault("KERAS_BACKEND", "jax")
# Ray then gives its nodes the loopback address, and does not ask the network for another.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
)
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
    parser.addoption(
        "--record-signatures",
        action="store_true",
        help="add the signatures that the tests meet to the list of `feedline compile`",
    )


@pytest.fixture(scope="session", autouse=True)
def signatures_are_listed(request):
    """Fails at the end if a kernel has met types that `feedline compile` would leave out."""
    yield
    if "feedline.jit.kernel" in sys.modules:
        from tests.support import signatures

        if request.config.getoption("--record-signatures"):
            signatures.record(signatures.met())
        unlisted = signatures.unlisted(signatures.met())
        assert not unlisted, f"{signatures.CURE} These are missing: {unlisted}"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Gives each test an empty cache folder."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    from tests.support import s3

    if not s3.WEED:
        pytest.skip("there is no S3 server: put SeaweedFS's weed on PATH, or set FEEDLINE_WEED")
    pytest.importorskip("obstore")
    pytest.importorskip("boto3")
    with s3.s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def proxy(s3_port, monkeypatch):
    """Points clients at the S3 server, through a proxy."""
    from tests.support import s3

    with s3.Proxy(s3_port) as proxy:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
            monkeypatch.delenv(name)
        for name, value in s3.environment(proxy.port).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield proxy
