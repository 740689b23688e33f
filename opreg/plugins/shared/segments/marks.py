"""Reading a call's structure: one word of findings, and a bit for each entry that starts a segment.

All that the tiles know of the structure is those bits, so no offset or index, however wrong, can lead them astray.
"""

from collections.abc import Callable
from dataclasses import dataclass

from opreg.arithmetic.precision import Kit
from opreg.arithmetic.primitives import i64, select, u32
from opreg.dtypes import DType
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, SET_BITS, STORE
from opreg.plugins.shared.rows.machine import Body, Job, Loop, Seat, Spread, Team, either
from opreg.plugins.shared.rows.tables import cell, poke
from opreg.plugins.shared.rows.walk import (
    AXES,
    AXIS_SLOTS,
    EXTRAS,
    FIRST,
    FIRST_STEP,
    POSITION,
    ROW,
    SCRATCH,
    SECOND,
    WIDTH,
)
from opreg.plugins.shared.segments.entries import finder, integer_reader, plain_walk
from opreg.plugins.shared.walk import NO_FAULT
from opreg.tensor import Layout, Shape, row_major

BROKEN, FALLS, UNORDERED = 1 << 62, 1 << 61, 1 << 60
"""Findings: an offset or index is impossible; segments are not sorted; coordinates are not strictly in order."""
SEGMENT_BITS = UNORDERED - 1
"""The rest of the findings is the union of the segments' bits, which is a bound under twice the largest."""
MARKS = 16
"""The scratch memory starts with the findings, and has the marks here."""
ENTRIES_PER_ITEM, OFFSETS_PER_ITEM = 2048, 256
ENTRIES, EACH_MATRIX = EXTRAS, EXTRAS + 1
_Rows = tuple[int, int, int, int, int]
"""A matrix's offsets: their address and stride, its number of rows, its first entry and its number of entries."""
_Target = tuple[int, int, int, int]
"""The marks, how many words they have, and the range of those that are this item's alone."""
load32, load64, store32, store64 = LOAD[4], LOAD[8], STORE[4], STORE[8]


