"""Every op in every dtype, from 16 elements to ten times the headline sizes; and the ways to call an op."""

import functools
import json
import tempfile
from pathlib import Path

import opreg
from benchmarks.cases import Case
from benchmarks.peers import PEERS
from benchmarks.rows import RowCase, unchecked
from benchmarks.sparse import SparseCase
from benchmarks.table import format_seconds
from benchmarks.timing import seconds_per_call

FLOATS = ("float32", "float16", "bfloat16", "float64")
SAMPLERS = {
    "uniform": ((), FLOATS),
    "normal": ((), FLOATS),
    "truncated_normal": ((0.0, 1.0, -2.0, 2.0), FLOATS),
    "gamma": (("alpha",), FLOATS),
    "beta": (("alpha", "beta"), FLOATS),
    "poisson": (("rate",), ("int64",)),
    "binomial": (("count", "prob"), ("int64",)),
    "integers": ((0, 1000), ("int64",)),
    "bernoulli": (("prob",), ("bool",)),
}
ROW_OPS = {
    "softmax": {},
    "gumbel_softmax": {},
    "multinomial": {},
    "sample_logits": {"top_k": 4},
    "dirichlet": {},
    "multinomial_counts": {"count": 200},
    "shuffle": {},
}
WIDTH = 417


def _at_size(elements, device, every_dtype):
    shape, most = (max(elements // WIDTH, 1), min(elements, WIDTH)), None if every_dtype else 1
    options = {"check": False} if device == "cuda" else {}
    for op, (parameters, dtypes) in SAMPLERS.items():
        yield from (Case(op, (elements,), dtype, parameters, options=options) for dtype in dtypes[:most])
    for op, settings in ROW_OPS.items():
        yield from unchecked([RowCase(op, shape, dict(settings), None, dtype) for dtype in FLOATS[:most]], device)
    yield RowCase("permutation", (elements,))
    yield from (SparseCase(elements, dtype=dtype) for dtype in FLOATS[:most])


def cases(device):
    headline = 1 << 26 if device == "cuda" else 1 << 22
    sizes = {16: False, 10_425: False, headline // 8 + 1: True, 10 * headline + 1: False}
    return [case for elements, every_dtype in sizes.items() for case in _at_size(elements, device, every_dtype)]


def _as_pipeline(call, folder):
    """The same call as a pipeline of one step, with its tensors as inputs."""
    op = call.func.__name__
    names = list(opreg.loading.loaded_registry().spec(op).inputs()) or ["n"]
    given = {**dict(zip(names, call.args, strict=False)), **call.keywords}
    like, inputs = given.pop("like", None), {name: value for name, value in given.items() if hasattr(value, "shape")}
    step = {name: name if name in inputs else value for name, value in given.items() if name not in ("rng", "check")}
    file = {
        "version": 1,
        "seed": 1,
        "inputs": dict.fromkeys(inputs, "none.npy"),
        "steps": [{"id": "y", "op": op, **step}],
    }
    path = Path(folder, "step.yaml")
    path.write_text(json.dumps(file))
    return functools.partial(opreg.load_pipeline(path).run, inputs=inputs, like=None if inputs else like)


def report_ways(device):
    hosts = [
        peer(device) for peer in PEERS if device in peer.devices and peer.name in ("NumPy", "CuPy", "torch", "JAX")
    ]
    print("As a function / by `dispatch` / as a pipeline of one step.\n")
    print("| Work | " + " | ".join(host.name for host in hosts) + " |\n" + "|---" * (1 + len(hosts)) + "|")
    for case in (*_at_size(16, device, False), *_at_size(1_000_003, device, False)):
        cells = []
        for host in hosts:
            call = case.through_opreg(host)
            with tempfile.TemporaryDirectory() as folder:
                pipeline = _as_pipeline(call, folder)
            by_name = functools.partial(opreg.dispatch, call.func.__name__, *call.args, **call.keywords)
            times = seconds_per_call([(way, host.wait) for way in (call, by_name, lambda run=pipeline: run()["y"])])
            cells.append(" / ".join(map(format_seconds, times)))
        print("| " + " | ".join([case.label, *cells]) + " |", flush=True)
