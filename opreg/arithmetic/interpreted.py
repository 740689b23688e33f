"""Running kernels' float64 arithmetic in the interpreter, which gives their values with nothing to compile."""

import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from opreg.arithmetic import primitives
from opreg.arithmetic.precision import DOUBLE, Choice


def _fma(a: float, b: float, c: float) -> float:
    rough = a * b + c
    return primitives.fma(a, b, c) if math.isfinite(rough) else rough


# The primitives' own bodies raise where an instruction gives inf or NaN.
_UNBOUNDED: dict[Any, Any] = {primitives.fma: _fma, primitives.floor: np.floor, primitives.sqrt: np.sqrt}


@functools.cache
def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which is no closure, with each `by_precision` name that it reaches settled."""
    if function.__module__ == primitives.__name__:
        same: Callable[..., Any] = _UNBOUNDED.get(function, function)
        return same
    code, scope = function.__code__, function.__globals__
    return FunctionType(code, {name: _settled(scope[name]) for name in code.co_names if name in scope})


def _settled(value: Any) -> Any:
    value = value.options[DOUBLE] if isinstance(value, Choice) else value
    return interpreted(value) if isinstance(value, FunctionType) else value
