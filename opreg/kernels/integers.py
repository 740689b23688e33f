"""Uniform integers, as the whole part of the range times a long random fraction. No draw is rejected."""

import functools
from dataclasses import replace
from typing import Annotated, Unpack

from opreg.arithmetic.formats import NOT_WHOLE
from opreg.arithmetic.philox import Words, two_words_each
from opreg.arithmetic.precision import DOUBLE, SINGLE
from opreg.arithmetic.primitives import i64, select, u32, u64, wide_product
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import NUMBERS, UINT64, DType
from opreg.laws import Law, Regime
from opreg.loading import register_op
from opreg.parameters import parameter
from opreg.samplers import CountSampler
from opreg.spec import Domain, Operand

NARROW = 2**24
_WHOLE = Domain(lambda bound: bound != NOT_WHOLE, "a whole number under 2^63 in size")
_BOUND = replace(parameter(_WHOLE, whole=True), dtypes=tuple(dtype for dtype in NUMBERS if dtype is not UINT64))


def _narrow(words: Words, low: int, high: int) -> tuple[bool, int]:
    count = u32(high - low)
    whole, rest = wide_product(count, u64(words[0]))
    return True, low + i64(whole + ((u64(rest) + wide_product(count, u64(words[1]))[0]) >> u64(32)))


def _high_product(a: int, b: int) -> int:
    """From 32-bit halves: no CPU has a vector instruction for it."""
    a_low, a_high, b_low, b_high = u64(u32(a)), a >> u64(32), u64(u32(b)), b >> u64(32)
    middle = a_high * b_low + (a_low * b_low >> u64(32))
    return a_high * b_high + (middle >> u64(32)) + (a_low * b_high + u64(u32(middle)) >> u64(32))


def _wide(words: Words, low: int, high: int) -> tuple[bool, int]:
    count = u64(high) - u64(low)
    rest = u64(words[0] * count)
    carry = select(u64(rest + _high_product(words[1], count)) < rest, 1, 0)
    return True, i64(u64(low) + _high_product(words[0], count) + u64(carry))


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
        return (
            Regime(_narrow, SINGLE, lambda low, high: u64(high) - u64(low) <= u64(NARROW), two_words_each),
            Regime(_wide, DOUBLE, None, two_words_each),
        )


def integers(low: Array, high: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw whole numbers uniformly from [low, high), int64 by default."""
    return invoke("integers", (low, high), options)
