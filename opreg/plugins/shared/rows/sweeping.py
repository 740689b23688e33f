"""A softmax's sweeps, for given dtypes. The backends' drivers differ in where they keep a row between them.

A long row is swept in pieces, by several launches. Each leaves its pieces' totals in the scratch memory, and the
next starts by merging those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any, NamedTuple, Self

from opreg.arithmetic import formats
from opreg.arithmetic.philox import Words, wide_pair
from opreg.arithmetic.precision import DOUBLE, SINGLE, Precision, at, precision_for
from opreg.arithmetic.primitives import from_bits, i32, real, running_maximum, running_sum, select, to_bits
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.machine import Combine
from opreg.plugins.shared.rows.settings import settings_reader
from opreg.plugins.shared.rows.walk import EXTRAS, FIRST, OUT, SECOND
from opreg.plugins.shared.walk import Access
from opreg.softmaxes import Element, RowLaw, Sweep, Total, Totals
from opreg.spec import Input

PIECE, PIECES, PARTS = range(EXTRAS, EXTRAS + 3)
"""The length of a piece, and how many pieces and how many items a row has."""
SUMMARY_BYTES = 5 * 8
"""For each piece: a cell for each of the Totals."""


class Kind(NamedTuple):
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
_GETTERS = (lambda row: row[0], lambda row: row[1], lambda row: row[2], lambda row: row[3], lambda row: row[4])
_SETTERS: tuple[Callable[[Totals, Any], Totals], ...] = (
    lambda row, x: (x, row[1], row[2], row[3], row[4]),
    lambda row, x: (row[0], x, row[2], row[3], row[4]),
    lambda row, x: (row[0], row[1], x, row[3], row[4]),
    lambda row, x: (row[0], row[1], row[2], x, row[4]),
    lambda row, x: (row[0], row[1], row[2], row[3], x),
)


class Stage(NamedTuple):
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


def _stage(sweep: Sweep, wide: Precision, precision: Precision) -> Stage:
    own = wide if sweep.total is Total.LARGEST_INPUT else precision
    step, rebase, kind, with_total = at(own, sweep.step), at(own, sweep.rebase), FLOAT_KINDS[own], _SETTERS[sweep.slot]
    if sweep.total is Total.LARGEST_INDEX:
        combine, nothing = (lambda a, b: select(b > a, b, a)), (lambda: i32(-(2**31)))
        return Stage(sweep, step, rebase, combine, nothing, with_total, INDEX_KIND, kind)
    if sweep.total is Total.SUM:
        return Stage(sweep, step, rebase, running_sum, at(own, lambda: 0.0), with_total, kind, kind)
    return Stage(sweep, step, rebase, running_maximum, at(own, lambda: -inf), with_total, kind, kind)


def in_turn(functions: Sequence[Callable[[Any, Any], Any]]) -> Callable[[Any, Any], Any]:
    """Passes each `function(fixed, value)` the result of the one before."""
    if not functions:
        return lambda fixed, value: value
    earlier, last = in_turn(functions[:-1]), functions[-1]
    return last if len(functions) == 1 else lambda fixed, value: last(fixed, earlier(fixed, value))


@dataclass(frozen=True)
class Sweeping:
    """What is compiled into one launch. It merges `known` totals, finds those up to `found`, and may write."""

    law: RowLaw
    access: tuple[Access, ...]
    inputs: int
    settings: tuple[Input, ...]
    known: int = 0
    found: int = 0
    writes: bool = True

    def launches(self, in_pieces: bool) -> list[Self]:
        sweeps = len(self.law.sweeps)
        if not in_pieces:
            return [replace(self, found=sweeps)]
        ends = [0, *(index + 1 for index, sweep in enumerate(self.law.sweeps) if sweep.settles), sweeps]
        finding = [replace(self, known=a, found=b, writes=False) for a, b in zip(ends, ends[1:], strict=False)]
        return [*finding, replace(self, known=sweeps, found=sweeps)]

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

    def starter(self, rank: int) -> tuple[Callable[[Arguments, int], Totals], Callable[[Arguments, int], bool]]:
        """What gives an item's Totals before any sweep, and whether its settings are in their domains."""
        first_slot = SECOND + (self.inputs == 2)
        settings_at, valid = settings_reader(self.settings, first_slot, self.access, rank)
        scale_of = self.law.scale or (lambda setting: 1.0)

        def start(args: Arguments, item: int) -> Totals:
            settings = settings_at(args, item)
            return select(valid(settings), scale_of(settings[0]), nan), 0.0, 0.0, 0.0, 0.0

        return at(self.precision, start), lambda args, item: valid(settings_at(args, item))

    def merger(self, fold: Callable[[Stage, Callable[[Any, int], Any]], Callable[..., Any]]) -> Callable[..., Totals]:
        """((summaries, pieces, seat), totals) -> with the known ones added.

        `fold(stage, step)` gives a function of (state, pieces, seat), which returns the total of `step(state, piece)`.
        """
        known = self.stages()[: self.known]
        summary_at = totals_reader(known, 8)

        def merge(stage: Stage) -> Callable[[Any, Totals], Totals]:
            rebase, with_total = stage.rebase, stage.with_total
            total = fold(
                stage, lambda state, i: rebase(summary_at((state[0] + i * SUMMARY_BYTES, 0), state[1]), state[1])
            )
            return lambda place, row: with_total(row, total((place[0], row), place[1], place[2]))

        return in_turn([merge(stage) for stage in known])

    def summariser(self) -> Callable[[tuple[int, int], Totals], Totals]:
        """Stores the totals that this launch found, at (a piece's summary, 0)."""
        return totals_writer(self.stages()[self.known : self.found], 8)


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
