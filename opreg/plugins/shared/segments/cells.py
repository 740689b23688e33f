"""Segments in no order: each has a cell in a table, which its entries update as they come.

One pass finds each cell's largest bound, and the next sums fractions of that in fixed point. Maxima and integer sums do
not depend on their order, so neither does the result. A sum has two words, and the low one is seldom touched.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, Final, NamedTuple

from opreg.arithmetic.elementary import power_of_two
from opreg.arithmetic.precision import Kit, at, by_precision
from opreg.arithmetic.primitives import from_bits, i64, maximum, real, select, signed, to_bits, u64, unsigned
from opreg.context import Call, Context
from opreg.dtypes import UINT8
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, PEEK, STORE
from opreg.plugins.shared.rows.machine import Body, Job, Loop, Machine, Seat, Spread, Team
from opreg.plugins.shared.rows.sweeping import FLOAT_KINDS
from opreg.plugins.shared.rows.walk import SCRATCH, WIDTH
from opreg.plugins.shared.segments.entries import (
    OWN_EXTRAS,
    STRUCTURE,
    Entries,
    Format,
    Place,
    Summaries,
    Values,
    choose,
    plain_walk,
)
from opreg.plugins.shared.segments.marks import Coordinates, Names, Naming
from opreg.plugins.shared.walk import NO_FAULT
from opreg.segments import SPOILT, Summary
from opreg.tensor import Layout

CHUNK, SPARE, COLUMNS, COPIES, SUM_BITS = range(OWN_EXTRAS, OWN_EXTRAS + 5)
"""Entries for each item; the segment after the last, for entries out of range; cells for each segment."""
HIGH: Final = 0
LOW: Final = 1
BOUNDS: Final = 2
SUMMARIES: Final = 3
COPY: Final = 4
UNIT: Final = 5
Tables = tuple[int, int, int, int, int, float]
"""Their addresses; how many cells from the first copy this item's is; and what a fraction of 1 adds to a high word."""
Term = tuple[int, int]
SIGN = by_precision(-(2**31), -(2**63))
CELLS_PER_ITEM, LONGEST_FINISH = 512, 4096
load64 = LOAD[8]


def _key(bound: float) -> int:
    """Taken as unsigned, these are in the order of the floats, and all are above 0."""
    bits = to_bits(bound)
    return i64(unsigned(bits ^ (bits >> 63 | SIGN)))


def _bound(key: int) -> float:
    return from_bits(signed(key ^ (~key >> 63 | SIGN)))


def _count_cells(args: Arguments) -> int:
    return (args[SPARE] + 1) * args[COLUMNS]


def _tables(args: Arguments, copy: int, float_size: int) -> Tables:
    cells = _count_cells(args)
    high, length = args[SCRATCH] + 2 * float_size * cells, 8 * args[COPIES] * cells
    return high, high + length, high + 2 * length, args[SCRATCH], copy * cells, power_of_two(args[SUM_BITS])


@dataclass(frozen=True)
class Pass(Kit):
    """One pass over the entries. Each reads from its cell, is measured, and then adds to its cell."""

    fetch: Callable[[Tables, int], Any]
    fetched: Any
    """How to hold that in a workspace; None if a CPU does without."""
    measure: Callable[[Tables, Place, int, int, Any], Term]
    """(tables, place, entry, head, what was fetched)."""
    deposit: Callable[[Tables, int, Term], None] | None = None
    combine: Callable[[Term, Term], Term] = lambda a, b: (a[0] + b[0], a[1] + b[1])
    """Of terms for one cell. (0, 0) changes nothing."""


def finding_bounds(team: Team, form: Format, entries: Entries) -> Pass:
    law, size = form.law, FLOAT_KINDS[form.precision].size
    raise_to, load_key = team.raiser(size), LOAD[size]

    def known(tables: Tables, cell: int) -> int:
        # On a GPU a load, however stale, is much cheaper than the update that it may spare.
        return i64(unsigned(load_key(tables[BOUNDS], tables[COPY] + cell))) if team.lanes > 1 else 0

    def measure(tables: Tables, place: Place, entry: int, head: int, so_far: int) -> Term:
        key = _key(law.bound(entries.summary(place, entry, head)))
        return select(u64(key) > u64(so_far), key, 0), i64(0)

    def deposit(tables: Tables, cell: int, term: Term) -> None:
        if (team.lanes == 1) | (term[0] != 0):
            raise_to(tables[BOUNDS] + size * (tables[COPY] + cell), term[0])

    return Pass(known, None, measure, deposit, lambda a, b: (select(u64(a[0]) > u64(b[0]), a[0], b[0]), i64(0)))


def summing(team: Team, form: Format, entries: Entries) -> Pass:
    law, kind = form.law, FLOAT_KINDS[form.precision]
    load_key = LOAD[kind.size]

    def measure(tables: Tables, place: Place, entry: int, head: int, key: float) -> Term:
        scaled = law.fraction(entries.summary(place, entry, head), _bound(to_bits(key))) * tables[UNIT]
        return i64(scaled), i64((scaled - real(i64(scaled))) * tables[UNIT])

    def deposit(tables: Tables, cell: int, term: Term) -> None:
        team.add_to(tables[HIGH] + 8 * (tables[COPY] + cell), term[0])
        if term[1] != 0:
            team.add_to(tables[LOW] + 8 * (tables[COPY] + cell), term[1])

    return Pass(lambda tables, cell: from_bits(load_key(tables[BOUNDS], cell)), kind, measure, deposit)


