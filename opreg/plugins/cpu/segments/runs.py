"""A tile of sorted entries on one core, a segment at a time: its peak, its total, and then its results."""

from collections.abc import Callable
from math import inf

from opreg.arithmetic.precision import DOUBLE, at
from opreg.arithmetic.primitives import f64, maximum, real, running_maximum, running_sum, select
from opreg.plugins.cpu.natives import lowest_bit, prefetch
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD
from opreg.plugins.shared.rows.machine import SPACE, Body, Combine, Loop, Seat, Spread, Team
from opreg.plugins.shared.rows.sweeping import FLOAT_KINDS
from opreg.plugins.shared.rows.tables import cell, poke
from opreg.plugins.shared.segments.entries import Format, Place, Summaries, View, choose, orderer
from opreg.plugins.shared.segments.tiles import Tiles, Tiling
from opreg.plugins.shared.walk import NO_FAULT
from opreg.segments import SPOILT, Summary

LENGTH = 2048
AHEAD = 48
"""Entries in a given order are fetched this far in advance."""
STARTS, PEAKS, TOTALS, TERMS, WORKSPACE = ((8 * LENGTH + 320) * k for k in range(5))
LANES = 16
Tile = tuple[Place, int, int, int, int, bool]
"""With the workspace, the first entry, the number of segments and of heads, and whether the structure is broken."""
Run = tuple[Tile, int, int]
"""With a segment's first entry and the one past its last."""
Sweep = Callable[[Tile, tuple[int, int], bool], None]
"""(tile, the places for its ends, whether it is the only one)."""
load64 = LOAD[8]


def tiling(form: Format) -> Tiling:
    return Tiling(sweeping_runs, LENGTH, WORKSPACE)


def _list_starts(marks: int, count: int, table: int) -> int:
    """Writes where each segment starts and where the last stops, and returns how many there are."""
    runs, forced = 0, 1
    for word in range(count + 63 >> 6):
        # Broken offsets can leave marks past the last entry.
        bits, forced = (load64(marks, word) | forced) & ~(-2 << min(count - 1 - (word << 6), 63)), 0
        while bits:
            poke(table, runs, (word << 6) + lowest_bit(bits))
            runs, bits = runs + 1, bits & bits - 1
    poke(table, runs, count)
    return runs


def _along_entries(team: Team, form: Format, tiles: Tiles) -> Sweep:
    """For one head. The arithmetic runs over the whole tile, as short segments would leave it waiting on itself."""
    law, held, summaries = form.law, FLOAT_KINDS[form.precision], Summaries(form.precision)

    def by_runs(combine: Combine, nothing: float) -> Callable[[int, int, int, int], None]:
        """Gives each entry its segment's total of some terms."""
        total_of = team.fold(lambda terms, i: held.load(terms, i), combine, Loop.BRIEF)
        fill = team.each(lambda on, i: held.store(on[0], i, on[1]), Loop.BRIEF)

        def each_run(space: int, runs: int, terms: int, totals: int) -> None:
            for run in range(runs):
                start, stop = cell(space + STARTS, run), cell(space + STARTS, run + 1)
                total = total_of(space + terms, start, stop, nothing)
                # Whole vectors need no mask, and the next segment overwrites the excess.
                for first in range(start, stop, LANES):
                    fill((space + totals + first * held.size, total), 0, LANES)

        return each_run

    def peak_at(space: int, i: int) -> float:
        return held.load(space + PEAKS, i) if law.peaked else 0.0

    def summary_at(tile: Tile, i: int) -> Summary:
        return choose(tile[5], SPOILT, (peak_at(tile[1], i), held.load(tile[1] + TOTALS, i)))

    def weigh(tile: Tile, i: int) -> None:
        held.store(tile[1] + TERMS, i, law.weigh(tiles.summary(tile[0], tile[2] + i, 0), peak_at(tile[1], i)))

    stage_all = team.each(lambda tile, i: held.store(tile[1] + TERMS, i, tiles.summary(tile[0], tile[2] + i, 0)[0]))
    finish_all = team.each(lambda tile, i: tiles.finish(tile[0], tile[2] + i, 0, summary_at(tile, i)))
    find_peaks, weigh_all, find_totals = by_runs(running_maximum, -inf), team.each(weigh), by_runs(running_sum, 0.0)
    foresee = _foreseeing(form)

    def sweep(tile: Tile, ends: tuple[int, int], alone: bool) -> None:
        place, space, base, runs, _, _ = tile
        lead, trail, count = cell(space + STARTS, 1), cell(space + STARTS, runs - 1), cell(space + STARTS, runs)
        foresee(place, base, base + count, 1)
        if law.peaked:
            stage_all(tile, 0, count)
            find_peaks(space, runs, TERMS, PEAKS)
        weigh_all(tile, 0, count)
        find_totals(space, runs, TERMS, TOTALS)
        finish_all(tile, select(alone, 0, lead), select(alone, count, max(lead, trail)))
        summaries.store(ends[0], 0, summary_at(tile, 0))
        summaries.store(ends[0] + ends[1], 0, choose(runs > 1, summary_at(tile, trail), tiles.nothing()))

    return sweep


