"""The passes that unsorted entries make over their cells.

In general, one finds each cell's largest bound, and the next sums fractions of that. Where the gauge has found that all
the terms fit one scale, they are summed as they are, with less than half of the visits to the table.
"""

from collections.abc import Callable
from math import inf

from opreg.arithmetic.precision import at, by_precision
from opreg.arithmetic.primitives import from_bits, i64, maximum, real, select, signed, to_bits, u64, unsigned
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, PEEK, STORE
from opreg.plugins.shared.rows.machine import Body, Loop, Seat, Spread, Team
from opreg.plugins.shared.rows.sweeping import FLOAT_KINDS
from opreg.plugins.shared.segments.cells import (
    BOUNDS,
    COLUMNS,
    COPIES,
    COPY,
    HIGH,
    LOW,
    LOW_UNIT,
    SPARE,
    SUMMARIES,
    UNIT,
    Pass,
    Tables,
    Term,
    count_cells,
    tables_reader,
    takes_part,
)
from opreg.plugins.shared.segments.entries import Entries, Format, Place, Summaries, choose
from opreg.plugins.shared.walk import NO_FAULT
from opreg.segments import SPOILT, Summary

SIGN = by_precision(-(2**31), -(2**63))
CELLS_PER_ITEM = 512
Merging = tuple[Tables, int, int, int]
"""With the number of copies, the cells in each, and the first spare one."""
load32, load64, store32 = LOAD[4], LOAD[8], STORE[4]


def _key(bound: float) -> int:
    """Taken as unsigned, these are in the order of the floats, and all are above 0."""
    bits = to_bits(bound)
    return i64(unsigned(bits ^ (bits >> 63 | SIGN)))


def _bound(key: int) -> float:
    return from_bits(signed(key ^ (~key >> 63 | SIGN)))


def finding_bounds(team: Team, form: Format, entries: Entries) -> Pass:
    law, size = form.law, FLOAT_KINDS[form.precision].size
    raise_to, load_key = team.raiser(size), LOAD[size]

    def known(tables: Tables, cell: int) -> int:
        # On a GPU a load, however stale, is much cheaper than the update that it may spare.
        return i64(unsigned(load_key(tables[BOUNDS], tables[COPY] + cell))) if not team.vectorised else 0

    def measure(tables: Tables, place: Place, entry: int, head: int, so_far: int) -> Term:
        key = _key(law.bound(entries.summary(place, entry, head)))
        return select(u64(key) > u64(so_far), key, 0), i64(0)

    def deposit(tables: Tables, cell: int, term: Term) -> None:
        raise_to(tables[BOUNDS] + size * (tables[COPY] + cell), term[0])

    return Pass(known, None, measure, deposit, combine=lambda a, b: (select(u64(a[0]) > u64(b[0]), a[0], b[0]), i64(0)))


def _in_fixed_point(tables: Tables, term: float) -> Term:
    scaled = term * tables[UNIT]
    return i64(scaled), i64((scaled - real(i64(scaled))) * tables[LOW_UNIT])


def summing(team: Team, form: Format, entries: Entries) -> Pass:
    law, kind = form.law, FLOAT_KINDS[form.precision]
    load_key = LOAD[kind.size]

    def fraction(tables: Tables, place: Place, entry: int, head: int, key: float) -> Term:
        return _in_fixed_point(tables, law.fraction(entries.summary(place, entry, head), _bound(to_bits(key))))

    def plain(tables: Tables, place: Place, entry: int, head: int, unused: int) -> Term:
        return _in_fixed_point(tables, law.plain_term(entries.summary(place, entry, head)))

    def deposit(tables: Tables, cell: int, term: Term) -> None:
        team.add_to(tables[HIGH] + 8 * (tables[COPY] + cell), term[0])
        if (not team.vectorised) | (term[1] != 0):
            team.add_to(tables[LOW] + 8 * (tables[COPY] + cell), term[1])

    def foresee(tables: Tables, cell: int, heads: int) -> None:
        team.foresee(tables[HIGH] + 8 * (tables[COPY] + cell), 8 * heads)
        team.foresee(tables[LOW] + 8 * (tables[COPY] + cell), 8 * heads)

    if form.plain:
        return Pass(lambda tables, cell: 0, None, plain, deposit, foresee)
    return Pass(lambda tables, cell: from_bits(load_key(tables[BOUNDS], cell)), kind, fraction, deposit, foresee)


def finishing(team: Team, form: Format, entries: Entries) -> Pass:
    summaries = Summaries(form.precision)

    def finish(tables: Tables, place: Place, entry: int, head: int, segment: Summary) -> Term:
        entries.finish(place, entry, head, segment)
        return i64(0), i64(0)

    if form.plain:
        return Pass(
            lambda tables, cell: from_bits(load32(tables[SUMMARIES], cell)),
            FLOAT_KINDS[form.precision],
            lambda tables, place, entry, head, total: finish(tables, place, entry, head, (0.0, total)),
        )
    held = Summaries.in_workspace(form.precision)
    return Pass(lambda tables, cell: summaries.load(tables[SUMMARIES], cell), held, finish)


def _over_cells(team: Team, form: Format, merge: Callable[[Merging, int, int], None]) -> Body:
    merge_all, tables_of, applies = team.spread(merge, Spread(1, 1, Loop.NESTED)), tables_reader(form), takes_part(form)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        if applies(args):
            state = tables_of(args, 0), args[COPIES], count_cells(args), args[SPARE] * args[COLUMNS]
            merge_all(state, item * CELLS_PER_ITEM, min((item + 1) * CELLS_PER_ITEM, count_cells(args)), 1)
        return NO_FAULT

    return at(form.precision, body)


def merging_bounds(team: Team, form: Format) -> Body:
    """Leaves the largest in the first copy."""
    peek_key, store_key = PEEK[FLOAT_KINDS[form.precision].size], STORE[FLOAT_KINDS[form.precision].size]

    def merge(state: Merging, cell: int, unused: int) -> None:
        tables, copies, cells, _ = state
        bound = -inf
        for copy in range(copies):
            bound = maximum(bound, _bound(peek_key(tables[BOUNDS], copy * cells + cell)))
        store_key(tables[BOUNDS], cell, _key(bound))

    return _over_cells(team, form, merge)


def merging_sums(team: Team, form: Format) -> Body:
    """Leaves each cell's summary; or, for plain terms, just its total."""
    summaries, law, load_key = Summaries(form.precision), form.law, LOAD[FLOAT_KINDS[form.precision].size]

    def total_of(state: Merging, cell: int) -> float:
        tables, copies, cells, _ = state
        high, low = i64(0), i64(0)
        for copy in range(copies):
            high += load64(tables[HIGH], copy * cells + cell)
            low += load64(tables[LOW], copy * cells + cell)
        return (real(high) + real(low) * (1.0 / tables[LOW_UNIT])) * (1.0 / tables[UNIT])

    def merge(state: Merging, cell: int, unused: int) -> None:
        summary = law.settle(_bound(load_key(state[0][BOUNDS], cell)), total_of(state, cell))
        summaries.store(state[0][SUMMARIES], cell, choose(cell < state[3], summary, SPOILT))

    def merge_plain(state: Merging, cell: int, unused: int) -> None:
        store32(state[0][SUMMARIES], cell, to_bits(select(cell < state[3], total_of(state, cell), SPOILT[1])))

    return _over_cells(team, form, merge_plain if form.plain else merge)
