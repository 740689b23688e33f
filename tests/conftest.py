import os
import sys
from importlib.metadata import Distribution
from pathlib import Path

import pytest
from hypothesis import settings

import opreg

# Kernels compiled by one run or worker serve the next, and the user's own cache is left alone.
os.environ.setdefault("OPREG_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "kernels"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Plugins that happen to be installed are left out.
opreg.loading._waiting = []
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
    before = registry.whole()
    yield registry
    registry.published, registry.plans = before, {}
    opreg.dispatcher.parameters.cache_clear()


@pytest.fixture
def install(registry, tmp_path, monkeypatch):
    """Installs plugins, given as name=source, for this process and its children."""

    def install(**plugins):
        metadata = tmp_path / "plugins-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text("[opreg]\n" + "".join(f"{n} = {n}_plugin\n" for n in plugins))
        for name, source in plugins.items():
            (tmp_path / f"{name}_plugin.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(opreg.loading, "_waiting", list(Distribution.at(metadata).entry_points))
        monkeypatch.setattr(registry, "plugins", [])

    yield install
    for module in tmp_path.glob("*_plugin.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture
def threads():
    before = opreg.get_num_threads()
    yield opreg.set_num_threads
    opreg.set_num_threads(before)
