"""The gamma distribution. Below a shape of 1 it uses Gamma(a) = Gamma(a + 1) U^(1/a), with the power in log space."""

from typing import Annotated, Unpack

from opreg.arithmetic.elementary import log_product, times_exp
from opreg.arithmetic.philox import Words
from opreg.arithmetic.primitives import moderate_reciprocal, real
from opreg.arithmetic.variates import marsaglia_tsang, normal_pair, shape_suits_single
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.laws import Law, single_where
from opreg.loading import register_op
from opreg.parameters import NON_NEGATIVE, POSITIVE, parameter
from opreg.samplers import Sampler
from opreg.spec import Operand


def _halves(words: Words) -> tuple[float, int, float, int]:
    # A Philox block and a Box-Muller transform are most of an attempt's cost, and are enough for two.
    even, odd = normal_pair(words[0], words[1])
    return even, words[2], odd, words[3]


def _attempt(half: tuple[float, int], alpha: float, scale: float) -> tuple[bool, float]:
    shape = real(alpha)
    slack, value = marsaglia_tsang(shape, half[0], half[1])
    if shape < 1.0:
        return slack < 0.0, times_exp(value, real(scale), slack * moderate_reciprocal(shape))
    return slack < 0.0, value * real(scale)


def _log_attempt(half: tuple[float, int], alpha: float, scale: float) -> tuple[bool, float]:
    shape = real(alpha)
    slack, value = marsaglia_tsang(shape, half[0], half[1])
    logarithm = log_product(value, real(scale))
    return slack < 0.0, logarithm + slack / shape if shape < 1.0 else logarithm


def _suits_single(alpha: float, scale: float) -> bool:
    return shape_suits_single(alpha) & (scale >= 2.0**-90) & (scale <= 2.0**90)


@register_op
class Gamma(Sampler):
    """Gamma with shape alpha, or its logarithm."""

    name = "gamma"
    positional = ("alpha",)
    alpha: Annotated[Operand, parameter(POSITIVE)]
    scale: Annotated[Operand, parameter(NON_NEGATIVE, default=1.0)]
    log: bool = False

    def law(self) -> Law:
        return single_where(_suits_single, _log_attempt if self.log else _attempt, self.result_dtype, _halves)


def gamma(alpha: Array, *, scale: Array = 1.0, log: bool = False, **options: Unpack[DrawOptions]) -> Array:
    """Draw from the gamma distribution with shape `alpha` and mean `alpha * scale`.

    A value too small for the dtype rounds to 0, as most do at a tiny shape. `log=True` gives its logarithm instead.
    """
    return invoke("gamma", (alpha, scale), {"log": log, **options})
