"""The CPU's driver for softmaxes. Between sweeps, a tile of rows waits in the workspace.

Its vectors lie along a row, or across the tile's rows where those are short or are each other's neighbours in memory.
Either way a sweep takes every row before the next starts, so that no row waits for its own total.
"""

from collections.abc import Callable
from typing import Any, Final

from opreg.arithmetic.philox import philox
from opreg.arithmetic.precision import Kit
from opreg.arithmetic.primitives import i32
from opreg.arithmetic.unrolling import in_turn
from opreg.plugins.cpu.natives import hot
from opreg.plugins.cpu.team import TEAM, Items
from opreg.plugins.cpu.tiles import round_up
from opreg.plugins.shared.division import Arguments, divide
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.rows.machine import Loop
from opreg.plugins.shared.rows.settings import key_locator
from opreg.plugins.shared.rows.sweeping import (
    FLOAT_KINDS,
    PIECE,
    Summaries,
    Sweeping,
    totals_reader,
    totals_writer,
)
from opreg.plugins.shared.rows.tables import cell, poke
from opreg.plugins.shared.rows.walk import (
    AXES,
    AXIS_SLOTS,
    EXTRAS,
    FIRST,
    FIRST_STEP,
    OUT,
    OUT_STEP,
    PART,
    POSITION,
    SECOND,
    SECOND_STEP,
    TAG,
    WIDTH,
    locator,
)
from opreg.plugins.shared.walk import NO_FAULT
from opreg.softmaxes import SCALE, Element, Totals

TILE_ROWS, LINE, NOISE, ONE_RUN = range(EXTRAS + 1, EXTRAS + 5)
"""After a softmax's extras: the rows in a tile; the bytes from one line of it to the next; where its noise is; and
whether its rows have one key and consecutive positions."""
MOST_TILE_ROWS = 256
PITCH = 8 * MOST_TILE_ROWS + 64
SUMS, SEEDS, BLOCKS, POSITIONS, HELD = (PITCH * table for table in range(5, 10))
"""The workspace has a table across the rows for each of the Totals, then these."""
Strided = tuple[int, int]
Line = tuple[Strided, Strided, Strided, int, int]
"""What one loop runs over: the address and stride of each input and of the result, then the held values and noise."""
Tile = tuple[int, int, int, int, tuple[int, int, int], tuple[int, int, int], tuple[int, int, int], int, int]
"""The workspace; the rows; the piece's start and length; the inputs' and result's addresses, and their strides within
a line and between lines; the bytes between lines of the workspace; and the noise."""
SPACE: Final = 0
ROWS: Final = 1
AT: Final = 2
LENGTH: Final = 3


def _line(tile: Tile, i: int) -> Line:
    space, _, _, _, (a, b, out), within, between, pitch, noise = tile
    first, second = (a + i * between[0], within[0]), (b + i * between[1], within[1])
    return first, second, (out + i * between[2], within[2]), space + HELD + i * pitch, noise + i * pitch


