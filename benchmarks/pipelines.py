"""Whole pipelines beside the scripts that one would otherwise write, and the cost of a small step."""

import functools
import statistics
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import opreg
from benchmarks.timing import seconds_per_call

CONFIGS = Path(__file__).parents[1] / "configs"
GOALS = {"cpu": 5, "cuda": 2}
SMALL_STEP_GOAL = 10e-6
SIZES = {
    "cpu": {"epidemic": [{"replicates": 1000}, {}], "single_cell": [{"cells": 100}, {}]},
    "cuda": {"epidemic": [{"replicates": 1000}, {}, {"replicates": 10**6}], "single_cell": [{}, {"cells": 100_000}]},
}


def epidemic(xp, rng, replicates, days, population, seeded, r0, infectious_days):
    """For NumPy or CuPy."""
    susceptible, infectious = xp.full(replicates, population - seeded), xp.full(replicates, seeded)
    prevalence, recovery = xp.empty((days, replicates), "int64"), xp.asarray(1 / infectious_days)
    for day in range(days):
        prevalence[day] = infectious
        infected = rng.binomial(susceptible, -xp.expm1(-r0 / infectious_days / population * infectious))
        recovered = rng.binomial(infectious, recovery)
        susceptible -= infected
        infectious += infected - recovered
    return {"prevalence": prevalence, "final_size": population - susceptible, "peak": prevalence.max(axis=0)}


def single_cell(xp, rng, cells, genes, bcv, capture):
    """For NumPy or CuPy."""
    base = 10 * rng.standard_gamma(0.6, genes, dtype="float32")
    cell_scale = xp.exp(0.3 * rng.standard_normal((cells, 1), dtype="float32")) * bcv**2
    efficiency = rng.beta(20 * capture, 20 * (1 - capture), (cells, 1))
    level = rng.standard_gamma(1 / bcv**2, (cells, genes), dtype="float32") * (cell_scale * base)
    counts = rng.binomial(rng.poisson(level), efficiency).astype("int32")
    library = counts.sum(axis=1, keepdims=True)
    normalised = xp.log1p(counts.astype("float32") * (10000 / xp.maximum(library, 1)).astype("float32"))
    return {"counts": counts, "library": library, "normalised": normalised}


def torch_epidemic(torch, device, replicates, days, population, seeded, r0, infectious_days):
    """torch's counts are float32."""
    susceptible = torch.full((replicates,), float(population - seeded), device=device)
    infectious, recovery = torch.full_like(susceptible, seeded), torch.full_like(susceptible, 1 / infectious_days)
    prevalence = torch.empty(days, replicates, device=device)
    for day in range(days):
        prevalence[day] = infectious
        infected = torch.binomial(susceptible, -torch.expm1(-r0 / infectious_days / population * infectious))
        recovered = torch.binomial(infectious, recovery)
        susceptible -= infected
        infectious += infected - recovered
    return {"prevalence": prevalence, "final_size": population - susceptible, "peak": prevalence.amax(0)}


def torch_single_cell(torch, device, cells, genes, bcv, capture):
    def gamma(alpha, *size):
        return torch._standard_gamma(torch.full((), alpha, device=device).expand(size))

    base, cell_scale = 10 * gamma(0.6, genes), torch.exp(0.3 * torch.randn(cells, 1, device=device)) * bcv**2
    seen, lost = gamma(20 * capture, cells, 1), gamma(20 * (1 - capture), cells, 1)
    molecules = torch.poisson(gamma(1 / bcv**2, cells, genes) * (cell_scale * base))
    counts = torch.binomial(molecules, (seen / (seen + lost)).expand(cells, genes))
    library = counts.sum(1, keepdim=True)
    return {"counts": counts, "library": library, "normalised": torch.log1p(counts * (10000 / library.clamp(min=1)))}


SCRIPTS = {"epidemic": (epidemic, torch_epidemic), "single_cell": (single_cell, torch_single_cell)}


def _waiter(device):
    if device == "cpu":
        return lambda result: None
    import cupy

    return lambda result: cupy.cuda.runtime.deviceSynchronize()


