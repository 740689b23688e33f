"""The standard normal distribution function and its inverse, in float32, each precise into its tail."""

from opreg.arithmetic.coefficients import FAR_QUANTILE, NEAR_QUANTILE, NORMAL_TAIL
from opreg.arithmetic.elementary import exp, log
from opreg.arithmetic.precision import single
from opreg.arithmetic.primitives import fma, may_skip, minimum, moderate_reciprocal, moderate_sqrt, polynomial, select


@single
def tail_beyond(z: float) -> float:
    """The chance of a value past z, on its own side of 0."""
    distance = minimum(16.0, abs(z))
    y = minimum(0.7, distance * moderate_reciprocal(distance + 4.0))
    return 0.5 * exp(-0.5 * distance * distance) * fma(polynomial(y, NORMAL_TAIL), y, 1.0)


@single
def quantile(below: float, above: float, difference: float) -> float:
    """From the chances on each side, down to 10^-18, and the first less the second. The form is Giles's (2011)."""
    w = -log(4.0 * below * above)
    is_near = w < 6.25
    far = 0.0 if may_skip(is_near) else polynomial(moderate_sqrt(w) - 4.5, FAR_QUANTILE)
    return difference * select(is_near, polynomial(w, NEAR_QUANTILE), far)
