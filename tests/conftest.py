import gc
import os
import sys
from pathlib import Path

import cloudpickle
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers of pytest-xdist share the cores.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # At the default of 700, collections take 6% of the tests' time.


def pytest_collection_finish():
    gc.freeze()  # What has been imported lives to the end, and need not be searched.


@pytest.fixture(scope="module", autouse=True)
def _pickled_by_value(request):
    """Or an actor would import a test's module for its environment, and torch with it."""
    for module in filter(None, [request.module, sys.modules.get("stranger_envs")]):
        cloudpickle.register_pickle_by_value(module)


@pytest.fixture(scope="session")
def data():
    """The folder of public benchmark files, which are not part of this repository."""
    if "RELIVE_DATA" not in os.environ:
        pytest.skip("RELIVE_DATA is not set")
    return Path(os.environ["RELIVE_DATA"])
