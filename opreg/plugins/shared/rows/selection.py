"""Finding where a row's k highest scores end, with no sort.

The k-th highest of the peaks of k or more stretches is a floor that few other scores pass. Histograms then narrow the
range that holds the k-th score, until so few are left in it that each can be compared with every other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opreg.arithmetic.primitives import bit_length, i64, select, u64
from opreg.plugins.shared.rows.machine import CREW, CREW_BITS, Seat, Team, add, either
from opreg.plugins.shared.rows.scores import LENGTH, SEGMENT, Row, Scores, bounds
from opreg.plugins.shared.rows.tables import LOWEST, Tables, before, bisect, cell, poke

SHORTEST_STRETCH = 32
MOST_STRETCHES = 2048
COUNTER, ANSWER, CELLS = 0, 1, 2
PEAKS, SCORES, TIES = range(3)
Search = tuple[int, int, int, int]
"""What is searched, of the three above; a table of peaks and its length; and for TIES, the rank of the tied score."""
Range = tuple[int, int, int, int]
"""The lowest and highest key, which key in that range is wanted, counting down from 1, and how many are in it."""


class Room(NamedTuple):
    """In a kernel, `start` is an address and the others are as the host gave them."""

    start: int
    few: int
    bin_bits: int
    stretches: int

    @classmethod
    def plan(cls, start: int, width: int) -> "Room":
        bin_bits = min(max((width // 8).bit_length(), 5), 10) if width > 32 else 0
        stretches = min(-(-width // SHORTEST_STRETCH), MOST_STRETCHES) if width >= 8 * SHORTEST_STRETCH else 0
        return cls(start, min(width, 32) if width < 4096 else 128, bin_bits, stretches)

    @property
    def end(self) -> int:
        return self.start + 8 * (CELLS + max(self.few, 1 << self.bin_bits) + self.stretches)


def _distance(high: int, low: int, shift: int) -> int:
    return i64(u64(u64(high) - u64(low)) >> u64(shift))


def visitor(team: Team, scores: Scores, visit: Callable[[Any, Row, int], None]) -> Callable[..., None]:
    """`visit(state, row, index)` for each score between two ranks, and perhaps for a zero just outside them."""
    lanes, lane, score_at, score_of, segments = team.lanes, team.lane, scores.at, scores.score_of, scores.segments
    lane_bits, span = lanes.bit_length() - 1, min(64 * lanes, SEGMENT)

    def mark(state: tuple[Row, int, float, float], i: int) -> int:
        score = score_at(state[0], i)
        return select((score >= state[2]) & (score <= state[3]), i64(u64(1) << u64((i - state[1]) >> lane_bits)), 0)

    # Looking at many scores before acting on any lets a CPU use vectors, and a GPU overlap its loads.
    marks = team.share_fold(mark, either)

    def visit_all(seat: Seat, row: Row, peaks: int, low: int, high: int, state: Any) -> None:
        segment = seat[CREW]
        while segment < segments(row):
            start, stop = bounds(row, segment)
            if cell(peaks, segment) >= low:
                while start < stop:
                    marked = marks(
                        (row, start + lane(), score_of(low), score_of(high)), start, min(start + span, stop), 0
                    )
                    while marked != 0:
                        bit = bit_length(marked) - 1
                        visit(state, row, start + lane() + (bit << lane_bits))
                        marked ^= i64(u64(1) << u64(bit))
                    start += span
            segment += 1 << seat[CREW_BITS]

    return visit_all


def _counter(team: Team, tables: Tables, scores: Scores, tie_at: Callable[[Row, int], int]) -> Callable[..., None]:
    """Goes through the keys in a range, and counts each in its bin or, with a negative shift, lists it."""
    sync, count_up, member, members = team.sync, team.count_up, tables.member, tables.members
    score_at, rank_of = scores.at, scores.rank_of

    def note(state: tuple[Room, Search, int, int, int], key: int) -> None:
        room, _, low, high, shift = state
        if (key >= low) & (key <= high):
            slot = count_up(room[0] + 8 * (COUNTER if shift < 0 else CELLS + _distance(high, key, shift)))
            if (shift < 0) & (slot < room[1]):
                poke(room[0], CELLS + slot, key)

    def note_score(state: tuple[Room, Search, int, int, int], row: Row, i: int) -> None:
        note(state, tie_at(row, i) if state[1][0] == TIES else rank_of(score_at(row, i)))

    visit_all = visitor(team, scores, note_score)

    def count_keys(seat: Seat, row: Row, room: Room, search: Search, low: int, high: int, shift: int) -> None:
        sync(seat)
        i, cleared = member(seat), 1 if shift < 0 else CELLS + 1 + _distance(high, low, shift)
        while i < cleared:
            poke(room[0], i, 0)
            i += members(seat)
        sync(seat)
        state, tied = (room, search, low, high, shift), search[0] == TIES
        if search[0] == PEAKS:
            i = member(seat)
            while i < search[2]:
                note(state, cell(search[1], i))
                i += members(seat)
        else:
            visit_all(seat, row, search[1], search[3] if tied else low, search[3] if tied else high, state)

    return count_keys


def _narrower(team: Team, tables: Tables, count_keys: Callable[..., None]) -> Callable[..., Range]:
    sync, member, members, accumulate = team.sync, tables.member, tables.members, tables.accumulate

    def outranks(state: tuple[int, int, int], i: int) -> int:
        other = cell(state[0], i)
        return i64((other > state[1]) | ((other == state[1]) & (i < state[2])))

    def tally(state: tuple[int, int], i: int) -> int:
        other = cell(state[0], i)
        return i64(other > state[1]) + (i64(other == state[1]) << 32)

    count_ahead, count_around = team.own_fold(outranks, add), team.fold(tally, add, heavy=True)

    def pick(seat: Seat, room: Room, wanted: int, count: int) -> Range:
        listed, i = room[0] + 8 * CELLS, member(seat)
        while i < count:
            if count_ahead((listed, cell(listed, i), i), 0, count, 0) == wanted - 1:
                poke(room[0], ANSWER, cell(listed, i))
            i += members(seat)
        sync(seat)
        key = cell(room[0], ANSWER)
        around = count_around((listed, key), 0, count, 0)
        return key, key, wanted - (around & 0xFFFFFFFF), around >> 32

    def narrow(seat: Seat, row: Row, room: Room, search: Search, within: Range) -> Range:
        """To a smaller range, or to the same with its true count where that was a guess."""
        low, high, wanted, count = within
        shift = -1 if count <= room[1] else max(bit_length(_distance(high, low, 0)) - room[2], 0)
        count_keys(seat, row, room, search, low, high, shift)
        if shift < 0:
            sync(seat)
            count = cell(room[0], COUNTER)
            if count <= room[1]:
                low, high, wanted, count = pick(seat, room, wanted, count)
            return low, high, wanted, count
        bins, length = room[0] + 8 * CELLS, _distance(high, low, shift) + 1
        accumulate(seat, bins, length)
        found = bisect(bins, length, wanted - 1)
        high = i64(u64(high) - (u64(found) << u64(shift)))
        low = high - (1 << shift) + 1 if found < length - 1 else low
        return low, high, wanted - before(bins, found), cell(bins, found) - before(bins, found)

    return narrow


def cut_finder(
    team: Team, scores: Scores, tie_at: Callable[[Row, int], int], tie_bits: int
) -> Callable[..., tuple[int, int]]:
    """(seat, row, room, the segments' peaks, the highest, k) -> the rank and the tie-break of the k-th best score.

    `tie_at` gives each index its own number from 0 down to 1 - 2^tie_bits, and among equal scores the highest wins. Where every class with the k-th
    score is in, or that score is -inf, the tie-break is LOWEST.
    """
    tables = Tables(team)
    sync, put, narrow = team.sync, tables.put, _narrower(team, tables, _counter(team, tables, scores, tie_at))
    peak, rank_of, segments, absent_rank = scores.peak, scores.rank_of, scores.segments, scores.absent_rank

    lowest_tie = 1 - 2**tie_bits

    def stretch_peaks(seat: Seat, row: Row, room: Room, peaks: int, k: int) -> tuple[int, int]:
        """A table of at least 2k peaks if there is room for one, and its length."""
        bits = bit_length(row[LENGTH]) - bit_length(k - 1) - 2
        length = ((row[LENGTH] - 1) >> max(bits, 0)) + 1
        if (k == 1) | (segments(row) >= 2 * k) | (length > room[3]):
            return peaks, segments(row)
        table, stretch = room[0] + 8 * (CELLS + max(room[1], 1 << room[2])), seat[CREW]
        sync(seat)
        while stretch < length:
            put(table, stretch, rank_of(peak(row, stretch << bits, min((stretch + 1) << bits, row[LENGTH]))))
            stretch += 1 << seat[CREW_BITS]
        return table, length

    def find_cut(seat: Seat, row: Row, room: Room, peaks: int, highest: int, k: int) -> tuple[int, int]:
        table, length = stretch_peaks(seat, row, room, peaks, k)
        stage, tied = PEAKS if k < length else SCORES, 0
        low, high, wanted, count = absent_rank(), highest, k, length if k < length else row[LENGTH]
        if k == 1:
            stage, low, count = SCORES, highest, 0
        # One loop for the three stages, so that their code is compiled once.
        while True:
            if stage == PEAKS and (low == high or count <= (k >> 3) + 1):
                stage, high, wanted, count = SCORES, highest, k, select(k + (k >> 1) <= room[1], 0, row[LENGTH])
                table, length = peaks, 0
            low, high, wanted, count = narrow(seat, row, room, (stage, table, length, tied), (low, high, wanted, count))
            if (low == high) & (stage == TIES):
                return tied, low
            if (low == high) & (stage == SCORES):
                if (wanted == count) | (low == absent_rank()):
                    return low, LOWEST
                stage, tied, low, high = TIES, low, lowest_tie, 0

    return find_cut
