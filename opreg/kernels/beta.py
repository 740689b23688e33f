"""The beta distribution, as X / (X + Y) of two gamma variates."""

from typing import Annotated, ClassVar, Unpack

from opreg.arithmetic.elementary import exp, log, times_exp
from opreg.arithmetic.implicit import log_slope
from opreg.arithmetic.philox import Words
from opreg.arithmetic.primitives import maximum, minimum, real, select
from opreg.arithmetic.variates import marsaglia_tsang, normal_pair, shape_suits_single
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.kernels.gamma import boosted
from opreg.laws import Law, single_where
from opreg.loading import register_op
from opreg.parameters import POSITIVE, parameter
from opreg.samplers import Replay, Sampler
from opreg.spec import Operand


def _log_boost_ratio(a: float, b: float, slack_x: float, slack_y: float) -> float:
    """log(U^(1/a) / V^(1/b)), where a shape of 1 or more has no such factor."""
    log_u, log_v = slack_x if a < 1.0 else 0.0, slack_y if b < 1.0 else 0.0
    # One division last: at tiny shapes log_u / a and log_v / b can both be infinite.
    least = minimum(a, b)
    ratio = least / maximum(a, b)
    return (log_u - log_v * ratio if a < b else log_u * ratio - log_v) / least


def _two_gammas(words: Words, a: float, b: float) -> tuple[tuple[float, float], tuple[float, float]]:
    normal_x, normal_y = normal_pair(words[0], words[1])
    return marsaglia_tsang(a, normal_x, words[2]), marsaglia_tsang(b, normal_y, words[3])


def _attempt(words: Words, alpha: float, beta: float) -> tuple[bool, float]:
    a, b = real(alpha), real(beta)
    (slack_x, x), (slack_y, y) = _two_gammas(words, a, b)
    # Only the ratio of the two boosts matters, so one variate fades by it and the other never underflows.
    log_ratio = _log_boost_ratio(a, b, slack_x, slack_y)
    x_fades, fade = log_ratio < 0.0, -abs(log_ratio)
    fading, steady = x if x_fades else y, y if x_fades else x
    faded = fading * exp(fade)
    # The smaller share keeps its precision. Halves cannot overflow, and a subnormal share is rounded only once.
    faded_less = faded < steady
    share = 0.5 * (fading if faded_less else steady) / (0.5 * faded + 0.5 * steady)
    share = select(faded_less, times_exp(share, 1.0, fade), share)
    return (slack_x < 0.0) & (slack_y < 0.0), share if faded_less == x_fades else 1.0 - share


def _suits_single(alpha: float, beta: float) -> bool:
    return shape_suits_single(alpha) & shape_suits_single(beta)


@register_op
class Beta(Sampler):
    """Beta with shapes alpha and beta."""

    name = "beta"
    gradients: ClassVar = {"alpha": "beta_alpha_grad", "beta": "beta_beta_grad"}
    alpha: Annotated[Operand, parameter(POSITIVE)]
    beta: Annotated[Operand, parameter(POSITIVE)]

    def law(self) -> Law:
        return single_where(_suits_single, _attempt, self.result_dtype)


@register_op
class BetaAlphaGrad(Replay):
    """The gradient of beta's alpha, through its gamma variate."""

    name, stream = "beta_alpha_grad", "beta"
    of_alpha: ClassVar[bool] = True
    alpha: Annotated[Operand, parameter(POSITIVE)]
    beta: Annotated[Operand, parameter(POSITIVE)]

    def law(self) -> Law:
        slope, first = log_slope(self.result_dtype), self.of_alpha

        def attempt(words: Words, grad: float, alpha: float, beta: float) -> tuple[bool, float]:
            a, b = real(alpha), real(beta)
            (slack_x, x), (slack_y, y) = _two_gammas(words, a, b)
            shape = select(first, a, b)
            own, log_own = boosted(shape, select(first, slack_x, slack_y), select(first, x, y))
            # z (1 - z) from the odds, which keeps its precision at both ends.
            odds = exp(-abs(log(x) - log(y) + _log_boost_ratio(a, b, slack_x, slack_y)))
            change = select(odds > 0.0, odds / ((1.0 + odds) * (1.0 + odds)) * slope(shape, own, log_own), 0.0)
            return (slack_x < 0.0) & (slack_y < 0.0), real(grad) * select(first, change, -change)

        return single_where(lambda grad, alpha, beta: _suits_single(alpha, beta), attempt, self.result_dtype)


@register_op
class BetaBetaGrad(BetaAlphaGrad):
    """The gradient of beta's beta."""

    name, of_alpha = "beta_beta_grad", False


def beta(alpha: Array, beta: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw from the beta distribution. Values lie in [0, 1], and round to an end when they are that near it."""
    return invoke("beta", (alpha, beta), options)
