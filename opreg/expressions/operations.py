"""What a formula can do. Each value in one has a kind: bool, int64 or float64. A bool is held as 0 or 1."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from opreg.arithmetic import reals, wholes
from opreg.arithmetic.interpreted import interpreted
from opreg.arithmetic.primitives import f64, floor, i64, select, sqrt
from opreg.dtypes import BOOL, FLOAT64, INT64, DType
from opreg.errors import SpecError

Function = Callable[..., Any]
Number = bool | int | float


class Operation(NamedTuple):
    real: Function | None
    whole: Function | None = None
    """For operands that are all integers or bools."""
    gives: DType | None = None
    """By default, the kind in which it works."""
    conditions: int = 0
    """So many of its first operands must be bools."""
    chooses: bool = False
    """Its result is one of its operands, and so a bool if they are."""

    @property
    def arity(self) -> int:
        function = self.real or self.whole
        assert function is not None
        return function.__code__.co_argcount


class Typed(NamedTuple):
    function: Function
    operands: tuple[DType, ...]
    result: DType


def _bit(condition: bool) -> int:
    return select(condition, i64(1), i64(0))


def _comparison(function: Function) -> Operation:
    return Operation(function, function, BOOL)


def _same(x: int) -> int:
    return x


def _where(condition: int, a: Any, b: Any) -> Any:
    return select(condition != 0, a, b)


FUNCTIONS = {
    "abs": Operation(lambda x: abs(x), wholes.absolute),
    "ceil": Operation(reals.ceil, _same),
    "cos": Operation(reals.cos),
    "exp": Operation(reals.exp),
    "expm1": Operation(reals.expm1),
    "float": Operation(lambda x: x, lambda x: f64(x), FLOAT64),
    "floor": Operation(lambda x: floor(x), _same),
    "int": Operation(reals.truncate, _same, INT64),
    "isfinite": Operation(lambda x: _bit(abs(x) < inf), gives=BOOL),
    "isnan": Operation(lambda x: _bit(x != x), gives=BOOL),
    "log": Operation(reals.log),
    "log10": Operation(reals.log10),
    "log1p": Operation(reals.log1p),
    "log2": Operation(reals.log2),
    "maximum": Operation(reals.larger, lambda a, b: select(b > a, b, a), chooses=True),
    "minimum": Operation(reals.smaller, lambda a, b: select(b < a, b, a), chooses=True),
    "round": Operation(reals.nearest, _same),
    "sigmoid": Operation(reals.sigmoid),
    "sin": Operation(reals.sin),
    "sqrt": Operation(lambda x: sqrt(x)),
    "tanh": Operation(reals.tanh),
    "where": Operation(_where, _where, conditions=1, chooses=True),
}
OPERATIONS = {
    **FUNCTIONS,
    "+": Operation(lambda a, b: a + b, wholes.add),
    "-": Operation(lambda a, b: a - b, wholes.subtract),
    "*": Operation(lambda a, b: a * b, wholes.multiply),
    "/": Operation(lambda a, b: a / b),
    "//": Operation(reals.floor_divide, wholes.floor_divide),
    "%": Operation(reals.remainder, wholes.remainder),
    "**": Operation(reals.power),
    "whole_power": Operation(reals.power, wholes.power),
    "square": Operation(lambda x: x * x, wholes.square),
    "negative": Operation(reals.negative, wholes.negative),
    "<": _comparison(lambda a, b: _bit(a < b)),
    "<=": _comparison(lambda a, b: _bit(a <= b)),
    ">": _comparison(lambda a, b: _bit(a > b)),
    ">=": _comparison(lambda a, b: _bit(a >= b)),
    "==": _comparison(lambda a, b: _bit(a == b)),
    "!=": _comparison(lambda a, b: _bit(a != b)),
    "and": Operation(None, lambda a, b: a & b, BOOL, conditions=2),
    "or": Operation(None, lambda a, b: a | b, BOOL, conditions=2),
    "not": Operation(None, lambda a: a ^ 1, BOOL, conditions=1),
}
_MAY_WRAP = ("+", "-", "*", "square", "whole_power")
REDUCTIONS = {"sum": ("+", 0.0, 0), "max": ("maximum", -inf, -(2**63)), "min": ("minimum", inf, 2**63 - 1)}
"""The operation that joins two terms, and the real and the whole number that it leaves no trace of."""


def kind_of(dtype: DType) -> DType:
    return {"float": FLOAT64, "bool": BOOL}.get(dtype.kind, INT64)


def kind_of_number(number: Number) -> DType:
    return {float: FLOAT64, bool: BOOL}.get(type(number), INT64)


def typed(name: str, kinds: Sequence[DType]) -> Typed:
    """The operation for operands of these kinds, and the kinds to which they must first be converted."""
    operation = OPERATIONS[name]
    if len(kinds) != operation.arity:
        raise SpecError(f"{name} takes {operation.arity} argument{'s' * (operation.arity > 1)}, got {len(kinds)}")
    conditions, values = tuple(kinds[: operation.conditions]), kinds[operation.conditions :]
    if set(conditions) - {BOOL}:
        raise SpecError(f"{name!r} needs a condition, such as (x > 0), and got a number")
    function, kind = (
        (operation.whole, INT64) if operation.whole and FLOAT64 not in values else (operation.real, FLOAT64)
    )
    assert function is not None
    result = BOOL if operation.chooses and set(values) == {BOOL} else operation.gives or kind
    return Typed(function, conditions + (kind,) * len(values), result)


def calculate(name: str, numbers: Sequence[Number]) -> Number:
    """What a kernel would give, except that an integer which would wrap is refused."""
    function, kinds, result = typed(name, [kind_of_number(number) for number in numbers])
    operands = [np.float64(n) if kind is FLOAT64 else int(n) for n, kind in zip(numbers, kinds, strict=True)]
    with np.errstate(all="ignore"):
        if result is INT64 and name in _MAY_WRAP and abs(calculate(name, list(map(float, numbers)))) >= 2.0**63:
            raise SpecError("an integer passes the limit of 2^63; write one operand as a real, such as 2.0")
        value = interpreted(function)(*operands)
    return float(value) if result is FLOAT64 else bool(value) if result is BOOL else int(value)
