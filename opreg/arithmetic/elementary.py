"""log, exp, sine and cosine from IEEE operations alone: no maths library gives the same bits on every device."""

from math import inf

from opreg.arithmetic.coefficients import COSINE, EXP, EXP2, LOG, SINE
from opreg.arithmetic.precision import by_precision, double, single
from opreg.arithmetic.primitives import f32, fma, from_bits, maximum, polynomial, real, signed, to_bits

FRACTION_BITS = by_precision(23, 52)
EXPONENT_BIAS = by_precision(127, 1023)
EXPONENT_FIELD = by_precision(-(2**23), -(2**52))
EXPONENT_UNIT = by_precision(2.0**23, 2.0**52)
SQRT_HALF_BITS = by_precision(0x3F3504F3, 0x3FE6A09E667F3BCD)
SMALLEST_NORMAL = by_precision(2.0**-126, 2.0**-1022)
LARGEST_POWER = by_precision(2.0**127, 2.0**1023)
LN2 = 0.6931471805599453
SCALED_LN2 = by_precision(LN2 * 2.0**-23, LN2 * 2.0**-52)
LN2_REMAINDER = by_precision(-1.904654299957768e-09, 2.3190468138462996e-17)
LOG2_E = 1.4426950408889634
# Adding this leaves a small number, rounded to an integer, in the low bits of the sum.
ROUNDER = by_precision(1.5 * 2.0**23, 1.5 * 2.0**52)
LOG_SMALLEST_NORMAL = by_precision(-87.0, -708.0)


def split(x: float) -> tuple[float, float]:
    """(n, m) with x = 2^n (1 + m) and sqrt(1/2) <= 1 + m < sqrt(2), for a positive normal x.

    n counts in units of EXPONENT_UNIT, as it lies in the bits: the scaling is free as part of SCALED_LN2.
    """
    bits = to_bits(x)
    exponent = signed(signed(bits - SQRT_HALF_BITS) & EXPONENT_FIELD)
    return real(exponent), from_bits(signed(bits - exponent)) - 1.0


def _log_mantissa(m: float) -> float:
    return fma(polynomial(m, LOG) * m, m, m)


def log(x: float) -> float:
    """The logarithm of a positive normal number."""
    n, m = split(x)
    return fma(n, SCALED_LN2, _log_mantissa(m))


def log_product(x: float, factor: float) -> float:
    """log(x * factor) for a positive normal x and any finite factor >= 0, even where the product is out of range."""
    subnormal = factor < SMALLEST_NORMAL
    n, m = split(x)
    k, f = split(factor * 2.0**64 if subnormal else factor)
    total = fma(n + k - (64.0 * EXPONENT_UNIT if subnormal else 0.0), SCALED_LN2, log((1.0 + m) * (1.0 + f)))
    return total if factor > 0.0 else -inf


@double
def _split_any(x: float) -> tuple[float, float]:
    """`split` for any positive float64, with a plain n, rounded to float32."""
    subnormal = x < SMALLEST_NORMAL
    n, m = split(x * 2.0**64 if subnormal else x)
    return f32(n * (1.0 / EXPONENT_UNIT) - (64.0 if subnormal else 0.0)), f32(m)


@single
def log_quotient(a: float, b: float) -> float:
    """log(a / b) in float32 for any two positive float64, even where the quotient is out of range."""
    (n, m), (k, f) = _split_any(a), _split_any(b)
    return fma(n - k, LN2, _log_mantissa(m) - _log_mantissa(f))


def log1p(x: float) -> float:
    """log(1 + x) for x > -1, with no cancellation near 0."""
    n, m = split(1.0 + x)
    m = x if n == 0.0 else m
    return fma(n, SCALED_LN2, _log_mantissa(m))


def log1pmx(x: float) -> float:
    """log(1 + x) - x for x > -1, with no cancellation near 0."""
    n, m = split(1.0 + x)
    m = x if n == 0.0 else m
    return fma(polynomial(m, LOG) * m, m, fma(n, SCALED_LN2, m - x))


def exp_parts(x: float) -> tuple[float, int]:
    """(f, n) with exp(x) = f 2^n and f near 1, for |x| under 10^6."""
    rounded = fma(x, LOG2_E, ROUNDER)
    n = rounded - ROUNDER
    r = fma(n, -LN2_REMAINDER, fma(n, -LN2, x))
    return fma(fma(polynomial(r, EXP), r, 1.0), r, 1.0), signed(to_bits(rounded) - to_bits(ROUNDER))


def power_of_two(n: int) -> float:
    """2^n, where that is a normal number."""
    return from_bits(signed((n + EXPONENT_BIAS) << FRACTION_BITS))


def exp(x: float) -> float:
    """exp(x) where that is finite. Results below the normal range, and NaN, give 0."""
    fraction, n = exp_parts(x)
    return fraction * power_of_two(n) if x > LOG_SMALLEST_NORMAL else 0.0


@single
def lifted_exp2(x: float, lift: int) -> float:
    """2^(x + lift) for x <= 0 and a lift from 0 to 100, to 3 parts in 10^7. Under -125, and for NaN, x is -125."""
    x = maximum(-125.0, x)
    rounder = ROUNDER + real(lift)
    rounded = x + rounder
    r = x - (rounded - rounder)
    return from_bits(signed(to_bits(fma(polynomial(r, EXP2), r, 1.0)) + signed(to_bits(rounded) << FRACTION_BITS)))


def single_rough_exp(x: float) -> float:
    """`exp` for x <= 0, where devices need only agree to rounding. A GPU has an instruction for it."""
    return exp(x)


rough_exp = by_precision(single_rough_exp, exp)


def times_exp(a: float, b: float, x: float) -> float:
    """a * b * exp(x) for x <= 0. Each factor takes half of the power of two, so that only the result underflows."""
    fraction, n = exp_parts(x)
    half = signed(n >> 1)
    product = (a * fraction * power_of_two(half)) * (b * power_of_two(signed(n - half)))
    return product if x > 2.0 * LOG_SMALLEST_NORMAL else 0.0


def sine(t: float) -> float:
    """sin(t pi/2) for |t| <= 1."""
    return t * polynomial(t * t, SINE)


def cosine(t: float) -> float:
    """cos(t pi/2) for |t| <= 1."""
    z = t * t
    return fma(polynomial(z, COSINE), z, 1.0)
