from typing import Annotated, Literal

import numpy as np
import pytest

import opreg
from opreg.pipeline import runner
from opreg.pipeline.editors import json_schema
from tests import pipelines
from tests.helpers import ROOT, assert_same_bits, host, on

MODEL = """\
version: 1
seed: 42
params: {cells: 30, genes: 2e1, shape: 6e-1}
inputs: {depth: data/depth.npy}
steps:
  - {id: mean, op: gamma, alpha: shape, scale: depth, size: [cells, genes]}
  - {id: counts, op: poisson, rate: mean, dtype: int32}
outputs: [counts, mean]
"""
DEPTH = np.linspace(1, 50, 30, dtype="float32")[:, None]


@pytest.fixture
def load(tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "depth.npy", DEPTH)

    def load(text=MODEL, encoding="utf-8"):
        (tmp_path / "model.yaml").write_bytes(text.encode(encoding))
        return opreg.load_pipeline(tmp_path / "model.yaml")

    return load


def by_hand(depth=DEPTH, genes=20):
    mean = opreg.gamma(0.6, scale=depth, size=(30, genes), rng=opreg.Key(42).fold_in("mean"))
    return {"counts": opreg.poisson(mean, dtype="int32", rng=opreg.Key(42).fold_in("counts")), "mean": mean}


def assert_results(results, expected):
    assert list(results) == list(expected)
    for name in expected:
        assert_same_bits(results[name], expected[name])


def test_a_pipeline_is_its_calls(device, load):
    assert_results(load().run(device=device), by_hand())


def test_the_quickstart_is_the_same_on_every_device(device):
    pipeline = opreg.load_pipeline(ROOT / "configs" / "quickstart.yaml")
    results = pipeline.run(device=device)
    assert_results(results, pipeline.run())
    assert host(results["orders"]).mean() == pytest.approx(20 * 25 * 12 / 300, rel=0.01)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_like(device, load, framework):
    module = pytest.importorskip(framework)
    if framework == "torch":
        like = module.zeros(1, device=device)
    else:
        like = module.device_put(np.zeros(1), module.devices("gpu" if device == "cuda" else "cpu")[0])
    counts = load().run(like=like)["counts"]
    assert (type(counts), counts.device) == (type(like), like.device)
    assert counts.tolist() == by_hand()["counts"].tolist()


def test_overrides(load, tmp_path):
    assert_results(load().run(params={"genes": 3}, inputs={"depth": 2 * DEPTH}), by_hand(2 * DEPTH, 3))
    np.save(tmp_path / "other.npy", np.asfortranarray(np.tile(DEPTH, 20).astype(">f4")))
    assert_results(load().run(inputs={"depth": tmp_path / "other.npy"}), by_hand())
    with pytest.raises(opreg.PipelineError, match="has no param 'gene'; did you mean 'genes'"):
        load().run(params={"gene": 3})


def test_numbers_and_lists_as_inputs_are_taken_as_an_op_takes_them(load):
    for depth in 2.5, [[1.5]] * 30:
        assert_results(load().run(inputs={"depth": depth}), by_hand(depth))
    for depth in None, 10**30:
        with pytest.raises(opreg.PipelineError, match=":4: input 'depth': expected"):
            load().run(inputs={"depth": depth})


def test_inputs_of_two_frameworks_give_results_of_the_first(device):
    torch = pytest.importorskip("torch")
    model = pipelines.load([{"id": "y", "expr": "b[1:] - a[1:]"}], inputs={"a": "absent.npy", "b": "absent.npy"})
    ours, theirs = on(device, np.arange(3.0)), torch.ones(3, dtype=torch.float64, device=device)
    for a, b, expected in (ours, theirs, [0, -1]), (theirs, ours, [0, 1]):
        y = model.run(inputs={"a": a, "b": b})["y"]
        assert (type(y), y.tolist()) == (type(a), expected)


def test_a_new_step_changes_no_other(load):
    assert_results(load(MODEL.replace("steps:\n", "steps:\n  - {id: extra, op: normal}\n")).run(), by_hand())


def test_check_infers_without_computing(load):
    shapes = load().check(params={"genes": 10**12})
    assert {name: (str(dtype), shape) for name, (dtype, shape) in shapes.items()} == {
        "mean": ("float32", (30, 10**12)),
        "counts": ("int32", (30, 10**12)),
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(MODEL.replace("\n", "\r\n"), "utf-8-sig"), (MODEL, "utf-16"), (f"# größe\n---\n{MODEL}\n\n", "utf-8")],
)
def test_files_as_editors_save_them(load, text, encoding):
    assert_results(load(text, encoding).run(), by_hand())


