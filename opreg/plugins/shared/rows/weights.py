"""Drawing a class by its weight, in integers, whose sums do not depend on their order.

A class's weight is a fixed-point fraction of its segment's peak, and a segment's is its total, rescaled to the row's
peak. So one pass over the row is enough. A draw picks a segment with 64 random bits, and a class in it with 64 more.
"""

from collections.abc import Callable
from math import inf
from typing import Any

from opreg.arithmetic.elementary import power_of_two
from opreg.arithmetic.philox import philox, wide_pair
from opreg.arithmetic.precision import Kit, at
from opreg.arithmetic.primitives import bit_length, f32, f64, high_product, i32, i64, running_sum, select
from opreg.choices import WEIGHT_BITS, Weighting
from opreg.plugins.shared.rows.machine import CREW, SPACE, Loop, Seat, Team, add, crews
from opreg.plugins.shared.rows.scores import SEGMENT_BITS, Row, Scores, bounds
from opreg.plugins.shared.rows.tables import LOWEST, Bisect, Tables, bisect, cell, poke

assert WEIGHT_BITS + SEGMENT_BITS < 63
SEEK_LENGTH = 16
Cut = tuple[float, int]
"""Keeps the scores above the first, and those equal to it up to the second, an int32 index."""
Weigher = tuple[Row, float, float, Cut]
"""A row, its float32 scale, the peak of the segment in hand, and a cut."""
Counter = tuple[int, int, int]
"""Philox's seed, block and subsequence."""


def table_bytes(segments: int) -> int:
    """The workspace starts with each segment's peak, then its own total, then the running sum on the row's scale."""
    return 3 * 8 * segments


def _unit(segments: int) -> float:
    """The weight of a row's peak, on the row's scale."""
    return power_of_two(WEIGHT_BITS - bit_length(segments - 1))


def is_kept(score: float, i: int, cut: Cut) -> bool:
    return (score > cut[0]) | ((score == cut[0]) & (i32(i) <= cut[1]))