def finishing(team: Team, form: Format, entries: Entries) -> Pass:
    summaries = Summaries(form.precision)

    def finish(tables: Tables, place: Place, entry: int, head: int, segment: Summary) -> Term:
        entries.finish(place, entry, head, segment)
        return i64(0), i64(0)

    return Pass(
        lambda tables, cell: summaries.load(tables[SUMMARIES], cell), Summaries.in_workspace(form.precision), finish
    )


class Chunks(Kit):
    """An item's entries, and their cells."""

    column: Callable[[Arguments, int], int]
    """(arguments, item) -> the cell of its first head in the first segment."""
    tables: Callable[[Arguments, int], Tables]

    def __init__(self, form: Format, naming: Naming, rank: int) -> None:
        self.entries = entries = Entries(form, rank)
        names, one_head, size = Names(naming, rank), form.group == 1, FLOAT_KINDS[form.precision].size

        def cell(args: Arguments, column: int, entry: int) -> int:
            """Of its first head, given the item's `column`."""
            valid, segment, _ = names.keys(args, args[STRUCTURE], entry)
            segment = select(valid, min(segment, args[SPARE]), args[SPARE])
            return column + (segment if one_head else segment * args[COLUMNS])

        def extent(args: Arguments, item: int) -> tuple[int, int]:
            start = entries.tile(args, item) * args[CHUNK]
            return start, min(start + args[CHUNK], args[WIDTH])

        self.cell, self.extent, self.place, self.heads = cell, extent, entries.place, entries.heads
        self.column = lambda args, item: entries.column(args, item, 1)
        self.tables = lambda args, item: _tables(args, entries.tile(args, item) % args[COPIES], size)


def merging_copies(team: Team, form: Format, sums: bool) -> Body:
    """Leaves the largest bounds in the first copy; or, with `sums`, the summaries."""
    summaries, law, size = Summaries(form.precision), form.law, FLOAT_KINDS[form.precision].size
    peek_key, store_key = PEEK[size], STORE[size]

    def merge_bounds(state: tuple[Tables, int, int, int, float], cell: int, unused: int) -> None:
        tables, copies, cells, _, _ = state
        bound = -inf
        for copy in range(copies):
            bound = maximum(bound, _bound(peek_key(tables[BOUNDS], copy * cells + cell)))
        store_key(tables[BOUNDS], cell, _key(bound))

    def merge_sums(state: tuple[Tables, int, int, int, float], cell: int, unused: int) -> None:
        tables, copies, cells, spare, step = state
        high, low = i64(0), i64(0)
        for copy in range(copies):
            high += load64(tables[HIGH], copy * cells + cell)
            low += load64(tables[LOW], copy * cells + cell)
        summary = law.settle(_bound(peek_key(tables[BOUNDS], cell)), (real(high) + real(low) * step) * step)
        summaries.store(tables[SUMMARIES], cell, choose(cell < spare, summary, SPOILT))

    merge_all = team.spread(merge_sums if sums else merge_bounds, Spread(1, 1, Loop.NESTED))

    def body(args: Arguments, seat: Seat, item: int) -> int:
        cells, spare = _count_cells(args), args[SPARE] * args[COLUMNS]
        state = _tables(args, 0, size), args[COPIES], cells, spare, power_of_two(-args[SUM_BITS])
        merge_all(state, item * CELLS_PER_ITEM, min((item + 1) * CELLS_PER_ITEM, cells), 1)
        return NO_FAULT

    return at(form.precision, body)


class Scattering(NamedTuple):
    """A backend's way with a pass."""

    build: Callable[..., Body]
    """(team, format, naming, the walk's rank, what makes the Pass)."""
    workspace: int
    copies: int
    chunk: int
    """Entries for each item. Items take the copies of the table in turn."""


def cells_kernel(
    call: Call, machine: Machine, values: Values, coordinates: Coordinates, segments: int
) -> Callable[[Context, Sequence[Any]], None]:
    """For segments under this number. It takes the two inputs, the coordinates and the result."""
    form, cells, affordable = (
        values.format,
        (segments + 1) * values.columns,
        max(values.entries // (2 * segments + 2), 1),
    )
    build, workspace, copies, chunk = machine.segments().scattering(values, cells, affordable, machine.crews)

    def extras(length: int) -> tuple[int, ...]:
        return *values.extras, length, segments, values.columns, copies, 62 - values.entries.bit_length()

    def over_entries(make_pass: Callable[..., Pass], length: int) -> Job:
        walk = values.walk(-(-values.entries // length))
        variant, work = (form, coordinates.naming, walk.rank, make_pass), 4 * length * form.group
        return Job(build, variant, walk, extras(length), workspace, 32, work, True, tail=coordinates.tail)

    def over_cells(sums: bool) -> Job:
        walk, plain = (
            plain_walk((-(-cells // CELLS_PER_ITEM),), {}, cells, {}),
            Format(form.law, form.precision, 1, True, True, True),
        )
        return Job(merging_copies, (plain, sums), walk, extras(0), 0, 32, 2 * copies * CELLS_PER_ITEM, True)

    jobs = [over_entries(finding_bounds, chunk), *[over_cells(False)] * (copies > 1), over_entries(summing, chunk)]
    jobs += [over_cells(True), over_entries(finishing, min(chunk, LONGEST_FINISH // form.group))]
    launches = [machine.launch_job(job, False) for job in jobs]
    kept, cleared = values.summary_bytes * cells, (16 + values.summary_bytes // 2) * copies * cells
    allocate = call.allocator(Layout.contiguous(UINT8, (kept + cleared,), call.device))

    def kernel(ctx: Context, operands: Sequence[Any]) -> None:
        scratch = ctx.hold(allocate())
        machine.clear(ctx, scratch.address + kept, cleared)
        for launch in launches:
            launch(ctx, operands, scratch)

    return kernel
