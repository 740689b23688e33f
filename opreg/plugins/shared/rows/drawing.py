"""Drawing classes with replacement."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opreg.arithmetic.philox import philox, wide_pair
from opreg.arithmetic.primitives import f32, high_product, i64, maximum, select
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.rows.chooser import Chooser, Rows
from opreg.plugins.shared.rows.machine import BULK, CREW, Body, Job, Loop, Seat, Team, crews
from opreg.plugins.shared.rows.scores import LENGTH, SEGMENT, SEGMENT_BITS, Row, bounds, count_segments
from opreg.plugins.shared.rows.tables import before, poke, unrolled_bisect
from opreg.plugins.shared.rows.walk import EXTRAS, FIRST, OUT, POSITION, TAG, RowWalk
from opreg.plugins.shared.rows.weights import Counter, Weigher, Weights, table_bytes
from opreg.plugins.shared.walk import CALLS, SEED

PER_ROW, PIECE, INNER, INNER_STEP, INNER_POSITIONS, OUTER, OUTER_STEP, OUTER_POSITIONS = range(EXTRAS, EXTRAS + 8)
"""A row's draws are a grid, of its samples and its broadcast copies. An item takes a piece of the inner way."""
DRAW_COST = 24
NARROW = 16
FEWEST_DRAWS_PER_ITEM = 1 << 14
# A table of every class is as large as two float32 rows. Past this size it has an entry for each group of eight.
SMALL_TABLE, GROUP_BITS = 1 << 15, 3
Line = tuple[Seat, Row, int, Counter, int, int, int]
"""A seat, a row, its total and the first draw's counter; how the subsequence moves; the result's address and step."""


class Way(NamedTuple):
    length: int
    step: int
    positions: int
    axis: int | None


class Table(NamedTuple):
    """The bits of the classes in an entry, of the entries in a segment, and of the segments."""

    group_bits: int
    entry_bits: int
    segment_bits: int


