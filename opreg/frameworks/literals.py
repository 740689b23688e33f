"""Python numbers and lists, where a tensor is expected."""

import numbers
from typing import Any

import numpy as np

from opreg.errors import SpecError
from opreg.frameworks.numpy import NumPy
from opreg.wording import brief


def as_number(value: Any) -> int | float | None:
    """The plain int or float for a Python or NumPy number, and None for anything else."""
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, numbers.Real) or (isinstance(value, np.generic) and value.dtype.name == "bfloat16"):
        return float(value)
    return None


class Literals(NumPy):
    """They become int64 or float64 host arrays, which follow the call to its device."""

    name = "Python"

    def adopt(self, array: Any) -> np.ndarray[Any, Any]:
        try:
            values = np.array(array)
        except (ValueError, TypeError, RuntimeError):
            raise SpecError(f"expected numbers in rows of equal length, got {brief(array)}") from None
        if values.dtype.kind not in "biuf":
            raise SpecError(f"expected real numbers, and integers of at most 64 bits; got {brief(array)}")
        if values.dtype.kind != "f":
            return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)
        values = values.astype(np.float64, copy=False)
        large = np.abs(values) >= 2**53
        if large.any() and any(as_number(item) != float(item) for item in np.array(array, dtype=object)[large]):
            raise SpecError(f"{brief(array)} holds integers that float64 would round; keep them all within int64")
        return values

    def signature(self, array: Any) -> object:
        return list, array.dtype, array.shape, array.strides

    def why_unwritable(self, array: Any) -> str | None:
        return "is not a tensor"


LITERALS = Literals()
