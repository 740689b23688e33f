"""Gumbel-softmax (Jang, Gu and Poole, 2017; Maddison, Mnih and Teh, 2017) and its gradient.

The noise is added to each logit's distance from the row's largest, so a common offset cannot round it away. The
gradient draws the same noise again, and so nothing but the logits has to be kept for it.
"""

from dataclasses import replace
from math import inf, nan
from typing import Annotated, ClassVar, Self, Unpack

from opreg.arithmetic.elementary import LARGEST_POWER, SMALLEST_NORMAL, log, rough_exp
from opreg.arithmetic.primitives import i32, maximum, minimum, real, select
from opreg.arithmetic.variates import gumbel
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import FLOAT64
from opreg.kernels.softmax import FIND_LARGEST, share_of_one, where_present
from opreg.loading import register_op
from opreg.parameters import POSITIVE, parameter
from opreg.rows import RowDraw, without
from opreg.softmaxes import EXTRA, PEAK, REFERENCE, SCALE, TOTAL, Element, RowLaw, SoftmaxLike, Sweep, Total, Totals
from opreg.spec import Input, Operand, Output
from opreg.tensor import Shape

_NOWHERE = -(2**31)


def coldness(temperature: float) -> float:
    """1 / temperature, kept finite so that the highest score still has a weight of 1."""
    return minimum(LARGEST_POWER, 1.0 / real(temperature))


def _perturb(element: Element, row: Totals) -> tuple[float, float]:
    score = maximum(-inf, real(element[0] - row[REFERENCE]) + element[2])
    return score, score


def _weight(score: float, row: Totals) -> float:
    return rough_exp((score - row[PEAK]) * row[SCALE])


def _weigh(element: Element, row: Totals) -> tuple[float, float]:
    weight = _weight(element[0], row)
    return weight, weight


def _unless_spoilt(value: float, row: Totals) -> float:
    # The scale is NaN for a temperature outside the domain.
    return select((row[REFERENCE] < inf) & (row[SCALE] >= 0.0), value, nan)


def _one_hot(element: Element, row: Totals) -> float:
    present = select(row[REFERENCE] > -inf, 1.0, 0.0)
    return select(element[3] == i32(-row[EXTRA]), _unless_spoilt(present, row), _unless_spoilt(0.0, row))


def _gradient(element: Element, row: Totals) -> float:
    share = share_of_one(row)
    return _unless_spoilt(where_present(element[0] * share, element[1] - row[EXTRA] * share) * row[SCALE], row)


def _temperature_term(element: Element, row: Totals) -> float:
    # A weight's logarithm is its score's distance from the peak, over the temperature.
    return -_gradient(element, row) * log(maximum(SMALLEST_NORMAL, element[0]))


_SCORE = (
    replace(FIND_LARGEST, settles=True),
    Sweep(_perturb, Total.LARGEST, PEAK, lambda piece, row: piece[PEAK], noisy=True),
)
_WEIGH = Sweep(_weigh, Total.SUM, TOTAL, lambda piece, row: piece[TOTAL] * _weight(piece[PEAK], row))
_FIND_FIRST = Sweep(
    lambda element, row: (element[0], select(element[0] == row[PEAK], i32(-element[3]), i32(_NOWHERE))),
    Total.LARGEST_INDEX,
    EXTRA,
    lambda piece, row: select(piece[PEAK] == row[PEAK], piece[EXTRA], i32(_NOWHERE)),
)
_PROJECT = Sweep(
    lambda element, row: (element[0], where_present(element[0], element[1])),
    Total.SUM,
    EXTRA,
    lambda piece, row: where_present(_weight(piece[PEAK], row), piece[EXTRA]),
)
_SOFT = RowLaw(
    (*_SCORE, _WEIGH), lambda element, row: element[0] * _unless_spoilt(share_of_one(row), row), -inf, gumbel, coldness
)
_HARD = replace(_SOFT, sweeps=(*_SCORE, _FIND_FIRST), result=_one_hot)
_GRADIENT = replace(_SOFT, sweeps=(*_SCORE, _WEIGH, _PROJECT), result=_gradient)
_TEMPERATURE_TERMS = replace(_GRADIENT, result=_temperature_term)


class _Perturbed(SoftmaxLike, RowDraw):
    stream = "gumbel_softmax"

    @property
    def positions_per_row(self) -> int:
        return -(-self.width // (2 if self.result_dtype is FLOAT64 else 4))

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        fits = out is not None and len(out.shape) >= len(self.source.shape)
        return (
            super().adapt(out, key_shape).fit(without(out.shape, self.class_axis) if out and fits else None, key_shape)
        )


@register_op
class GumbelSoftmax(_Perturbed):
    """A relaxed one-hot sample from the softmax of the logits, or an exact one."""

    name = "gumbel_softmax"
    positional = ("logits", "temperature", "hard", "axis")
    gradients: ClassVar = {"logits": "gumbel_softmax_grad", "temperature": "gumbel_softmax_temperature_grad"}
    logits: Annotated[Operand, Input()]
    temperature: Annotated[Operand, parameter(POSITIVE, default=1.0)]
    hard: bool = False

    def law(self) -> RowLaw:
        return _HARD if self.hard else _SOFT


@register_op
class GumbelSoftmaxGrad(_Perturbed):
    """The gradient of gumbel_softmax's logits; for a hard sample, the straight-through one."""

    name = "gumbel_softmax_grad"
    positional = ("grad", "logits", "temperature", "axis")
    replays = True
    first_rows = "logits"
    grad: Annotated[Operand, Input()]
    logits: Annotated[Operand, Input()]
    temperature: Annotated[Operand, parameter(POSITIVE, default=1.0)]

    def law(self) -> RowLaw:
        return _GRADIENT


@register_op
class GumbelSoftmaxTemperatureGrad(GumbelSoftmaxGrad):
    """Terms whose sum along the axis is the gradient of gumbel_softmax's temperature."""

    name = "gumbel_softmax_temperature_grad"

    def law(self) -> RowLaw:
        return _TEMPERATURE_TERMS


def gumbel_softmax(
    logits: Array, temperature: Array = 1.0, hard: bool = False, axis: int = -1, **options: Unpack[DrawOptions]
) -> Array:
    """softmax((logits + Gumbel noise) / temperature) along `axis`, or with `hard` the one-hot of its largest element.

    `temperature` is a number, or one for each row.
    """
    return invoke("gumbel_softmax", (logits, temperature), {"hard": hard, "axis": axis, **options})


def gumbel_softmax_grad(
    grad: Array, logits: Array, temperature: Array = 1.0, axis: int = -1, **options: Unpack[DrawOptions]
) -> Array:
    """The gradient with respect to `logits`, given that with respect to the sample, soft or hard.

    `rng` must be the Key or seed of the forward call.
    """
    return invoke("gumbel_softmax_grad", (grad, logits, temperature), {"axis": axis, **options})
