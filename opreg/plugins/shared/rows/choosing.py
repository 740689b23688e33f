"""A team's procedures for drawing classes with replacement."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from opreg.arithmetic import formats
from opreg.arithmetic.philox import BLOCKS_PER_CALL
from opreg.arithmetic.precision import at
from opreg.arithmetic.primitives import f32, f64, i32, i64, real, select
from opreg.choices import Filters, Weighting
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.rows.machine import CREW, CREW_BITS, SPACE, Body, Seat, Team
from opreg.plugins.shared.rows.scores import ADDRESS, LENGTH, SEGMENT_BITS, STEP, Row, Scores, bounds, rank_of
from opreg.plugins.shared.rows.selection import cut_finder
from opreg.plugins.shared.rows.settings import key_locator, settings_reader
from opreg.plugins.shared.rows.tables import LOWEST, before, bisect, cell, poke
from opreg.plugins.shared.rows.walk import (
    EXTRAS,
    FIRST,
    FIRST_STEP,
    OUT,
    PART,
    POSITION,
    ROW,
    SECOND,
    TAG,
    WIDTH,
    locator,
)
from opreg.plugins.shared.rows.weights import Cut, Weigher, Weights
from opreg.plugins.shared.walk import NO_FAULT, Access, Mode
from opreg.spec import Input

LAST_INDEX = 2**31 - 1


@dataclass(frozen=True)
class Chooser:
    """What is compiled into a kernel that draws classes."""

    weighting: Weighting
    access: tuple[Access, ...]
    rank: int
    short: bool

    def scores(self, team: Team) -> Scores:
        dtype, mode = self.access[FIRST]
        precision, load = formats.exact_precision(dtype), LOAD[dtype.itemsize]
        decode, admit = formats.decoder(dtype, precision), at(precision, self.weighting.admit)
        if mode is Mode.DENSE:
            return Scores(team, precision, lambda row, i: admit(decode(load(row[ADDRESS], i))), self.short)
        return Scores(team, precision, lambda row, i: admit(decode(load(row[ADDRESS] + i * row[STEP], 0))), self.short)

    def soundness(self) -> Callable[[int], bool]:
        """From the rank of a row's peak, to whether the row is in the domain and has a possible class."""
        impossible, precision = self.weighting.impossible, formats.exact_precision(self.access[FIRST].dtype)
        return at(precision, lambda highest: (highest > rank_of(impossible)) & (highest < rank_of(inf)))

    def locator(self, slot: int) -> Callable[[Arguments, int], int]:
        return locator(slot, self.rank, self.access)

    def row_locator(self) -> Callable[[Arguments, int], Row]:
        address = self.locator(FIRST)
        return lambda args, item: (address(args, item), args[FIRST_STEP], args[WIDTH])

    def writer(self) -> Callable[[int, int], None]:
        store, encode = STORE[self.access[OUT].dtype.itemsize], formats.encoder(self.access[OUT].dtype)
        return lambda address, index: store(address, 0, encode(index))


class Draws(NamedTuple):
    """An item's draws are a grid: of the samples and of the broadcast copies of its row, the longer way inner."""

    per_row: int
    inner: int
    inner_step: int
    inner_positions: int
    outer: int
    outer_step: int
    outer_positions: int
    piece: int
    """Of the inner draws, for each item."""
    table: int
    """Where the table of classes is in the workspace."""


PER_ROW, INNER, INNER_STEP, INNER_POSITIONS, OUTER, OUTER_STEP, OUTER_POSITIONS, PIECE, TABLE = range(
    EXTRAS, EXTRAS + 9
)


