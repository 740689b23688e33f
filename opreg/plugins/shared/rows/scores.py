"""Rows of scores: their order, and the segments in which a team takes them."""

from collections.abc import Callable
from math import inf
from typing import Any

from opreg.arithmetic.precision import Kit, Precision, at, by_precision
from opreg.arithmetic.primitives import from_bits, i64, running_maximum, signed, to_bits
from opreg.plugins.shared.rows.machine import Step, Team

# Weights are relative to their segment's highest score, so this length is part of the stream.
SEGMENT_BITS = 9
SEGMENT = 1 << SEGMENT_BITS
MAGNITUDE = by_precision(2**31 - 1, 2**63 - 1)
ADDRESS, STEP, LENGTH = range(3)
Row = tuple[Any, ...]
"""The three above, and then whatever its reader needs."""


def _flip(bits: int) -> int:
    return bits ^ ((bits >> 63) & MAGNITUDE)


def rank_of(score: float) -> int:
    """An int64 that is ordered as the scores are. Adding 0 takes the sign off a zero."""
    return _flip(i64(to_bits(score + 0.0)))


def score_of(rank: int) -> float:
    return from_bits(signed(_flip(rank)))


def count_segments(row: Row) -> int:
    segments: int = (row[LENGTH] + (SEGMENT - 1)) >> SEGMENT_BITS
    return segments


def bounds(row: Row, segment: int) -> tuple[int, int]:
    return segment << SEGMENT_BITS, min((segment + 1) << SEGMENT_BITS, row[LENGTH])


class Scores(Kit):
    """A way to read rows, at one precision. `short` rows have one segment, which spares a kernel its loops over them.

    `size` is that of an element, where rows are dense and worth prefetching.
    """

    peak: Callable[[Row, int, int], float]
    absent_rank: Callable[[], int]
    foresee: Callable[[Row, int], None]

    def __init__(
        self,
        team: Team,
        precision: Precision,
        score_at: Step,
        admit: Callable[[float], float],
        short: bool,
        size: int = 0,
    ) -> None:
        self.admitted = at(precision, lambda row, i: admit(score_at(row, i)))
        highest = team.fold(self.admitted, running_maximum)

        def foresee(row: Row, segment: int) -> None:
            start, stop = bounds(row, segment)
            team.foresee(row[ADDRESS] + start * size, (stop - start) * size)

        self.precision, self.at = precision, score_at
        self.rank_of, self.score_of = at(precision, rank_of), at(precision, score_of)
        self.peak = at(precision, lambda row, start, stop: highest(row, start, stop, -inf))
        self.segments: Callable[[Row], int] = (lambda row: 1) if short else count_segments
        self.foresee = (lambda row, segment: None) if short or not size or team.vectorised else foresee
        self.absent_rank = at(precision, lambda: rank_of(-inf))
