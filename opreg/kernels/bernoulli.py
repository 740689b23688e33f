"""The Bernoulli distribution."""

from typing import Annotated, Self, Unpack

from opreg.arithmetic.philox import Words
from opreg.arithmetic.precision import DOUBLE, double
from opreg.arithmetic.primitives import f64, floor, select, u32
from opreg.arithmetic.variates import unit
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import BOOL, NUMBERS, DType
from opreg.laws import Hopeful, Law, Regime
from opreg.loading import register_op
from opreg.parameters import PROBABILITY, parameter
from opreg.samplers import CountSampler
from opreg.spec import Operand


@double
def _opening(word: int, prob: float) -> tuple[bool, int]:
    # The word starts a long fraction. It settles whether that is under prob, unless prob starts the same way.
    lead = prob * 2.0**32 - f64(u32(word))
    return (lead >= 1.0) | (lead <= 0.0), select(lead > 0.0, 1, 0)


def _break_tie(words: Words, prob: float) -> tuple[bool, int]:
    return True, select(unit(words[0]) < prob * 2.0**32 - floor(prob * 2.0**32), 1, 0)


@register_op
class Bernoulli(CountSampler):
    """True with this probability."""

    name = "bernoulli"
    kernel_dtypes = (BOOL, *NUMBERS)
    prob: Annotated[Operand, parameter(PROBABILITY)]

    def law(self) -> Law:
        return Hopeful(_opening, (Regime(_break_tie, DOUBLE),))

    def largest_count(self, *numbers: float) -> float:
        return 1

    def default_dtype(self) -> DType:
        return BOOL

    def narrow(self) -> Self:
        return self


def bernoulli(prob: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw True with probability `prob`, which is resolved to 2^-85. A `dtype` other than bool gives 0 and 1."""
    return invoke("bernoulli", (prob,), options)
