"""Finding where a row's k highest scores end, with no sort.

The k-th highest of the peaks of k or more stretches is a floor that few other scores pass. Histograms then narrow the
range that holds the k-th score, until so few are left in it that each can be compared with every other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opreg.arithmetic.primitives import bit_length, i64, running_maximum, select, u64
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.rows.machine import CREW, CREW_BITS, SPACE, Loop, Seat, Team, add, crews, either, larger
from opreg.plugins.shared.rows.scores import LENGTH, SEGMENT, Row, Scores, bounds
from opreg.plugins.shared.rows.tables import LOWEST, Tables, before, bisect, cell, poke
from opreg.plugins.shared.rows.walk import EXTRAS

SHORTEST_STRETCH = 8
MOST_STRETCHES = 2048
COUNTER, ANSWER, CELLS = 0, 1, 2
START, FEW, BIN_BITS, STRETCHES = range(4)
PEAKS, SCORES, TIES = range(3)
Search = tuple[int, int, int, int]
"""What is searched, of the three above; a table of peaks and its length; and for TIES, the rank of the tied score."""
Range = tuple[int, int, int, int]
"""The lowest and highest key, which key in that range is wanted, counting down from 1, and how many are in it."""


class Room(NamedTuple):
    """The part of the workspace that a selection uses: two cells, then a list or bins, then stretches' peaks."""

    start: int
    few: int
    bin_bits: int
    stretches: int

    @classmethod
    def plan(cls, start: int, width: int) -> "Room":
        bin_bits = min(max((width // 8).bit_length(), 5), 10) if width > 32 else 0
        stretches = min(width // SHORTEST_STRETCH, MOST_STRETCHES) if width > 64 else 0
        return cls(start, min(width, 32) if width < 4096 else 128, bin_bits, stretches)

    @property
    def end(self) -> int:
        return self.start + 8 * (CELLS + max(self.few, 1 << self.bin_bits) + self.stretches)


def _bit(index: int) -> int:
    return i64(u64(1) << u64(index))


def _distance(high: int, low: int, shift: int) -> int:
    return i64(u64(u64(high) - u64(low)) >> u64(shift))


def room_in(args: Arguments, seat: Seat) -> Any:
    """A job that selects has its Room as its first extras."""
    return seat[SPACE] + args[EXTRAS], args[EXTRAS + 1], args[EXTRAS + 2], args[EXTRAS + 3]


def visitor(team: Team, scores: Scores, visit: Callable[[Any, Row, int], None]) -> Callable[..., None]:
    """`visit(state, row, index)` for each score between two ranks, and perhaps for a zero just outside them.

    The workspace starts with the rank of each segment's peak.
    """
    lane_bits, span = team.lanes.bit_length() - 1, min(64 * team.lanes, SEGMENT)

    def mark(state: tuple[Row, int, float, float], i: int) -> int:
        score = scores.at(state[0], i)
        return select((score >= state[2]) & (score <= state[3]), _bit((i - state[1]) >> lane_bits), 0)

    # Looking at many scores before acting on any lets a CPU use vectors, and a GPU overlap its loads.
    marks = team.share_fold(mark, either, Loop.LIGHT)

    def visit_span(row: Row, start: int, stop: int, low: int, high: int, state: Any) -> None:
        own = start + team.lane()
        marked = marks((row, own, scores.score_of(low), scores.score_of(high)), start, stop, 0)
        while marked != 0:
            last = bit_length(marked) - 1
            visit(state, row, own + (last << lane_bits))
            marked ^= _bit(last)

    def visit_all(seat: Seat, row: Row, low: int, high: int, state: Any) -> None:
        segment = seat[CREW]
        while segment < scores.segments(row):
            if cell(seat[SPACE], segment) >= low:
                scores.foresee(row, segment)
            segment += crews(seat)
        segment = seat[CREW]
        while segment < scores.segments(row):
            start, stop = bounds(row, segment)
            if cell(seat[SPACE], segment) >= low:
                while start < stop:
                    visit_span(row, start, min(start + span, stop), low, high, state)
                    start += span
            segment += crews(seat)

    return visit_all


def _counter(team: Team, tables: Tables, scores: Scores, tie_at: Callable[[Row, int], int]) -> Callable[..., None]:
    """Goes through the keys in a range, and counts each in its bin or, with a negative shift, lists it."""

    def note(state: tuple[Room, Search, int, int, int], key: int) -> None:
        room, _, low, high, shift = state
        if (key >= low) & (key <= high):
            slot = team.count_up(room[START] + 8 * (COUNTER if shift < 0 else CELLS + _distance(high, key, shift)))
            if (shift < 0) & (slot < room[FEW]):
                poke(room[START], CELLS + slot, key)

    def note_score(state: tuple[Room, Search, int, int, int], row: Row, i: int) -> None:
        note(state, tie_at(row, i) if state[1][0] == TIES else scores.rank_of(scores.at(row, i)))

    visit_all = visitor(team, scores, note_score)

    def count_keys(seat: Seat, row: Row, room: Room, search: Search, low: int, high: int, shift: int) -> None:
        team.sync(seat)
        i, cleared = tables.member(seat), 1 if shift < 0 else CELLS + 1 + _distance(high, low, shift)
        while i < cleared:
            poke(room[START], i, 0)
            i += tables.members(seat)
        team.sync(seat)
        state, (stage, peaks, length, tied) = (room, search, low, high, shift), search
        if stage == PEAKS:
            i = tables.member(seat)
            while i < length:
                note(state, cell(peaks, i))
                i += tables.members(seat)
        else:
            visit_all(seat, row, tied if stage == TIES else low, tied if stage == TIES else high, state)

    return count_keys


def _outranks(state: tuple[int, int, int], i: int) -> int:
    other = cell(state[0], i)
    return i64((other > state[1]) | ((other == state[1]) & (i < state[2])))


def _tally(state: tuple[int, int], i: int) -> int:
    """Higher keys count in the low half, and equal ones in the high."""
    other = cell(state[0], i)
    return i64(other > state[1]) + (i64(other == state[1]) << 32)


def _narrower(team: Team, tables: Tables, count_keys: Callable[..., None]) -> Callable[..., Range]:
    count_alone, count_together = team.own_fold(_outranks, add), team.fold(_outranks, add, Loop.BRIEF)
    count_around = team.fold(_tally, add, Loop.BRIEF)

    def pick(seat: Seat, room: Room, wanted: int, count: int) -> Range:
        # A large team has a crew to spare for each key, and a small one gives each a lane.
        listed, by_crews = room[START] + 8 * CELLS, seat[CREW_BITS] > 2
        i = seat[CREW] if by_crews else tables.member(seat)
        while i < count:
            state = listed, cell(listed, i), i
            ahead = count_together(state, 0, count, 0) if by_crews else count_alone(state, 0, count, 0)
            if ahead == wanted - 1 and (team.lane() == 0 or not by_crews):
                poke(room[START], ANSWER, cell(listed, i))
            i += crews(seat) if by_crews else tables.members(seat)
        team.sync(seat)
        key = cell(room[START], ANSWER)
        around = count_around((listed, key), 0, count, 0)
        return key, key, wanted - (around & 0xFFFFFFFF), around >> 32

    def narrow(seat: Seat, row: Row, room: Room, search: Search, within: Range) -> Range:
        """To a smaller range, or to the same with its true count where that was a guess."""
        low, high, wanted, count = within
        shift = -1 if count <= room[FEW] else max(bit_length(_distance(high, low, 0)) - room[BIN_BITS], 0)
        count_keys(seat, row, room, search, low, high, shift)
        if shift < 0:
            team.sync(seat)
            count = cell(room[START], COUNTER)
            if count <= room[FEW]:
                low, high, wanted, count = pick(seat, room, wanted, count)
            return low, high, wanted, count
        bins, last = room[START] + 8 * CELLS, _distance(high, low, shift)
        tables.accumulate(seat, bins, last + 1)
        found = bisect(bins, 0, last, wanted - 1)
        high = i64(u64(high) - (u64(found) << u64(shift)))
        low = high - (1 << shift) + 1 if found < last else low
        return low, high, wanted - before(bins, 0, found), cell(bins, found) - before(bins, 0, found)

    return narrow


def cut_finder(team: Team, scores: Scores, tie_at: Callable[[Row, int], int], tie_bits: int) -> Callable[..., Any]:
    """(seat, row, room, the highest rank, k) -> the rank and the tie-break of the k-th best score.

    `tie_at` gives each index its own number from 0 down to 1 - 2^tie_bits, and among equal scores the highest wins.
    Where every class with the k-th score is in, or that score is -inf, the tie-break is LOWEST.
    """
    tables, lowest_tie = Tables(team), 1 - 2**tie_bits
    narrow = _narrower(team, tables, _counter(team, tables, scores, tie_at))
    share_peak, lane_bits = team.share_fold(scores.admitted, running_maximum, Loop.LIGHT), team.lanes.bit_length() - 1
    negated_lowest = team.fold(lambda table, i: -cell(table, i), larger, Loop.BRIEF)

    def stretch_peaks(seat: Seat, row: Row, room: Room, k: int) -> tuple[int, int]:
        """A table of at least 2k peaks if there is room for one, and its length."""
        bits = max(bit_length(row[LENGTH]) - bit_length(k - 1) - 2, 0) + lane_bits
        length = (((row[LENGTH] - 1) >> bits) + 1) << lane_bits
        if (k == 1) | (scores.segments(row) >= 2 * k) | (length > room[STRETCHES]):
            return seat[SPACE], scores.segments(row)
        table, i = room[START] + 8 * (CELLS + max(room[FEW], 1 << room[BIN_BITS])), seat[CREW]
        while i << lane_bits < length:
            # A stretch is one lane's share of a range.
            peak = share_peak(row, i << bits, min((i + 1) << bits, row[LENGTH]), scores.score_of(scores.absent_rank()))
            poke(table, (i << lane_bits) + team.lane(), scores.rank_of(peak))
            i += crews(seat)
        team.sync(seat)
        return table, length

    def find_cut(seat: Seat, row: Row, room: Room, highest: int, k: int) -> tuple[int, int]:
        peaks, length = stretch_peaks(seat, row, room, k)
        stage, tied, low, high, wanted, count = SCORES, 0, scores.absent_rank(), highest, k, row[LENGTH]
        if k == 1:
            low, count = highest, 0
        elif k < length:
            # Any k of the peaks give a floor, and a narrow range to start from saves a histogram.
            stage, low, count = PEAKS, -negated_lowest(peaks, 0, min(length, max(k, 256)), LOWEST), length
        # One loop for the three stages, so that their code is compiled once.
        while True:
            if stage == PEAKS and (low == high or count <= (k >> 3) + 1):
                stage, high, wanted, count = SCORES, highest, k, select(k + (k >> 1) <= room[FEW], 0, row[LENGTH])
            low, high, wanted, count = narrow(seat, row, room, (stage, peaks, length, tied), (low, high, wanted, count))
            if (low == high) & (stage == TIES):
                return tied, low
            if (low == high) & (stage == SCORES):
                if (wanted == count) | (low == scores.absent_rank()):
                    return low, LOWEST
                stage, tied, low, high = TIES, low, lowest_tie, 0

    return find_cut
