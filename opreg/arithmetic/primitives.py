"""The operations that a backend supplies.

Each body is the definition, and serves the checks and key derivation that run in the interpreter. A backend puts its
own instruction, which gives the same bits, in place of any body that its compiler cannot take or runs slowly.
"""

import functools
import math
from math import inf
from typing import Any

import numpy as np

from opreg.arithmetic.precision import T, by_precision


def u32(x: float) -> int:
    return int(x) & 0xFFFFFFFF


def u64(x: float) -> int:
    return int(x) & 0xFFFFFFFFFFFFFFFF


def i8(x: float) -> int:
    return (int(x) + 2**7) % 2**8 - 2**7


def i16(x: float) -> int:
    return (int(x) + 2**15) % 2**16 - 2**15


def i32(x: float) -> int:
    return (int(x) + 2**31) % 2**32 - 2**31


def i64(x: float) -> int:
    return (int(x) + 2**63) % 2**64 - 2**63


def f32(x: float) -> float:
    return float(np.float32(x))


def f64(x: float) -> float:
    return float(x)


CASTS: dict[Any, type] = {
    u32: np.uint32,
    u64: np.uint64,
    i8: np.int8,
    i16: np.int16,
    i32: np.int32,
    i64: np.int64,
    f32: np.float32,
    f64: np.float64,
}

real = by_precision(f32, f64)
signed = by_precision(i32, i64)
unsigned = by_precision(u32, u64)


def float32_bits(x: float) -> int:
    return int(np.float32(x).view(np.int32))


def float64_bits(x: float) -> int:
    return int(np.float64(x).view(np.int64))


def float16_bits(x: float) -> int:
    """The int16 pattern of the float16 nearest to a float32."""
    return int(np.float16(x).view(np.int16))


def float32_from_bits(bits: int) -> float:
    return float(np.int32(bits).view(np.float32))


def float64_from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


def float16_from_bits(bits: int) -> float:
    """The float32 that an int16 pattern of a float16 stands for."""
    return float(np.int16(bits).view(np.float16))


to_bits = by_precision(float32_bits, float64_bits)
from_bits = by_precision(float32_from_bits, float64_from_bits)


def fma(a: float, b: float, c: float) -> float:
    """a * b + c, rounded once. A plain `a * b + c` is never fused."""
    from fractions import Fraction

    return float(Fraction(a) * Fraction(b) + Fraction(c))


def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Horner's rule with `fma`, highest power first."""
    return functools.reduce(lambda total, coefficient: fma(total, x, coefficient), coefficients)


def sqrt(x: float) -> float:
    return math.sqrt(x)


def floor(x: float) -> float:
    return float(math.floor(x))


def wide_product(factor: int, x: int) -> tuple[int, int]:
    """The halves of the product of two numbers under 2^32. `x` and the high half are uint64, the low half uint32."""
    product = u64(factor) * u64(u32(x))
    return u64(product >> 32), u32(product)


def high_product(a: int, b: int) -> int:
    """The top half of the 128-bit product of two int64 taken as unsigned."""
    return i64(u64(a) * u64(b) >> 64)


def bit_length(x: int) -> int:
    """Of an int64 taken as unsigned."""
    return u64(x).bit_length()


def select(condition: bool, if_true: T, if_false: T) -> T:
    """A conditional whose two sides are both computed. With no branch, a compiler can lift it out of a loop."""
    return if_true if condition else if_false


def minimum(a: float, b: float) -> float:
    """The smaller of two floats. `a` is not NaN, and a `b` that is counts for nothing."""
    return b if b < a else a


def maximum(a: float, b: float) -> float:
    """The larger of two floats, on the same terms."""
    return b if b > a else a


def nan_to_inf(x: float) -> float:
    return minimum(inf, x)


def running_maximum(a: float, b: float) -> float:
    """`maximum` where neither is NaN. A loop may then take its terms in any order."""
    return maximum(a, b)


def running_sum(a: float, b: float) -> float:
    """`a + b`, where a loop may keep several partial sums."""
    return a + b


def moderate_sqrt(x: float) -> float:
    """`sqrt`, only for a finite x >= 2^-100: a GPU then needs no branch for the extremes."""
    return sqrt(x)


def moderate_reciprocal(x: float) -> float:
    """`1 / x`, in float32 only for 2^-100 <= |x| <= 2^100."""
    return 1.0 / x


def may_skip(finished: bool) -> bool:
    """Whether to skip steps that can no longer change the result. A SIMD backend never does, to stay branch-free."""
    return finished


INSTRUCTIONS = (
    float16_bits,
    float32_bits,
    float64_bits,
    float16_from_bits,
    float32_from_bits,
    float64_from_bits,
    fma,
    polynomial,
    high_product,
    bit_length,
    sqrt,
    floor,
)
"""Those that every backend must replace, besides the casts."""
