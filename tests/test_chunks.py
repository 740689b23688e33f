"""One chunk of a pipeline has the bytes of that part of the whole."""

import itertools
import pickle

import numpy as np
import pytest

import opreg
from tests.helpers import ROOT, assert_same_bits, host
from tests.pipelines import load

DRAW = {"id": "x", "op": "normal", "size": ["n", 6]}


def assert_chunks_make_the_whole(split, whole, device="cpu"):
    for cuts in (0, 1, 1, 10, split.length), (0, split.length - 3, split.length):
        parts = [split.compute(slice(*span), device) for span in itertools.pairwise(cuts)]
        for name, axis in split.axes.items():
            pieces = [host(part[name]) for part in parts]
            assert_same_bits(pieces[-1] if axis is None else np.concatenate(pieces, axis), whole[name])


@pytest.mark.parametrize(
    ("name", "axis", "params"),
    [("epidemic", "replicates", {"days": 20}), ("single_cell", "cells", {}), ("tokens", "requests", {"length": 3})],
)
def test_configs(device, name, axis, params):
    pipeline, params = opreg.load_pipeline(ROOT / "configs" / f"{name}.yaml"), {**params, axis: 37}
    split = pickle.loads(pickle.dumps(pipeline.split(axis, params)))
    assert None not in split.axes.values()
    if device == "cuda":
        # A GPU's softmax is exact only to rounding.
        split.axes.pop("confidence", None)
    assert_chunks_make_the_whole(split, pipeline.run(params=params), device)
    assert split.peak_bytes(1) < split.peak_bytes(37) == split.job.peak_bytes


@pytest.mark.parametrize("from_file", [True, False])
@pytest.mark.parametrize("axis", ["n", "data"])
def test_inputs_and_lists_are_cut_and_other_outputs_are_whole(tmp_path, from_file, axis):
    data = np.random.default_rng(0).normal(size=(20, 6)).astype("float32")
    np.save(tmp_path / "data.npy", data)
    steps = [
        {"id": "shared", "op": "normal", "size": 20},
        {"id": "x", "op": "normal", "mean": "data", "size": ["n", 6]},
        {"id": "y", "op": "normal", "mean": "listed"},
        {"id": "order", "op": "permutation", "n": "n"},
        {"id": "dealt", "op": "shuffle", "x": "x", "axis": 1},
        {"id": "picked", "op": "multinomial", "logits": "x", "num_samples": 2},
        {"id": "z", "expr": "y + shared[order]", "size": [2, "len(data)"]},
    ]
    pipeline = load(steps, params={"n": 20, "listed": list(range(20))}, inputs={"data": str(tmp_path / "data.npy")})
    split = pipeline.split(axis, inputs={} if from_file else {"data": data})
    assert split.axes == {"shared": None, "x": 0, "y": 0, "order": 0, "dealt": 0, "picked": 0, "z": 1}
    assert_chunks_make_the_whole(pickle.loads(pickle.dumps(split)), pipeline.run())


@pytest.mark.parametrize(
    "step",
    [
        {"expr": "x - mean(x, axis=0)"},
        {"expr": "sum(x)"},
        {"expr": "x[1:]"},
        {"expr": "x[3]"},
        {"expr": "x[:, None] * x[None]"},
        {"op": "softmax", "x": "x", "axis": 0},
        {"op": "shuffle", "x": "x"},
        {"op": "multinomial", "logits": [0, 1], "num_samples": "n"},
        {"op": "segment_softmax", "values": "x", "ptr": [0, 20]},
        {"loop": "n"},
    ],
    ids=str,
)
def test_a_step_that_mixes_the_axis_is_refused(step):
    pipeline = load([DRAW, {"id": "bad", **step}], params={"n": 20})
    pipeline.check()
    with pytest.raises(opreg.PipelineError, match=r"model\.yaml:1: step 'bad': .* axis of n.* cannot be chunked"):
        pipeline.split("n")


def test_a_name_that_sizes_no_output_is_refused():
    with pytest.raises(opreg.PipelineError, match=r"'rate' is not a param or an input that sizes .*; choose from n"):
        load([DRAW], params={"n": 20, "rate": 20}).split("rate")


def test_a_fault_says_where_its_chunk_starts():
    split = load([{"id": "x", "op": "poisson", "rate": "rates"}], params={"rates": [1.0, 2, -1]}).split("rates")
    with pytest.raises(opreg.PipelineError, match=r"position \(1,\) \(positions count from the chunk's start, 1\)"):
        split.compute(slice(1, 3))
