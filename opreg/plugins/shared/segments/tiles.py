"""Sorted segments, with work shared out by entries.

A team takes a tile of entries, and finishes the segments that lie inside it. The first and the last may go on beyond
it. Their summaries become two entries of a much shorter list, which is worked in the same way, and a last launch
finishes those two ends. Every long sum is thus a shallow tree whose shape depends on the structure alone.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opreg.arithmetic.precision import Kit, at
from opreg.context import Context
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.rows.machine import Body, Job, Launch, Machine, Seat, Spread, Team
from opreg.plugins.shared.rows.walk import SCRATCH, WIDTH
from opreg.plugins.shared.segments.entries import (
    HEADS,
    OWN_EXTRAS,
    Entries,
    Format,
    Place,
    Summaries,
    Values,
    summary_bytes,
)
from opreg.plugins.shared.segments.marks import BROKEN, MARKS, mark, marks_bytes, marks_from
from opreg.plugins.shared.walk import NO_FAULT
from opreg.segments import Summary
from opreg.tensor import Tensor

OWN_MARKS, NEXT_MARKS, ENDS, SPANS, TILES = range(OWN_EXTRAS, OWN_EXTRAS + 5)
"""All but the last are places in the scratch memory. ENDS has each tile's two summaries, and SPANS their extents."""
load32, load64, store32 = LOAD[4], LOAD[8], STORE[4]


class Tiling(NamedTuple):
    """A backend's way with one tile."""

    build: Callable[[Team, Format, int], Body]
    """(team, format, the walk's rank)."""
    length: int
    workspace: int
    crews: int = 1


class Tiles(Kit):
    """What every `Tiling` does alike."""

    marks: Callable[[Arguments], int]
    broken: Callable[[Arguments], bool]
    alone: Callable[[Arguments], bool]
    """There is only one tile, which finishes its own ends."""
    ends: Callable[[Arguments, int], tuple[int, int]]
    """(arguments, item) -> the address of the summaries of its first end's heads, and the distance to its last's."""

    def __init__(self, form: Format, rank: int, length: int) -> None:
        entries, law, padding, size = Entries(form, rank), form.law, form.law.padding, summary_bytes(form.precision)

        def extent(args: Arguments, item: int) -> tuple[int, int]:
            """Its first entry, and how many it has."""
            base = entries.tile(args, item) * length
            return base, min(args[WIDTH] - base, length)

        def ends(args: Arguments, item: int) -> tuple[int, int]:
            column = entries.column(args, item, 2 * args[TILES]) + 2 * entries.tile(args, item) * args[HEADS]
            return args[SCRATCH] + args[ENDS] + column * size, args[HEADS] * size

        def record(args: Arguments, item: int, lead: int, trail: int) -> None:
            """By one lane: where the tile's first segment stops, and where its last starts."""
            scratch, tile = args[SCRATCH], entries.tile(args, item)
            store32(scratch + args[SPANS], 2 * tile, lead)
            store32(scratch + args[SPANS], 2 * tile + 1, max(lead, trail))
            if marks_from(scratch + args[OWN_MARKS], tile * length) & 1 != 0:
                mark(scratch + args[NEXT_MARKS], 2 * tile)
            if trail > 0:
                mark(scratch + args[NEXT_MARKS], 2 * tile + 1)

        def nothing() -> Summary:
            """The last end of a tile that has only one segment."""
            return law.alone(padding, 0.0)

        self.extent, self.ends, self.record, self.nothing = extent, ends, record, nothing
        self.place, self.heads, self.summary, self.finish = (
            entries.place,
            entries.heads,
            entries.summary,
            entries.finish,
        )
        self.index, self.marks = entries.tile, lambda args: args[SCRATCH] + args[OWN_MARKS]
        self.broken = lambda args: load64(args[SCRATCH], 0) & BROKEN != 0
        self.alone = lambda args: args[TILES] == 1


def finishing_ends(team: Team, form: Format, rank: int, length: int) -> Body:
    tiles, summaries = Tiles(form, rank, length), Summaries(form.precision)

    def finish(state: tuple[Place, int], entry: int, head: int) -> None:
        tiles.finish(state[0], entry, head, summaries.load(state[1], head))

    finish_all = team.spread(finish, Spread(1, form.group, batch=8))

    def body(args: Arguments, seat: Seat, item: int) -> int:
        (base, count), (ends, pitch) = tiles.extent(args, item), tiles.ends(args, item)
        place, heads, spans = tiles.place(args, item), tiles.heads(args, item), args[SCRATCH] + args[SPANS]
        lead, trail = load32(spans, 2 * tiles.index(args, item)), load32(spans, 2 * tiles.index(args, item) + 1)
        start, stop = base, base + lead
        for end in range(2):
            finish_all((place, ends + end * pitch), start, stop, heads)
            start, stop = base + trail, base + count
        return NO_FAULT

    return at(form.precision, body)


class Levels:
    """The launches for one plan. Its scratch memory starts with `cleared` bytes of findings and marks."""

    def __init__(self, machine: Machine, values: Values) -> None:
        self._machine, self._tiling = machine, machine.segments().tiling(values.format)
        levels = [values]
        while (tiles := self._count_tiles(levels[-1])) > 1:
            levels.append(values.summaries(2 * tiles))
        self.scratch_bytes = MARKS
        marks = [self._reserve(marks_bytes(level.entries)) for level in levels]
        self.cleared = self.scratch_bytes
        self._jobs: list[tuple[Job, tuple[int, int] | None]] = []
        self._launches: list[tuple[Launch, tuple[int, int] | None]] = []
        tables = None
        for depth, level in enumerate(levels):
            jobs, below = self._plan_level(level, marks[depth], marks[min(depth + 1, len(marks) - 1)])
            # Each level's two launches go between those of the level above.
            self._jobs[depth:depth], tables = [(job, tables) for job in jobs], below

    def _count_tiles(self, level: Values) -> int:
        return -(-level.entries // int(self._tiling.length))

    def _reserve(self, length: int) -> int:
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + length + -length % 16
        return start

    def _plan_level(self, level: Values, marks: int, next_marks: int) -> tuple[list[Job], tuple[int, int]]:
        """With the places of the next level's input and result."""
        (build, length, workspace, crews), tiles, form = self._tiling, self._count_tiles(level), level.format
        ends, joined = (self._reserve(2 * tiles * level.columns * level.summary_bytes) for _ in range(2))
        walk, spans, elements = level.walk(tiles), self._reserve(8 * tiles), min(level.entries, length) * form.group
        sweeping, finishing = ((*level.extras, marks, next_marks, table, spans, tiles) for table in (ends, joined))
        sweep = Job(build, (form, walk.rank), walk, sweeping, workspace, length, 4 * elements, crews=crews)
        finish = Job(finishing_ends, (form, walk.rank, length), walk, finishing, 0, length, elements // 2, True)
        return [sweep, finish] if tiles > 1 else [sweep], (ends, joined)

    def run(self, ctx: Context, operands: Sequence[Any], scratch: Tensor) -> None:
        """`operands` are the two inputs, the order and the result."""
        # An index that is never sorted needs none of these compiled.
        self._launches = self._launches or [(self._machine.launch_job(job, False), at) for job, at in self._jobs]
        for launch, tables in self._launches:
            own = operands if tables is None else (scratch.address + tables[0], 0, 0, scratch.address + tables[1])
            launch(ctx, own, scratch)
