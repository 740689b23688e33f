"""The Laplace distribution. opreg compiles `_standard` for the CPU and for CUDA."""

from typing import Annotated, ClassVar

import opreg
from opreg.authoring import FINITE, POSITIVE, Direct, Replay, Sampler, fma, log, parameter, positive_unit, real, select


def _standard(word):
    # An exponential variate, which the word's lowest bit gives a sign.
    size = -log(positive_unit(word))
    return select(word & 1 == 0, size, -size)


def _pair(first, second):
    return _standard(first), _standard(second)


class Laplace(Sampler):
    """Laplace with this centre and scale."""

    name = "laplace"
    gradients: ClassVar = {"loc": None, "scale": "laplace_scale_grad"}
    loc: Annotated[opreg.Operand, parameter(FINITE, default=0.0)]
    scale: Annotated[opreg.Operand, parameter(POSITIVE, default=1.0)]

    def law(self):
        return Direct(_pair, lambda variate, loc, scale: fma(variate, scale, loc))

    def reference(self, rng, loc, scale):
        return rng.laplace(loc, scale)


class LaplaceScaleGrad(Replay):
    """The gradient of laplace's scale."""

    name, stream = "laplace_scale_grad", "laplace"

    def law(self):
        return Direct(_pair, lambda variate, grad: variate * real(grad))


def laplace(loc=0.0, scale=1.0, **options):
    """Draw from the Laplace distribution. It takes the keywords of opreg's own samplers."""
    return opreg.dispatch("laplace", loc, scale, **options)