def _along_heads(team: Team, form: Format, tiles: Tiles) -> Sweep:
    """A step takes four entries, and the whole group of heads, so as not to wait long on the last step's store."""
    law, peaks, totals, group = form.law, FLOAT_KINDS[form.precision], FLOAT_KINDS[DOUBLE], form.group
    summaries, foresee = Summaries(form.precision), _foreseeing(form)

    def summary_at(run: Run, i: int, head: int) -> Summary:
        tile = run[0]
        return tiles.summary(tile[0], min(i, run[2] - 1), head) if head < tile[4] else tiles.nothing()

    def begin(space: int, unused: int, head: int) -> None:
        peaks.store(space + PEAKS, head, -inf if law.peaked else 0.0)
        totals.store(space + TOTALS, head, f64(0.0))

    def raise_peak(run: Run, step: int, head: int) -> None:
        i, table = run[1] + 4 * step, run[0][1] + PEAKS
        first = maximum(summary_at(run, i, head)[0], summary_at(run, i + 1, head)[0])
        second = maximum(summary_at(run, i + 2, head)[0], summary_at(run, i + 3, head)[0])
        peaks.store(table, head, maximum(peaks.load(table, head), maximum(first, second)))

    def weight_at(run: Run, i: int, head: int) -> float:
        return select(i < run[2], law.weigh(summary_at(run, i, head), peaks.load(run[0][1] + PEAKS, head)), 0.0)

    def add_weights(run: Run, step: int, head: int) -> None:
        i, table = run[1] + 4 * step, run[0][1] + TOTALS
        first = weight_at(run, i, head) + weight_at(run, i + 1, head)
        second = weight_at(run, i + 2, head) + weight_at(run, i + 3, head)
        totals.store(table, head, totals.load(table, head) + f64(first + second))

    def summary_of(tile: Tile, head: int) -> Summary:
        return choose(tile[5], SPOILT, (peaks.load(tile[1] + PEAKS, head), real(totals.load(tile[1] + TOTALS, head))))

    def pass_on(state: tuple[Tile, int, bool], unused: int, head: int) -> None:
        summaries.store(state[1], head, choose(state[2], summary_of(state[0], head), tiles.nothing()))

    how = Spread(1, group)
    begin_all, pass_all = team.spread(begin, how), team.spread(pass_on, how)
    raise_all, add_all = team.spread(raise_peak, how), team.spread(add_weights, how)
    finish_all = team.spread(lambda tile, i, head: tiles.finish(tile[0], i, head, summary_of(tile, head)), how)

    def sweep(tile: Tile, ends: tuple[int, int], alone: bool) -> None:
        place, space, base, runs, heads, _ = tile
        fetched, limit = base, base + cell(space + STARTS, runs)
        pass_all((tile, ends[0] + ends[1], False), 0, 1, heads)
        for run in range(runs):
            start, stop = base + cell(space + STARTS, run), base + cell(space + STARTS, run + 1)
            foresee(place, fetched, min(stop + AHEAD, limit), heads)
            fetched, steps = stop + AHEAD, stop - start + 3 >> 2
            begin_all(space, 0, 1, group)
            if law.peaked:
                raise_all((tile, start, stop), 0, steps, group)
            add_all((tile, start, stop), 0, steps, group)
            if alone | (run > 0) & (run < runs - 1):
                finish_all(tile, start, stop, heads)
            else:
                pass_all((tile, ends[0] + select(run > 0, ends[1], 0), True), 0, 1, heads)

    return sweep


def _foreseeing(form: Format) -> Callable[[Place, int, int, int], None]:
    """For entries in a given order. The other loops are too long for a core to have many of their misses in flight."""
    if form.order is None:
        return lambda place, start, stop, heads: None
    entry_at, has_second, has_heads = orderer(form.order), len(form.inputs) == 2, form.group > 1

    def fetch(view: View, entry: int, heads: int) -> None:
        prefetch(view[0] + entry * view[1])
        if has_heads:
            prefetch(view[0] + entry * view[1] + (heads - 1) * view[2])

    def foresee(place: Place, start: int, stop: int, heads: int) -> None:
        for position in range(start, stop):
            entry = entry_at(place, position)
            fetch(place[0], entry, heads)
            fetch(place[2], entry, heads)
            if has_second:
                fetch(place[1], entry, heads)

    return foresee


def sweeping_runs(team: Team, form: Format, rank: int) -> Body:
    tiles = Tiles(form, rank, LENGTH)
    sweep = (_along_entries if form.group == 1 else _along_heads)(team, form, tiles)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        (base, count), space = tiles.extent(args, item), seat[SPACE]
        runs = _list_starts(tiles.marks(args) + (base >> 3), count, space + STARTS)
        tile = tiles.place(args, item), space, base, runs, tiles.heads(args, item), tiles.broken(args)
        sweep(tile, tiles.ends(args, item), tiles.alone(args))
        if not tiles.alone(args):
            tiles.record(args, item, cell(space + STARTS, 1), cell(space + STARTS, runs - 1))
        return NO_FAULT

    return at(form.precision, body)
