"""Segments in no order: each has a cell in a table, which its entries update as they come.

Maxima and fixed-point sums do not depend on their order, so neither does the result. A sum has two words, and the low
one is seldom touched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from opreg.arithmetic.elementary import power_of_two
from opreg.arithmetic.precision import Kit
from opreg.arithmetic.primitives import select
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD
from opreg.plugins.shared.rows.machine import Body
from opreg.plugins.shared.rows.sweeping import FLOAT_KINDS
from opreg.plugins.shared.rows.walk import SCRATCH, WIDTH
from opreg.plugins.shared.segments.entries import OWN_EXTRAS, STRUCTURE, Entries, Format, Place
from opreg.plugins.shared.segments.gauge import GAUGE_BYTES, NO_SCALE, common_scale
from opreg.plugins.shared.segments.marks import Names, Naming

CHUNK, SPARE, COLUMNS, COPIES, ENTRIES_BITS = range(OWN_EXTRAS, OWN_EXTRAS + 5)
"""Entries for each item; the segment after the last, for entries out of range; cells for each segment."""
HIGH: Final = 0
LOW: Final = 1
BOUNDS: Final = 2
SUMMARIES: Final = 3
COPY: Final = 4
UNIT: Final = 5
LOW_UNIT: Final = 6
Tables = tuple[int, int, int, int, int, float, float]
"""Their addresses; how many cells from the first copy this item's is; what a term of 1 adds to a high word, and what 1
there is in a low word."""
Term = tuple[int, int]
load64 = LOAD[8]


def count_cells(args: Arguments) -> int:
    return (args[SPARE] + 1) * args[COLUMNS]


def _scale(args: Arguments) -> int:
    return common_scale(load64(args[SCRATCH], 0), args[ENTRIES_BITS])


def takes_part(form: Format) -> Callable[[Arguments], bool]:
    """Whether the gauge calls for this format's route."""
    plain = form.plain
    return lambda args: (_scale(args) != NO_SCALE) == plain


def tables_reader(form: Format) -> Callable[[Arguments, int], Tables]:
    """(arguments, which copy)."""
    size, plain = FLOAT_KINDS[form.precision].size, form.plain

    def tables(args: Arguments, copy: int) -> Tables:
        cells, high, room = count_cells(args), args[SCRATCH] + GAUGE_BYTES & -64, 62 - args[ENTRIES_BITS]
        low, bounds = high + 8 * args[COPIES] * cells, high + 16 * args[COPIES] * cells
        summaries, unit = bounds + size * args[COPIES] * (cells + 1 & -2), power_of_two(_scale(args) if plain else room)
        return high, low, bounds, summaries, copy * cells, unit, power_of_two(room)

    return tables


@dataclass(frozen=True)
class Pass(Kit):
    """One pass over the entries. Each reads from its cell, is measured, and then adds to its cell."""

    fetch: Callable[[Tables, int], Any]
    fetched: Any
    """How to hold that in a workspace; None if a CPU does without."""
    measure: Callable[[Tables, Place, int, int, Any], Term]
    """(tables, place, entry, head, what was fetched)."""
    deposit: Callable[[Tables, int, Term], None] | None = None
    foresee: Callable[[Tables, int, int], None] = lambda tables, cell, heads: None
    """A hint that these cells will soon take deposits."""
    combine: Callable[[Term, Term], Term] = lambda a, b: (a[0] + b[0], a[1] + b[1])
    """Of terms for one cell. (0, 0) changes nothing."""


class Chunks(Kit):
    """An item's entries, and their cells."""

    column: Callable[[Arguments, int], int]
    """(arguments, item) -> the cell of its first head in the first segment."""
    tables: Callable[[Arguments, int], Tables]

    def __init__(self, form: Format, naming: Naming, rank: int) -> None:
        self.entries = entries = Entries(form, rank)
        names, tables_of, applies = Names(naming, rank), tables_reader(form), takes_part(form)

        def cell(args: Arguments, column: int, entry: int) -> int:
            """Of its first head, given the item's `column`."""
            valid, segment, _ = names.keys(args, args[STRUCTURE], entry)
            segment = select(valid, min(segment, args[SPARE]), args[SPARE])
            return column + segment * args[COLUMNS]

        def extent(args: Arguments, item: int) -> tuple[int, int]:
            start = entries.tile(args, item) * args[CHUNK]
            return start, select(applies(args), min(start + args[CHUNK], args[WIDTH]), start)

        self.cell, self.extent, self.place, self.heads = cell, extent, entries.place, entries.heads
        self.column = lambda args, item: entries.column(args, item, 1)
        self.tables = lambda args, item: tables_of(args, entries.tile(args, item) % args[COPIES])


class Scattering(NamedTuple):
    """A backend's way with a pass."""

    build: Callable[..., Body]
    """(team, format, naming, the walk's rank, what makes the Pass)."""
    workspace: int
    copies: int
    chunk: int
    """Entries for each item. Items take the copies of the table in turn."""
    worth_gauging: bool
    """There are enough entries to repay the gauge's launch."""