BOMB = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else '1'] * 9)}]\n" for n in range(9))
FAULTS = [
    ("op: poisson", "op: poison", ":7: step 'counts': unknown op 'poison'; did you mean 'poisson'"),
    ("rate: mean", "rat: mean", ":7: step 'counts': unknown argument 'rat'; did you mean 'rate'"),
    ("rate: mean", "rate: meen", ":7: .*'meen' is not a param, an input or an earlier step; did you mean 'mean'"),
    ("scale: depth", "scale: counts", ":6: .*'counts' is not a param, an input or an earlier step"),
    ("rate: mean", "rate: __import__('os')", ":7: .*unknown function '__import__'"),
    ("rate: mean, ", "", ":7: step 'counts': missing argument 'rate'"),
    ("rate: mean", "rate: ", ":7: .*rate has no value"),
    ("rate: mean", "rate: maximum(mean, 1)", r":7: 'maximum\(mean' has a \( that is not closed.* put quotes around"),
    ("rate: mean", "rate: mean[0]", ":7: invalid YAML: .* put quotes around"),
    ("op: poisson, ", "", ":7: .*a step has an op, an expr or a loop"),
    ("op: poisson", "op: expression", ":7: .*what `expr:` runs"),
    ("id: counts", "id: [counts, more]", ":7: .*has 2 names, and poisson gives 1 result"),
    ("op: poisson, rate: mean, dtype: int32", "op: shuffle, x: mean, return_indices: true", ":7: .*name each"),
    ("{id: counts, op: poisson, rate: mean, dtype: int32}", "id: counts\n    op: poisson\n    rate: -1", ":9: "),
    ("rate: mean", "rate: -1", ":7: .*rate must be from 0"),
    ("rate: mean", "rate: 0,5", ":7: 5 is not an argument's name; write a decimal with a point"),
    ("rate: mean", "rate: mean, rng: 1", ":7: .*rng belongs to a whole run"),
    ("rate: mean", "rate: mean, rate: 1", ":7: invalid YAML: found duplicate key"),
    ("[cells, genes]", "[1,000]", ":6: 000 is ambiguous"),
    ("[cells, genes]", "[genes, cells]", r":6: .*scale: shape \(30, 1\) does not broadcast"),
    ("[cells, genes]", "[depth]", ":6: .*'depth' is a tensor"),
    ("id: counts", "id: mean", ":7: .*already has this name"),
    ("id: counts", "id: my counts", ":7: .*a name has only letters"),
    ("id: counts, ", "", ":7: steps item 2 id is missing"),
    ("[counts, mean]", "[count]", ":8: output 'count' is not a step; did you mean 'counts'"),
    ("outputs", "output", ":8: unknown key 'output'; did you mean 'outputs'"),
    ("version: 1", "version: 2", ":1: version: input should be 1, got 2"),
    ("seed: 42\n", "", "seed is missing"),
    ("seed: 42", "seed: !!python/object/apply:os.getpid []", ":2: invalid YAML"),
    ("cells: 30", "depth: 30", ":4: 'depth' names both"),
    ("depth.npy", "none.npy", ":4: input 'depth': .*none.npy cannot be read"),
    ("data/depth.npy", "model.yaml", ":4: input 'depth': .*model.yaml"),
    ("  - {id: mean", "\t- {id: mean", ":6: invalid YAML: found a tab"),
    ("version: 1", "version:\N{NO-BREAK SPACE}1", "no-break space"),
    (MODEL, "", "expected a mapping"),
    (MODEL, "[" * 5000, "nested deeper than the limit"),
    (MODEL, "a: &a [*a]", "inside its own anchor"),
    (MODEL, BOMB, "aliases expanded"),
    (MODEL, "#" * 300_000, "over the limit of 256 KB"),
]


@pytest.mark.parametrize(("old", "new", "message"), FAULTS, ids=[message for _, _, message in FAULTS])
def test_a_fault_is_found_by_check_with_its_line(load, old, new, message):
    with pytest.raises(opreg.PipelineError, match=f"model.yaml.*{message}"):
        load(MODEL.replace(old, new)).check()


def test_a_fault_in_the_data_names_its_step(load):
    with pytest.raises(opreg.PipelineError, match=r":6: step 'mean': gamma: scale must be .* at position \(0, 0\)"):
        load().run(inputs={"depth": -DEPTH})


def test_it_is_checked_once_for_each_params_and_inputs_metadata(load, monkeypatch):
    pipeline, checker, checks = load(), runner.Checker, []
    monkeypatch.setattr(runner, "Checker", lambda *arguments: checks.append(1) or checker(*arguments))
    for factor in 1, 2:
        assert_results(pipeline.run(inputs={"depth": factor * DEPTH}), by_hand(factor * DEPTH))
    assert len(checks) == 1
    assert pipeline.run(inputs={"depth": DEPTH.astype("float64")})["mean"].dtype == "float64"
    assert pipeline.run(params={"genes": np.int64(2)})["mean"].shape == (30, 2)
    assert len(checks) == 3


def test_jax_is_never_narrowed_silently(load):
    like = pytest.importorskip("jax.numpy").zeros(1)
    wide = load(MODEL.replace(", dtype: int32", ""))
    assert wide.run(like=like)["counts"].tolist() == by_hand()["counts"].tolist()
    with pytest.raises(opreg.PipelineError, match="output 'counts': JAX would narrow its int64"):
        wide.run(like=like, params={"shape": 1e12})


def test_a_plugins_op_is_a_step_and_is_in_the_schema(load, registry):
    @opreg.register_op
    class Rounded(opreg.OpSpec):
        name = "rounded"
        x: Annotated[opreg.Operand, opreg.Input()]
        way: Literal["floor", "ceil"] = "floor"
        unit: float = 1

        def infer(self):
            return opreg.Output(self.x.dtype, self.x.shape), opreg.Output(self.x.dtype, self.x.shape)

    @opreg.register_kernel("rounded", backend="cpu", dtypes=["float32"])
    def rounded(ctx, x, whole, rest):
        whole.array()[...] = getattr(np, ctx.args.way)(x.array() / ctx.args.unit)
        rest.array()[...] = x.array() - whole.array() * ctx.args.unit

    step = "  - {id: [whole, rest], op: rounded, x: mean, way: ceil, unit: genes / 10}\n"
    pipeline = load(MODEL.replace("outputs: [counts, mean]\n", step))
    results = pipeline.run()
    assert_same_bits(results["whole"], np.ceil(results["mean"] / 2))
    assert_same_bits(results["rest"], results["mean"] - 2 * results["whole"])
    with pytest.raises(opreg.PipelineError, match="step 'whole': mixes values"):
        pipeline.split("cells")
    pytest.importorskip("jsonschema").validate(pipeline.document.data, json_schema())
