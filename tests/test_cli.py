import hashlib
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import opreg
from opreg.cli import app, console
from opreg.pipeline.document import Document
from opreg.pipeline.summary import summarise
from opreg.results import read_results
from tests.helpers import ROOT, assert_same_bits

QUICKSTART = ROOT / "configs" / "quickstart.yaml"
EPIDEMIC = ROOT / "configs" / "epidemic.yaml"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def rows(result):
    assert result.exit_code == 0, result.output
    return {cells[0]: cells[1:] for line in result.stdout.splitlines() if (cells := line.split())}


def test_run_prints_and_saves_the_outputs(device, tmp_path):
    table = rows(run("run", QUICKSTART, "--set", "weeks=1e3", "--device", device, "--out", tmp_path / "week.npz"))
    expected = opreg.load_pipeline(QUICKSTART).run(params={"weeks": 1000})
    with np.load(tmp_path / "week.npz") as saved:
        assert list(saved) == [*expected, "__opreg__"]
        for name, array in expected.items():
            assert_same_bits(saved[name], array)
            shape, dtype, *figures, _ = table[name]
            assert (shape, dtype) == ("x".join(map(str, array.shape)), array.dtype.name)
            assert list(map(float, figures)) == pytest.approx(
                [array.mean(), array.std(), array.min(), array.max()], rel=1e-4
            )


def test_awkward_outputs(tmp_path):
    steps = "[{id: file, op: normal, dtype: bfloat16}, {id: none, op: normal, size: 0}]"
    (tmp_path / "odd.yaml").write_text(f"{{version: 1, seed: 1, steps: {steps}}}")
    table = rows(run("run", tmp_path / "odd.yaml", "--out", tmp_path / "odd.npz"))
    assert table["none"][:3] == ["0", "float32", "nan"]
    with np.load(tmp_path / "odd.npz") as saved:
        assert_same_bits(
            saved["file"], opreg.normal(dtype="bfloat16", rng=opreg.Key(1).fold_in("file")).astype("float32")
        )


def test_statistics_of_values_whose_squares_overflow():
    assert summarise(np.array([1e308, -1e308]))[:4] == (0, 1e308, -1e308, 1e308)
    assert summarise(np.repeat([1e308, -1e308], 1 << 18))[:2] == pytest.approx((0, 1e308))


def test_a_summary_in_blocks_is_that_of_the_whole():
    x = np.random.default_rng(0).normal(np.arange(700_000), 3)
    assert summarise(x)[:4] == pytest.approx((x.mean(), x.std(), x.min(), x.max()), rel=1e-12)
    assert hashlib.sha256(x.tobytes()).hexdigest().startswith(summarise(x).sha256)


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    (tmp_path / "week.npz").write_bytes(b"earlier")
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    assert "No space left" in run("run", QUICKSTART, "--out", tmp_path / "week.npz").stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_check():
    assert rows(run("check", QUICKSTART, "--set", "days=3"))["orders"] == ["100000x3", "int64", "yes"]
    table = rows(run("check", EPIDEMIC, "--set", "replicates=1e9", "--chunk", "replicates=1e6"))
    assert (table["peak"][-2:], table["for"][-2:]) == (["1.2", "TB"], ["1.2", "GB"])


def test_a_result_holds_the_pipeline_that_repeats_it(tmp_path):
    first = rows(run("run", EPIDEMIC, "--set", "replicates=50", "--out", tmp_path / "first.npz"))
    (tmp_path / "again.yaml").write_text(json.dumps(read_results(tmp_path / "first.npz").pipeline))
    assert rows(run("run", tmp_path / "again.yaml")) == first


def test_plot(tmp_path):
    pytest.importorskip("matplotlib")
    rows(run("run", EPIDEMIC, "--set", "replicates=50", "--plot", tmp_path / "epidemic.png"))
    assert (tmp_path / "epidemic.png").read_bytes().startswith(b"\x89PNG")


def test_another_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pair.mtx").write_text("%%MatrixMarket matrix coordinate pattern general\n2 2 3\n1 1\n1 2\n2 1\n")
    assert rows(run("check", ROOT / "configs" / "attention.yaml", "--input", "graph=pair.mtx"))["prior"][0] == "3"


@pytest.mark.parametrize(("terminal", "seconds", "shown"), [("1", 0, True), ("1", 600, False), ("0", 0, False)])
def test_a_progress_bar_is_for_long_runs_on_a_terminal(monkeypatch, terminal, seconds, shown):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "QUIET_SECONDS", seconds)
    result = run("run", EPIDEMIC, "--set", "replicates=50")
    assert (result.exit_code, "running" in result.stderr, "running" in result.stdout) == (0, shown, False)


def test_the_schema_takes_the_configs_and_finds_faults():
    validators = pytest.importorskip("jsonschema")
    schema = json.loads(run("schema").stdout)
    validators.Draft202012Validator.check_schema(schema)
    validator = validators.Draft202012Validator(schema)
    for path in (ROOT / "configs").glob("*.yaml"):
        validator.validate(Document.read(path).data)
    for step in {"op": "gama"}, {"op": "gamma"}, {"op": "normal", "men": 1}, {"expr": 1, "sise": 2}, {}:
        for steps in [{"id": "x", **step}], [{"id": "t", "loop": 2, "steps": [{"id": "x", **step}]}]:
            assert not validator.is_valid({"version": 1, "seed": 1, "steps": steps})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "missing.yaml: cannot be read"),
        (["run", QUICKSTART, "--set", "weeks"], "--set takes NAME=VALUE"),
        (["run", QUICKSTART, "--set", "weeks=1,000"], "is the text '1,000'; expected a number"),
        (["run", QUICKSTART, "--device", "tpu"], "no backend runs on 'tpu'"),
        (["run", QUICKSTART, "--out", QUICKSTART], ".npz"),
        (["run", QUICKSTART, "--out", "no/such/folder.npz"], "not a folder"),
        (["run", QUICKSTART, "--plot", "plot.jpg"], ".png"),
        (["run", QUICKSTART, "--scheduler", "anywhere"], "add --chunk"),
        (["run", QUICKSTART, "--set", "weeks=1e14", "--set", "days=1"], "step 'interest': Unable to allocate"),
        (["check", QUICKSTART, "--chunk", "weeks=0.5"], "whole length from 1"),
        (["check", QUICKSTART, "--chunk", "week=5"], "did you mean 'weeks'"),
        (["check", QUICKSTART, "--set", "week=[bold]"], "no param 'week'"),
    ],
)
def test_errors_are_one_line(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