class _Elements:
    """Reading, keeping and writing the elements of a Line. `dense` has the slots whose stride is their size."""

    def __init__(self, sweeping: Sweeping, dense: frozenset[int]) -> None:
        self.sweeping, self.dense, self.stages = sweeping, dense, sweeping.stages()
        self.real = FLOAT_KINDS[sweeping.precision]

    def _input(self, slot: int) -> Callable[[Strided, int], Any]:
        load, decode = LOAD[self.sweeping.access[slot].dtype.itemsize], self.sweeping.decoder(slot)[0]
        if slot in self.dense:
            return lambda source, i: decode(load(source[0], i))
        return lambda source, i: decode(load(source[0] + i * source[1], 0))

    def _is_kept(self, index: int) -> bool:
        """Or else the next sweep repeats this one, which for a dense input costs less than a store."""
        return index > 0 or (FIRST not in self.dense and self.stages[0].leaves is self.real)

    def reader(self, index: int) -> Callable[[Line, int, int, Totals], Element]:
        """For the stage with this index, or after the last for the result."""
        first, real = self._input(FIRST), self.real
        second = self._input(SECOND) if self.sweeping.inputs == 2 else lambda source, i: 0.0

        def fresh(line: Line, i: int, at: int, row: Totals) -> Element:
            return first(line[0], i), second(line[1], i), real.load(line[4], i), i32(at)

        if not index:
            return fresh
        before = self.stages[index - 1]
        if self._is_kept(index - 1):
            return lambda line, i, at, row: (real.load(line[3], i), second(line[1], i), real.load(line[4], i), i32(at))

        def repeated(line: Line, i: int, at: int, row: Totals) -> Element:
            element = fresh(line, i, at, row)
            return before.step(element, row)[0], element[1], element[2], element[3]

        return repeated

    def stepper(self, index: int) -> Callable[[Line, int, int, Totals], Any]:
        stage, read, total = self.stages[index], self.reader(index), self.stages[index].accumulator
        keep = self.real.store if self._is_kept(index) else lambda address, i, held: None

        def advance(line: Line, i: int, at: int, row: Totals) -> Any:
            held, term = stage.step(read(line, i, at, row), row)
            keep(line[3], i, held)
            return total.cast(term)

        return advance

    def writer(self) -> Callable[[Line, int, int, Totals], None]:
        read, result = self.reader(len(self.stages)), self.sweeping.result()
        store = STORE[self.sweeping.access[OUT].dtype.itemsize]
        if OUT in self.dense:
            return lambda line, i, at, row: store(line[2][0], i, result(read(line, i, at, row), row))
        return lambda line, i, at, row: store(line[2][0] + i * line[2][1], 0, result(read(line, i, at, row), row))

    def totals_before(self, index: int) -> Callable[[int, int], Totals]:
        """(workspace, row of the tile) -> what is known when the stage with this index starts."""
        read, real = totals_reader(self.stages[: max(index, self.sweeping.known)], PITCH), self.real
        return lambda space, r: read((space, r), (real.load(space + SCALE * PITCH, r), 0.0, 0.0, 0.0, 0.0))


def _settler(elements: _Elements, index: int) -> Callable[[int, int, Any], None]:
    """Records a row's total, unless an earlier launch found the whole row's."""
    kind, table = elements.stages[index].total, elements.stages[index].sweep.slot * PITCH
    if index < elements.sweeping.known:
        return lambda space, r, total: None
    return lambda space, r, total: kind.store(space + table, r, kind.cast(total))


class _Along:
    """A line is a row."""

    def __init__(self, elements: _Elements) -> None:
        self.elements = elements

    def sweeper(self, index: int) -> Callable[[int, Tile], Tile]:
        elements = self.elements
        stage, advance, totals_at = elements.stages[index], elements.stepper(index), elements.totals_before(index)
        fold = TEAM.fold(lambda state, i: advance(state[0], i, state[1] + i, state[2]), stage.combine)
        total, settle = stage.accumulator, _settler(elements, index)

        def sweep(unused: int, tile: Tile) -> Tile:
            for r in range(tile[ROWS]):
                state = _line(tile, r), tile[AT], totals_at(tile[SPACE], r)
                settle(tile[SPACE], r, fold(state, 0, tile[LENGTH], total.cast(stage.nothing())))
            return tile

        return sweep

    def writer(self) -> Callable[[Tile], None]:
        write, totals_at = self.elements.writer(), self.elements.totals_before(len(self.elements.stages))
        write_row = TEAM.each(lambda state, i: write(state[0], i, state[1] + i, state[2]))

        def write_all(tile: Tile) -> None:
            for r in range(tile[ROWS]):
                write_row((_line(tile, r), tile[AT], totals_at(tile[SPACE], r)), 0, tile[LENGTH])

        return write_all

    def noise_drawer(self) -> Callable[[Tile, int], None]:
        group, real, variates = self.elements.sweeping.group, self.elements.real, self.elements.sweeping.noise()

        @hot
        def draw(noise: int, seed: int, block: int, first: int, groups: int) -> None:
            for i in range(round_up(groups)):
                a, b, c, d = variates(philox(seed, block, first + i))
                real.store(noise, group * i, a)
                real.store(noise, group * i + 1, b)
                if group == 4:
                    real.store(noise, group * i + 2, c)
                    real.store(noise, group * i + 3, d)

        def draw_all(tile: Tile, one_run: int) -> None:
            space, groups = tile[SPACE], (tile[LENGTH] + group - 1) // group * (tile[ROWS] if one_run else 1)
            for r in range(1 if one_run else tile[ROWS]):
                key = cell(space + SEEDS, r), cell(space + BLOCKS, r)
                draw(_line(tile, r)[4], key[0], key[1], cell(space + POSITIONS, r), groups)

        return draw_all


