"""Common functions of any float64: zeros, subnormals, infinities and NaN included. None has a branch."""

from math import inf, nan

from opreg.arithmetic.coefficients import EXP
from opreg.arithmetic.elementary import (
    EXPONENT_UNIT,
    LN2,
    LN2_REMAINDER,
    LOG2_E,
    ROUNDER,
    SMALLEST_NORMAL,
    cosine,
    power_of_two,
    sine,
    split,
)
from opreg.arithmetic.elementary import log as normal_log
from opreg.arithmetic.elementary import log1p as finite_log1p
from opreg.arithmetic.primitives import floor, fma, from_bits, i64, maximum, minimum, polynomial, select, to_bits

SIGN = -(2**63)
# (2 atanh(s) - 2 s) / s^3 in s^2
ATANH = tuple(2 / k for k in range(25, 1, -2))
# Each of these is a sum of ever smaller parts.
HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
PER_LOG_2 = (LOG2_E, 2.0355273740931033e-17)
PER_LOG_10 = (0.4342944819032518, 1.098319650216765e-17)
TWO_OVER_PI = 0.6366197723675814
LARGEST_ANGLE = 2.0**50
ALL_WHOLE = 2.0**52


def negative(x: float) -> float:
    return from_bits(to_bits(x) ^ SIGN)


def with_sign_of(x: float, size: float) -> float:
    return from_bits(to_bits(abs(size)) | (to_bits(x) & SIGN))


def ceil(x: float) -> float:
    return negative(floor(negative(x)))


def nearest(x: float) -> float:
    """Ties go to even."""
    return select(abs(x) < ALL_WHOLE, with_sign_of(x, (abs(x) + ALL_WHOLE) - ALL_WHOLE), x)


def truncate(x: float) -> int:
    """What int64 cannot hold, NaN included, gives its lowest value."""
    return i64(select(abs(x) < 2.0**63, x, -(2.0**63)))


def smaller(a: float, b: float) -> float:
    """NaN if either is."""
    return select((b < a) | (b != b), b, a)


def larger(a: float, b: float) -> float:
    return select((b > a) | (b != b), b, a)


def _divide(a: float, b: float) -> tuple[float, float]:
    quotient = floor(a / b)
    rest = select(quotient == 0.0, a, fma(-quotient, b, a))
    rounded_up = ((rest < 0.0) & (b > 0.0)) | ((rest > 0.0) & (b < 0.0))
    return select(rounded_up, quotient - 1.0, quotient), select(rounded_up, rest + b, rest)


def floor_divide(a: float, b: float) -> float:
    return _divide(a, b)[0]


def remainder(a: float, b: float) -> float:
    """With the sign of b. NaN where the quotient is past 2^53, and so is not known to the unit."""
    return select(abs(a / b) <= 2.0 * ALL_WHOLE, with_sign_of(b, _divide(a, b)[1]), nan)


def _split_any(x: float) -> tuple[float, float]:
    """`split` for subnormals too, with a plain n."""
    subnormal = x < SMALLEST_NORMAL
    n, m = split(select(subnormal, x * 2.0**64, x))
    return n * (1.0 / EXPONENT_UNIT) - select(subnormal, 64.0, 0.0), m


def _at_the_ends(x: float, logarithm: float) -> float:
    """`logarithm` where x is positive and finite, and elsewhere what any logarithm of x is."""
    return select(x > 0.0, select(x < inf, logarithm, inf), select(x == 0.0, -inf, nan))


def log(x: float) -> float:
    n, m = _split_any(x)
    return _at_the_ends(x, fma(n, LN2, normal_log(1.0 + m)))


def log1p(x: float) -> float:
    return select(x == 0.0, x, _at_the_ends(1.0 + x, finite_log1p(x)))


