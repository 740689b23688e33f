"""A tile of sorted entries in a block's shared memory, at the same speed whatever its segments' lengths.

A lane takes a strip of the tile and joins its entries backwards, so that the summary of a segment's part lands on the
part's first entry. Parts in later strips are then joined on to that home.
"""

from collections.abc import Callable

from opreg.arithmetic.precision import DOUBLE, Kit, at
from opreg.arithmetic.primitives import bit_length, i32, i64, select, u32
from opreg.arithmetic.unrolling import repeated
from opreg.plugins.cuda.natives import WARP
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, NEAR_PEEK, NEAR_POKE
from opreg.plugins.shared.rows.machine import CREW, SPACE, Body, Loop, Seat, Spread, Team, larger
from opreg.plugins.shared.segments.entries import Format, Place, Summaries, choose, summary_bytes
from opreg.plugins.shared.segments.marks import marks_from
from opreg.plugins.shared.segments.tiles import Tiles, Tiling
from opreg.plugins.shared.walk import NO_FAULT
from opreg.segments import SPOILT, Summary

STRIP = 15
"""Odd, so that lanes in neighbouring strips use different banks."""
FAN = 16
"""Strips are joined this many at a time, twice."""
LEAD, CELLS = 0, 16
"""In the workspace: the length of the tile's first segment, and a summary for each entry and head. Homes follow."""
Tile = tuple[int, int, int, int]
"""The workspace, the marks, the first entry and the number of entries."""
load64, peek32, poke32 = LOAD[8], NEAR_PEEK[4], NEAR_POKE[4]


def tiling(form: Format) -> Tiling:
    return Tiling(sweeping_strips, tile_length(form), _homes_at(form) + 4 * tile_length(form), crews_for(form))


def _last_of(bits: int, word: int) -> int:
    return select(bits != 0, (word << 6) + bit_length(bits) - 1, 0)


def last_mark(marks: int, floor: int, entry: int) -> int:
    """The nearest at or before this entry; or 0, if there is none as far back as the floor's word."""
    word = entry >> 6
    bits = load64(marks, word) & ~(-2 << (entry & 63))
    while (bits == 0) & (word << 6 > floor):
        word -= 1
        bits = load64(marks, word)
    return _last_of(bits, word)


def crews_for(form: Format) -> int:
    return 4 if form.precision is DOUBLE else 8


def tile_length(form: Format) -> int:
    return STRIP * WARP * crews_for(form) // form.group


def _homes_at(form: Format) -> int:
    return CELLS + tile_length(form) * form.group * summary_bytes(form.precision)


class Workspace(Kit):
    get: Callable[[int, int, int], Summary]
    put: Callable[[int, int, int, Summary], None]
    home: Callable[[int, int], int]
    set_home: Callable[[int, int, int], None]

    def __init__(self, form: Format) -> None:
        table, group, homes = Summaries(form.precision, NEAR_PEEK[8], NEAR_POKE[8]), form.group, _homes_at(form)
        self.get = lambda space, i, head: table.load(space + CELLS, i * group + head)
        self.put = lambda space, i, head, summary: table.store(space + CELLS, i * group + head, summary)
        self.home = lambda space, i: i64(peek32(space + homes, i))
        self.set_home = lambda space, i, home: poke32(space + homes, i, home)


def _starts(tile: Tile, first: int) -> int:
    """A bit for each of a strip's entries that starts a segment, and for all past the tile's end."""
    return i32(marks_from(tile[1], tile[2] + first) | -1 << min(tile[3] - first, STRIP))


def _looking_back(team: Team, form: Format) -> Callable[[Tile, int], tuple[int, int]]:
    """(tile, crew) -> a floor for the crew's walks over the marks, and the last start before that."""
    if form.group > 2:
        return lambda tile, crew: (tile[2], tile[2])
    reach = STRIP * team.lanes

    last_of = team.fold(lambda marks, word: _last_of(load64(marks, word), word), larger, Loop.BRIEF)

    def before_crew(tile: Tile, crew: int) -> tuple[int, int]:
        _, marks, base, count = tile
        word = base + max(min(crew * reach, count) - 1, 0) >> 6
        return max(word << 6, base), last_of(marks, base >> 6, word, base)

    return before_crew


def _homing(work: Workspace) -> Callable[[tuple[Tile, tuple[int, int]], int, int], None]:
    """Gives each entry of a strip the place in the tile where its segment starts."""

    def follow(strip: tuple[int, int, int], k: int, home: int) -> int:
        space, first, starts = strip
        home = select(i32(starts & 1 << k) != 0, first + k, home)
        work.set_home(space, first + k, home)
        return home

    follow_all = repeated(follow, STRIP)

    def find_homes(state: tuple[Tile, tuple[int, int]], strip: int, unused: int) -> None:
        tile, (floor, fallback) = state
        space, marks, base, count = tile
        first = strip * STRIP
        starts = _starts(tile, first) & select(strip == 0, -2, -1)
        earlier = max(last_mark(marks, floor, base + max(first - 1, 0)), fallback) - base
        follow_all((space, first, starts), 0, earlier)
        lead = first + bit_length(starts & -starts) - 1
        if (earlier == 0) & ((lead < first + STRIP) | (lead == count)):
            poke32(space + LEAD, 0, lead)

    return find_homes


