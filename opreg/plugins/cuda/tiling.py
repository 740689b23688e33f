"""How a softmax's rows are dealt out to the GPU's threads."""

import math
from typing import NamedTuple

from opreg.arithmetic.precision import DOUBLE
from opreg.plugins.cuda.grids import LARGEST_BLOCK, Grid, Limits, power_above, power_below
from opreg.plugins.cuda.natives import THREADS_PER_BLOCK, WARP
from opreg.plugins.cuda.sweeps import Shape, shared_bytes
from opreg.plugins.shared.rows.sweeping import Sweeping
from opreg.plugins.shared.rows.walk import FIRST, OUT, SECOND, TEAM_SIZE, RowWalk
from opreg.plugins.shared.walk import Mode

GROUPS, SPREAD_GROUPS = 4, 3
PIECE_TEAM = 128
# Rows that lie across memory need a block to hold several.
LONGEST_TEAM_ACROSS, ROWS_ACROSS = 128, 8


class Tiling(NamedTuple):
    shape: Shape
    walk: RowWalk
    grid: Grid
    extras: tuple[int, ...]
    slots: dict[int, int]


def largest_block(sweeping: Sweeping) -> int:
    """A smaller block may have more registers for each thread."""
    return LARGEST_BLOCK // 2 if sweeping.wide is DOUBLE or sweeping.inputs == 2 else LARGEST_BLOCK


def _most_groups(sweeping: Sweeping) -> int:
    if sweeping.inputs == 2:
        return 2 * GROUPS if sweeping.wide is sweeping.precision else GROUPS
    return 4 * GROUPS if sweeping.precision is DOUBLE else 2 * GROUPS


def _axis_across(walk: RowWalk) -> int | None:
    """The batch's axis whose rows are nearer each other than a row's classes are, if any."""
    axes = [
        a for a in range(walk.rank) if walk.shape[a] > 1 and 0 < abs(walk.stride(FIRST, a)) < abs(walk.steps[FIRST])
    ]
    return min(axes, key=lambda axis: abs(walk.stride(FIRST, axis)), default=None)


def piece_length(sweeping: Sweeping, walk: RowWalk) -> int:
    """Where a row is too long for one team, a piece is as long as suits a small one."""
    team, longest = PIECE_TEAM, largest_block(sweeping) * _most_groups(sweeping)
    if _axis_across(walk) is not None:
        team, longest = WARP, LONGEST_TEAM_ACROSS * _usual_groups(sweeping)
    return walk.width if walk.width <= longest * sweeping.group else team * _usual_groups(sweeping) * sweeping.group


def _usual_groups(sweeping: Sweeping) -> int:
    return min(_most_groups(sweeping), 2 * GROUPS)


def _team_for(sweeping: Sweeping, groups: int, spread: bool) -> tuple[int, int]:
    """Threads, and groups for each."""
    if groups <= GROUPS * WARP:
        # Four lanes fill two sectors with each load. With noise to draw, sharing out the set-up matters more.
        for_sectors = 2 if sweeping.law.noise else 4
        team = max(power_above(-(-groups // GROUPS)), min(power_above(groups) // 2, for_sectors), min(groups, 2))
        if spread:
            # It moves one class at a time, so it takes eight lanes to fill a sector.
            team = max(team, min(power_above(groups), 8), min(power_above(-(-groups // SPREAD_GROUPS)), WARP))
        return team, -(-groups // team)
    most = (
        _usual_groups(sweeping)
        if groups <= _usual_groups(sweeping) * largest_block(sweeping)
        else _most_groups(sweeping)
    )
    teams = [(WARP * -(-groups // (WARP * each)), each) for each in (most, most * 3 // 4)]
    return min((team for team in teams if team[0] <= largest_block(sweeping)), key=math.prod)


def vector_slots(sweeping: Sweeping, walk: RowWalk) -> frozenset[int]:
    """The operands whose groups are aligned vectors, if their first is."""

    def has_vectors(slot: int) -> bool:
        dtype, mode = walk.access[slot]
        length = dtype.itemsize * sweeping.group
        is_vector = mode is Mode.DENSE and dtype.itemsize > 1 and min(4, 16 // dtype.itemsize) == sweeping.group
        return is_vector and not walk.width % sweeping.group and not any(step % length for step in walk.strides[slot])

    return frozenset(filter(has_vectors, (FIRST, OUT, *[SECOND] * (sweeping.inputs == 2))))


def tile(sweeping: Sweeping, walk: RowWalk, piece: int, vectors: frozenset[int], limits: Limits) -> Tiling:
    axis, pieces = _axis_across(walk), -(-walk.width // piece)
    spread = sweeping.law.noise is None and walk.width % sweeping.group != 0
    team, groups = _team_for(sweeping, -(-piece // sweeping.group), spread)
    shape = Shape(min(team, WARP), team > WARP, groups, spread, axis is not None, vectors, pieces > 1)
    walk = (walk if axis is None else walk.innermost(axis)).in_parts(pieces, outermost=axis is not None)
    # A smaller block frees its multiprocessor's room sooner, but one whose rows take a thread each would be too brief.
    is_small = sweeping.inputs == 2 or (axis is None and team > 1)
    rows = 1 if team > WARP else (THREADS_PER_BLOCK >> is_small) // team
    if axis is not None:
        rows = max(rows, min(power_below(largest_block(sweeping) // team), ROWS_ACROSS))
    threads = rows * team
    ahead = limits.multiprocessors if 2 * threads > largest_block(sweeping) else 0
    grid = Grid(-(-walk.items // rows), threads, shared_bytes(shape, threads))
    return Tiling(shape, walk, grid, (piece, rows.bit_length() - 1, ahead), {TEAM_SIZE: team})
