"""The CPU's driver for softmaxes. Between sweeps, a tile of rows waits in the workspace.

Its vectors lie along a row, or across the tile's rows where those are short or are each other's neighbours in memory.
"""

from collections.abc import Callable
from typing import Any

from opreg.arithmetic.philox import philox
from opreg.arithmetic.primitives import i32
from opreg.plugins.cpu.natives import hot
from opreg.plugins.cpu.team import TEAM, Items
from opreg.plugins.cpu.tiles import round_up
from opreg.plugins.shared.division import Arguments, divide
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.rows.settings import key_locator
from opreg.plugins.shared.rows.sweeping import (
    FLOAT_KINDS,
    PIECE,
    PIECES,
    SUMMARY_BYTES,
    Kind,
    Stage,
    Sweeping,
    in_turn,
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
    ROW,
    SCRATCH,
    SECOND,
    SECOND_STEP,
    TAG,
    WIDTH,
    locator,
)
from opreg.plugins.shared.walk import NO_FAULT
from opreg.softmaxes import SCALE, Element, Total, Totals

TILE_ROWS, WIDE, NOISE = range(EXTRAS + 3, EXTRAS + 6)
"""After a softmax's extras: the rows in a tile, and where two of the workspace's buffers are."""
MOST_TILE_ROWS = 256
PITCH = 8 * MOST_TILE_ROWS + 64
SUMS, SEEDS, BLOCKS, POSITIONS, HELD = (PITCH * table for table in range(5, 10))
"""The workspace has a table across the rows for each of the Totals, then these."""
Vector = tuple[tuple[int, int], tuple[int, int], tuple[int, int], int, int, int]
"""The address and stride of each input and of the result; then the addresses of the wide, held and noise buffers."""


def _accumulator(stage: Stage) -> Kind:
    """A long float32 sum would lose its small terms, and would depend on the direction of the vectors."""
    return FLOAT_KINDS[1] if stage.sweep.total is Total.SUM else stage.total


class _Elements:
    """Reading, keeping and writing the elements of a Vector. `dense` has the slots whose stride is their size."""

    def __init__(self, sweeping: Sweeping, dense: frozenset[int]) -> None:
        self.sweeping, self.dense, self.stages = sweeping, dense, sweeping.stages()
        self.real = FLOAT_KINDS[sweeping.precision]

    def _input(self, slot: int) -> Callable[[tuple[int, int], int], Any]:
        load, decode = LOAD[self.sweeping.access[slot].dtype.itemsize], self.sweeping.decoder(slot)[0]
        if slot in self.dense:
            return lambda source, i: decode(load(source[0], i))
        return lambda source, i: decode(load(source[0] + i * source[1], 0))

    def _buffer(self, kind: Kind) -> Callable[[Vector], int]:
        return (lambda vector: vector[4]) if kind is self.real else (lambda vector: vector[3])

    def reader(self, index: int) -> Callable[[Vector, int, int], Element]:
        """For the stage with this index, or after the last for the result."""
        first, noise = self._input(FIRST), self.real.load
        second = self._input(SECOND) if self.sweeping.inputs == 2 else lambda source, i: 0.0
        if not index:
            return lambda vector, i, at: (first(vector[0], i), second(vector[1], i), noise(vector[5], i), i32(at))
        load, buffer = self.stages[index - 1].leaves.load, self._buffer(self.stages[index - 1].leaves)
        return lambda vector, i, at: (load(buffer(vector), i), second(vector[1], i), noise(vector[5], i), i32(at))

    def stepper(self, index: int) -> Callable[[Vector, int, int, Totals], Any]:
        stage, read = self.stages[index], self.reader(index)
        step, keep, buffer, cast = stage.step, stage.leaves.store, self._buffer(stage.leaves), _accumulator(stage).cast

        def advance(vector: Vector, i: int, at: int, row: Totals) -> Any:
            held, term = step(read(vector, i, at), row)
            keep(buffer(vector), i, held)
            return cast(term)

        return advance

    def writer(self) -> Callable[[Vector, int, int, Totals], None]:
        read, result = self.reader(len(self.stages)), self.sweeping.result()
        store = STORE[self.sweeping.access[OUT].dtype.itemsize]
        if OUT in self.dense:
            return lambda vector, i, at, row: store(vector[2][0], i, result(read(vector, i, at), row))
        return lambda vector, i, at, row: store(vector[2][0] + i * vector[2][1], 0, result(read(vector, i, at), row))


def _fold_pieces(stage: Stage, step: Callable[[Any, int], Any]) -> Callable[[Any, int, int], Any]:
    cast, narrow, nothing = _accumulator(stage).cast, stage.total.cast, stage.nothing
    fold = TEAM.fold(lambda state, i: cast(step(state, i)), stage.combine, heavy=True)
    return lambda state, pieces, seat: narrow(fold(state, 0, pieces, cast(nothing())))


