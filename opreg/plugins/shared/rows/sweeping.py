"""A softmax's sweeps, for given dtypes. The backends' drivers differ in where they keep a row between them.

A long row is swept in pieces, by several launches. One leaves its pieces' totals in the scratch memory, the next
merges those into the row's, and a later one starts from that.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any, Self

from opreg.arithmetic import formats
from opreg.arithmetic.philox import Words, wide_pair
from opreg.arithmetic.precision import DOUBLE, SINGLE, Kit, Precision, at, precision_for
from opreg.arithmetic.primitives import from_bits, i32, real, running_maximum, running_sum, select, to_bits
from opreg.arithmetic.unrolling import in_turn
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.machine import Body, Combine, Seat, Team
from opreg.plugins.shared.rows.settings import settings_reader
from opreg.plugins.shared.rows.walk import EXTRAS, FIRST, OUT, ROW, SCRATCH, locator
from opreg.plugins.shared.walk import NO_FAULT, Access
from opreg.softmaxes import Element, RowLaw, Sweep, Total, Totals
from opreg.spec import Input

PIECE = EXTRAS
"""The length of a piece; for a merge, how many there are."""
SUMMARY_BYTES = 5 * 8
"""A cell for each of the Totals. A row has a summary for itself, and then one for each piece."""


@dataclass(frozen=True)
class Kind(Kit):
    """How values of one type are held in memory."""

    size: int
    cast: Callable[[Any], Any]
    load: Callable[[int, int], Any]
    store: Callable[[int, int, Any], None]


def _float_kind(precision: Precision) -> Kind:
    size = 8 if precision is DOUBLE else 4
    load, store = PEEK[size], POKE[size]
    return Kind(
        size,
        at(precision, lambda x: real(x)),
        at(precision, lambda address, i: from_bits(load(address, i))),
        at(precision, lambda address, i, x: store(address, i, to_bits(x))),
    )


FLOAT_KINDS = _float_kind(SINGLE), _float_kind(DOUBLE)
INDEX_KIND = Kind(4, i32, PEEK[4], POKE[4])
_GETTERS: tuple[Callable[[Totals], Any], ...] = (
    lambda row: row[0],
    lambda row: row[1],
    lambda row: row[2],
    lambda row: row[3],
    lambda row: row[4],
)
_SETTERS: tuple[Callable[[Totals, Any], Totals], ...] = (
    lambda row, x: (x, row[1], row[2], row[3], row[4]),
    lambda row, x: (row[0], x, row[2], row[3], row[4]),
    lambda row, x: (row[0], row[1], x, row[3], row[4]),
    lambda row, x: (row[0], row[1], row[2], x, row[4]),
    lambda row, x: (row[0], row[1], row[2], row[3], x),
)


@dataclass(frozen=True)
class Stage(Kit):
    """A sweep, at its precision."""

    sweep: Sweep
    step: Callable[[Element, Totals], tuple[Any, Any]]
    rebase: Callable[[Totals, Totals], Any]
    combine: Combine
    nothing: Callable[[], Any]
    """A total of no terms."""
    with_total: Callable[[Totals, Any], Totals]
    total: Kind
    leaves: Kind
    """Of each element."""

    @property
    def accumulator(self) -> Kind:
        """For a long run of terms. A float32 sum would lose the small ones, and would depend on their order."""
        return FLOAT_KINDS[DOUBLE] if self.sweep.total is Total.SUM else self.total


def _stage(sweep: Sweep, wide: Precision, precision: Precision) -> Stage:
    own = wide if sweep.total is Total.LARGEST_INPUT else precision
    step, rebase, kind, with_total = at(own, sweep.step), at(own, sweep.rebase), FLOAT_KINDS[own], _SETTERS[sweep.slot]
    if sweep.total is Total.LARGEST_INDEX:
        combine, nothing = (lambda a, b: select(b > a, b, a)), (lambda: i32(-(2**31)))
        return Stage(sweep, step, rebase, combine, nothing, with_total, INDEX_KIND, kind)
    if sweep.total is Total.SUM:
        return Stage(sweep, step, rebase, running_sum, at(own, lambda: 0.0), with_total, kind, kind)
    return Stage(sweep, step, rebase, running_maximum, at(own, lambda: -inf), with_total, kind, kind)


@dataclass(frozen=True)
class Sweeping:
    """What is compiled into one launch. It reads `known` totals, finds those up to `found`, and may write."""

    law: RowLaw
    access: tuple[Access, ...]
    inputs: int
    settings: tuple[Input, ...]
    known: int = 0
    found: int = 0
    writes: bool = True
    turn: int = 0
    """How many launches have swept the rows before it."""

    def launches(self, in_pieces: bool) -> list[Self]:
        sweeps = len(self.law.sweeps)
        if not in_pieces:
            return [replace(self, found=sweeps)]
        ends = [0, *(index + 1 for index, sweep in enumerate(self.law.sweeps) if sweep.settles), sweeps]
        spans = enumerate([*itertools.pairwise(ends), (sweeps, sweeps)])
        return [replace(self, known=a, found=b, writes=a == b, turn=turn) for turn, (a, b) in spans]

    @property
    def precision(self) -> Precision:
        return precision_for(self.access[OUT].dtype)

    @property
    def wide(self) -> Precision:
        """Of the first input, as it is read."""
        return max(self.precision, formats.exact_precision(self.access[FIRST].dtype))

    @property
    def group(self) -> int:
        """The neighbouring classes that share a Philox block."""
        return 2 if self.precision is DOUBLE else 4

    def stages(self) -> list[Stage]:
        return [_stage(sweep, self.wide, self.precision) for sweep in self.law.sweeps]

    def new_stages(self) -> list[Stage]:
        return self.stages()[self.known : self.found]

    def decoder(self, slot: int) -> tuple[Callable[[int], float], Callable[[], float]]:
        """For an input's bits, and for a place past the end of its row."""
        precision, padding = (self.wide, self.law.padding) if slot == FIRST else (self.precision, 0.0)
        return formats.decoder(self.access[slot].dtype, precision), at(precision, lambda: padding)

    def result(self) -> Callable[[Element, Totals], int]:
        """As bits."""
        result, encode = self.law.result, formats.encoder(self.access[OUT].dtype, nan=True)
        return at(self.precision, lambda element, row: encode(result(element, row)))

    def noise(self) -> Callable[[Words], tuple[float, float, float, float]]:
        """A block's group of variates, repeated to make four."""
        variate = self.law.noise
        assert variate is not None

        def two(words: Words) -> tuple[float, float, float, float]:
            first, second = wide_pair(words)
            a, b = variate(first), variate(second)
            return a, b, a, b

        def four(words: Words) -> tuple[float, float, float, float]:
            return variate(words[0]), variate(words[1]), variate(words[2]), variate(words[3])

        return at(self.precision, two if self.group == 2 else four)