def _scanning(form: Format, work: Workspace) -> Callable[[Tile, int, int], None]:
    law = form.law

    def step_back(strip: tuple[int, int, int, int], k: int, later: Summary) -> Summary:
        space, first, starts, head = strip
        own = work.get(space, first + (STRIP - 1) - k, head)
        joined, apart = law.join(own, later), i32(starts & 1 << (STRIP - k)) != 0
        later = choose(apart, own, joined)
        work.put(space, first + (STRIP - 1) - k, head, later)
        return later

    walk_back = repeated(step_back, STRIP - 1)

    def scan(tile: Tile, strip: int, head: int) -> None:
        first = strip * STRIP
        walk_back((tile[0], first, _starts(tile, first), head), 1, work.get(tile[0], first + (STRIP - 1), head))

    return scan


def _joining(form: Format, work: Workspace) -> Callable[[tuple[int, int, int], int, int], None]:
    """In two rounds. The parts that open a segment's later strips are joined in fans, and then the fans to its home."""
    law = form.law

    def join(state: tuple[int, int, int], strip: int, head: int) -> None:
        space, count, pitch = state
        first = strip * STRIP
        home = work.home(space, first)
        behind, second_round = first - home - 1, pitch != STRIP
        if (behind >= 0) & (select(second_round, behind, i64(u32(behind) % u32(FAN * STRIP))) < STRIP):
            total, i, stop = work.get(space, first, head), first + pitch, min(first + FAN * pitch, count)
            while i < stop and work.home(space, i) == home:
                total, i = law.join(total, work.get(space, i, head)), i + pitch
            if second_round:
                total, first = law.join(work.get(space, home, head), total), home
            work.put(space, first, head, total)

    return join


def sweeping_strips(team: Team, form: Format, rank: int) -> Body:
    tiles, work, summaries = Tiles(form, rank, tile_length(form)), Workspace(form), Summaries(form.precision)
    wide = Spread(crews_for(form), form.group)

    def stage(state: tuple[Place, int, int], i: int, head: int) -> None:
        place, space, base = state
        work.put(space, i, head, tiles.summary(place, base + i, head))

    def finish(state: tuple[Place, int, int], i: int, head: int) -> None:
        place, space, base = state
        tiles.finish(place, base + i, head, work.get(space, work.home(space, i), head))

    def pass_on(state: tuple[int, int, tuple[int, int]], end: int, head: int) -> None:
        space, trail, ends = state
        own = choose((end == 1) & (trail == 0), tiles.nothing(), work.get(space, end * trail, head))
        summaries.store(ends[0] + end * ends[1], head, own)

    stage_all, finish_all = (team.spread(step, wide._replace(batch=STRIP)) for step in (stage, finish))
    spoil_all = team.spread(lambda space, i, head: work.put(space, i, head, SPOILT), wide._replace(loop=Loop.BRIEF))
    before_crew = _looking_back(team, form)
    find_homes = team.spread(_homing(work), wide._replace(group=1, loop=Loop.NESTED))
    scan_all, join_all, pass_both = (
        team.spread(step, wide._replace(loop=Loop.NESTED))
        for step in (_scanning(form, work), _joining(form, work), pass_on)
    )

    def body(args: Arguments, seat: Seat, item: int) -> int:
        space, place, heads = seat[SPACE], tiles.place(args, item), tiles.heads(args, item)
        base, count = tiles.extent(args, item)
        tile, strips = (space, tiles.marks(args), base, count), i64(u32(count + (STRIP - 1)) // u32(STRIP))
        stage_all((place, space, base), 0, count, heads)
        find_homes((tile, before_crew(tile, seat[CREW])), 0, strips, 1)
        if tiles.broken(args):
            spoil_all(space, 0, count, heads)
        team.sync(seat)
        scan_all(tile, 0, strips, heads)
        team.sync(seat)
        join_all((space, count, STRIP), 0, strips, heads)
        team.sync(seat)
        join_all((space, count, FAN * STRIP), 0, strips, heads)
        team.sync(seat)
        lead, trail = i64(peek32(space + LEAD, 0)), work.home(space, count - 1)
        if (lead < trail) | tiles.alone(args):
            finish_all((place, space, base), 0, count, heads)
        pass_both((space, trail, tiles.ends(args, item)), 0, 2, heads)
        if (seat[CREW] == 0) & (team.lane() == 0) & (not tiles.alone(args)):
            tiles.record(args, item, lead, trail)
        team.sync(seat)
        return NO_FAULT

    return at(form.precision, body)
