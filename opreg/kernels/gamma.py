"""The gamma distribution. Below a shape of 1 it uses Gamma(a) = Gamma(a + 1) U^(1/a), with the power in log space."""

from typing import Annotated, Unpack

from opreg.arithmetic.elementary import log, log_product, times_exp
from opreg.arithmetic.philox import Words
from opreg.arithmetic.primitives import real
from opreg.arithmetic.variates import marsaglia_tsang, positive_unit, shape_suits_single, standard_normal
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.laws import Law, single_where
from opreg.loading import register_op
from opreg.samplers import NON_NEGATIVE, POSITIVE, Sampler, parameter
from opreg.spec import Operand


def _attempt(words: Words, alpha: float, scale: float) -> tuple[bool, float]:
    shape = real(alpha)
    accepted, value = marsaglia_tsang(shape, standard_normal(words[0], words[1]), words[2])
    if shape < 1.0:
        return accepted, times_exp(value, real(scale), log(positive_unit(words[3])) / shape)
    return accepted, value * real(scale)


def _log_attempt(words: Words, alpha: float, scale: float) -> tuple[bool, float]:
    shape = real(alpha)
    accepted, value = marsaglia_tsang(shape, standard_normal(words[0], words[1]), words[2])
    logarithm = log_product(value, real(scale))
    return accepted, logarithm + log(positive_unit(words[3])) / shape if shape < 1.0 else logarithm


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
        return single_where(_suits_single, _log_attempt if self.log else _attempt, self.result_dtype)


def gamma(alpha: Array, *, scale: Array = 1.0, log: bool = False, **options: Unpack[DrawOptions]) -> Array:
    """Draw from the gamma distribution with shape `alpha` and mean `alpha * scale`.

    A value too small for the dtype rounds to 0, as most do at a tiny shape. `log=True` gives its logarithm instead.
    """
    return invoke("gamma", (alpha, scale), {"log": log, **options})
