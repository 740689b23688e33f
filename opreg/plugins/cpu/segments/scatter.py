"""A pass over unsorted entries on one core, which has a copy of the table to itself.

It works a block at a time, in separate loops. The arithmetic is then vectorised, and the loops that touch the table are
so short that many of their cache misses overlap.
"""

from collections.abc import Callable

from opreg.arithmetic.precision import at
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.rows.machine import SPACE, Body, Loop, Seat, Spread, Team
from opreg.plugins.shared.rows.tables import cell, poke
from opreg.plugins.shared.segments.cells import Chunks, Pass, Scattering, Tables
from opreg.plugins.shared.segments.entries import Entries, Format, Place, Values
from opreg.plugins.shared.segments.marks import Naming
from opreg.plugins.shared.walk import NO_FAULT
from opreg.threads import get_num_threads

FEWEST_GAUGED = 1 << 10
BLOCK = 512
"""Entries times heads."""
MOST_ENTRIES = 64
"""With more, a core would stop fetching the next ones while it visits the table."""
CELLS, FETCHED, FIRST_TERMS, SECOND_TERMS, WORKSPACE = ((8 * BLOCK + 192) * k for k in (0, 1, 3, 4, 5))
Block = tuple[Tables, Place, int, int]
"""With the workspace and the first entry."""


def scattering(values: Values, cells: int, most_copies: int, crews: int) -> Scattering:
    copies = min(most_copies, get_num_threads())
    return Scattering(
        passing, WORKSPACE, copies, -(-values.entries // copies), values.entries * values.columns >= FEWEST_GAUGED
    )


def passing(
    team: Team, form: Format, naming: Naming, rank: int, make_pass: Callable[[Team, Format, Entries], Pass]
) -> Body:
    chunks, group, length = Chunks(form, naming, rank), form.group, min(BLOCK // form.group, MOST_ENTRIES)
    own = make_pass(team, form, chunks.entries)
    fetches, deposits, add = (
        own.fetched is not None,
        own.deposit is not None,
        own.deposit or (lambda tables, at, term: None),
    )
    load, store = (own.fetched.load, own.fetched.store) if fetches else (lambda at, i: 0, lambda at, i, value: None)

    def locate(state: tuple[Arguments, int, int, int], i: int) -> None:
        args, column, space, first = state
        poke(space + CELLS, i, chunks.cell(args, column, first + i))

    def fetch(block: Block, i: int, head: int) -> None:
        store(block[2] + FETCHED, i * group + head, own.fetch(block[0], cell(block[2] + CELLS, i) + head))

    def measure(block: Block, i: int, head: int) -> None:
        tables, place, space, first = block
        term = own.measure(tables, place, first + i, head, load(space + FETCHED, i * group + head))
        if deposits:
            poke(space + FIRST_TERMS, i * group + head, term[0])
            poke(space + SECOND_TERMS, i * group + head, term[1])

    def deposit(block: Block, i: int, head: int) -> None:
        tables, _, space, _ = block
        term = cell(space + FIRST_TERMS, i * group + head), cell(space + SECOND_TERMS, i * group + head)
        add(tables, cell(space + CELLS, i) + head, term)

    locate_all, measure_all = team.each(locate), team.spread(measure, Spread(1, group))
    fetch_all, deposit_all = (team.spread(step, Spread(1, group, Loop.CLASHING)) for step in (fetch, deposit))

    def body(args: Arguments, seat: Seat, item: int) -> int:
        (start, stop), heads, column = chunks.extent(args, item), chunks.heads(args, item), chunks.column(args, item)
        tables, place = chunks.tables(args, item), chunks.place(args, item)
        for first in range(start, stop, length):
            block, count = (tables, place, seat[SPACE], first), min(stop - first, length)
            locate_all((args, column, seat[SPACE], first), 0, count)
            for i in range(count if group > 1 else 0):
                own.foresee(tables, cell(seat[SPACE] + CELLS, i), heads)
            if fetches:
                fetch_all(block, 0, count, heads)
            measure_all(block, 0, count, heads)
            if deposits:
                deposit_all(block, 0, count, heads)
        return NO_FAULT

    return at(form.precision, body)
