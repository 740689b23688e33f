import hashlib

import numpy as np
import pytest
from typer.testing import CliRunner

import opreg
from opreg.cli import app
from opreg.pipeline.summary import summarise
from tests.helpers import ROOT, assert_same_bits

QUICKSTART = ROOT / "configs" / "quickstart.yaml"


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "missing.yaml: cannot be read"),
        (["run", QUICKSTART, "--set", "weeks"], "--set takes NAME=VALUE"),
        (["run", QUICKSTART, "--set", "weeks=1,000"], "is the text '1,000'; expected a number"),
        (["run", QUICKSTART, "--device", "tpu"], "no backend runs on 'tpu'"),
        (["run", QUICKSTART, "--out", QUICKSTART], ".npz"),
        (["run", QUICKSTART, "--out", "no/such/folder.npz"], "not a folder"),
        (["check", QUICKSTART, "--set", "week=[bold]"], "no param 'week'"),
    ],
)
def test_errors_are_one_line(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
