"""The binomial distribution. It counts the rarer outcome: by inversion under a mean of 10, else by rejection."""

from typing import Annotated, Unpack

from opreg.arithmetic.counts import (
    HAT_CENTRE,
    SMALL_MEAN,
    beyond_reach,
    invert,
    log_weight,
    propose,
    spread_of,
    under_hat,
)
from opreg.arithmetic.elementary import log1pmx
from opreg.arithmetic.philox import Words
from opreg.arithmetic.precision import DOUBLE
from opreg.arithmetic.primitives import f32, f64, floor, fma, i64, minimum
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.laws import Law, Regime
from opreg.loading import register_op
from opreg.parameters import PROBABILITY, parameter
from opreg.samplers import CountSampler
from opreg.spec import Domain, Operand

COUNT = Domain(lambda count: (count >= 0) & (count <= 2**62), "a whole number from 0 to 2^62")
# How far the hat's centre moves with the chance, as the law grows symmetric.
HAT_DRIFT = 0.11


def _rarer(prob: float) -> float:
    return minimum(prob, 1.0 - prob)


def has_small_mean(count: int, prob: float) -> bool:
    return f64(count) * _rarer(prob) < SMALL_MEAN


def _successes(rarer_count: int, count: int, prob: float) -> int:
    return count - rarer_count if prob > 0.5 else rarer_count


def by_inversion(words: Words, count: int, prob: float) -> tuple[bool, int]:
    n, p = f64(count), _rarer(prob)
    accepted, k = invert(words[0], n * (log1pmx(-p) - p), n, p / (1.0 - p), 1.0)
    return accepted, _successes(k, count, prob)


def by_rejection(words: Words, count: int, prob: float) -> tuple[bool, int]:
    n, p = f64(count), _rarer(prob)
    base = floor(n * p)
    # The rest of the mean, with what rounding took from the product, and from a count above 2^53.
    fraction = fma(f64(count - i64(n)), p, fma(n, p, -base))
    spread = spread_of((n + 1.0) * p * (1.0 - p))
    step, margin = propose(words[0], spread, fraction + fma(p, HAT_DRIFT, HAT_CENTRE))
    k = base + step
    # The mass is, up to a constant, the product of Poisson masses with the means (n + 1) p and (n + 1) (1 - p).
    deviation = f32(step + 0.5 - fraction - p)
    log_mass = log_weight(f32(k + 0.5), deviation) + log_weight(f32(n - k + 0.5), -deviation)
    accepted = (k >= 0.0) & (k <= n) & under_hat(words[1], spread, margin, log_mass)
    return accepted, _successes(i64(base) + i64(step), count, prob)


@register_op
class Binomial(CountSampler):
    """Successes in count trials."""

    name = "binomial"
    count: Annotated[Operand, parameter(COUNT, whole=True)]
    prob: Annotated[Operand, parameter(PROBABILITY)]

    def law(self) -> Law:
        return Regime(by_inversion, DOUBLE, has_small_mean), Regime(by_rejection, DOUBLE)

    def largest_count(self, *numbers: float) -> float:
        count, prob = numbers
        return min(count, beyond_reach(count * prob))


def binomial(count: Array, prob: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw the number of successes in `count` trials, int64 by default. `count` is whole, and at most 2^62."""
    return invoke("binomial", (count, prob), options)
