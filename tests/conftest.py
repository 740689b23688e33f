import os
from pathlib import Path

import pytest
from hypothesis import settings

import opreg

# Kernels compiled by one run or worker serve the next, and the user's own cache is left alone.
os.environ.setdefault("OPREG_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "kernels"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := opreg.loading.loaded_registry().backend("cuda").why_unavailable()):
        pytest.skip(reason)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def registry():
    """The registry, as it was once the test is over."""
    registry = opreg.loading.loaded_registry()
    before = {name: value.copy() for name, value in vars(registry).items() if isinstance(value, dict)}
    yield registry
    vars(registry).update(before, plans={})
    opreg.dispatcher.parameters.cache_clear()


@pytest.fixture
def threads():
    before = opreg.get_num_threads()
    yield opreg.set_num_threads
    opreg.set_num_threads(before)
