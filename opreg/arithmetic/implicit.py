"""How a gamma variate moves with its shape while its quantile stays put (Figurnov, Mohamed and Mnih, 2018).

That is the shape's derivative of the distribution function, over the density. For a small variate it is a power series.
For a larger one it is an integral over the nearer tail, whose integrand has one sign, by Gauss-Legendre quadrature.
Results narrower than float64 use a fit to it instead, at a tenth of the cost.
"""

import functools
from collections.abc import Callable

from opreg.arithmetic.coefficients import SLOPE_LOGGED, SLOPE_PLAIN
from opreg.arithmetic.elementary import exp, log, log1pmx
from opreg.arithmetic.precision import single
from opreg.arithmetic.primitives import (
    f32,
    fma,
    maximum,
    may_skip,
    minimum,
    moderate_reciprocal,
    polynomial,
    real,
    select,
    sqrt,
)
from opreg.arithmetic.quadrature import mean_of
from opreg.arithmetic.unrolling import Step, in_turn
from opreg.dtypes import FLOAT64, DType

SERIES_BELOW = 6.0
# The integral stops where its integrand has fallen by this many powers of e.
FALL = 32.0
# Of log w - digamma(w) - 1 / 2w, in powers of 1 / w^2: the Bernoulli numbers B(2k) / 2k.
DIGAMMA = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
LogSlope = Callable[[float, float, float], float]
"""(shape, x, log x) -> the derivative of log x by the shape. x may have underflowed."""
Fraction = tuple[float, float, float, float]
"""A numerator and a denominator, and their derivatives by the shape."""
Tail = tuple[float, float, float, float]
"""The interval's signed length, log x - digamma(shape), shape - 1, and shape - 1 - x."""


def _add_four_reciprocals(z: float, total: float) -> float:
    """Of z to z + 3, in one division."""
    outer, inner = z * (z + 3.0), (z + 1.0) * (z + 2.0)
    return total + (z + z + 3.0) * (outer + inner) / (outer * inner)


def _log_less_digamma(shape: float, log_x: float) -> float:
    """log x - digamma(shape + 1)."""
    inverse = 1.0 / (shape + 9.0)
    shortfall = inverse * fma(inverse, polynomial(inverse * inverse, DIGAMMA), 0.5)
    return _add_four_reciprocals(shape + 5.0, _add_four_reciprocals(shape + 1.0, log_x - log(shape + 9.0) + shortfall))


def _prepend(z: float, x: float, rest: Fraction) -> Fraction:
    """1 + x / z * rest, with no division."""
    below, below_slope = z * rest[1], fma(z, rest[3], rest[1])
    return fma(x, rest[0], below), below, fma(x, rest[2], below_slope), below_slope


def _prepend_six(z: float, x: float, rest: Fraction) -> Fraction:
    rest = _prepend(z + 4.0, x, _prepend(z + 5.0, x, _prepend(z + 6.0, x, rest)))
    return _prepend(z + 1.0, x, _prepend(z + 2.0, x, _prepend(z + 3.0, x, rest)))


def _by_series(shape: float, x: float, centred: float) -> float:
    rest = _prepend_six(
        shape + 18.0, x, _prepend_six(shape + 24.0, x, _prepend_six(shape + 30.0, x, (1.0, 1.0, 0.0, 0.0)))
    )
    above, below, above_slope, below_slope = _prepend_six(
        shape, x, _prepend_six(shape + 6.0, x, _prepend_six(shape + 12.0, x, rest))
    )
    inverse = 1.0 / below
    return -inverse * fma(above, fma(-below_slope, inverse, centred), above_slope) / shape


def _integrand(tail: Tail, place: float) -> float:
    """At x (1 + v), relative to the density at x."""
    v = tail[0] * place
    bend = log1pmx(v)
    return (tail[1] + (bend + v)) * exp(fma(tail[2], bend, tail[3] * v))


@functools.cache
def _exact_log_slope() -> LogSlope:
    mean_integrand = mean_of(_integrand, 24)

    def by_quadrature(shape: float, x: float, centred: float) -> float:
        offset, bend, slope = centred + 1.0 / shape, maximum(0.0, shape - 1.0), shape - x - 1.0
        reach = 2.0 * FALL / (abs(slope) + sqrt(fma(slope, slope, 2.0 * FALL * bend)))
        length = select(offset > 0.0, reach + FALL * bend / x / x, -minimum(1.0, reach))
        return length * mean_integrand((length, offset, shape - 1.0, slope))

    def slope_at(shape: float, x: float, log_x: float) -> float:
        centred = _log_less_digamma(shape, select(x > 2.0**-100, log(x), log_x))
        small = 0.0 if may_skip(x >= SERIES_BELOW) else _by_series(shape, x, centred)
        large = 0.0 if may_skip(x < SERIES_BELOW) else by_quadrature(shape, x, centred)
        # The law is normal by then, to a part in 10^9.
        return select(shape > 2.0**30, 1.0 / sqrt(shape) / sqrt(x), select(x < SERIES_BELOW, small, large))

    return slope_at


def _horner_step(plain: tuple[float, ...], logged: tuple[float, ...]) -> Step:
    return lambda at, total: fma(total, at[0], fma(polynomial(at[1], logged), at[2], polynomial(at[1], plain)))


_correction = in_turn(list(map(_horner_step, SLOPE_PLAIN, SLOPE_LOGGED)))


@single
def _scaled_slope(inverse: float, ratio: float, log_ratio: float) -> float:
    """The slope times the shape: its limit for a large shape, and a correction in the inverse of shape + 1."""
    limit = select(ratio == 1.0, 1.0, log_ratio * moderate_reciprocal(ratio - 1.0))
    z = 4.0 * moderate_reciprocal(2.0 + ratio)
    return fma(inverse * z, _correction((fma(inverse, 2.0, -1.0), z - 1.0, log_ratio), 0.0), limit)


def fitted_log_slope(shape: float, x: float, log_x: float) -> float:
    inverse = moderate_reciprocal(shape + 1.0)
    ratio = real(f32(x * inverse))
    # Near 1 the logarithm must be of the rounded ratio, or the limit's two halves would not match.
    is_tiny = ratio < 2.0**-100
    log_ratio = log(select(is_tiny, inverse, ratio)) + select(is_tiny, maximum(-(2.0**120), log_x), 0.0)
    scaled = real(_scaled_slope(f32(inverse), f32(ratio), f32(log_ratio)))
    return scaled * moderate_reciprocal(shape)


def log_slope(dtype: DType) -> LogSlope:
    """As accurate as a result of this dtype needs."""
    return _exact_log_slope() if dtype is FLOAT64 else fitted_log_slope