def _tabulated(team: Team, weights: Weights, group_bits: int) -> tuple[Callable[..., None], Callable[..., int]]:
    """For many draws: what makes running sums of each segment's groups of classes, and what draws from them alone."""
    score_of, segments, scan, sync_crew = (
        weights.scores.score_of,
        weights.scores.segments,
        weights.tables.scan,
        team.sync_crew,
    )
    sync, aim, weight, group_total, no_cut = (
        team.sync,
        weights.aimer(),
        weights.weight,
        weights.group_total,
        weights.no_cut,
    )
    group = 1 << group_bits

    def fill_group(state: tuple[Weigher, int], i: int) -> None:
        first = i << group_bits
        poke(state[1], i, group_total(state[0], first, min(first + group, state[0][0][LENGTH]), 0))

    fill = team.each(fill_group if group_bits else lambda state, i: poke(state[1], i, weight(state[0], i)), heavy=True)

    def tabulate(seat: Seat, row: Row, table: int) -> None:
        segment = seat[CREW]
        while segment < segments(row):
            start, stop = bounds(row, segment)
            start, stop = start >> group_bits, (stop + group - 1) >> group_bits
            fill(((row, f32(1.0), score_of(cell(seat[SPACE], segment)), no_cut()), table), start, stop)
            sync_crew()
            scan(table, start, stop, 0)
            segment += 1 << seat[CREW_BITS]
        sync(seat)

    def draw(seat: Seat, row: Row, table: int, total: int, counter: tuple[int, int, int]) -> int:
        segment, target = aim(seat, row, total, counter)
        start, stop = bounds(row, segment)
        sums = table + 8 * (segment << (SEGMENT_BITS - group_bits))
        found = bisect(sums, (stop - start + group - 1) >> group_bits, target)
        chosen = start + (found << group_bits)
        if group_bits:
            weigher, last = (
                (row, f32(1.0), score_of(cell(seat[SPACE], segment)), no_cut()),
                min(chosen + group, stop) - 1,
            )
            target -= before(sums, found) + weight(weigher, chosen)
            while (target >= 0) & (chosen < last):
                chosen += 1
                target -= weight(weigher, chosen)
        return chosen

    return tabulate, draw


def with_replacement(team: Team, chooser: Chooser, group_bits: int | None) -> Body:
    """With no `group_bits`, each draw takes a crew. Otherwise there is a table, and each takes a lane."""
    weights = Weights(team, chooser.scores(team), chooser.weighting, cuts=False)
    survey, sum_segments, is_sound, no_cut = weights.survey, weights.sum_segments, chooser.soundness(), weights.no_cut
    row_at, key_at, write, lane = (
        chooser.row_locator(),
        key_locator(chooser.access, chooser.rank),
        chooser.writer(),
        team.lane,
    )
    out_at, position_at, part_at, index_at = map(chooser.locator, (OUT, POSITION, PART, ROW))
    by_lane = group_bits is not None
    if group_bits is None:
        by_crew = weights.drawer()
        prepare: Callable[..., None] = lambda seat, row, table: None  # noqa: E731
        draw = lambda seat, row, table, total, counter: by_crew(seat, row, f32(1.0), no_cut(), total, counter)  # noqa: E731
    else:
        prepare, draw = _tabulated(team, weights, group_bits)
    takers = team.lanes if by_lane else 1

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row, table, total = row_at(args, item), seat[SPACE] + args[TABLE], 0
        highest = survey(seat, row, f32(1.0), True)
        sound = is_sound(highest)
        if sound:
            total = sum_segments(seat, row, f32(1.0), highest)
            prepare(seat, row, table)
        seed, block = key_at(args, item)
        out, first = out_at(args, item), args[TAG] + position_at(args, item) * args[PER_ROW]
        start, step, positions = part_at(args, item) * args[PIECE], args[INNER_STEP], args[INNER_POSITIONS]
        stop = min(start + args[PIECE], args[INNER])
        for _ in range(args[OUTER]):
            i = start + seat[CREW] * takers + (lane() if by_lane else 0)
            while i < stop:
                chosen = draw(seat, row, table, total, (seed, block, first + i * positions)) if sound else row[LENGTH]
                if by_lane or lane() == 0:
                    write(out + i * step, chosen)
                i += takers << seat[CREW_BITS]
            out, first = out + args[OUTER_STEP], first + args[OUTER_POSITIONS]
        return NO_FAULT if sound else index_at(args, item)

    return body


