import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import numpy as np

import opreg
from opreg.arithmetic.precision import DOUBLE
from opreg.dtypes import FLOAT64, INT64, as_dtype
from opreg.laws import Regime
from opreg.results import to_host as host
from opreg.samplers import Sampler

ROOT = Path(__file__).parents[1]
FLOATS = ("float16", "bfloat16", "float32", "float64")


def numpy_dtype(name):
    return as_dtype(name).numpy


def on(device, value):
    """A NumPy array on this device, as a contiguous array if that is a GPU. Anything else is left alone."""
    if device == "cpu" or not isinstance(value, np.ndarray):
        return value
    import cupy

    return cupy.asarray(value.view("u2") if value.itemsize == 2 else value, order="C").view(value.dtype)


def draw(device, op, arguments=(), /, **options):
    """Call an op with NumPy arguments on a device, and return a NumPy result."""
    options = {"rng": 1, **dict(arguments), **options}
    return host(opreg.dispatch(op, device=device, **{name: on(device, value) for name, value in options.items()}))


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(host(actual)), np.asarray(host(expected))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}"))


def python(code, *arguments, **environment):
    """Run a script, or code, in a new interpreter, and return what it prints."""
    path = os.pathsep.join([environment.pop("PYTHONPATH", ""), str(ROOT), os.environ.get("PYTHONPATH", "")])
    settings = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [sys.executable, *([code] if isinstance(code, Path) else ["-c", code]), *arguments]
    result = subprocess.run(command, env={**settings, "PYTHONPATH": path}, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


_probes = itertools.count()


def probe(function, precision=DOUBLE, result=FLOAT64):
    """`function(x, a, b, c)` of a float64 and three int64, as an op."""

    @opreg.register_op
    class Probe(Sampler):
        name = f"probe{next(_probes)}"
        stream = "probe"
        kernel_dtypes = (FLOAT64, INT64)
        x: Annotated[opreg.Operand, opreg.Input(default=0.0, by_value=True)]
        a: Annotated[opreg.Operand, opreg.Input(default=0, by_value=True, whole=True)]
        b: Annotated[opreg.Operand, opreg.Input(default=0, by_value=True, whole=True)]
        c: Annotated[opreg.Operand, opreg.Input(default=0, by_value=True, whole=True)]

        def law(self):
            return (Regime(lambda words, x, a, b, c: (True, function(x, a, b, c)), precision),)

    return functools.partial(opreg.dispatch, Probe.name, dtype=result, rng=1)


def compiled(*arguments, **options):
    """The same for NumPy arrays, on a device: `compiled(f)(device, x, a, b, c)`."""
    op = probe(*arguments, **options)
    return lambda device, *values: host(op(*(on(device, value) for value in values), device=device))
