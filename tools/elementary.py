"""Measure the float32 log, exp, sine and cosine against float64, over every input that they can get.

python -m tools.elementary [--device cuda]
"""

import argparse
import importlib

import numpy as np

from opreg.arithmetic import elementary
from opreg.arithmetic.precision import SINGLE
from opreg.arithmetic.primitives import f64, real
from tests.helpers import probe

CHUNK = 1 << 24
# name: (the reference, the largest negative and positive inputs, the smallest of either, the worst error allowed)
FUNCTIONS = {
    "log": (lambda xp, x: xp.log(x), 0, 3.4028234e38, 2.0**-126, 1.5),
    "log1p": (lambda xp, x: xp.log1p(x), 1 - 2.0**-24, 3.4028234e38, 2.0**-126, 2.5),
    "exp": (lambda xp, x: xp.exp(x), 86.99999, 88.3, 0, 1.5),
    "sine": (lambda xp, x: xp.sin(x * (np.pi / 2)), 1, 1, 2.0**-126, 3),
    # Box and Muller need only an absolute bound near its zero, so the error is in the last place of 1/2.
    "cosine": (lambda xp, x: xp.cos(x * (np.pi / 2)), 1, 1, 0, 3),
}


def inputs(xp, negative, positive, least):
    for sign, largest in (-1, negative), (1, positive):
        first, last = np.float32([least, largest]).view("int32").tolist()
        for start in range(first, last + 1, CHUNK):
            yield sign * xp.arange(start, min(start + CHUNK, last + 1), dtype="int32").view("float32")


def worst_error(xp, name):
    """In units of the last place, and the number of inputs."""
    function, (reference, *reach, _) = getattr(elementary, name), FUNCTIONS[name]
    kernel, worst, count = probe(lambda x, a, b, c: f64(function(real(x))), SINGLE), 0.0, 0
    for x in inputs(xp, *reach):
        exact = reference(xp, x.astype("float64"))
        binade = 0 if name == "cosine" else xp.frexp(exact)[1]
        worst, count = np.maximum(worst, float(xp.ldexp(abs(kernel(x) - exact), 24 - binade).max())), count + len(x)
    return worst, count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    xp, passed = importlib.import_module("cupy" if parser.parse_args().device == "cuda" else "numpy"), True
    for name, (*_, allowed) in FUNCTIONS.items():
        worst, count = worst_error(xp, name)
        print(f"{name}: at most {worst:.2f} units in the last place, over {count:,} inputs", flush=True)
        passed &= worst <= allowed
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
