"""Loops, what a run holds in memory, and when a GPU's faults are looked for."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import opreg
from opreg import faults
from opreg.pipeline import shortcuts
from tests.helpers import ROOT, assert_same_bits, host
from tests.pipelines import load

WALK = {
    "id": "t",
    "loop": "passes",
    "state": {"x": 0, "before": -1},
    "steps": [{"id": "moved", "op": "normal", "mean": "x", "std": "spread[t]", "size": 4}],
    "next": {"x": "moved", "before": "x"},
    "record": {"path": "moved", "time": "t"},
}
PARAMS = {"passes": 3, "spread": [1, 2, 0.5]}


def walk(**changes):
    return load([WALK | changes], params=PARAMS)


def test_a_loop_is_its_calls(device):
    path = [np.zeros(4, "float32")]
    for t, spread in enumerate(PARAMS["spread"]):
        path.append(opreg.normal(path[-1], spread, rng=opreg.Key(1).fold_in("moved").advance(t)))
    expected = {"x": path[3], "before": path[2], "path": np.stack(path[1:]), "time": np.arange(3)}
    results = walk().run(device=device)
    assert list(results) == list(expected)
    for name in expected:
        assert_same_bits(results[name], expected[name])


def test_no_passes_leave_the_first_state():
    results = walk().run(params={"passes": 0})
    assert (results["before"].tolist(), results["path"].shape) == ([-1] * 4, (0, 4))


def test_nested_loops_never_repeat_a_draw(device):
    inner = {"id": "j", "loop": 3, "steps": [{"id": "z", "op": "normal", "size": 4}], "record": {"row": "z"}}
    table = load([{"id": "i", "loop": 2, "steps": [inner], "record": {"table": "row"}}]).run(device=device)["table"]
    draws = [opreg.normal(size=4, rng=opreg.Key(1).fold_in("z").advance(call)) for call in range(6)]
    assert_same_bits(table, np.reshape(draws, (2, 3, 4)))


def test_a_real_state_made_of_numbers_and_integers_loses_no_digits():
    steps = [{"id": "less", "expr": "left - t"}]
    loop = {"id": "t", "loop": 4, "state": {"left": 1e9}, "steps": steps, "next": {"left": "less"}}
    assert load([loop]).run()["left"] == 10**9 - 6


def test_torch_carries_gradients_through_a_loop():
    torch = pytest.importorskip("torch")
    start = torch.zeros(4, requires_grad=True)
    model = load([WALK | {"state": {"x": "start", "before": "start"}}], params=PARAMS, inputs={"start": "absent.npy"})
    model.run(inputs={"start": start})["path"].sum().backward()
    assert start.grad.tolist() == [3] * 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"next": {"x": "moved"}}, "'t': state: before has no value under next"),
        ({"next": {"x": 1, "befor": 1}}, "next: befor is not in the loop's state; did you mean 'before'"),
        ({"next": {"x": "move", "before": 1}}, "next: x: 'move' is not .* did you mean 'moved'"),
        ({"state": {"x": 0, "before": "spread"}}, r"next: before: the shapes \(3,\) and \(4,\)"),
        ({"next": {"x": "moved", "before": "before[None]"}}, "at most 32 axes"),
        ({"loop": 2.5}, "loop: expected a whole number"),
        ({"loop": 1e13}, r"at most 10\^12"),
        ({"record": {"x": "moved"}}, "already has this name"),
        ({"steps": [{"id": "moved", "op": "normal", "size": "t"}]}, "'moved': size: 't' .* changes in a loop"),
        ({"records": {}}, "unknown key 'records'; did you mean 'record'"),
    ],
)
def test_faults(changes, message):
    with pytest.raises(opreg.PipelineError, match=message):
        walk(**changes).check()


def test_inner_steps_stay_inside():
    with pytest.raises(opreg.PipelineError, match="'moved' exists only inside the loop 't'; keep it with record"):
        load([WALK], params=PARAMS, outputs=["moved"]).check()


def test_limits_on_nesting_and_on_the_work_of_checking(monkeypatch):
    step = {"id": "z", "op": "normal"}
    for depth in range(4):
        step = {"id": f"t{depth}", "loop": 2, "steps": [step]}
    with pytest.raises(opreg.PipelineError, match="nested deeper than the limit of 3"):
        load([step])
    monkeypatch.setattr("opreg.pipeline.evaluation.MAX_WORK", 100)
    with pytest.raises(opreg.PipelineError, match="passes the limit of 10 operations"):
        walk().check()


def test_the_first_fault_in_a_loop_names_its_step_pass_and_position(device):
    with pytest.raises(opreg.PipelineError, match=r"step 'moved': normal: std must be .*, got -2.0 .*\(0,\) in pass 1"):
        walk().run(params={"spread": [1, -2.0, -3], "passes": 50}, device=device)
    assert np.isfinite(host(walk().run(device=device)["x"])).all()


@pytest.mark.parametrize("then", ["returns", "stops", "fails"])
def test_a_fault_that_a_backend_puts_off_is_raised_by_a_second_attempt(then):
    def work():
        if (watch := faults.current_watch.get()) is None:
            raise opreg.DomainError("the cause")
        watch.cell, watch.settle = SimpleNamespace(flag=SimpleNamespace(value=1)), lambda: True
        if then == "fails":
            raise opreg.DomainError("a consequence")
        if then == "stops":
            faults.stop_if_spoilt()
            pytest.fail("it went on")

    with pytest.raises(opreg.DomainError, match="the cause"):
        faults.hopefully(work)


def test_progress_ends_at_its_total():
    calls = []
    walk().run(progress=lambda *figures: calls.append(figures))
    done, totals = zip(*calls, strict=True)
    assert (sorted(done), set(totals)) == (list(done), {done[-1]})
    assert len(done) > 6


CHAIN = [{"id": "x0", "op": "normal", "size": 500_000}]
CHAIN += [{"id": f"x{i + 1}", "op": "normal", "mean": f"x{i}"} for i in range(10)]


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (lambda: load(CHAIN, outputs=["x10"]), {}),
        (lambda: opreg.load_pipeline(ROOT / "configs" / "epidemic.yaml"), {"days": 3}),
        (lambda: opreg.load_pipeline(ROOT / "configs" / "ab_test.yaml"), {"draws": 200_000}),
    ],
    ids=["chain", "loop", "views"],
)
def test_intermediates_are_freed_as_the_estimate_says(model, params):
    job = model().prepare(params=params)
    job.run()
    tracemalloc.start()
    try:
        job.run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak == pytest.approx(job.peak_bytes, rel=0.1)
    assert peak < 9e6


LONG = {
    "records the state": {"record": {"path": "x", "noise": "z"}},
    "records the next state": {"record": {"path": "moved"}},
    "records nothing": {},
    "records one value twice": {"record": {"a": "x", "b": "moved"}},
    "shares a next state": {"state": {"x": [0.0] * 5, "y": [1.0] * 5}, "next": {"x": "moved", "y": "moved"}},
}


def long_loop(**changes):
    steps = [
        {"id": "z", "op": "normal", "mean": "t", "size": 5},
        {
            "id": "moved",
            "op": "normal",
            "mean": "x / 2 + z + y",
            "std": "abs(limit - t) * (limit + 1 - t)",
            "dtype": "float64",
        },
        {"id": "n", "op": "poisson", "rate": "limit + 9 - t"},
    ]
    loop = {"id": "t", "loop": 15, "state": {"x": 0.0, "y": 0}, "steps": steps, "next": {"x": "moved", "y": "y + n"}}
    return load([loop | changes], params={"limit": 20})


@pytest.mark.parametrize("case", LONG)
@pytest.mark.parametrize("in_torch", [False, True])
def test_the_shortcut_changes_nothing(device, monkeypatch, case, in_torch):
    entered, enter = [], shortcuts.Shortcut.enter
    monkeypatch.setattr(shortcuts.Shortcut, "enter", lambda *call: entered.append(enter(*call)))
    like = pytest.importorskip("torch").zeros(1, device=device) if in_torch else None
    results = long_loop(**LONG[case]).run(device=device, like=like)
    assert len(entered) == ("twice" not in case)
    monkeypatch.setattr(shortcuts, "FEWEST_PASSES", 99)
    for name, expected in long_loop(**LONG[case]).run().items():
        assert_same_bits(results[name].cpu().numpy() if in_torch else results[name], expected)


def test_a_fault_in_the_shortcut_names_its_pass(device):
    with pytest.raises(opreg.PipelineError, match=r"step 'moved'.*std must be .* in pass 7"):
        long_loop().run(params={"limit": 5}, device=device)
