"""The Bernoulli distribution."""

from typing import Annotated, Self, Unpack

from opreg.arithmetic.philox import Words, two_words_each
from opreg.arithmetic.precision import SINGLE, double
from opreg.arithmetic.primitives import f64, select
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import BOOL, NUMBERS, DType
from opreg.laws import Law, Regime
from opreg.loading import register_op
from opreg.parameters import PROBABILITY, parameter
from opreg.samplers import CountSampler
from opreg.spec import Operand


@double
def _attempt(words: Words, prob: float) -> tuple[bool, int]:
    # Whether a 64-bit fraction is under prob. The difference is exact wherever the second word could matter.
    return True, select(f64(words[1]) * 2.0**-32 < prob * 2.0**32 - f64(words[0]), 1, 0)


@register_op
class Bernoulli(CountSampler):
    """True with this probability."""

    name = "bernoulli"
    kernel_dtypes = (BOOL, *NUMBERS)
    prob: Annotated[Operand, parameter(PROBABILITY)]

    def law(self) -> Law:
        return (Regime(_attempt, SINGLE, None, two_words_each),)

    def largest_count(self, *numbers: float) -> float:
        return 1

    def default_dtype(self) -> DType:
        return BOOL

    def narrow(self) -> Self:
        return self


def bernoulli(prob: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw True with probability `prob`, which is resolved to 2^-64. A `dtype` other than bool gives 0 and 1."""
    return invoke("bernoulli", (prob,), options)
