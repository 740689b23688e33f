"""The normal distribution."""

import functools
from typing import Annotated, ClassVar, Unpack

from opreg.arithmetic.primitives import fma, real
from opreg.arithmetic.variates import normal_pair
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import DType
from opreg.laws import Direct
from opreg.loading import register_op
from opreg.parameters import FINITE, NON_NEGATIVE, parameter
from opreg.samplers import Replay, Sampler
from opreg.spec import Domain, Operand


def _place(variate: float, mean: float, std: float) -> float:
    return fma(variate, real(std), real(mean))


@functools.cache
def _in_range(dtype: DType) -> Domain:
    largest = dtype.largest
    return Domain(
        lambda mean, std: (abs(mean) <= largest) & (std <= largest), f"mean and std must be in {dtype}'s range"
    )


@register_op
class Normal(Sampler):
    """Normal with this mean and standard deviation."""

    name = "normal"
    gradients: ClassVar = {"mean": None, "std": "normal_std_grad"}
    mean: Annotated[Operand, parameter(FINITE, default=0.0)]
    std: Annotated[Operand, parameter(NON_NEGATIVE, default=1.0)]

    def joint_domain(self) -> Domain:
        return _in_range(self.result_dtype)

    def law(self) -> Direct:
        return Direct(normal_pair, _place)


@register_op
class NormalStdGrad(Replay):
    """The gradient of normal's std."""

    name, stream = "normal_std_grad", "normal"

    def law(self) -> Direct:
        return Direct(normal_pair, lambda variate, grad: variate * real(grad))


def normal(mean: Array = 0.0, std: Array = 1.0, **options: Unpack[DrawOptions]) -> Array:
    """Draw from the normal distribution. The tails reach 6.76 standard deviations, and 9.49 in float64."""
    return invoke("normal", (mean, std), options)