def _stricter(cut: Cut, floor: float) -> Cut:
    """Of a cut, and the one that keeps every score from a float64 floor up."""
    nearest = real(floor)
    if nearest > cut[0]:
        return nearest, i32(-1 if f64(nearest) < floor else LAST_INDEX)
    return cut[0], i32(-1) if f64(cut[0]) < floor else cut[1]


def filtered(team: Team, chooser: Chooser, filters: Filters, declared: tuple[Input, ...]) -> Body:
    """One draw from the best classes. The extras are a selection's `Room`.

    The cut for a share of the weight is never found. A class is drawn, and stands if those that outrank it hold less
    than that share; otherwise the next draw is from those alone. Any class that stands was drawn by its weight from
    some set that holds all that can stand, so the law is exact.
    """
    scores = chooser.scores(team)
    weights, find_cut = (
        Weights(team, scores, chooser.weighting, cuts=True),
        cut_finder(team, scores, lambda row, i: -i, 31),
    )
    survey, sum_segments, reweigh, draw = weights.survey, weights.sum_segments, weights.reweigher(), weights.drawer()
    no_cut, is_sound, score_at, score_of = weights.no_cut, chooser.soundness(), scores.at, scores.score_of
    scale_of, count_of, share_of, floor_of = filters.scale, filters.count, filters.share, filters.floor
    settings_at, valid = settings_reader(declared, SECOND, chooser.access, chooser.rank)
    row_at, key_at, write = chooser.row_locator(), key_locator(chooser.access, chooser.rank), chooser.writer()
    out_at, position_at, index_at = map(chooser.locator, (OUT, POSITION, ROW))
    stricter, member = at(scores.precision, _stricter), weights.tables.member

    def choose(seat: Seat, row: Row, room: Any, settings: Any, highest: int, counter: tuple[int, int, int]) -> int:
        scale, share, cut, total = scale_of(settings), share_of(settings), no_cut(), 0
        stale = count_of(settings) < row[LENGTH]
        if stale:
            rank, tie = find_cut(seat, row, room, seat[SPACE], highest, count_of(settings))
            cut = score_of(rank), i32(select(tie == LOWEST, LAST_INDEX, -max(tie, -LAST_INDEX)))
        else:
            total = sum_segments(seat, row, scale, highest)
        floor, budget, chosen, tries = floor_of(settings, score_of(highest)), -1.0, -1, 0
        # One loop, so that `reweigh` is compiled once: for the count, for the floor, and then for each draw.
        while True:
            if stale:
                total = reweigh(seat, row, scale, highest, cut)
            if budget < 0.0:
                budget, uncut = share * f64(total), cut
                cut = stricter(cut, floor)
                stale = (cut[0] != uncut[0]) | (cut[1] != uncut[1])
                if stale:
                    continue
            if (chosen >= 0) & ((f64(total) < budget) | (total == 0) | (tries == BLOCKS_PER_CALL)):
                return chosen
            chosen = draw(seat, row, scale, cut, total, (counter[0], counter[1] + tries, counter[2]))
            if share >= 1.0:
                return chosen
            cut, stale, tries = (score_at(row, chosen), i32(chosen - 1)), True, tries + 1

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row, settings = row_at(args, item), settings_at(args, item)
        highest = survey(seat, row, scale_of(settings), count_of(settings) >= row[LENGTH])
        sound, chosen = valid(settings) & is_sound(highest), row[LENGTH]
        if sound:
            seed, block = key_at(args, item)
            room = seat[SPACE] + args[EXTRAS], args[EXTRAS + 1], args[EXTRAS + 2], args[EXTRAS + 3]
            chosen = choose(seat, row, room, settings, highest, (seed, block, args[TAG] + position_at(args, item)))
        if member(seat) == 0:
            write(out_at(args, item), i64(chosen))
        return NO_FAULT if sound else index_at(args, item)

    return body
