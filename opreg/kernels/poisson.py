"""The Poisson distribution: inversion under a rate of 10, and Hörmann's transformed rejection from there up."""

from typing import Annotated, Unpack

from opreg.arithmetic.counts import (
    HAT_CENTRE,
    LARGEST_MEAN,
    SMALL_MEAN,
    beyond_reach,
    invert,
    log_weight,
    propose,
    spread_of,
    under_hat,
)
from opreg.arithmetic.philox import Words, two_words_each
from opreg.arithmetic.precision import DOUBLE, SINGLE
from opreg.arithmetic.primitives import f32, floor, i64, real, signed
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.laws import Law, Regime
from opreg.loading import register_op
from opreg.parameters import parameter
from opreg.samplers import CountSampler
from opreg.spec import Domain, Operand

RATE = Domain(lambda rate: (rate >= 0.0) & (rate <= LARGEST_MEAN), "from 0 to 2^62")
# Under this, float32 proposes each count's share to about one part in 10^5, which 10^11 draws would not show.
WIDE_RATE = 4096.0


def _one_word_each(words: Words) -> tuple[int, int, int, int]:
    return words[0], words[0], words[1], words[1]


def by_inversion(words: Words, rate: float) -> tuple[bool, int]:
    return invert(words[0], -rate, 1.0, rate, 0.0)


def by_rejection(words: Words, rate: float) -> tuple[bool, int]:
    # The count is a whole base plus a step, so that it is exact where float64 has no odd numbers.
    mean = real(rate)
    base, spread = floor(mean), spread_of(mean)
    fraction = mean - base
    step, margin = propose(words[0], spread, fraction + HAT_CENTRE)
    log_mass = log_weight(f32(base + step + 0.5), f32(step + 0.5 - fraction))
    return (step >= -base) & under_hat(words[1], spread, margin, log_mass), i64(signed(signed(base) + signed(step)))


@register_op
class Poisson(CountSampler):
    """Poisson counts with this mean."""

    name = "poisson"
    rate: Annotated[Operand, parameter(RATE)]

    def law(self) -> Law:
        return (
            Regime(by_inversion, DOUBLE, lambda rate: rate < SMALL_MEAN, _one_word_each),
            Regime(by_rejection, SINGLE, lambda rate: rate < WIDE_RATE, two_words_each),
            Regime(by_rejection, DOUBLE, None, two_words_each),
        )

    def largest_count(self, *numbers: float) -> float:
        return beyond_reach(numbers[0])


def poisson(rate: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw Poisson counts, int64 by default, for rates from 0 to 2^62."""
    return invoke("poisson", (rate,), options)
