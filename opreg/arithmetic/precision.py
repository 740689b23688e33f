"""One function for float32 and float64.

A function is compiled at its caller's precision unless `at` pins it. Its float literals and constants take that
precision, and each `by_precision` name that it uses becomes the matching choice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar, cast

from opreg.dtypes import FLOAT64, DType

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Precision(IntEnum):
    SINGLE = 0
    DOUBLE = 1


SINGLE, DOUBLE = Precision


def precision_for(dtype: DType) -> Precision:
    """The precision in which results of this float type are computed."""
    return DOUBLE if dtype is FLOAT64 else SINGLE


@dataclass(frozen=True)
class Choice:
    options: tuple[Any, Any]


@dataclass(frozen=True)
class Pinned:
    function: Callable[..., Any]
    precision: Precision

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


class Kit:
    """An object whose attributes compiled code may name, as `kit.function(...)`. They are fixed when it is linked."""


def by_precision(single: T, double: T) -> T:
    """A constant, cast or function that differs between the precisions. It has a value only in compiled code."""
    return cast(T, Choice((single, double)))


def at(precision: Precision, function: F) -> F:
    """`function`, compiled at this precision whoever calls it."""
    return cast(F, Pinned(function, precision))


def single(function: F) -> F:
    return at(SINGLE, function)


def double(function: F) -> F:
    return at(DOUBLE, function)
