"""Whether two results are the same, to the bit or to rounding."""

import numpy as np

from opreg.dtypes import FLOAT16, FLOAT64, as_dtype
from opreg.testing.memory import Host
from opreg.testing.outcomes import Nonconformance
from opreg.testing.trials import Results


def other_bits(actual: Host, expected: Host) -> Host:
    ours, theirs = (np.ascontiguousarray(each).view(f"V{each.itemsize}") for each in (actual, expected))
    return np.reshape(ours != theirs, actual.shape)


def _too_far(actual: Host, expected: Host) -> Host:
    """One step of the dtype, and what a sum loses in float32 or float64."""
    dtype = as_dtype(actual.dtype)
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    working = 1e-11 if dtype is FLOAT64 else 2e-5
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    floor = working * largest / 8 + 2.0**-24 * (dtype is FLOAT16)
    return ~np.isclose(ours, theirs, rtol=working + 2.0 ** (1 - dtype.digits), atol=floor, equal_nan=True)


def require_same(actual: Results, expected: Results, exact: bool, problem: str) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            raise Nonconformance(f"{problem}: {ours.dtype} {ours.shape} against {theirs.dtype} {theirs.shape}")
        wrong = other_bits(ours, theirs) if exact or as_dtype(ours.dtype).kind != "float" else _too_far(ours, theirs)
        if wrong.any():
            first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            raise Nonconformance(
                f"{problem} in {wrong.sum()} of {wrong.size} elements; at {first}, {ours[first]!s} against "
                f"{theirs[first]!s}"
            )
