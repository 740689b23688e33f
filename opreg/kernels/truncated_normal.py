"""The truncated normal distribution.

Below float64, an interval that is neither narrow nor far out is drawn by inversion. Any other is drawn by rejection
from a normal, an exponential (Robert, 1995) or a uniform, as a step from the interval's point that is nearest to the
mean, so that it keeps its precision far into a tail.
"""

import functools
from collections.abc import Callable
from typing import Annotated, ClassVar, Unpack

from opreg.arithmetic.elementary import exp, log
from opreg.arithmetic.formats import neighbours
from opreg.arithmetic.normal_quantiles import quantile, tail_beyond
from opreg.arithmetic.philox import Words
from opreg.arithmetic.precision import by_precision, double
from opreg.arithmetic.primitives import (
    f32,
    f64,
    fma,
    i32,
    maximum,
    minimum,
    moderate_reciprocal,
    moderate_sqrt,
    real,
    select,
    u32,
)
from opreg.arithmetic.quadrature import mean_of
from opreg.arithmetic.variates import normal_pair, positive_unit
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.dtypes import FLOAT64, DType
from opreg.laws import Hopeful, Law, single_where
from opreg.loading import register_op
from opreg.parameters import FINITE, POSITIVE, parameter
from opreg.samplers import Sampler
from opreg.spec import Domain, Operand

_BOUND = Domain(lambda bound: bound == bound, "a number or infinite")
# Around the mean, the normal and the uniform are equally good at this width; each is accepted about half of the time.
WIDE = 2.5
# Inversion resolves a part in 10^7 of the law, or of its two tails, so the interval must hold a fair share of that.
LEAST_SHARE, LEAST_MASS = 0.125, 2.0**-26
FARTHEST = 2.0**400
# An integral stops where the density has fallen by this many powers of e.
FALL = by_precision(18.0, 32.0)
Frame = tuple[float, float, float]
"""In standard deviations: the mode's distance from the mean, and its room towards the mean and away from it."""
Slopes = tuple[float, float, float, float]
"""By mean, std, low and high."""


@double
def _mode(mean: float, low: float, high: float) -> float:
    return minimum(maximum(mean, low), high)


@double
def _wide_frame(mean: float, std: float, low: float, high: float) -> Frame:
    mode, flipped, unit = _mode(mean, low, high), high < mean, 2.0 / std
    # Halves cannot overflow.
    below, above = (0.5 * mode - 0.5 * low) * unit, (0.5 * high - 0.5 * mode) * unit
    distance = minimum(FARTHEST, abs(0.5 * mode - 0.5 * mean) * unit)
    return distance, select(flipped, above, below), select(flipped, below, above)


def _frame(mean: float, std: float, low: float, high: float) -> Frame:
    distance, behind, ahead = _wide_frame(mean, std, low, high)
    return real(distance), real(behind), real(ahead)


def _step(words: Words, frame: Frame) -> tuple[bool, float]:
    distance, behind, ahead = frame
    width, rate = behind + ahead, 0.5 * (distance + moderate_sqrt(fma(distance, distance, 4.0)))
    flat, inside, first = width * rate < select(behind > 0.0, WIDE, 1.0), behind > 0.0, positive_unit(words[0])
    scale = moderate_reciprocal(rate)
    tail = select(inside, normal_pair(words[0], words[1])[0], -log(first) * scale)
    step = select(flat, fma(first, width, -behind), tail)
    # rate - distance is 1 / rate.
    loss = select(flat, step * fma(0.5, step, distance), select(inside, 0.0, 0.5 * (step - scale) * (step - scale)))
    return (flat | (step >= -behind) & (step <= ahead)) & (positive_unit(words[2]) <= exp(-loss)), step


@double
def _suits_single(mean: float, std: float, low: float, high: float) -> bool:
    mode = _mode(mean, low, high)
    in_range = (std >= 2.0**-60) & (std <= 2.0**60) & (abs(mode) <= 2.0**100)
    return in_range & (abs(mode - mean) <= 2.0**30 * std) & (high - low >= 2.0**-30 * std)


