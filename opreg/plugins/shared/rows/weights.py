"""Drawing a class by its weight, in integers, whose sums do not depend on their order.

A class's weight is a fixed-point fraction of its segment's peak, and a segment's is its total, rescaled to the row's
peak. So one pass over the row is enough. A draw picks a segment with 64 random bits, and a class in it with 64 more.
"""

from collections.abc import Callable
from math import inf
from typing import Any

from opreg.arithmetic.elementary import power_of_two
from opreg.arithmetic.philox import philox, wide_pair
from opreg.arithmetic.precision import at, by_precision
from opreg.arithmetic.primitives import bit_length, f64, high_product, i32, i64, select
from opreg.choices import Weighting
from opreg.plugins.shared.rows.machine import CREW, CREW_BITS, SPACE, Seat, Team, add
from opreg.plugins.shared.rows.scores import SEGMENT_BITS, Row, Scores, bounds
from opreg.plugins.shared.rows.tables import LOWEST, Tables, bisect, cell, poke

GROUP_BITS = 4
GROUP = 1 << GROUP_BITS
# A full segment's total stays under 2^63. Being a power of two, this is exact at either precision.
ONE = by_precision(2.0 ** (62 - SEGMENT_BITS), 2.0 ** (62 - SEGMENT_BITS))
Cut = tuple[float, int]
"""Keeps the scores above the first, and those equal to it up to the second, an int32 index."""
Weigher = tuple[Row, float, float, Cut]
"""A row, its float32 scale, the peak of the segment in hand, and a cut."""


def table_bytes(segments: int) -> int:
    """The workspace starts with each segment's peak, then its own total, then the running sum on the row's scale."""
    return 3 * 8 * segments


def _fixed_point(ratio: float) -> int:
    return i64(ratio * ONE)


def _kept(score: float, i: int, cut: Cut) -> bool:
    return (score > cut[0]) | ((score == cut[0]) & (i32(i) <= cut[1]))


