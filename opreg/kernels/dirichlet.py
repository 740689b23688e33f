"""The Dirichlet distribution, as gamma variates over their sum.

Between its two stages a variate is held as a code: itself, or its logarithm where it would be too small for that.
"""

from math import inf
from typing import Annotated, Any, ClassVar, Unpack

import numpy as np

from opreg.arithmetic.elementary import EXPONENT_FIELD, LARGEST_POWER, log, times_exp
from opreg.arithmetic.implicit import log_slope
from opreg.arithmetic.primitives import from_bits, may_skip, minimum, moderate_reciprocal, real, select, signed, to_bits
from opreg.arithmetic.variates import marsaglia_tsang, shape_suits_single
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.kernels.gamma import boosted, normal_halves
from opreg.laws import Law, single_where
from opreg.loading import register_op
from opreg.parameters import POSITIVE, parameter
from opreg.samplers import Replay
from opreg.simplexes import Codes, Normalised, PerClass
from opreg.spec import Input, Operand

SMALLEST_PLAIN = 2.0**-100


def _attempt(half: tuple[float, int], alpha: float) -> tuple[bool, float]:
    shape = real(alpha)
    slack, value = marsaglia_tsang(shape, half[0], half[1])
    if shape < 1.0:
        boost = slack * moderate_reciprocal(shape)
        plain = times_exp(value, 1.0, boost)
        logarithm = 0.0 if may_skip(plain >= SMALLEST_PLAIN) else log(value) + boost
        return slack < 0.0, select(plain >= SMALLEST_PLAIN, plain, logarithm)
    return slack < 0.0, value


def _weight(code: float, peak: float) -> float:
    # The reciprocal of the power of two under the peak, from its bits.
    unit = select(peak > 0.0, from_bits(signed(to_bits(LARGEST_POWER) - (to_bits(peak) & EXPONENT_FIELD))), 1.0)
    faded = 0.0 if may_skip(code > 0.0) else times_exp(1.0, unit, code - minimum(0.0, peak))
    return select(code > 0.0, code * unit, faded)


class _Variates(PerClass):
    name = "dirichlet"
    alpha: Annotated[Operand, parameter(POSITIVE)]

    def law(self) -> Law:
        return single_where(shape_suits_single, _attempt, self.result_dtype, normal_halves)


@register_op
class Dirichlet(Normalised):
    """Shares that sum to 1 along the last axis, with these concentrations."""

    name = "dirichlet"
    gradients: ClassVar = {"alpha": "dirichlet_alpha_grad"}
    variates, codes = _Variates, Codes(lambda peak: (peak > -inf) & (peak < LARGEST_POWER), _weight)
    alpha: Annotated[Operand, Input(min_rank=1)]

    def row_complaint(self, row: Any) -> str:
        for index in np.flatnonzero(~POSITIVE.holds(row))[:1]:
            return f"alpha must be {POSITIVE.description}, got {row[index]} for class {index}"
        limits = "1e-300 to 1e307" if self.code_dtype.digits > 24 else "1e-36 to 1e38, or dtype float64"
        return f"a row's largest alpha must be from {limits}; got {row.max()}"


@register_op
class DirichletAlphaGrad(Replay, PerClass):
    """The gradient of dirichlet's alpha, from that of its variates' logarithms."""

    name, stream, follows = "dirichlet_alpha_grad", "dirichlet", "softmax_grad"
    alpha: Annotated[Operand, parameter(POSITIVE)]

    def law(self) -> Law:
        slope = log_slope(self.result_dtype)

        def attempt(half: tuple[float, int], grad: float, alpha: float) -> tuple[bool, float]:
            slack, value = marsaglia_tsang(real(alpha), half[0], half[1])
            x, log_x = boosted(real(alpha), slack, value)
            return slack < 0.0, select(grad == 0.0, 0.0, real(grad) * slope(real(alpha), x, log_x))

        return single_where(lambda grad, alpha: shape_suits_single(alpha), attempt, self.result_dtype, normal_halves)


def dirichlet(alpha: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw shares that sum to 1 along the last axis of `alpha`. `size` is the shape of the batch."""
    return invoke("dirichlet", (alpha,), options)