def marks_bytes(entries: int) -> int:
    """With room to read a word past the last."""
    return 16 * (entries // 128 + 2)


def mark(marks: int, entry: int) -> None:
    SET_BITS(marks, entry >> 6, 1 << (entry & 63))


def marks_from(marks: int, entry: int) -> int:
    """At least 32 of them, starting with this entry's."""
    word = entry >> 5
    return (i64(u32(load32(marks, word))) | i64(load32(marks, word + 1)) << 32) >> (entry & 31)


def marking_offsets(team: Team, dtype: DType, rank: int, ragged: bool) -> Body:
    """A `ragged` batch has the bounds of its matrices' entries as its second input."""
    read, offsets_of, matrix_of, part_of = (
        integer_reader(dtype, False),
        *(finder(s, rank) for s in (FIRST, ROW, POSITION)),
    )

    def offset(rows: _Rows, row: int) -> int:
        return read(rows[0], rows[1], min(row, rows[2]))

    def flush(target: _Target, word: int, bits: int) -> None:
        marks, words, low, high = target
        if team.vectorised & (word >= low) & (word < high):
            poke(marks, word, cell(marks, word) | bits)
        elif (bits != 0) & (word >= 0) & (word < words):
            SET_BITS(marks, word, bits)

    def take(target: _Target, start: int, stop: int, held: tuple[int, int]) -> tuple[int, int]:
        """Atomic updates are dear, so a word's bits are held until the next row is in another."""
        word, bit = start >> 6, select(start < stop, 1 << (start & 63), 0)
        flush(target, held[0], select(word == held[0], 0, held[1]))
        return word, select(word == held[0], held[1], 0) | bit

    def four_rows(state: tuple[_Rows, _Target], step: int, head: int) -> int:
        rows, target = state
        a, b, c = (
            rows[3] + offset(rows, 4 * step),
            rows[3] + offset(rows, 4 * step + 1),
            rows[3] + offset(rows, 4 * step + 2),
        )
        d, e = rows[3] + offset(rows, 4 * step + 3), rows[3] + offset(rows, 4 * step + 4)
        word, bits = take(
            target, d, e, take(target, c, d, take(target, b, c, (a >> 6, select(a < b, 1 << (a & 63), 0))))
        )
        flush(target, word, bits)
        return select((a > b) | (b > c) | (c > d) | (d > e), BROKEN, 0)

    fold = team.spread_fold(four_rows, either, Spread(1, 1, Loop.CLASHING, 2))

    def body(args: Arguments, seat: Seat, item: int) -> int:
        matrix, start = matrix_of(args, item), part_of(args, item) * OFFSETS_PER_ITEM
        base = load64(args[SECOND], matrix) if ragged else matrix * args[EACH_MATRIX]
        size = load64(args[SECOND], matrix + 1) - base if ragged else args[EACH_MATRIX]
        rows = offsets_of(args, item), args[FIRST_STEP], args[WIDTH] - 1, base, size
        stop, words = min(start + OFFSETS_PER_ITEM, args[WIDTH]), args[ENTRIES] + 63 >> 6
        # No other item marks the words between these, so a lane that is alone needs no atomic update there.
        low, high = base + offset(rows, start) + 63 >> 6, base + offset(rows, stop - 1) >> 6
        found = fold(
            (rows, (args[SCRATCH] + MARKS, words, max(low, 0), min(high, words))), start >> 2, stop + 3 >> 2, 1, 0
        )
        if (found != 0) | (offset(rows, 0) != 0) | (offset(rows, rows[2]) != size):
            SET_BITS(args[SCRATCH], 0, BROKEN)
        return NO_FAULT

    return body


def offsets_job(offsets: Layout, entries: int, each_matrix: int | None) -> Job:
    """`offsets` has a last axis for each matrix. They have `each_matrix` entries, unless that is None."""
    *batch, length = offsets.shape
    strides = {
        FIRST: (*offsets.strides[:-1], 0),
        ROW: (*row_major(tuple(batch), 1), 0),
        POSITION: (*[0] * len(batch), 1),
    }
    walk = plain_walk((*batch, -(-length // OFFSETS_PER_ITEM)), strides, length, {FIRST: offsets.strides[-1]})
    variant, work = (offsets.dtype, walk.rank, each_matrix is None), 8 * min(length, OFFSETS_PER_ITEM)
    return Job(marking_offsets, variant, walk, (entries, each_matrix or 0), 0, OFFSETS_PER_ITEM, work, True)


@dataclass(frozen=True)
class Naming:
    """How coordinates name an entry's segment: by all but those on `axis`. A plain index is one row with no axis."""

    dtype: DType
    dense: bool
    rank: int
    axis: int | None


@dataclass(frozen=True)
class Coordinates:
    naming: Naming
    sizes: Shape
    entry_step: int
    axis_step: int = 0

    @classmethod
    def of(cls, layout: Layout, sizes: Shape, axis: int | None = None) -> "Coordinates":
        naming = Naming(layout.dtype, layout.strides[-1] == layout.dtype.itemsize, len(sizes), axis)
        return cls(naming, tuple(min(size, NO_FAULT) for size in sizes), layout.strides[-1], layout.strides[0])

    @property
    def tail(self) -> tuple[int, ...]:
        return self.entry_step, self.axis_step, *self.sizes


class Names(Kit):
    """Reads coordinates, for a job whose tail is that of `Coordinates`."""

    keys: Callable[[Arguments, int, int], tuple[bool, int, int]]
    """(arguments, address, entry) -> whether it is in range, its segment, and its place in row-major order."""

    def __init__(self, naming: Naming, walk_rank: int) -> None:
        read, tail = integer_reader(naming.dtype, naming.dense), AXES + walk_rank * AXIS_SLOTS
        axis_step = tail + 1

        def up_to(axis: int) -> Callable[[Arguments, int, int], tuple[bool, int, int]]:
            if axis < 0:
                return lambda args, address, entry: (True, 0, 0)
            earlier, size, counts = up_to(axis - 1), tail + 2 + axis, axis != naming.axis

            def keys(args: Arguments, address: int, entry: int) -> tuple[bool, int, int]:
                valid, segment, place = earlier(args, address, entry)
                i = read(address + axis * args[axis_step], args[tail], entry)
                in_range = (i >= 0) & (i < args[size])
                return valid & in_range, select(counts, segment * args[size] + i, segment), place * args[size] + i

            return keys

        self.keys = up_to(naming.rank - 1)


def surveying(team: Team, naming: Naming, within_marks: bool) -> Body:
    """Marks the segments if they are sorted. Or, `within_marks`, only checks each marked row's columns."""
    names = Names(naming, 1)

    def findings(args: Arguments, entry: int, before: tuple[bool, int, int]) -> int:
        valid, segment, place = names.keys(args, args[FIRST], entry)
        unordered = place <= before[2]
        if within_marks:
            unordered &= (load32(args[SCRATCH] + MARKS, entry >> 5) >> (entry & 31) & 1) == 0
        found = select(unordered, UNORDERED, 0) | select(segment < before[1], FALLS, 0) | min(segment, SEGMENT_BITS)
        return select(valid, found, BROKEN)

    def is_new(args: Arguments, entry: int) -> bool:
        return names.keys(args, args[FIRST], entry)[1] != names.keys(args, args[FIRST], entry - 1)[1]

    def examine(args: Arguments, entry: int) -> int:
        return findings(args, entry, names.keys(args, args[FIRST], entry - 1))

    def examine_and_vote(args: Arguments, entry: int) -> int:
        store32(args[SCRATCH] + MARKS, entry >> 5, team.ballot(is_new(args, entry)))
        return examine(args, entry)

    word_of = team.fold(lambda args, i: select(is_new(args, i), 1 << (i & 63), 0), either, Loop.BRIEF)
    votes = not team.vectorised and not within_marks
    examine_all = team.fold(examine, either, Loop.BRIEF if votes else Loop.LIGHT)
    vote_all = team.fold(examine_and_vote, either) if votes else examine_all

    def in_turn(args: Arguments, start: int, stop: int) -> int:
        found: int = examine_all(args, max(start, 1), stop, findings(args, 0, (True, 0, -1)))
        if (not within_marks) & (found & (FALLS | BROKEN) == 0):
            for word in range(start >> 6, stop + 63 >> 6):
                store64(args[SCRATCH] + MARKS, word, word_of(args, max(word << 6, 1), min(word + 1 << 6, stop), 0))
        return found

    def body(args: Arguments, seat: Seat, item: int) -> int:
        start, stop = item * ENTRIES_PER_ITEM, min((item + 1) * ENTRIES_PER_ITEM, args[WIDTH])
        # Away from the ends, a warp marks 32 entries with one vote as it reads them.
        by_votes = votes & (start > 0) & (stop == start + ENTRIES_PER_ITEM)
        found = vote_all(args, start, start + ENTRIES_PER_ITEM, 0) if by_votes else in_turn(args, start, stop)
        if team.lane() == 0:
            SET_BITS(args[SCRATCH], 0, found)
        return NO_FAULT

    return body


def survey_job(coordinates: Coordinates, entries: int, within_marks: bool) -> Job:
    walk, work = plain_walk((-(-entries // ENTRIES_PER_ITEM),), {}, entries, {}), 2 * ENTRIES_PER_ITEM
    variant = coordinates.naming, within_marks
    return Job(surveying, variant, walk, (), 0, ENTRIES_PER_ITEM, work, True, tail=coordinates.tail)