@double
def _offsets(mean: float, std: float, low: float, high: float) -> tuple[bool, float, float]:
    in_range = (std >= 2.0**-60) & (std <= 2.0**60) & (abs(mean) <= 2.0**100)
    return in_range, f32(low - mean), f32(high - mean)


def _masses(start: float, end: float) -> tuple[float, float, float, bool]:
    """The chances before, in and after an interval, and whether float32 resolves the one in it."""
    first, last = tail_beyond(start), tail_beyond(end)
    in_tail, side = (start > 0.0) | (end < 0.0), maximum(first, last)
    mass = select(in_tail, abs(first - last), 1.0 - first - last)
    is_resolved = (mass >= LEAST_SHARE * select(in_tail, side + side, 1.0)) & (mass >= LEAST_MASS)
    return select(start > 0.0, 1.0 - first, first), mass, select(end < 0.0, 1.0 - last, last), is_resolved


def _invert(
    word: int, mean: float, std: float, low: float, high: float
) -> tuple[bool, float, float, float, float, float]:
    """Whether it settles the draw; that and the two bounds in standard deviations; the shares under it and over it."""
    in_range, start, end = _offsets(mean, std, low, high)
    unit = moderate_reciprocal(real(std))
    start, end = maximum(-16.0, start * unit), minimum(16.0, end * unit)
    before, mass, after, is_resolved = _masses(start, end)
    # The top bit picks the end to count from, so both tails use every other bit.
    from_end, share = i32(word) < 0, 0.5 * positive_unit(u32(word << 1))
    near, far = select(from_end, after, before), select(from_end, before, after)
    lead = fma(share + share, mass, fma(near, 2.0, -1.0))
    z = quantile(fma(share, mass, near), fma(1.0 - share, mass, far), select(from_end, -lead, lead))
    settled = in_range & is_resolved & (z > start) & (z < end)
    return settled, z, start, end, select(from_end, 1.0 - share, share), select(from_end, share, 1.0 - share)


@functools.cache
def _interval(dtype: DType) -> Domain:
    around, largest = neighbours(dtype), dtype.largest

    def holds(mean: float, std: float, low: float, high: float) -> bool:
        if not ((low < high) & (low <= largest) & (high >= -largest) & (abs(mean) <= largest) & (std <= largest)):
            return False
        return (std >= 2.0**-1000) & (around(maximum(low, -largest))[1] <= high)

    return Domain(
        holds,
        f"low must be under high, with a {dtype} value from one to the other; mean and std must be in that range",
    )


class _Truncated(Sampler):
    stream = "truncated_normal"
    mean: Annotated[Operand, parameter(FINITE)]
    std: Annotated[Operand, parameter(POSITIVE)]
    low: Annotated[Operand, parameter(_BOUND)]
    high: Annotated[Operand, parameter(_BOUND)]

    def both_ways(self, opening: Callable[..., tuple[bool, float]], attempt: Callable[..., tuple[bool, float]]) -> Law:
        regimes = single_where(_suits_single, attempt, self.result_dtype)
        return regimes if self.result_dtype is FLOAT64 else Hopeful(opening, regimes)