def _peers(model, device, params):
    script, torch_script = SCRIPTS[model]
    if device == "cpu":
        peers = {"NumPy": functools.partial(script, np, np.random.default_rng(0), **params)}
    else:
        import cupy

        # CuPy's Generator faults the device on float32 parameters.
        peers = {"CuPy": functools.partial(script, cupy, cupy.random.RandomState(0), **params)}
    if find_spec("torch"):
        import torch

        peers["torch"] = lambda: torch_script(torch, device, **params)
    return peers


def _models(device):
    print("| Pipeline | opreg | Scripts | Ratios | Goal |\n|---|---|---|---|---|")
    for model, sizes in SIZES[device].items():
        pipeline = opreg.load_pipeline(CONFIGS / f"{model}.yaml")
        for size in sizes:
            params = pipeline.file.params | size
            peers = _peers(model, device, params)
            calls = [functools.partial(pipeline.run, params=params, device=device), *peers.values()]
            summary = statistics.median if device == "cuda" else min
            ours, *theirs = seconds_per_call([(call, _waiter(device)) for call in calls], summary)
            label = f"{model}, " + " x ".join(f"{value:,} {name}" for name, value in list(params.items())[:2])
            scripts = ", ".join(f"{name} {seconds * 1e3:.3g} ms" for name, seconds in zip(peers, theirs, strict=True))
            ratios = " / ".join(f"{seconds / ours:.3g}x" for seconds in theirs)
            rival, name = (theirs[0], "NumPy") if device == "cpu" else (min(theirs), "both")
            goal = f"{GOALS[device]}x {name}" + " missed" * (rival / ours < GOALS[device])
            print(f"| {label} | {ours * 1e3:.3g} ms | {scripts} | {ratios} | {goal} |", flush=True)


SMALL_STEPS = {
    "normal": "op: normal, size: 16",
    "poisson of a tensor": "op: poisson, rate: x",
    "expression": "expr: 2 * x + exp(-x)",
    "sum": "expr: sum(x)",
}
STEPS = 100


def _small_steps(device):
    print(f"| Step on 16 elements | In a file of {STEPS} | In a loop | Goal |\n|---|---|---|---|")
    for label, step in SMALL_STEPS.items():
        row = ", ".join(f"{{id: s{index}, {step}}}" for index in range(STEPS))
        loop = f"{{id: t, loop: {STEPS}, steps: [{{id: s, {step}}}]}}"
        calls = []
        for steps in row, loop:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "small.yaml")
                path.write_text(f"{{version: 1, seed: 1, steps: [{{id: x, op: uniform, size: 16}}, {steps}]}}")
                calls.append(functools.partial(opreg.load_pipeline(path).run, device=device))
        times = [each / STEPS for each in seconds_per_call([(call, _waiter(device)) for call in calls])]
        goal = "10 µs" + " missed" * (max(times) >= SMALL_STEP_GOAL) if device == "cpu" else ""
        print(f"| {label} | {times[0] * 1e6:.3g} µs | {times[1] * 1e6:.3g} µs | {goal} |", flush=True)


def _expressions(device):
    """How near a fused kernel comes to the speed of memory."""
    rows, columns = (1 << 15, 2000) if device == "cuda" else (1 << 13, 2000)
    x = opreg.uniform(size=(rows, columns), device=device, rng=1)
    print(f"| Kernel on {rows:,} x {columns:,} float32 | Time | GB/s |\n|---|---|---|")
    kernels = {
        "2 * x + 1": (2, "expression", [x], {"formula": "x0 2.0 * 1.0 +", "dtype": "float32"}),
        "log1p(x / column)": (2, "expression", [x, x[:, :1]], {"formula": "x0 x1 / log1p", "dtype": "float32"}),
        "sum(x, axis=0)": (1, "reduction", [x], {"formula": "x0", "combine": "sum", "axis": 0}),
        "sum(x, axis=1)": (1, "reduction", [x], {"formula": "x0", "combine": "sum", "axis": 1}),
    }
    for label, (passes, op, inputs, options) in kernels.items():
        (seconds,) = seconds_per_call([(functools.partial(opreg.dispatch, op, *inputs, **options), _waiter(device))])
        print(f"| {label} | {seconds * 1e3:.3g} ms | {passes * x.nbytes / seconds / 1e9:,.0f} |", flush=True)


def report(device):
    for table in _models, _small_steps, _expressions:
        table(device)
        print()
