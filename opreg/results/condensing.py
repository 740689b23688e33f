"""Condensing an array of any size into the few numbers that a plot shows, in bounded memory."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opreg.inputs.handles import DenseInput, HostArray, blocks

Values = HostArray | DenseInput
FEWEST_BINS, MOST_BINS = 12, 80
MOST_POINTS, MOST_SAMPLED = 1000, 200_000
QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
LARGEST = 1e300
"""Beyond it, the width of an axis overflows. Such values count as not finite."""


@dataclass(frozen=True)
class Histogram:
    edges: HostArray
    counts: HostArray
    whole: bool
    """The values are whole numbers, and edges fall between them."""
    mean: float
    low: float
    high: float
    beyond: int
    """Finite values outside the edges."""
    not_finite: int


@dataclass(frozen=True)
class Series:
    steps: HostArray
    quantiles: HostArray
    """[QUANTILES, points]; NaN where no value is finite."""
    pooled_steps: int
    sampled: bool


def _finite(block: HostArray) -> HostArray:
    with np.errstate(invalid="ignore"):
        numbers = (np.abs(block) if block.dtype.kind == "c" else block).astype(np.float64, copy=False)
    kept = np.abs(numbers) <= LARGEST
    return numbers if kept.all() else numbers[kept]


def _thinned(block: HostArray, share: float, rng: np.random.Generator) -> HostArray:
    """At random, since a stride could keep meeting one column."""
    return block if share >= 1 else block[rng.integers(len(block), size=rng.binomial(len(block), share))]


def histogram(values: Values) -> Histogram | None:
    """Exact counts, from two passes. None if no value is finite."""
    size, rng = math.prod(values.shape), np.random.default_rng(0)
    count, mean, low, high, whole, sample = 0, 0.0, math.inf, -math.inf, True, []
    for block in filter(len, map(_finite, blocks(values))):
        count += len(block)
        mean += ((block / len(block)).sum() - mean) * (len(block) / count)
        low, high = min(low, block.min()), max(high, block.max())
        whole = whole and bool(np.all(block == np.floor(block)))
        sample.append(np.array(_thinned(block, MOST_SAMPLED / size, rng)))
    if not count:
        return None
    whole = whole and max(-low, high) < 2**51
    bins = min(max(round(2.5 * count ** (1 / 3)), FEWEST_BINS), MOST_BINS)
    edges = _edges(*_shown_range(np.concatenate(sample), low, high, whole), whole, bins)
    counts = np.zeros(len(edges) - 1, np.int64)
    for block in map(_finite, blocks(values)):
        counts += np.histogram(block, len(counts), (edges[0], edges[-1]))[0]
    return Histogram(edges, counts, whole, mean, low, high, count - int(counts.sum()), size - count)


def _shown_range(sample: HostArray, low: float, high: float, whole: bool) -> tuple[float, float]:
    """All of it, unless a thin tail would squeeze the rest into a few bars."""
    if len(sample) < 1000:
        return low, high
    first, last = np.quantile(sample, [0.005, 0.995], method="nearest")
    reach = max(last - first, 10 * whole)
    if not reach:
        return low, high
    return low if first - low <= reach else first, high if high - last <= reach else last


def _edges(low: float, high: float, whole: bool, bins: int) -> HostArray:
    if whole:
        span = int(high - low) + 1
        width = max(span // bins, 1)
        return low - 0.5 + width * np.arange(-(-span // width) + 1)
    # Bars too narrow to tell apart in float64, or on an axis, are widened.
    margin = (
        max(0.0, max(abs(low), abs(high), 1e-270) * 1e-9 - (high - low)) if high > low else abs(low) * 0.05 + 1e-280
    )
    return np.linspace(low - margin, high + margin, bins + 1)


def _runs(values: Values, length: int) -> Iterator[tuple[int, HostArray]]:
    """Pieces in C order, each within one run of this many elements, and that run's number."""
    position = 0
    for block in blocks(values):
        for piece in np.split(block, range(length - position % length, len(block), length)):
            yield position // length, piece
            position += len(piece)


def series(values: Values) -> Series:
    """Quantiles at each step of axis 0, over the other axes. Past MOST_POINTS, neighbouring steps are pooled."""
    steps, rng = values.shape[0], np.random.default_rng(0)
    pooled = -(-steps // MOST_POINTS)
    length, starts = pooled * math.prod(values.shape[1:]), np.arange(0, steps, pooled)
    quantiles = np.full((len(QUANTILES), len(starts)), np.nan)
    for point, pieces in itertools.groupby(_runs(values, length), key=lambda run: run[0]):
        sample = np.concatenate([_finite(_thinned(piece, MOST_SAMPLED / length, rng)) for _, piece in pieces])
        if len(sample):
            quantiles[:, point] = np.quantile(sample, QUANTILES)
    middles = (starts + np.minimum(starts + pooled, steps) - 1) / 2
    return Series(middles, quantiles, pooled, length > MOST_SAMPLED)