class Weights(Kit):
    """With `cuts`, all but `survey` leave out the classes that a cut does not keep."""

    no_cut: Callable[[], Cut]
    peak_of: Callable[[Seat, int], float]
    totals: Callable[[Seat, Row], int]
    sums: Callable[[Seat, Row], int]

    def __init__(self, team: Team, scores: Scores, weighting: Weighting, cuts: bool) -> None:
        self.team, self.scores, self.tables = team, scores, Tables(team)

        def whole_weight(weigher: Weigher, i: int) -> int:
            return i64(weighting.weight(scores.at(weigher[0], i), weigher[2], weigher[1]))

        def cut_weight(weigher: Weigher, i: int) -> int:
            score = scores.at(weigher[0], i)
            kept = select(is_kept(score, i, weigher[3]), score, weighting.impossible)
            return i64(weighting.weight(kept, weigher[2], weigher[1]))

        self.no_cut = at(scores.precision, lambda: (-inf, i32(-1)))
        self.weight = at(scores.precision, cut_weight) if cuts else whole_weight
        self.peak_of = lambda seat, segment: scores.score_of(cell(seat[SPACE], segment))
        self.totals = lambda seat, row: seat[SPACE] + 8 * scores.segments(row)
        self.sums = lambda seat, row: seat[SPACE] + 16 * scores.segments(row)
        self.survey = self._surveyor(team.fold(whole_weight, add))
        self.sum_segments = self._summer(weighting)

    def _surveyor(self, total_of: Callable[..., int]) -> Callable[[Seat, Row, float, bool], int]:
        team, scores, tables = self.team, self.scores, self.tables

        def survey(seat: Seat, row: Row, scale: float, with_totals: bool) -> int:
            """Record each segment's peak, and perhaps its total. Returns the rank of the row's peak."""
            segment, highest = seat[CREW], LOWEST
            team.sync(seat)
            while segment < scores.segments(row):
                start, stop = bounds(row, segment)
                peak = scores.peak(row, start, stop)
                if with_totals:
                    scores.foresee(row, segment + crews(seat))
                    total = total_of((row, scale, peak, self.no_cut()), start, stop, 0)
                    tables.put(self.totals(seat, row), segment, total)
                tables.put(seat[SPACE], segment, scores.rank_of(peak))
                segment, highest = segment + crews(seat), max(highest, scores.rank_of(peak))
            return tables.largest(seat, highest)

        return survey

    def _summer(self, weighting: Weighting) -> Callable[[Seat, Row, float, int], int]:
        team, scores, tables = self.team, self.scores, self.tables

        def rescale(state: tuple[Seat, Row, float, float], segment: int) -> None:
            seat, row, scale, peak = state
            shrink = _unit(scores.segments(row)) * power_of_two(-2 * WEIGHT_BITS)
            factor = f64(weighting.weight(self.peak_of(seat, segment), peak, scale)) * shrink
            poke(self.sums(seat, row), segment, i64(f64(cell(self.totals(seat, row), segment)) * factor))

        rescale_all = team.each(rescale, Loop.BRIEF)

        def sum_segments(seat: Seat, row: Row, scale: float, highest: int) -> int:
            """Make the running sums from the segments' totals, and return the row's."""
            team.sync(seat)
            if scores.segments(row) == 1:
                return cell(self.totals(seat, row), 0)
            start, stop = tables.share(seat, scores.segments(row))
            rescale_all((seat, row, scale, scores.score_of(highest)), start, stop)
            return tables.accumulate(seat, self.sums(seat, row), scores.segments(row))

        return sum_segments

    def _revisitor(self, visit: Callable[..., int], skip: Callable[[Seat, Row, int], None]) -> Callable[..., int]:
        """Sums `visit(seat, weigher, segment)` over this crew's segments that a cut keeps some of."""
        scores = self.scores

        def revisit(seat: Seat, row: Row, scale: float, peak: float, cut: Cut) -> int:
            # From the end, which a cache is likeliest still to hold.
            segment, total = scores.segments(row) - 1 - seat[CREW], 0
            while segment >= 0:
                following = segment - crews(seat)
                if is_kept(self.peak_of(seat, segment), segment << SEGMENT_BITS, cut):
                    if self.peak_of(seat, max(following, 0)) >= cut[0]:
                        scores.foresee(row, max(following, 0))
                    total += visit(seat, (row, scale, peak, cut), segment)
                else:
                    skip(seat, row, segment)
                segment = following
            return total

        return revisit

    def reweigher(self) -> Callable[[Seat, Row, float, int, Cut], int]:
        team, scores, tables, total_of = self.team, self.scores, self.tables, self.team.fold(self.weight, add)

        def weigh(seat: Seat, weigher: Weigher, segment: int) -> int:
            (row, scale, _, cut), (start, stop) = weigher, bounds(weigher[0], segment)
            total = total_of((row, scale, self.peak_of(seat, segment), cut), start, stop, 0)
            tables.put(self.totals(seat, row), segment, total)
            return 0

        weigh_all = self._revisitor(weigh, lambda seat, row, segment: tables.put(self.totals(seat, row), segment, 0))

        def reweigh(seat: Seat, row: Row, scale: float, highest: int, cut: Cut) -> int:
            """The row's total within a cut, from which draws then are."""
            team.sync(seat)
            weigh_all(seat, row, scale, scores.score_of(highest), cut)
            return self.sum_segments(seat, row, scale, highest)

        return reweigh

    def estimator(self, share: Callable[[float, float, float], float]) -> Callable[[Seat, Row, float, int, Cut], float]:
        scores, tables, sum_lanes = self.scores, self.tables, self.team.across(add)

        def rough_share(weigher: Weigher, i: int) -> float:
            score = scores.at(weigher[0], i)
            return select(is_kept(score, i, weigher[3]), share(score, weigher[2], weigher[1]), f32(0.0))

        total_of = self.team.share_fold(rough_share, running_sum, Loop.LIGHT)

        def weigh(seat: Seat, weigher: Weigher, segment: int) -> int:
            start, stop = bounds(weigher[0], segment)
            return i64(f64(total_of(weigher, start, stop, f32(0.0))) * _unit(scores.segments(weigher[0])))

        weigh_all = self._revisitor(weigh, lambda seat, row, segment: None)
        # What `reweigh` would return, to a few parts in 10^6, at a third of the cost and with no change to the tables.
        return lambda seat, row, scale, highest, cut: f64(
            tables.total(seat, sum_lanes(weigh_all(seat, row, scale, scores.score_of(highest), cut)))
        )

    def aimer(self, find: Bisect) -> Callable[[Seat, Row, int, Counter], tuple[int, int]]:
        scores = self.scores

        def aim(seat: Seat, row: Row, total: int, counter: Counter) -> tuple[int, int]:
            """A segment, and a point in its total."""
            outer, inner = wide_pair(philox(counter[0], counter[1], counter[2]))
            segment = find(self.sums(seat, row), 0, scores.segments(row) - 1, high_product(i64(outer), total))
            return segment, high_product(i64(inner), cell(self.totals(seat, row), segment))

        return aim

    def drawer(self) -> Callable[[Seat, Row, float, Cut, int, Counter], int]:
        """One draw, by a crew, with no table of the classes."""
        aim, total_of = self.aimer(bisect), self.team.own_fold(self.weight, add)
        in_parts = _seeker(
            self.team, SEEK_LENGTH, lambda state, i, stop: total_of(state, i, min(i + SEEK_LENGTH, stop), 0)
        )
        in_classes = _seeker(self.team, 1, lambda weigher, i, stop: self.weight(weigher, i))

        def draw(seat: Seat, row: Row, scale: float, cut: Cut, total: int, counter: Counter) -> int:
            segment, target = aim(seat, row, total, counter)
            start, stop = bounds(row, segment)
            weigher = row, scale, self.peak_of(seat, segment), cut
            if stop - start > SEEK_LENGTH:
                start, target = in_parts(weigher, start, stop, target)
            return in_classes(weigher, start, min(start + SEEK_LENGTH, stop), target)[0]

        return draw


def _seeker(team: Team, length: int, total_at: Callable[[Weigher, int, int], int]) -> Callable[..., tuple[int, int]]:
    sum_lanes = team.across(add)

    def seek(weigher: Any, start: int, stop: int, target: int) -> tuple[int, int]:
        """Where the part of this length that holds the target starts, and what is left of the target there."""
        while True:
            own = start + team.lane() * length
            total = total_at(weigher, own, stop) if own < stop else 0
            # The last part takes whatever is left, so that no change to the input can lead past the row.
            passed = (team.prefix(total) <= target) & (own + length < stop)
            count = sum_lanes(i32(passed))
            target -= sum_lanes(select(passed, total, 0))
            if count < team.lanes:
                return start + count * length, target
            # Not from `count`, so that a CPU can start on the next part before this one is weighed.
            start += team.lanes * length

    return seek