class _Rows:
    """What the two directions share: finding an item's rows, and its totals from earlier launches."""

    def __init__(self, sweeping: Sweeping, rank: int) -> None:
        first, second, out, scratch, part, position, index = (
            locator(slot, rank, sweeping.access) for slot in (FIRST, SECOND, OUT, SCRATCH, PART, POSITION, ROW)
        )
        (start, valid), merge, summarise = sweeping.starter(rank), sweeping.merger(_fold_pieces), sweeping.summariser()
        key_at, group_bits = key_locator(sweeping.access, rank), sweeping.group // 2

        def piece(args: Arguments, item: int) -> tuple[int, int]:
            at = part(args, item) * args[PIECE]
            return at, min(args[PIECE], args[WIDTH] - at)

        def addresses(args: Arguments, item: int, at: int) -> tuple[int, int, int]:
            inputs = first(args, item) + at * args[FIRST_STEP], second(args, item) + at * args[SECOND_STEP]
            return inputs[0], inputs[1], out(args, item) + at * args[OUT_STEP]

        def counter(args: Arguments, item: int, at: int) -> tuple[int, int, int]:
            seed, block = key_at(args, item)
            groups = ((args[WIDTH] - 1) >> group_bits) + 1
            return seed, block, args[TAG] + position(args, item) * groups + (at >> group_bits)

        self.piece, self.addresses, self.counter = piece, addresses, counter
        self.known = lambda args, item: merge((scratch(args, item), args[PIECES], 0), start(args, item))
        self.record = lambda args, item, row: summarise(
            (scratch(args, item) + part(args, item) * SUMMARY_BYTES, 0), row
        )
        self.fault = lambda args, item: NO_FAULT if valid(args, item) else index(args, item)


def _needs_noise(sweeping: Sweeping) -> bool:
    return any(sweep.noisy for sweep in sweeping.law.sweeps[: sweeping.found])


def _along(sweeping: Sweeping, rank: int, dense: frozenset[int]) -> Items:
    elements, rows = _Elements(sweeping, dense), _Rows(sweeping, rank)
    piece, addresses, counter, known, record, fault_in = (
        rows.piece,
        rows.addresses,
        rows.counter,
        rows.known,
        rows.record,
        rows.fault,
    )
    group, keep, size = sweeping.group, elements.real.store, elements.real.size
    variates = sweeping.noise() if _needs_noise(sweeping) else None

    def sweep(index: int) -> Callable[[tuple[Vector, int, int], Totals], Totals]:
        stage, advance = elements.stages[index], elements.stepper(index)
        cast, narrow, nothing, with_total = _accumulator(stage).cast, stage.total.cast, stage.nothing, stage.with_total
        fold = TEAM.fold(lambda state, i: advance(state[0], i, state[1] + i, state[2]), stage.combine)
        is_new = index >= sweeping.known

        def run(place: tuple[Vector, int, int], row: Totals) -> Any:
            return narrow(fold((place[0], place[1], row), 0, place[2], cast(nothing())))

        def replay(place: tuple[Vector, int, int], row: Totals) -> Totals:
            run(place, row)
            return row

        return (lambda place, row: with_total(row, run(place, row))) if is_new else replay

    @hot
    def draw(noise: int, seed: int, block: int, first: int, groups: int) -> None:
        for i in range(round_up(groups)):
            a, b, c, d = variates(philox(seed, block, first + i))  # type: ignore[misc]
            keep(noise, group * i, a)
            keep(noise, group * i + 1, b)
            if group == 4:
                keep(noise, group * i + 2, c)
                keep(noise, group * i + 3, d)

    draw_noise = draw if variates else lambda noise, seed, block, first, groups: None
    sweep_all, write, writes = in_turn([sweep(i) for i in range(sweeping.found)]), elements.writer(), sweeping.writes
    write_all = TEAM.each(lambda state, i: write(state[0], i, state[1] + i, state[2])) if writes else _skip

    def tile(args: Arguments, space: int, start: int, count: int) -> int:
        (at, length), noise, fault = piece(args, start), space + args[NOISE], NO_FAULT
        groups, (seed, block, first) = (length + group - 1) // group, counter(args, start, at)
        draw_noise(noise, seed, block, first, count * groups)
        for item in range(start, start + count):
            a, b, out = addresses(args, item, at)
            sources = (a, args[FIRST_STEP]), (b, args[SECOND_STEP]), (out, args[OUT_STEP])
            vector = sources[0], sources[1], sources[2], space + args[WIDE], space + HELD, noise
            row = sweep_all((vector, at, length), known(args, item))
            write_all((vector, at, row), 0, length)
            if not writes:
                record(args, item, row)
            noise, fault = noise + groups * group * size, min(fault, fault_in(args, item))
        return fault

    return tile


def _skip(state: Any, start: int, stop: int) -> None:
    pass


