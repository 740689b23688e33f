"""Element types, independent of any framework."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opreg.errors import SpecError
from opreg.wording import brief, suggest


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one object for each, so compare with `is` or `==`."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    itemsize: int
    digits: int
    """Bits of magnitude: a float's significand, or an integer's width less its sign."""
    largest: float
    """The largest finite value."""

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is BFLOAT16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


def _float(name: str, itemsize: int, digits: int, top_exponent: int) -> DType:
    return DType(name, "float", itemsize, digits, (2 - 2.0 ** (1 - digits)) * 2.0**top_exponent)


BOOL = DType("bool", "bool", 1, 1, 1)
FLOAT16 = _float("float16", 2, 11, 15)
BFLOAT16 = _float("bfloat16", 2, 8, 127)
FLOAT32 = _float("float32", 4, 24, 127)
FLOAT64 = _float("float64", 8, 53, 1023)
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
SIGNED = tuple(DType(f"int{n}", "int", n // 8, n - 1, 2 ** (n - 1) - 1) for n in (8, 16, 32, 64))
UNSIGNED = tuple(DType(f"uint{n}", "uint", n // 8, n, 2**n - 1) for n in (8, 16, 32, 64))
INT32, INT64, UINT8, UINT64 = SIGNED[2], SIGNED[3], UNSIGNED[0], UNSIGNED[3]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
COMPLEX = tuple(DType(f"complex{16 * p.itemsize}", "complex", 2 * p.itemsize, p.digits, p.largest) for p in FLOATS[2:])
BY_NAME = {dtype.name: dtype for dtype in (BOOL, *NUMBERS, *COMPLEX)}


def as_dtype(value: object) -> DType:
    """The DType for a name, or for the dtype of any framework."""
    if isinstance(value, DType):
        return value
    if isinstance(value, type | np.dtype):
        name = _numpy_name(value)
    else:
        # Other frameworks print their dtypes as "torch.float32" or "<dtype: 'float32'>".
        name = str(getattr(value, "name", value)).rpartition(".")[2]
    if name not in BY_NAME:
        raise SpecError(f"{brief(value)} is not a supported dtype; {suggest(name, BY_NAME)}")
    return BY_NAME[name]


def _numpy_name(value: Any) -> str:
    try:
        dtype = np.dtype(value)
    except TypeError:
        return str(value)
    if not dtype.isnative:
        raise SpecError(
            f"dtype {dtype.str} is not in this machine's byte order; convert it with astype('{dtype.name}')"
        )
    return str(dtype.name)


def promote(floats: set[DType]) -> DType:
    """The narrowest float type that holds all of these; float32 when there are none."""
    if len(floats) == 1:
        return next(iter(floats))
    return FLOAT64 if FLOAT64 in floats else FLOAT32
