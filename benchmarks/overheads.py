"""The table of fixed costs: dispatch, import, first use and memory."""

import os
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from typing import Annotated

import numpy as np

import opreg
from benchmarks.timing import seconds_per_call

FIRST_CALLS = {
    "uniform": "opreg.uniform(size=8, device=device)",
    "gamma": "opreg.gamma([0.5, 2.0], device=device)",
    "binomial": "opreg.binomial([5, 500], [0.5, 0.5], device=device)",
}


class Nothing(opreg.OpSpec):
    name = "nothing"
    x: Annotated[opreg.Operand, opreg.Input()]

    def infer(self):
        return opreg.Output(self.x.dtype, self.x.shape)


def _dispatch_rows():
    registry = opreg.loading.loaded_registry()
    registry.load_installed()
    yield "plugins loaded", ", ".join(plugin.source for plugin in registry.plugins if not plugin.failure) or "none"
    opreg.register_op(Nothing)
    opreg.register_kernel("nothing", backend="cpu", dtypes=["float32"])(lambda ctx, x, out: None)
    array = np.zeros(16, np.float32)
    timed = {"opreg.dispatch, NumPy": lambda: opreg.dispatch("nothing", array)}
    if find_spec("torch"):
        import torch

        @torch.library.custom_op("benchmarks::nothing", mutates_args=())
        def nothing(x: torch.Tensor) -> torch.Tensor:
            return torch.empty_like(x)

        tensor = torch.zeros(16)
        timed["opreg.dispatch, torch"] = lambda: opreg.dispatch("nothing", tensor)
        timed["torch.library.custom_op"] = lambda: nothing(tensor)
    for name, seconds in zip(timed, seconds_per_call([(call, lambda _: None) for call in timed.values()]), strict=True):
        yield f"no-op kernel: {name}", f"{seconds * 1e6:.2f} µs"


def _in_new_process(code, cache):
    # An installed package has its bytecode, so a checkout is allowed to write it.
    settings = {**os.environ, "OPREG_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    result = subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True, check=True)
    return float(result.stdout)


def _seconds(statement, cache, repeats, before=""):
    code = f"{before}\nimport time\nstarted = time.perf_counter()\n{statement}\nprint(time.perf_counter() - started)"
    return statistics.median(_in_new_process(code, cache) for _ in range(repeats))


def _start_up_rows(device, cache):
    for statement in ("import opreg", "import numpy; from pydantic import BaseModel"):
        yield f"`{statement}`", f"{_seconds(statement, cache, 7) * 1e3:.0f} ms"
    if device == "cuda":
        yield "CuPy's own import and first allocation", f"{_seconds('import cupy; cupy.empty(1)', cache, 3):.2f} s"
    for name, call in FIRST_CALLS.items():
        statement = f"import opreg; device = {device!r}; {call}"
        cold, warm = _seconds(statement, cache, 1), _seconds(statement, cache, 3)
        yield f"first `{name}`, imports included: ever / from the disk cache", f"{cold:.2f} s / {warm:.2f} s"


_HOST_MEMORY = """
import resource, numpy, opreg
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
alpha, out = numpy.full(1 << 27, 2.5, "float32"), numpy.ones(1 << 26, "float32")
opreg.gamma(alpha[: 1 << 20 : 2])
before = peak()
opreg.gamma(alpha[::2], out=out)
print(peak() - before)
"""
_DEVICE_MEMORY = """
import cupy, opreg
alpha, out = cupy.full(1 << 27, 2.5, "float32"), cupy.ones(1 << 26, "float32")
before = cupy.get_default_memory_pool().total_bytes()
opreg.gamma(alpha[::2], out=out)
print(cupy.get_default_memory_pool().total_bytes() - before)
"""


def _memory_rows(device, cache):
    script = _DEVICE_MEMORY if device == "cuda" else _HOST_MEMORY
    extra = [_in_new_process(script, cache) for _ in range(2)][-1]
    yield "memory beyond input and output, strided gamma of 2^26", f"{extra / 1024:.0f} KB"


def report(device):
    print("| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        tables = [_dispatch_rows()] if device == "cpu" else []
        for rows in (*tables, _start_up_rows(device, cache), _memory_rows(device, cache)):
            for row in rows:
                print("| " + " | ".join(row) + " |", flush=True)