class Weights:
    """With `cuts`, all but `survey` leave out the classes that a cut does not keep."""

    def __init__(self, team: Team, scores: Scores, weighting: Weighting, cuts: bool) -> None:
        self.team, self.scores, self.tables = team, scores, Tables(team)
        score_at, ratio, segments = scores.at, weighting.ratio, scores.segments
        fixed_point = at(ratio.precision, _fixed_point)  # type: ignore[attr-defined]

        def whole_weight(weigher: Weigher, i: int) -> int:
            return fixed_point(ratio(score_at(weigher[0], i), weigher[2], weigher[1]))

        def cut_weight(weigher: Weigher, i: int) -> int:
            return select(_kept(score_at(weigher[0], i), i, weigher[3]), whole_weight(weigher, i), 0)

        self.no_cut = at(scores.precision, lambda: (-inf, i32(-1)))
        self.weight = cut_weight if cuts else whole_weight
        self.group_total = team.own_fold(self.weight, add)
        self.totals_table = lambda seat, row: seat[SPACE] + 8 * segments(row)
        self.sums_table = lambda seat, row: seat[SPACE] + 16 * segments(row)
        self.survey = self._surveyor(team.fold(whole_weight, add))
        self.sum_segments = self._summer(ratio)

    def _surveyor(self, total_of: Callable[..., int]) -> Callable[[Seat, Row, float, bool], int]:
        peak_of, rank_of, segments, no_cut = self.scores.peak, self.scores.rank_of, self.scores.segments, self.no_cut
        sync, put, largest, totals_table = self.team.sync, self.tables.put, self.tables.largest, self.totals_table

        def survey(seat: Seat, row: Row, scale: float, with_totals: bool) -> int:
            """Record each segment's peak, and perhaps its total. Returns the rank of the row's peak."""
            segment, highest = seat[CREW], LOWEST
            sync(seat)
            while segment < segments(row):
                start, stop = bounds(row, segment)
                peak = peak_of(row, start, stop)
                if with_totals:
                    put(totals_table(seat, row), segment, total_of((row, scale, peak, no_cut()), start, stop, 0))
                put(seat[SPACE], segment, rank_of(peak))
                segment, highest = segment + (1 << seat[CREW_BITS]), max(highest, rank_of(peak))
            return largest(seat, highest)

        return survey

    def _summer(self, ratio: Callable[..., float]) -> Callable[[Seat, Row, float, int], int]:
        score_of, segments, sync = self.scores.score_of, self.scores.segments, self.team.sync
        totals_table, sums_table = self.totals_table, self.sums_table
        share, accumulate = self.tables.share, self.tables.accumulate

        def rescale(state: tuple[int, int, int, float, float, float], segment: int) -> None:
            peaks, totals, sums, scale, peak, shrink = state
            factor = f64(ratio(score_of(cell(peaks, segment)), peak, scale)) * shrink
            poke(sums, segment, i64(f64(cell(totals, segment)) * factor))

        rescale_all = self.team.each(rescale, heavy=True)

        def sum_segments(seat: Seat, row: Row, scale: float, highest: int) -> int:
            """Make the running sums from the segments' totals, and return the row's."""
            sync(seat)
            if segments(row) == 1:
                return cell(totals_table(seat, row), 0)
            start, stop = share(seat, segments(row))
            sums, shrink = sums_table(seat, row), power_of_two(-bit_length(segments(row) - 1))
            rescale_all((seat[SPACE], totals_table(seat, row), sums, scale, score_of(highest), shrink), start, stop)
            return accumulate(seat, sums, segments(row))

        return sum_segments

    def reweigher(self) -> Callable[[Seat, Row, float, int, Cut], int]:
        score_of, segments, sync, put = self.scores.score_of, self.scores.segments, self.team.sync, self.tables.put
        total_of, totals_table, sum_segments = self.team.fold(self.weight, add), self.totals_table, self.sum_segments

        def reweigh(seat: Seat, row: Row, scale: float, highest: int, cut: Cut) -> int:
            """The row's total within a cut. Segments that lie under it are not read."""
            sync(seat)
            # From the end, which a cache is likeliest still to hold.
            segment = segments(row) - 1 - seat[CREW]
            while segment >= 0:
                start, stop = bounds(row, segment)
                peak = score_of(cell(seat[SPACE], segment))
                total = total_of((row, scale, peak, cut), start, stop, 0) if _kept(peak, start, cut) else 0
                put(totals_table(seat, row), segment, total)
                segment -= 1 << seat[CREW_BITS]
            return sum_segments(seat, row, scale, highest)

        return reweigh

    def aimer(self) -> Callable[[Seat, Row, int, tuple[int, int, int]], tuple[int, int]]:
        segments, totals_table, sums_table = self.scores.segments, self.totals_table, self.sums_table

        def aim(seat: Seat, row: Row, total: int, counter: tuple[int, int, int]) -> tuple[int, int]:
            """From Philox's seed, block and subsequence, to a segment and a point in its total."""
            outer, inner = wide_pair(philox(counter[0], counter[1], counter[2]))
            segment = bisect(sums_table(seat, row), segments(row), high_product(i64(outer), total))
            return segment, high_product(i64(inner), cell(totals_table(seat, row), segment))

        return aim

    def drawer(self) -> Callable[[Seat, Row, float, Cut, int, tuple[int, int, int]], int]:
        """One draw, by a crew, with no table of the classes."""
        aim, score_of, weight, group_total = self.aimer(), self.scores.score_of, self.weight, self.group_total
        in_groups = self._seeker(GROUP, lambda weigher, i, stop: group_total(weigher, i, min(i + GROUP, stop), 0))
        in_classes = self._seeker(1, lambda weigher, i, stop: weight(weigher, i))

        def draw(seat: Seat, row: Row, scale: float, cut: Cut, total: int, counter: tuple[int, int, int]) -> int:
            segment, target = aim(seat, row, total, counter)
            start, stop = bounds(row, segment)
            weigher = row, scale, score_of(cell(seat[SPACE], segment)), cut
            if stop - start > GROUP:
                start, target = in_groups(weigher, start, stop, target)
            return in_classes(weigher, start, min(start + GROUP, stop), target)[0]

        return draw

    def _seeker(self, length: int, total_at: Callable[[Weigher, int, int], int]) -> Callable[..., tuple[int, int]]:
        team = self.team
        lanes, lane, prefix, sum_lanes = team.lanes, team.lane, team.prefix, team.across(add)

        def seek(weigher: Any, start: int, stop: int, target: int) -> tuple[int, int]:
            """Where the part that holds the target starts, and what is left of the target there."""
            while True:
                own = start + lane() * length
                total = total_at(weigher, own, stop) if own < stop else 0
                # The last part takes whatever is left, so that no change to the input can lead past the row.
                passed = (prefix(total) <= target) & (own + length < stop)
                count = sum_lanes(i32(passed))
                start, target = start + count * length, target - sum_lanes(select(passed, total, 0))
                if count < lanes:
                    return start, target

        return seek