class Summaries(Kit):
    """An item's Totals, as they pass from launch to launch."""

    fault: Callable[[Arguments, int], int]
    record: Callable[[Arguments, int, int, Totals], Totals]
    """Stores what this launch found, for a piece or, as piece -1, for the whole row."""

    def __init__(self, sweeping: Sweeping, rank: int) -> None:
        stages, scale_of = sweeping.stages(), sweeping.law.scale or (lambda setting: 1.0)
        settings_at, valid = settings_reader(sweeping.settings, FIRST + sweeping.inputs, sweeping.access, rank)
        scratch_at, index_at = (locator(slot, rank, sweeping.access) for slot in (SCRATCH, ROW))
        read_known, write_found = totals_reader(stages[: sweeping.known], 8), totals_writer(sweeping.new_stages(), 8)

        def start(args: Arguments, item: int) -> Totals:
            settings = settings_at(args, item)
            scale = select(valid(settings), scale_of(settings[0]), nan)
            return read_known((scratch_at(args, item), 0), (scale, 0.0, 0.0, 0.0, 0.0))

        self.start, self.scratch = at(sweeping.precision, start), scratch_at
        self.fault = lambda args, item: NO_FAULT if valid(settings_at(args, item)) else index_at(args, item)
        self.record = lambda args, item, piece, row: write_found((_summary(scratch_at(args, item), piece), 0), row)


def _summary(scratch: int, piece: int) -> int:
    return scratch + (piece + 1) * SUMMARY_BYTES


def merging(team: Team, sweeping: Sweeping, rank: int) -> Body:
    """A crew's procedure for a row's totals, from those that this launch found for its pieces."""
    summaries, read_found = Summaries(sweeping, rank), totals_reader(sweeping.new_stages(), 8)

    def merger(stage: Stage) -> Callable[[tuple[int, int], Totals], Totals]:
        wide, narrow = stage.accumulator, stage.total

        def term(state: tuple[int, Totals], piece: int) -> Any:
            return wide.cast(stage.rebase(read_found((_summary(state[0], piece), 0), state[1]), state[1]))

        fold = team.fold(term, stage.combine)
        return lambda place, row: stage.with_total(
            row, narrow.cast(fold((place[0], row), 0, place[1], wide.cast(stage.nothing())))
        )

    merge = in_turn([merger(stage) for stage in sweeping.new_stages()])

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row = merge((summaries.scratch(args, item), args[PIECE]), summaries.start(args, item))
        if team.lane() == 0:
            summaries.record(args, item, -1, row)
        return NO_FAULT

    return body


def totals_reader(stages: Sequence[Stage], pitch: int) -> Callable[[tuple[int, int], Totals], Totals]:
    """((address, index), totals) -> with those of these stages, from a table for each slot, `pitch` bytes apart."""

    def reader(stage: Stage) -> Callable[[tuple[int, int], Totals], Totals]:
        load, with_total, offset = stage.total.load, stage.with_total, pitch * stage.sweep.slot
        return lambda place, row: with_total(row, load(place[0] + offset, place[1]))

    return in_turn([reader(stage) for stage in stages])


def totals_writer(stages: Sequence[Stage], pitch: int) -> Callable[[tuple[int, int], Totals], Totals]:
    def writer(stage: Stage) -> Callable[[tuple[int, int], Totals], Totals]:
        store, offset, total_in = stage.total.store, pitch * stage.sweep.slot, _GETTERS[stage.sweep.slot]

        def write(place: tuple[int, int], row: Totals) -> Totals:
            store(place[0] + offset, place[1], total_in(row))
            return row

        return write

    return in_turn([writer(stage) for stage in stages])
