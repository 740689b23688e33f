"""Uniform integers: the whole part of the range times a random fraction.

A 32-bit fraction settles it unless it is one of the few that would favour some results (Lemire, 2019). Those, and wider
ranges, take a 128-bit one.
"""

import functools
from dataclasses import replace
from typing import Annotated, Unpack

from opreg.arithmetic.formats import NOT_WHOLE
from opreg.arithmetic.philox import Words
from opreg.arithmetic.precision import DOUBLE, double
from opreg.arithmetic.primitives import f64, high_product, i64, maximum, select, u32, u64, wide_product
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import NUMBERS, UINT64, DType
from opreg.laws import Hopeful, Law, Regime
from opreg.loading import register_op
from opreg.parameters import parameter
from opreg.samplers import CountSampler
from opreg.spec import Domain, Operand

_WHOLE = Domain(lambda bound: bound != NOT_WHOLE, "a whole number under 2^63 in size")
_BOUND = replace(parameter(_WHOLE, whole=True), dtypes=tuple(dtype for dtype in NUMBERS if dtype is not UINT64))


def _opening(word: int, low: int, high: int) -> tuple[bool, int]:
    count = u64(high) - u64(low)
    whole, rest = wide_product(u32(count), u64(word))
    # A result's words have rests a count apart, so every result has equally many under a multiple of the count.
    is_fair = (count < u64(2**32)) & (u64(rest) < u64(u32(count)) * u64(_fair_share(f64(u32(count)))))
    is_word = count == u64(2**32)
    return is_fair | is_word, low + i64(u32(select(is_word, u32(word), u32(whole))))


@double
def _fair_share(count: float) -> int:
    """The whole part of 2^32 / count, which rounding cannot push up to the next."""
    return i64(2.0**32 / maximum(1.0, count))


def _attempt(words: Words, low: int, high: int) -> tuple[bool, int]:
    count = u64(high) - u64(low)
    rest = u64(words[0] * count)
    carry = select(u64(rest + u64(high_product(i64(words[1]), i64(count)))) < rest, 1, 0)
    return True, i64(u64(low) + u64(high_product(i64(words[0]), i64(count))) + u64(carry))


@functools.cache
def _interval(dtype: DType) -> Domain:
    largest = min(2**dtype.digits - (dtype.kind != "float"), 2**63 - 1)
    least = 0 if dtype.kind == "uint" else max(-(2**dtype.digits), 1 - 2**63)
    return Domain(
        lambda low, high: (low < high) & (low >= least) & (high - 1 <= largest),
        f"low must be under high, and {dtype} must hold every number from low to high - 1",
    )


@register_op
class Integers(CountSampler):
    """Uniform whole numbers on [low, high)."""

    name = "integers"
    low: Annotated[Operand, _BOUND]
    high: Annotated[Operand, _BOUND]

    def joint_domain(self) -> Domain:
        return _interval(self.result_dtype)

    def largest_count(self, *numbers: float) -> float:
        # The domain has already made sure that they fit.
        return 0

    def law(self) -> Law:
        return Hopeful(_opening, (Regime(_attempt, DOUBLE),))


def integers(low: Array, high: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw whole numbers uniformly from [low, high), int64 by default."""
    return invoke("integers", (low, high), options)