def _across(sweeping: Sweeping, rank: int, dense: frozenset[int]) -> Items:
    elements, rows = _Elements(sweeping, dense), _Rows(sweeping, rank)
    piece, addresses, counter, known, record, fault_in = (
        rows.piece,
        rows.addresses,
        rows.counter,
        rows.known,
        rows.record,
        rows.fault,
    )
    stages, group, keep, load_real = elements.stages, sweeping.group, elements.real.store, elements.real.load
    size, wide_size, noisy = elements.real.size, FLOAT_KINDS[sweeping.wide].size, _needs_noise(sweeping)
    variates = sweeping.noise() if noisy else lambda words: (0.0, 0.0, 0.0, 0.0)

    def totals_before(index: int) -> Callable[[int, int], Totals]:
        read = totals_reader(stages[: max(index, sweeping.known)], PITCH)
        return lambda space, r: read((space, r), (load_real(space + SCALE * PITCH, r), 0.0, 0.0, 0.0, 0.0))

    def each_class(action: Callable[[tuple[Vector, int, int], int], None]) -> Callable[..., None]:
        each_row = TEAM.each(action)

        def run(args: Arguments, space: int, start: int, count: int) -> None:
            at, length = piece(args, start)
            a, b, out = addresses(args, start, at)
            steps, strides = (args[FIRST_STEP], args[SECOND_STEP], args[OUT_STEP]), _row_strides(args)
            wide, noise, rows = space + args[WIDE], space + args[NOISE], args[TILE_ROWS]
            for j in range(length):
                first, second = (a + j * steps[0], strides[0]), (b + j * steps[1], strides[1])
                buffers = wide + j * rows * wide_size, space + HELD + j * rows * size, noise + j * rows * size
                vector = first, second, (out + j * steps[2], strides[2]), buffers[0], buffers[1], buffers[2]
                each_row((vector, at + j, space), 0, count)

        return run

    def sweep(index: int) -> Callable[[tuple[Arguments, int, int], int], int]:
        stage, advance, totals_at = stages[index], elements.stepper(index), totals_before(index)
        _, cast, load, store = _accumulator(stage)
        combine, nothing, narrow, settle = stage.combine, stage.nothing, stage.total.cast, stage.total.store
        table, is_new = stage.sweep.slot * PITCH, index >= sweeping.known

        def add_term(state: tuple[Vector, int, int], r: int) -> None:
            vector, at, space = state
            store(space + SUMS, r, combine(load(space + SUMS, r), advance(vector, r, at, totals_at(space, r))))

        clear, add_terms = (
            TEAM.each(lambda space, r: store(space + SUMS, r, cast(nothing())), True),
            each_class(add_term),
        )
        conclude = TEAM.each(lambda space, r: settle(space + table, r, narrow(load(space + SUMS, r))), True)

        def run(place: tuple[Arguments, int, int], count: int) -> int:
            args, space, start = place
            clear(space, 0, count)
            add_terms(args, space, start, count)
            conclude(space, 0, count if is_new else 0)
            return count

        return run

    def draw(state: tuple[int, int, int, int], r: int) -> None:
        space, noise, pitch, i = state
        a, b, c, d = variates(philox(cell(space + SEEDS, r), cell(space + BLOCKS, r), cell(space + POSITIONS, r) + i))
        keep(noise, r, a)
        keep(noise + pitch, r, b)
        if group == 4:
            keep(noise + 2 * pitch, r, c)
            keep(noise + 3 * pitch, r, d)

    sweep_all, write, writes = in_turn([sweep(i) for i in range(sweeping.found)]), elements.writer(), sweeping.writes
    all_totals, store_known = totals_before(sweeping.found), totals_writer(stages[: sweeping.known], PITCH)
    draw_all, write_all = TEAM.each(draw, True) if noisy else _skip, lambda args, space, start, count: None
    if writes:
        write_all = each_class(lambda state, r: write(state[0], r, state[1], all_totals(state[2], r)))

    def tile(args: Arguments, space: int, start: int, count: int) -> int:
        (at, length), pitch, fault = piece(args, start), args[TILE_ROWS] * size, NO_FAULT
        for r in range(count):
            keep(space + SCALE * PITCH, r, store_known((space, r), known(args, start + r))[SCALE])
            fault = min(fault, fault_in(args, start + r))
            if noisy:
                seed, block, first = counter(args, start + r, at)
                poke(space + SEEDS, r, seed)
                poke(space + BLOCKS, r, block)
                poke(space + POSITIONS, r, first)
        for i in range((length + group - 1) // group):
            draw_all((space, space + args[NOISE] + i * group * pitch, pitch, i), 0, count)
        sweep_all((args, space, start), count)
        write_all(args, space, start, count)
        for r in range(0 if writes else count):
            record(args, start + r, all_totals(space, r))
        return fault

    return tile


def _row_strides(args: Arguments) -> tuple[int, int, int]:
    return args[AXES + FIRST], args[AXES + SECOND], args[AXES + OUT]


def sweep_driver(sweeping: Sweeping, rank: int, across: bool, dense: frozenset[int]) -> Items:
    tile = (_across if across else _along)(sweeping, rank, dense)

    def items(args: Arguments, space: int, start: int, stop: int) -> int:
        fault = NO_FAULT
        while start < stop:
            # A tile keeps to the innermost axis, along which its rows are evenly spaced.
            end = (divide(start, args[AXES + AXIS_SLOTS - 2], args[AXES + AXIS_SLOTS - 1]) + 1) * args[AXES]
            count = min(min(stop, end) - start, args[TILE_ROWS])
            fault, start = min(fault, tile(args, space, start, count)), start + count
        return fault

    return items
