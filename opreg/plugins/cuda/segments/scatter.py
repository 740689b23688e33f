"""A pass over unsorted entries by a warp, with atomic updates of a table that all share.

Updates of one cell queue up. So a small table is copied; and where neighbouring entries show a hub, lanes keep its
terms and deposit them once.
"""

from collections.abc import Callable

from opreg.arithmetic.precision import at
from opreg.arithmetic.primitives import i64, select
from opreg.plugins.cuda.natives import WARP
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.rows.machine import Body, Loop, Seat, Spread, Team, larger
from opreg.plugins.shared.segments.cells import Chunks, Pass, Scattering, Tables, Term
from opreg.plugins.shared.segments.entries import Entries, Format, Place, Values
from opreg.plugins.shared.segments.marks import Naming
from opreg.plugins.shared.walk import NO_FAULT

HUB_SAMPLE, BATCH = 512, 8
FEWEST_GAUGED = 1 << 21
ROOMY_TABLE, MOST_COPIES = 1 << 18, 64
Chunk = tuple[Arguments, Tables, Place, int, int]
"""With the item's column, and the hub's cell."""


def scattering(values: Values, cells: int, most_copies: int, crews: int) -> Scattering:
    group = values.format.group
    batch, items = BATCH * WARP // group, max(2 * crews * group // values.columns, 1)
    copies = min(most_copies, max(ROOMY_TABLE // cells, 1), MOST_COPIES)
    return Scattering(
        passing,
        0,
        copies,
        batch * -(-values.entries // (batch * items)),
        values.entries * values.columns >= FEWEST_GAUGED,
    )


def passing(
    team: Team, form: Format, naming: Naming, rank: int, make_pass: Callable[[Team, Format, Entries], Pass]
) -> Body:
    chunks, last_head = Chunks(form, naming, rank), form.group - 1
    own = make_pass(team, form, chunks.entries)
    deposits, deposit = own.deposit is not None, own.deposit or (lambda tables, at, term: None)

    def repeated(state: tuple[Arguments, int], entry: int) -> int:
        cell = chunks.cell(state[0], state[1], entry)
        return select(cell == chunks.cell(state[0], state[1], entry + 1), cell, -1)

    def step(chunk: Chunk, entry: int, head: int) -> Term:
        args, tables, place, column, hub = chunk
        cell = chunks.cell(args, column, entry)
        term = own.measure(tables, place, entry, head, own.fetch(tables, cell + head))
        deposit(tables, cell + head, (select(cell == hub, 0, term[0]), select(cell == hub, 0, term[1])))
        return select(cell == hub, term[0], 0), select(cell == hub, term[1], 0)

    find_hub, run = (
        team.fold(repeated, larger),
        team.spread_fold(step, own.combine, Spread(1, form.group, Loop.CLASHING, BATCH)),
    )

    def body(args: Arguments, seat: Seat, item: int) -> int:
        (start, stop), heads, column = chunks.extent(args, item), chunks.heads(args, item), chunks.column(args, item)
        tables, head = chunks.tables(args, item), team.lane() & last_head
        hub = find_hub((args, column), start, min(start + HUB_SAMPLE, stop - 1), -1) if deposits else -1
        kept = run((args, tables, chunks.place(args, item), column, hub), start, stop, heads, (i64(0), i64(0)))
        if (hub >= 0) & (head < heads):
            deposit(tables, hub + head, kept)
        return NO_FAULT

    return at(form.precision, body)
