"""The steps between a split's draws, as samplers that ignore their words. An invalid count becomes -1 and stays so."""

from typing import Annotated

from opreg.arithmetic.precision import DOUBLE
from opreg.arithmetic.primitives import select
from opreg.kernels.binomial import COUNT
from opreg.laws import Law, Regime
from opreg.parameters import FINITE, parameter
from opreg.samplers import CountSampler
from opreg.spec import Input, Operand

_WHOLE = Input(whole=True, by_value=True)


class _Step(CountSampler):
    name = "step"


class Start(_Step):
    count: Annotated[Operand, parameter(COUNT, whole=True)]
    verdict: Annotated[Operand, parameter(FINITE)]

    def law(self) -> Law:
        return (Regime(lambda words, count, verdict: (True, count), DOUBLE),)


class Subtract(_Step):
    whole: Annotated[Operand, _WHOLE]
    part: Annotated[Operand, _WHOLE]

    def law(self) -> Law:
        return (Regime(lambda words, whole, part: (True, select(whole < 0, -1, whole - part)), DOUBLE),)


class Convert(_Step):
    count: Annotated[Operand, parameter(COUNT, whole=True)]

    def law(self) -> Law:
        return (Regime(lambda words, count: (True, count), DOUBLE),)
