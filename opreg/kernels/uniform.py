"""The uniform distribution."""

import functools
from typing import Annotated, ClassVar, Unpack

from opreg.arithmetic.formats import neighbours
from opreg.arithmetic.primitives import fma, maximum, minimum, real, select
from opreg.arithmetic.variates import below_two
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import DType
from opreg.laws import Direct
from opreg.loading import register_op
from opreg.parameters import FINITE, parameter
from opreg.samplers import Replay, Sampler
from opreg.spec import Domain, Operand


def _pair(first: int, second: int) -> tuple[float, float]:
    # On [0, 2), to meet half of the width: the whole width can overflow.
    return below_two(first), below_two(second)


@functools.cache
def _interval(dtype: DType) -> Domain:
    around, largest = neighbours(dtype), dtype.largest

    def holds(low: float, high: float) -> bool:
        if not ((-largest <= low) & (low <= high) & (high <= largest)):
            return False
        return (low == high) | (around(low)[1] < high)

    return Domain(
        holds, f"low must not exceed high, and [low, high) must lie in {dtype}'s range and hold one of its values"
    )


@register_op
class Uniform(Sampler):
    """Uniform on [low, high)."""

    name = "uniform"
    gradients: ClassVar = {"low": "uniform_low_grad", "high": "uniform_high_grad"}
    low: Annotated[Operand, parameter(FINITE, default=0.0)]
    high: Annotated[Operand, parameter(FINITE, default=1.0)]

    def joint_domain(self) -> Domain:
        return _interval(self.result_dtype)

    def law(self) -> Direct:
        around = neighbours(self.result_dtype)

        def place(variate: float, low: float, high: float) -> float:
            value = fma(variate, fma(real(high), 0.5, real(low) * -0.5), real(low))
            # Both bounds are values of the result dtype, so rounding to it cannot leave them.
            first = select(low < high, real(around(low)[1]), real(low))
            last = select(low < high, real(around(high)[0]), real(low))
            return minimum(maximum(value, first), last)

        return Direct(_pair, place)


@register_op
class UniformLowGrad(Replay):
    """The gradient of uniform's low."""

    name, stream = "uniform_low_grad", "uniform"

    def law(self) -> Direct:
        return Direct(_pair, lambda variate, grad: fma(variate, -0.5, 1.0) * real(grad))


@register_op
class UniformHighGrad(Replay):
    """The gradient of uniform's high."""

    name, stream = "uniform_high_grad", "uniform"

    def law(self) -> Direct:
        return Direct(_pair, lambda variate, grad: 0.5 * variate * real(grad))


def uniform(low: Array = 0.0, high: Array = 1.0, **options: Unpack[DrawOptions]) -> Array:
    """Draw uniformly from [low, high). No dtype's rounding reaches `high`; where `low == high`, that is the value."""
    return invoke("uniform", (low, high), options)
