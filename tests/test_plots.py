import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import opreg
from opreg.inputs import handles, open_input
from opreg.results import check_plot_target, condensing, plots, write_plot
from tests.helpers import ROOT

RNG = np.random.default_rng(0)
WALKS = RNG.normal(size=(30, 50, 2)).cumsum(0)


@pytest.fixture
def matplotlib():
    return pytest.importorskip("matplotlib")


@pytest.mark.parametrize(
    "values", [WALKS, RNG.poisson(3, 5000), RNG.integers(-900, 900, 700), RNG.standard_cauchy(9000)]
)
def test_histograms_count_as_numpy_does(monkeypatch, values):
    monkeypatch.setattr(handles, "BLOCK_ELEMENTS", 777)
    found = condensing.histogram(np.append(values, [np.nan, -np.inf]))
    assert found.counts.tolist() == np.histogram(values, found.edges)[0].tolist()
    assert (found.low, found.high, found.not_finite) == (values.min(), values.max(), 2)
    assert found.mean == pytest.approx(values.mean())
    assert found.counts.sum() + found.beyond == values.size
    assert found.beyond <= 0.011 * values.size
    assert found.counts.max() < 0.7 * values.size
    assert found.whole == (values.dtype.kind == "i") == bool(np.all(found.edges % 1 == 0.5))


@pytest.mark.parametrize("block", [7, 100, 1000])
def test_bands_are_the_quantiles_of_each_step(monkeypatch, block):
    monkeypatch.setattr(handles, "BLOCK_ELEMENTS", block)
    assert np.array_equal(condensing.series(WALKS).quantiles, np.quantile(WALKS, condensing.QUANTILES, axis=(1, 2)))


def test_a_long_series_is_pooled():
    found = condensing.series(np.arange(2500))
    assert (found.pooled_steps, len(found.steps)) == (3, 834)
    assert found.quantiles[2].tolist() == found.steps.tolist()


def test_a_large_file_is_condensed_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(handles, "SLAB_BYTES", 1 << 20)
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float64, (2, 1 << 21, 2))[1, :, 1] = 1
    tracemalloc.start()
    found, counted = (each(open_input(tmp_path / "a.npy")) for each in (condensing.series, condensing.histogram))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 << 20
    assert (found.sampled, found.quantiles[[1, 3]].tolist()) == (True, [[0, 0], [0, 1]])
    assert counted.counts.tolist() == [3 << 21, 1 << 21]


def test_awkward_outputs_are_drawn_under_a_style_that_asks_for_tex(tmp_path, matplotlib):
    outputs = {
        r"$\bad{$ 細胞": WALKS,
        "gaps": np.array([np.nan, 1.0]),
        "half": WALKS.astype(ml_dtypes.bfloat16),
        "sparse": opreg.COO(np.zeros((1, 30), int), WALKS[:, 0, 0], (9,)),
        "scalar": np.array(True),
        "empty": np.ones((3, 0)),
        "vast": np.array([-1e300, 1e300, 1.7e308]),
        "tiny": np.array([0, 5e-324]),
        "close": np.array([1.5, 1.5 + 2**-52]),
        "words": np.array([0, 2**64 - 1], np.uint64),
    }
    with matplotlib.rc_context({"text.usetex": True}):
        write_plot(tmp_path / "p.png", outputs, series={next(iter(outputs)), "gaps", "scalar", "empty"}, title="$^$")
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert [path.name for path in tmp_path.iterdir()] == ["p.png"]


def test_panels_show_the_data(matplotlib):
    course, bars = plots.draw({"walks": WALKS, "a\x1b": np.array([0, 0, 0, 1])}, {"walks"}, "").axes
    assert np.allclose(course.lines[0].get_ydata(), np.median(WALKS, axis=(1, 2)))
    assert len(course.collections) == 2
    assert ([bar.get_height() for bar in bars.patches], bars.get_title("left")) == ([0.75, 0.25], r"a\x1b")


def test_no_pyplot_is_loaded(tmp_path, matplotlib):
    code = "import sys, numpy, opreg.results as r; r.write_plot(sys.argv[1], {'x': numpy.ones(1)}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "p.png"], cwd=ROOT, text=True).split()
    assert "matplotlib.figure" in loaded
    assert "matplotlib.pyplot" not in loaded


def test_bad_targets_are_refused(tmp_path, monkeypatch):
    with pytest.raises(opreg.PipelineError, match=r"written as \.png"):
        check_plot_target(tmp_path / "p.pdf")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(opreg.PipelineError, match=r"pip install 'opreg\[plot\]'"):
        check_plot_target(tmp_path / "p.png")
