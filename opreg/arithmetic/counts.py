"""What the Poisson and binomial samplers share: inversion for a small mean, transformed rejection for a large one."""

from collections.abc import Callable

from opreg.arithmetic.coefficients import STIRLING
from opreg.arithmetic.elementary import exp, log1pmx
from opreg.arithmetic.precision import double, single
from opreg.arithmetic.primitives import (
    f32,
    float64_bits,
    floor,
    fma,
    i32,
    i64,
    maximum,
    may_skip,
    moderate_reciprocal,
    moderate_sqrt,
    polynomial,
    real,
    u32,
)
from opreg.arithmetic.variates import positive_unit, signed_unit, unit

SMALL_MEAN = 10.0
LARGEST_MEAN = 2.0**62
HAT_CENTRE = 0.445
# With a mean under 10, larger counts have a chance under 2^-53, which the uniform does not resolve.
SEARCH_STEPS = 48
STIRLING_AT_HALF = 0.07236494292470008

Search = tuple[int, float, float, float, float]
"""(count so far, k, k! (u - cdf(k)), k! pmf(k), trials left). The factorial saves a division at every step."""
Step = Callable[[Search, float, float], Search]


def _step(search: Search, odds: float, shrink: float) -> Search:
    count, k, excess, mass, trials = search
    mass *= trials * odds
    # The sign bit, spread out, cancels the 1 once the search has passed its count.
    count += 1 + (float64_bits(excess) >> 63)
    return count, k + 1.0, fma(excess, k + 1.0, -mass), mass, trials - shrink


def _four_steps(search: Search, odds: float, shrink: float) -> Search:
    return _step(_step(_step(_step(search, odds, shrink), odds, shrink), odds, shrink), odds, shrink)


def _chain(first: Step, length: float, second: Step) -> Step:
    # A loop in an attempt would stop the CPU from vectorising across elements, so the steps are composed instead.
    def both(search: Search, odds: float, shrink: float) -> Search:
        count, _, excess, mass, trials = first(search, odds, shrink)
        # k is known here. Saying so spares a sum at each step after a skip.
        halfway = count, search[1] + length, excess, mass, trials
        return halfway if may_skip(excess < 0.0) else second(halfway, odds, shrink)

    return both


_eight_steps = _chain(_four_steps, 4.0, _four_steps)
_sixteen_steps = _chain(_eight_steps, 8.0, _eight_steps)
_all_steps = _chain(_sixteen_steps, 16.0, _chain(_sixteen_steps, 16.0, _sixteen_steps))


@double
def invert(word: int, log_zero_chance: float, trials: float, odds: float, shrink: float) -> tuple[bool, int]:
    """Search the law with pmf(k + 1) / pmf(k) = (trials - k shrink) odds / (k + 1) upwards from 0."""
    mass = exp(log_zero_chance)
    count = _all_steps((i64(0), 0.0, unit(word) - mass, mass, trials), odds, shrink)[0]
    return i32(count) < SEARCH_STEPS, i64(i32(count))


@single
def spread_of(variance: float) -> float:
    return moderate_sqrt(f32(variance))


@single
def hat(spread: float) -> tuple[float, float, float]:
    """(a, b, height) of the hat over a law with this standard deviation and a mean of 10 or more.

    a and b are Hörmann's (1993) for the Poisson law. The height is ours, and covers the binomial law as well.
    """
    b = fma(2.53, spread, 0.931)
    return fma(0.02483, b, -0.059), b, fma(2.8185, spread, 1.62)


def propose(word: int, spread: float, centre: float) -> tuple[float, float]:
    """A whole step drawn from the hat, and the uniform's distance from its nearer end.

    A wide law needs float64 here, to reach every integer evenly.
    """
    a, b, _ = hat(spread)
    u = 0.5 * signed_unit(word)
    # The floor keeps the step within a signed word. It only moves steps so far out that they are never accepted.
    margin = maximum(0.5 - abs(u), 2.0**-26)
    return floor(fma(fma(real(a + a), moderate_reciprocal(margin), real(b)), u, centre)), f32(margin)


@single
def log_weight(half_up: float, deviation: float) -> float:
    """log(sqrt(2 pi mean) pmf(k)) of the Poisson law, from half_up = k + 1/2 and deviation = half_up - mean.

    No large terms cancel, so float32 is enough at any mean.
    """
    inverse = moderate_reciprocal(half_up)
    stirling = inverse * polynomial(inverse * inverse, STIRLING) if half_up > 1.0 else STIRLING_AT_HALF
    return fma(half_up, log1pmx(maximum(-deviation * inverse, -0.999)), stirling)


@single
def under_hat(word: int, spread: float, margin: float, log_mass: float) -> bool:
    """The acceptance test v height / (a / margin^2 + b) < mass, where mass is a `log_weight`'s exponential."""
    a, b, height = hat(spread)
    square = margin * margin
    return positive_unit(u32(word)) * height * square < exp(log_mass) * fma(b, square, a)


def beyond_reach(mean: float) -> float:
    """A count that a Poisson or binomial law with this mean exceeds with a chance under 10^-30."""
    return float(mean + 12 * mean**0.5 + 60)