def _long_log(x: float) -> tuple[float, float]:
    """Two parts whose sum is the logarithm of a positive finite x, to about 60 bits."""
    n, m = _split_any(x)
    divisor = 2.0 + m
    inverse = 1.0 / divisor
    s = m * inverse
    s_error = (fma(-s, divisor, m) - s * ((2.0 - divisor) + m)) * inverse
    tail = fma(s * (s * s), polynomial(s * s, ATANH), 2.0 * fma(s_error, s * s, s_error))
    scale = n * LN2
    head = scale + 2.0 * s
    rest = ((scale - head) + 2.0 * s) + (fma(n, LN2_REMAINDER, fma(n, LN2, -scale)) + tail)
    return head + rest, (head - (head + rest)) + rest


def _log_times(x: float, factor: float, factor_error: float) -> float:
    high, low = _long_log(x)
    return _at_the_ends(x, fma(high, factor, fma(low, factor, high * factor_error)))


def log2(x: float) -> float:
    return _log_times(x, PER_LOG_2[0], PER_LOG_2[1])


def log10(x: float) -> float:
    return _log_times(x, PER_LOG_10[0], PER_LOG_10[1])


def _reduce(x: float, low: float) -> tuple[float, float, float]:
    """(n + ROUNDER, r, tail) with exp(x + low) = 2^n (1 + r + tail), for a tiny `low`."""
    rounded = fma(x, LOG2_E, ROUNDER)
    r, error = fma(rounded - ROUNDER, -LN2, x), fma(rounded - ROUNDER, -LN2_REMAINDER, low)
    return rounded, r, fma(polynomial(r + error, EXP) * (r + error), r + error, error)


def _long_exp(x: float, low: float) -> float:
    rounded, r, tail = _reduce(minimum(710.0, maximum(-750.0, x)), low)
    n, head = to_bits(rounded) - to_bits(ROUNDER), 1.0 + r
    # In two halves, so that only the result can overflow or underflow.
    result = (head + (((1.0 - head) + r) + tail)) * power_of_two(n >> 1) * power_of_two(n - (n >> 1))
    return select(x == x, result, x)


def exp(x: float) -> float:
    return _long_exp(x, 0.0)


def expm1(x: float) -> float:
    rounded, r, tail = _reduce(minimum(710.0, maximum(-40.0, x)), 0.0)
    half = power_of_two(to_bits(rounded) - to_bits(ROUNDER) - 1)
    return select(abs(x) > 2.0**-60, 2.0 * fma(half, tail, fma(half, r, half - 0.5)), x)


def tanh(x: float) -> float:
    excess = expm1(smaller(2.0 * abs(x), 40.0))
    return with_sign_of(x, excess / (excess + 2.0))


def sigmoid(x: float) -> float:
    odds = exp(-abs(x))
    return select(x > 0.0, 1.0, odds) / (1.0 + odds)


def power(x: float, y: float) -> float:
    """With C's special cases."""
    high, low = _long_log(abs(x))
    product = y * _at_the_ends(abs(x), high)
    size = _long_exp(product, select(abs(product) < 750.0, fma(y, low, fma(y, high, -product)), 0.0))
    whole = floor(y) == y
    result = select(whole & (floor(0.5 * y) != 0.5 * y), with_sign_of(x, size), size)
    result = select(whole | (x >= 0.0) | (x == -inf), result, nan)
    is_one = (y == 0.0) | (x == 1.0) | ((x == -1.0) & (abs(y) == inf))
    return select(is_one, 1.0, select(y == 2.0, x * x, result))


def _sine_from(x: float, quarters: int) -> float:
    """sin(x + quarters pi / 2). NaN past LARGEST_ANGLE, where neighbouring values of x are a quarter apart."""
    known = abs(x) <= LARGEST_ANGLE
    angle = select(known, x, 0.0)
    rounded = fma(angle, TWO_OVER_PI, ROUNDER)
    n, quadrant = rounded - ROUNDER, to_bits(rounded) + quarters
    t = fma(n, -HALF_PI[2], fma(n, -HALF_PI[1], fma(n, -HALF_PI[0], angle))) * TWO_OVER_PI
    size = select(quadrant & 1 == 0, sine(t), cosine(t))
    return select(known, select(quadrant & 2 == 0, size, negative(size)), nan)


def sin(x: float) -> float:
    return select(abs(x) < 2.0**-30, x, _sine_from(x, 0))


def cos(x: float) -> float:
    return _sine_from(x, 1)
