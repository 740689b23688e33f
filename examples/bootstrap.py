"""A bootstrap interval for a median, written once. It is the same for NumPy, torch, JAX and CuPy input.

python examples/bootstrap.py
"""

import importlib
from importlib.util import find_spec

import opreg


def median_interval(sample, resamples=2000, seed=0):
    """The central 95% of the medians of resamples, for a sample in rising order and of odd length."""
    count = len(sample)
    picks = opreg.integers(0, count, size=(resamples, count), like=sample, rng=seed)
    # The sample is sorted, so a resample's median is at its median pick.
    medians = sorted(sorted(row)[count // 2] for row in picks.tolist())
    return float(sample[medians[resamples // 40]]), float(sample[medians[-resamples // 40]])


def main():
    waiting_times = sorted(opreg.gamma(2.0, scale=10, size=101, rng=1).tolist())
    for library in ("numpy", "torch", "jax.numpy", "cupy"):
        if find_spec(library.split(".")[0]) and (library != "cupy" or importlib.import_module("cupy").is_available()):
            print(library, *median_interval(importlib.import_module(library).asarray(waiting_times)))


if __name__ == "__main__":
    main()
