import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers of pytest-xdist share the cores.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public benchmark files, which are not part of this repository."""
    if "RELIVE_DATA" not in os.environ:
        pytest.skip("RELIVE_DATA is not set")
    return Path(os.environ["RELIVE_DATA"])
