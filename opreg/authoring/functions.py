"""The elementary functions for any argument. opreg's own samplers know theirs, and use quicker, partial ones."""

from math import inf, nan

from opreg.arithmetic.elementary import exp_parts, log_product, power_of_two
from opreg.arithmetic.elementary import log1p as finite_log1p
from opreg.arithmetic.precision import by_precision
from opreg.arithmetic.primitives import fma as fused
from opreg.arithmetic.primitives import maximum, minimum, real, select, signed
from opreg.arithmetic.primitives import sqrt as root

# Past this, exp has overflowed or underflowed, and half of its power of two is still a normal number.
_EXP_REACH = by_precision(150.0, 1200.0)


def fma(a: float, b: float, c: float) -> float:
    """a * b + c, rounded once."""
    return fused(real(a), real(b), real(c))


def sqrt(x: float) -> float:
    # The NaN that a processor makes has its own sign.
    return select(real(x) >= 0.0, root(real(x)), nan)


def _with_ends(x: float, logarithm: float) -> float:
    return select(x > 0.0, select(x < inf, logarithm, inf), select(x == 0.0, -inf, nan))


def log(x: float) -> float:
    return _with_ends(real(x), log_product(1.0, real(x)))


def log1p(x: float) -> float:
    """log(1 + x), with no cancellation near 0."""
    return _with_ends(1.0 + real(x), finite_log1p(real(x)))


def exp(x: float) -> float:
    fraction, n = exp_parts(minimum(_EXP_REACH, maximum(-_EXP_REACH, real(x))))
    half = signed(n >> 1)
    value = fraction * power_of_two(half) * power_of_two(signed(n - half))
    return select(x == x, value, nan)
