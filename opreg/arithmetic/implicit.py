"""How a gamma variate moves with its shape while its quantile stays put (Figurnov, Mohamed and Mnih, 2018).

That is the shape's derivative of the distribution function, over the density. For a small variate it is a power series.
For a larger one it is an integral over the nearer tail, whose integrand has one sign, by Gauss-Legendre quadrature.
"""

import functools
from collections.abc import Callable

from opreg.arithmetic.elementary import exp, log, log1pmx
from opreg.arithmetic.precision import by_precision, double
from opreg.arithmetic.primitives import f64, fma, maximum, may_skip, minimum, polynomial, real, select, sqrt
from opreg.arithmetic.quadrature import mean_of

SERIES_BELOW = 6.0
# The integral stops where its integrand has fallen by this many powers of e.
FALL = by_precision(17.0, 32.0)
# Of log w - digamma(w) - 1 / 2w, in powers of 1 / w^2: the Bernoulli numbers B(2k) / 2k.
DIGAMMA = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
Fraction = tuple[float, float, float, float]
"""A numerator and a denominator, and their derivatives by the shape."""
Tail = tuple[float, float, float, float]
"""The interval's signed length, log x - digamma(shape), shape - 1, and shape - 1 - x."""


def _add_four_reciprocals(z: float, total: float) -> float:
    """Of z to z + 3, in one division."""
    outer, inner = z * (z + 3.0), (z + 1.0) * (z + 2.0)
    return total + (z + z + 3.0) * (outer + inner) / (outer * inner)


@double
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


@double
def _by_series(shape: float, x: float, centred: float) -> float:
    """Always in float64: at a tiny shape its two terms cancel, for just the variates that carry the expectation."""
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


@double
def _centred(shape: float, x: float, log_x: float) -> float:
    # At a large shape the logarithm must match x to more than float32's precision.
    return _log_less_digamma(shape, select(x > 2.0**-100, log(x), log_x))


@functools.cache
def log_slope() -> Callable[[float, float, float], float]:
    """(shape, x, log x) -> the derivative of log x by the shape. x may have underflowed."""
    mean_integrand = by_precision(mean_of(_integrand, 12), mean_of(_integrand, 24))

    def by_quadrature(shape: float, x: float, centred: float) -> float:
        offset, bend, slope = centred + 1.0 / shape, maximum(0.0, shape - 1.0), shape - x - 1.0
        reach = 2.0 * FALL / (abs(slope) + sqrt(fma(slope, slope, 2.0 * FALL * bend)))
        length = select(offset > 0.0, reach + FALL * bend / x / x, -minimum(1.0, reach))
        return length * mean_integrand((length, offset, shape - 1.0, slope))

    def slope_at(shape: float, x: float, log_x: float) -> float:
        centred = _centred(f64(shape), f64(x), f64(log_x))
        small = 0.0 if may_skip(x >= SERIES_BELOW) else real(_by_series(f64(shape), f64(x), centred))
        large = 0.0 if may_skip(x < SERIES_BELOW) else by_quadrature(shape, x, real(centred))
        # The law is normal by then, to a part in 10^9.
        return select(shape > 2.0**30, 1.0 / sqrt(shape) / sqrt(x), select(x < SERIES_BELOW, small, large))

    return slope_at
