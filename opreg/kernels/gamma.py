"""The gamma distribution. Below a shape of 1 it uses Gamma(a) = Gamma(a + 1) U^(1/a), with the power in log space."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Unpack

from opreg.arithmetic.elementary import log, log_product, times_exp
from opreg.arithmetic.implicit import log_slope
from opreg.arithmetic.philox import Words
from opreg.arithmetic.primitives import moderate_reciprocal, real, select
from opreg.arithmetic.variates import marsaglia_tsang, normal_pair, shape_suits_single
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.laws import Law, single_where
from opreg.loading import register_op
from opreg.parameters import NON_NEGATIVE, POSITIVE, parameter
from opreg.samplers import Replay, Sampler
from opreg.spec import Operand


def normal_halves(words: Words) -> tuple[float, int, float, int]:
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
    gradients: ClassVar = {"alpha": "gamma_alpha_grad", "scale": "gamma_scale_grad"}
    alpha: Annotated[Operand, parameter(POSITIVE)]
    scale: Annotated[Operand, parameter(NON_NEGATIVE, default=1.0)]
    log: bool = False

    def law(self) -> Law:
        return single_where(_suits_single, _log_attempt if self.log else _attempt, self.result_dtype, normal_halves)


def boosted(shape: float, slack: float, value: float) -> tuple[float, float]:
    """An accepted attempt's standard variate, and its logarithm."""
    boost = select(shape < 1.0, slack * moderate_reciprocal(shape), 0.0)
    return times_exp(value, 1.0, boost), log(value) + boost


class _GammaReplay(Replay):
    stream = "gamma"
    alpha: Annotated[Operand, parameter(POSITIVE)]
    scale: Annotated[Operand, parameter(NON_NEGATIVE, default=1.0)]
    log: bool = False

    def replaying(self, derivative: Callable[[float, float, float, float], float]) -> Law:
        """`derivative(shape, scale, x, log x)`, of a standard variate x."""

        def attempt(half: tuple[float, int], grad: float, alpha: float, scale: float) -> tuple[bool, float]:
            slack, value = marsaglia_tsang(real(alpha), half[0], half[1])
            x, log_x = boosted(real(alpha), slack, value)
            return slack < 0.0, real(grad) * derivative(real(alpha), real(scale), x, log_x)

        return single_where(
            lambda grad, alpha, scale: _suits_single(alpha, scale), attempt, self.result_dtype, normal_halves
        )


@register_op
class GammaAlphaGrad(_GammaReplay):
    """The gradient of gamma's alpha."""

    name = "gamma_alpha_grad"

    def law(self) -> Law:
        slope = log_slope(self.result_dtype)
        if self.log:
            return self.replaying(lambda shape, scale, x, log_x: slope(shape, x, log_x))
        return self.replaying(lambda shape, scale, x, log_x: select(x > 0.0, x * slope(shape, x, log_x) * scale, 0.0))


@register_op
class GammaScaleGrad(_GammaReplay):
    """The gradient of gamma's scale."""

    name = "gamma_scale_grad"

    def law(self) -> Law:
        return self.replaying(
            (lambda shape, scale, x, log_x: 1.0 / scale) if self.log else lambda shape, scale, x, log_x: x
        )


def gamma(alpha: Array, *, scale: Array = 1.0, log: bool = False, **options: Unpack[DrawOptions]) -> Array:
    """Draw from the gamma distribution with shape `alpha` and mean `alpha * scale`.

    A value too small for the dtype rounds to 0, as most do at a tiny shape. `log=True` gives its logarithm instead.
    """
    return invoke("gamma", (alpha, scale), {"log": log, **options})
