"""Putting many winners in order, by dealing them into as many bins, which divide the range of their scores evenly.

A winner is its float32 score's rank above its index. Noise spreads the scores, so a bin holds only a few, and each
finds its place by looking at the others.
"""

from collections.abc import Callable
from math import inf
from typing import Final

from opreg.arithmetic.precision import Kit
from opreg.arithmetic.primitives import bit_length, f32, f64, i64, maximum, running_maximum
from opreg.plugins.shared.rows.machine import Loop, Seat, Team, larger
from opreg.plugins.shared.rows.scores import LENGTH, Row, Scores
from opreg.plugins.shared.rows.tables import Tables, before, cell, poke

FULLEST = 63
Bins = tuple[int, int, float, float]
"""A table of their sizes, after a spare cell; how many there are; the highest score; and bins for each unit of it."""
TABLE: Final = 0
COUNT: Final = 1


class Binner(Kit):
    """Each winner enters twice: to be counted and, after `settle`, to get a slot."""

    def __init__(self, team: Team, scores: Scores, precedes: Callable[[Row, int, int], bool]) -> None:
        tables = Tables(team)

        def bin_of(bins: Bins, rank: int) -> int:
            return min(i64((bins[2] - f64(scores.score_of(rank))) * bins[3]), bins[COUNT] - 1)

        deepest = team.fold(lambda row, i: -scores.at(row, i), running_maximum)
        clear, fullest = team.each(lambda table, i: poke(table, i, 0), Loop.BRIEF), team.fold(cell, larger)

        def empty(seat: Seat, row: Row, cut: int, highest: int, table: int, count: int) -> Bins:
            """For the scores whose ranks are from `cut` up."""
            start, stop = tables.share(seat, count + 1)
            clear(table, start, stop)
            top, bottom = f64(scores.score_of(highest)), scores.score_of(cut)
            if count == row[LENGTH]:
                start, stop = tables.share(seat, count)
                bottom = -scores.score_of(tables.largest(seat, scores.rank_of(deepest(row, start, stop, f32(-inf)))))
            team.sync(seat)
            return table, count, top, f64(count) / maximum(top - f64(bottom), 1.0)

        def enter(bins: Bins, rank: int, settled: int) -> int:
            """Counts go one cell late, so that their running sums are where the bins start."""
            return team.count_up(bins[TABLE] + 8 * (bin_of(bins, rank) + 1 - settled))

        def settle(seat: Seat, bins: Bins) -> tuple[int, bool]:
            """How many winners there are, and whether every bin is small enough for `place_all`."""
            team.sync(seat)
            start, stop = tables.share(seat, bins[COUNT] + 1)
            most = tables.largest(seat, fullest(bins[TABLE], start, stop, 0))
            total = tables.accumulate(seat, bins[TABLE], bins[COUNT] + 1)
            team.sync(seat)
            return total, most <= FULLEST

        def place(row: Row, bins: Bins, table: int, at: int) -> int:
            own = cell(table, at)
            index = bin_of(bins, own >> 32)
            start = before(bins[TABLE], 0, index)
            ahead, tied = start, i64(0)
            for i in range(start, cell(bins[TABLE], index)):
                other = cell(table, i) >> 32
                ahead, tied = ahead + i64(other > own >> 32), tied | i64(other == own >> 32) << (i - start)
            # Ties cost far more, so a crew's lanes come to theirs together.
            tied ^= 1 << (at - start)
            while tied != 0:
                last = bit_length(tied) - 1
                ahead, tied = ahead + i64(precedes(row, cell(table, start + last), own)), tied ^ 1 << last
            return ahead

        def place_all(seat: Seat, row: Row, bins: Bins, table: int, spare: int) -> int:
            at = tables.member(seat)
            while at < bins[COUNT]:
                poke(spare, place(row, bins, table, at), cell(table, at))
                at += tables.members(seat)
            team.sync(seat)
            return spare

        self.empty, self.enter, self.settle, self.place_all = empty, enter, settle, place_all