class _Across:
    """A line is one class of every row. With few rows a step takes four, or it would wait for the last one's store."""

    def __init__(self, elements: _Elements, by_fours: bool) -> None:
        self.elements, self.by_fours = elements, by_fours

    @staticmethod
    def _each(action: Callable[[tuple[Line, int, int], int], None]) -> Callable[[Tile, int], None]:
        each_row = TEAM.each(action)

        def each_class(tile: Tile, first: int) -> None:
            for i in range(first, tile[LENGTH]):
                each_row((_line(tile, i), tile[AT] + i, tile[SPACE]), 0, tile[ROWS])

        return each_class

    def sweeper(self, index: int) -> Callable[[int, Tile], Tile]:
        elements = self.elements
        stage, advance, totals_at = elements.stages[index], elements.stepper(index), elements.totals_before(index)
        total, settle = stage.accumulator, _settler(elements, index)

        def add_term(state: tuple[Line, int, int], r: int) -> None:
            line, at, space = state
            term = advance(line, r, at, totals_at(space, r))
            total.store(space + SUMS, r, stage.combine(total.load(space + SUMS, r), term))

        def add_four(state: tuple[Tile, int], r: int) -> None:
            (tile, i), space = state, state[0][SPACE]
            row, at = totals_at(space, r), tile[AT] + i
            first = stage.combine(advance(_line(tile, i), r, at, row), advance(_line(tile, i + 1), r, at + 1, row))
            last = stage.combine(
                advance(_line(tile, i + 2), r, at + 2, row), advance(_line(tile, i + 3), r, at + 3, row)
            )
            total.store(space + SUMS, r, stage.combine(total.load(space + SUMS, r), stage.combine(first, last)))

        clear = TEAM.each(lambda space, r: total.store(space + SUMS, r, total.cast(stage.nothing())), Loop.BRIEF)
        conclude = TEAM.each(lambda space, r: settle(space, r, total.load(space + SUMS, r)), Loop.BRIEF)
        add_terms, by_fours = self._each(add_term), self.by_fours
        add_fours = TEAM.each(add_four, Loop.BRIEF) if by_fours else lambda state, start, stop: None

        def sweep(unused: int, tile: Tile) -> Tile:
            clear(tile[SPACE], 0, tile[ROWS])
            done = tile[LENGTH] & -4 if by_fours else 0
            for i in range(0, done, 4):
                add_fours((tile, i), 0, tile[ROWS])
            add_terms(tile, done)
            conclude(tile[SPACE], 0, tile[ROWS])
            return tile

        return sweep

    def writer(self) -> Callable[[Tile], None]:
        write, totals_at = self.elements.writer(), self.elements.totals_before(len(self.elements.stages))
        write_from = self._each(lambda state, r: write(state[0], r, state[1], totals_at(state[2], r)))
        return lambda tile: write_from(tile, 0)

    def noise_drawer(self) -> Callable[[Tile, int], None]:
        group, real, variates = self.elements.sweeping.group, self.elements.real, self.elements.sweeping.noise()

        def draw(state: tuple[Tile, int], r: int) -> None:
            (tile, i), space = state, state[0][SPACE]
            words = philox(cell(space + SEEDS, r), cell(space + BLOCKS, r), cell(space + POSITIONS, r) + i)
            a, b, c, d = variates(words)
            real.store(_line(tile, group * i)[4], r, a)
            real.store(_line(tile, group * i + 1)[4], r, b)
            if group == 4:
                real.store(_line(tile, group * i + 2)[4], r, c)
                real.store(_line(tile, group * i + 3)[4], r, d)

        draw_line = TEAM.each(draw, Loop.HEAVY)

        def draw_all(tile: Tile, one_run: int) -> None:
            for i in range((tile[LENGTH] + group - 1) // group):
                draw_line((tile, i), 0, tile[ROWS])

        return draw_all


class _Operands(Kit):
    def __init__(self, sweeping: Sweeping, rank: int) -> None:
        self.first, self.second, self.out, self.part, self.position = (
            locator(slot, rank, sweeping.access) for slot in (FIRST, SECOND, OUT, PART, POSITION)
        )
        self.key = key_locator(sweeping.access, rank)


def sweep_driver(sweeping: Sweeping, rank: int, classes_per_step: int, dense: frozenset[int]) -> Items:
    """`classes_per_step` is 1 or 4 across the rows, or 0 along them."""
    across = classes_per_step > 0
    elements, where = _Elements(sweeping, dense), _Operands(sweeping, rank)
    direction = _Across(elements, classes_per_step == 4) if across else _Along(elements)
    real, group_bits = elements.real, sweeping.group // 2
    noisy, writes = any(sweep.noisy for sweep in sweeping.law.sweeps[: sweeping.found]), sweeping.writes
    draw_noise = direction.noise_drawer() if noisy else lambda tile, one_run: None
    write_all = direction.writer() if writes else lambda tile: None
    sweep_all = in_turn([direction.sweeper(index) for index in range(sweeping.found)])
    summaries, totals_at = Summaries(sweeping, rank), elements.totals_before(sweeping.found)
    store_known = totals_writer(elements.stages[: sweeping.known], PITCH)

    def prepare(state: tuple[Arguments, int, int, int], r: int) -> None:
        (args, space, _, at), item = state, state[2] + r
        real.store(space + SCALE * PITCH, r, store_known((space, r), summaries.start(args, item))[SCALE])
        if noisy:
            (seed, block), groups = where.key(args, item), ((args[WIDTH] - 1) >> group_bits) + 1
            poke(space + SEEDS, r, seed)
            poke(space + BLOCKS, r, block)
            poke(space + POSITIONS, r, args[TAG] + where.position(args, item) * groups + (at >> group_bits))

    prepare_all = TEAM.each(prepare, Loop.BRIEF)

    def sweep_tile(args: Arguments, space: int, item: int, rows: int) -> int:
        at = where.part(args, item) * args[PIECE]
        prepare_all((args, space, item, at), 0, rows)
        fault = NO_FAULT
        for r in range(rows):
            fault = min(fault, summaries.fault(args, item + r))
        steps, strides = (args[FIRST_STEP], args[SECOND_STEP], args[OUT_STEP]), _row_strides(args)
        first, second = where.first(args, item) + at * steps[0], where.second(args, item) + at * steps[1]
        addresses, length = (first, second, where.out(args, item) + at * steps[2]), min(args[PIECE], args[WIDTH] - at)
        within, between = (strides, steps) if across else (steps, strides)
        tile = space, rows, at, length, addresses, within, between, args[LINE], space + args[NOISE]
        draw_noise(tile, args[ONE_RUN])
        write_all(sweep_all(0, tile))
        for r in range(0 if writes else rows):
            summaries.record(args, item + r, where.part(args, item), totals_at(space, r))
        return fault

    def items(args: Arguments, space: int, start: int, stop: int) -> int:
        fault = NO_FAULT
        while start < stop:
            # A tile keeps to the innermost axis, along which its rows are evenly spaced.
            end = (divide(start, args[AXES + AXIS_SLOTS - 2], args[AXES + AXIS_SLOTS - 1]) + 1) * args[AXES]
            rows = min(min(stop, end) - start, args[TILE_ROWS])
            fault, start = min(fault, sweep_tile(args, space, start, rows)), start + rows
        return fault

    return items


def _row_strides(args: Arguments) -> tuple[int, int, int]:
    return args[AXES + FIRST], args[AXES + SECOND], args[AXES + OUT]