@register_op
class TruncatedNormal(_Truncated):
    """Normal with this mean and standard deviation, given that it lies in [low, high]."""

    name = "truncated_normal"
    gradients: ClassVar = {name: f"truncated_normal_{name}_slope" for name in ("mean", "std", "low", "high")}

    def joint_domain(self) -> Domain:
        return _interval(self.result_dtype)

    def law(self) -> Law:
        around, largest = neighbours(self.result_dtype), self.result_dtype.largest

        @double
        def ends(low: float, high: float) -> tuple[float, float]:
            """Both are values of the result dtype, so rounding to it cannot leave them."""
            under, over = around(minimum(high, largest))
            return around(maximum(low, -largest))[1], select(over <= high, over, under)

        def opening(word: int, mean: float, std: float, low: float, high: float) -> tuple[bool, float]:
            inverted, (first, last) = _invert(word, mean, std, low, high), ends(low, high)
            return inverted[0], minimum(real(last), maximum(real(first), fma(inverted[1], real(std), real(mean))))

        @double
        def place(step: float, mean: float, std: float, low: float, high: float) -> float:
            first, last = ends(low, high)
            return minimum(maximum(fma(f64(step), select(high < mean, -std, std), _mode(mean, low, high)), first), last)

        def attempt(words: Words, mean: float, std: float, low: float, high: float) -> tuple[bool, float]:
            accepted, step = _step(words, _frame(mean, std, low, high))
            return accepted, place(step, mean, std, low, high)

        return self.both_ways(opening, attempt)


def _density(stretch: tuple[float, float, float], place: float) -> float:
    """Relative to the mode's, along (the mode's distance, a first step, a length)."""
    step = fma(stretch[2], place, stretch[1])
    return exp(-step * fma(0.5, step, stretch[0]))


@functools.cache
def _slopes() -> Callable[[Frame, float, bool], Slopes]:
    """How a draw moves with each parameter while its quantile stays put."""
    mean_density = by_precision(mean_of(_density, 20), mean_of(_density, 32))

    def slopes(frame: Frame, step: float, flipped: bool) -> Slopes:
        distance = frame[0]
        fall = step * fma(0.5, step, distance)
        reach = 2.0 * (FALL + fall) / (distance + moderate_sqrt(fma(distance, distance, 2.0 * (FALL + fall))))
        behind, ahead = minimum(frame[1], reach), minimum(frame[2], reach)
        before = (step + behind) * mean_density((distance, -behind, step + behind))
        after = (ahead - step) * mean_density((distance, step, ahead - step))
        share = after / (before + after)
        by_near = select(frame[1] < reach, exp(fall - 0.5 * behind * behind) * share, 0.0)
        by_far = select(
            frame[2] < reach, exp(fall - ahead * fma(0.5, ahead, distance)) * before / (before + after), 0.0
        )
        by_mean = 1.0 - by_near - by_far
        by_std = fma(distance, by_mean, step + behind * by_near - ahead * by_far)
        return (
            by_mean,
            select(flipped, -by_std, by_std),
            select(flipped, by_far, by_near),
            select(flipped, by_near, by_far),
        )

    return slopes


class _Slope(_Truncated):
    replays = True
    which: ClassVar[int]

    def law(self) -> Law:
        slopes, which = _slopes(), self.which

        def attempt(words: Words, mean: float, std: float, low: float, high: float) -> tuple[bool, float]:
            frame = _frame(mean, std, low, high)
            accepted, step = _step(words, frame)
            return accepted, slopes(frame, step, high < mean)[which]

        def opening(word: int, mean: float, std: float, low: float, high: float) -> tuple[bool, float]:
            settled, z, start, end, under, over = _invert(word, mean, std, low, high)
            by_low, by_high = over * exp(0.5 * (z - start) * (z + start)), under * exp(0.5 * (z - end) * (z + end))
            return settled, (1.0 - by_low - by_high, z - start * by_low - end * by_high, by_low, by_high)[which]

        return self.both_ways(opening, attempt)


for _which, (_parameter, _name) in enumerate(TruncatedNormal.gradients.items()):
    _doc = f"The derivative of truncated_normal by its {_parameter}."
    register_op(type("Slope", (_Slope,), {"name": _name, "which": _which, "__doc__": _doc, "__module__": __name__}))


def truncated_normal(mean: Array, std: Array, low: Array, high: Array, **options: Unpack[DrawOptions]) -> Array:
    """Draw from the normal distribution within [low, high]. Either bound may be infinite, or far out in a tail."""
    return invoke("truncated_normal", (mean, std, low, high), options)