def drawing_job(chooser: Callable[[RowWalk], Chooser], walk: RowWalk, draws: int) -> Job:
    # Where the batch only repeats a row, its weights are found once.
    copies = [
        Way(size, walk.stride(OUT, axis), walk.stride(POSITION, axis) * draws, axis)
        for axis, size in enumerate(walk.shape)
        if not any(walk.stride(slot, axis) for slot in (SEED, CALLS, FIRST))
    ]
    ways = [Way(draws, walk.steps[OUT], 1, None)] * (draws > 1) + sorted(copies, key=lambda way: -way.length)
    inner, outer = sorted([*ways, Way(1, 0, 0, None), Way(1, 0, 0, None)][:2], key=lambda way: -way.length)
    piece = min(inner.length, max(-(-max(walk.width // 4, FEWEST_DRAWS_PER_ITEM) // outer.length), 256))
    walk = walk.in_order([axis for axis in range(walk.rank) if axis not in (inner.axis, outer.axis)])
    walk = walk.in_parts(-(-inner.length // piece))

    width, count, segments = walk.width, piece * outer.length, count_segments((0, 0, walk.width))
    extras, breadth = (draws, piece, *inner[:3], *outer[:3]), max(-(-width // 16), piece // 8)
    job = Job(by_crews, (chooser(walk),), walk, extras, table_bytes(segments), breadth, width + count * DRAW_COST)
    if inner.length == outer.length == 1 and width <= NARROW:
        variant = (*job.variant, 1 << (width - 1).bit_length())
        return job._replace(build=by_rows, variant=variant, workspace=0, one_crew=True, straight=True)
    # Without a table, a draw weighs its segment again.
    if count == 1 or count * SEGMENT <= 2 * width:
        return job._replace(work=job.work + count * min(width, SEGMENT))
    group_bits = 0 if width <= max(SMALL_TABLE, count) else GROUP_BITS
    # Rounded up, so that many widths share a kernel.
    entry_bits = -(-((min(width, SEGMENT) - 1) >> group_bits).bit_length() // 3) * 3
    table = Table(group_bits, entry_bits, -(-(segments - 1).bit_length() // 2) * 2)
    dense = inner.step == walk.access[OUT].dtype.itemsize
    return job._replace(
        build=by_lanes,
        variant=(*job.variant, table, dense),
        work=job.work + 3 * width,
        bulk=8 * -(-width >> group_bits),
    )


def by_crews(team: Team, chooser: Chooser) -> Body:
    """For a few draws."""
    weights, rows = Weights(team, chooser.scores(team), chooser.weighting, cuts=False), Rows(chooser)
    draw = weights.drawer()

    def draw_line(line: Line, count: int) -> None:
        seat, row, total, (seed, block, first), positions, out, step = line
        i = seat[CREW]
        while i < count:
            chosen = draw(seat, row, f32(1.0), weights.no_cut(), total, (seed, block, first + i * positions))
            if team.lane() == 0:
                rows.write(out + i * step, 0, chosen)
            i += crews(seat)

    return _body(weights, rows, lambda seat, row: None, draw_line)


def _tabulator(team: Team, weights: Weights, group_bits: int) -> Callable[[Seat, Row], None]:
    """Fills the bulk with running sums of groups of classes, which restart in each segment."""
    scores, tables, total_of = weights.scores, weights.tables, _group_scanner(weights, 1 << group_bits)
    fill = team.each(
        lambda state, i: poke(state[1], i, -total_of(state[0], i << group_bits, 0)[1]),
        Loop.HEAVY if group_bits else Loop.LIGHT,
    )

    def tabulate(seat: Seat, row: Row) -> None:
        segment = seat[CREW]
        while segment < scores.segments(row):
            start, stop = bounds(row, segment)
            start, stop = start >> group_bits, ((stop - 1) >> group_bits) + 1
            fill(((row, f32(1.0), weights.peak_of(seat, segment), weights.no_cut()), seat[BULK]), start, stop)
            team.sync_crew()
            tables.scan(seat[BULK], start, stop, 0)
            segment += crews(seat)
        team.sync(seat)

    return tabulate


def _group_scanner(weights: Weights, length: int, alone: bool = True) -> Callable[[Weigher, int, int], Any]:
    """(weigher, first class, target) -> how many classes the target passes, and what is left of it after all."""
    if length == 1 and alone:
        return lambda weigher, i, target: (0, target - weights.weight(weigher, i))

    def one(weigher: Weigher, i: int, target: int) -> tuple[int, int]:
        last = weigher[0][LENGTH] - 1
        target -= select(i <= last, weights.weight(weigher, min(i, last)), 0)
        return i64((target >= 0) & (i < last)), target

    if length == 1:
        return one
    half, offset = _group_scanner(weights, length // 2, alone=False), length // 2

    def both(weigher: Weigher, i: int, target: int) -> tuple[int, int]:
        early, target = half(weigher, i, target)
        late, target = half(weigher, i + offset, target)
        return early + late, target

    return both


def _highest(score_at: Callable[[Row, int], float], length: int) -> Callable[[Row, int], float]:
    if length == 1:
        return lambda row, i: score_at(row, min(i, row[LENGTH] - 1))
    half, offset = _highest(score_at, length // 2), length // 2
    return lambda row, i: maximum(half(row, i), half(row, i + offset))


def by_rows(team: Team, chooser: Chooser, most_classes: int) -> Body:
    """For one draw from a narrow row."""
    scores, rows = chooser.scores(team), Rows(chooser)
    weights = Weights(team, scores, chooser.weighting, cuts=False)
    peak_of, scan = _highest(scores.admitted, most_classes), _group_scanner(weights, most_classes)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row, (seed, block) = rows.at(args, item), rows.key(args, item)
        peak, word = peak_of(row, 0), wide_pair(philox(seed, block, args[TAG] + rows.position(args, item)))[1]
        weigher, sound = (row, f32(1.0), peak, weights.no_cut()), rows.is_sound(scores.rank_of(peak))
        chosen = scan(weigher, 0, high_product(i64(word), -scan(weigher, 0, 0)[1]))[0]
        rows.write(rows.out(args, item), 0, select(sound, chosen, row[LENGTH]))
        return rows.fault(args, item, sound)

    return body


def by_lanes(team: Team, chooser: Chooser, table: Table, dense: bool) -> Body:
    """For many draws, which each bisect a table."""
    weights, rows = Weights(team, chooser.scores(team), chooser.weighting, cuts=False), Rows(chooser)
    aim, find = weights.aimer(unrolled_bisect(table.segment_bits)), unrolled_bisect(table.entry_bits)
    group_bits, in_group, tables = table.group_bits, _group_scanner(weights, 1 << table.group_bits), weights.tables

    def draw(line: Line, i: int) -> None:
        seat, row, total, (seed, block, first), positions, out, step = line
        segment, target = aim(seat, row, total, (seed, block, first + i * positions))
        start = segment << (SEGMENT_BITS - group_bits)
        chosen = find(seat[BULK], start, (bounds(row, segment)[1] - 1) >> group_bits, target)
        if group_bits:
            weigher, first = (row, f32(1.0), weights.peak_of(seat, segment), weights.no_cut()), chosen << group_bits
            chosen = first + in_group(weigher, first, target - before(seat[BULK], start, chosen))[0]
        rows.write(out if dense else out + i * step, i if dense else 0, chosen)

    draw_all = team.each(draw, Loop.HEAVY)

    def draw_line(line: Line, count: int) -> None:
        start, stop = tables.share(line[0], count)
        draw_all(line, start, stop)

    return _body(weights, rows, _tabulator(team, weights, group_bits), draw_line)


def _body(
    weights: Weights, rows: Rows, prepare: Callable[[Seat, Row], None], draw_line: Callable[[Line, int], None]
) -> Body:
    tables = weights.tables

    def mark_line(line: Line, count: int) -> None:
        seat, row, _, _, _, out, step = line
        i = tables.member(seat)
        while i < count:
            rows.write(out + i * step, 0, row[LENGTH])
            i += tables.members(seat)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row, total = rows.at(args, item), 0
        highest = weights.survey(seat, row, f32(1.0), True)
        sound = rows.is_sound(highest)
        if sound:
            total = weights.sum_segments(seat, row, f32(1.0), highest)
            prepare(seat, row)
        (seed, block), start = rows.key(args, item), rows.part(args, item) * args[PIECE]
        first = args[TAG] + rows.position(args, item) * args[PER_ROW] + start * args[INNER_POSITIONS]
        out, count = rows.out(args, item) + start * args[INNER_STEP], min(args[PIECE], args[INNER] - start)
        for _ in range(args[OUTER]):
            line = seat, row, total, (seed, block, first), args[INNER_POSITIONS], out, args[INNER_STEP]
            if sound:
                draw_line(line, count)
            else:
                mark_line(line, count)
            out, first = out + args[OUTER_STEP], first + args[OUTER_POSITIONS]
        return rows.fault(args, item, sound)

    return body
