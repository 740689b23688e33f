"""Multinomial counts, by binomial draws down a tree of the classes. The cost does not grow with the count."""

from collections.abc import Callable
from typing import Annotated, Unpack

from opreg.arithmetic.philox import Words
from opreg.arithmetic.precision import DOUBLE
from opreg.arithmetic.primitives import float64_bits
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.kernels.binomial import COUNT, by_inversion, by_rejection, has_small_mean
from opreg.laws import Law, Regime
from opreg.loading import register_op
from opreg.parameters import FINITE, parameter
from opreg.samplers import CountSampler
from opreg.simplexes import Split
from opreg.spec import Input, Operand

Attempt = Callable[[Words, int, float], tuple[bool, int]]


def _of_either_half(binomial: Attempt) -> Attempt:
    def attempt(words: Words, count: int, share: float) -> tuple[bool, int]:
        accepted, drawn = binomial(words, count, abs(share))
        return accepted, count - drawn if float64_bits(share) < 0 else drawn

    return attempt


class _Splitter(CountSampler):
    name = "multinomial_counts"
    count: Annotated[Operand, parameter(COUNT, whole=True)]
    share: Annotated[Operand, parameter(FINITE)]

    def law(self) -> Law:
        return (
            Regime(_of_either_half(by_inversion), DOUBLE, lambda count, share: has_small_mean(count, abs(share))),
            Regime(_of_either_half(by_rejection), DOUBLE),
        )


@register_op
class MultinomialCounts(Split):
    """How many of count draws fall in each class."""

    name, splitter = "multinomial_counts", _Splitter
    count: Annotated[Operand, parameter(COUNT, whole=True)]
    probs: Annotated[Operand, Input(min_rank=1)]


def multinomial_counts(count: Array, probs: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw how many of `count` trials fall in each class along the last axis of `probs`, which need not sum to 1."""
    return invoke("multinomial_counts", (count, probs), options)
