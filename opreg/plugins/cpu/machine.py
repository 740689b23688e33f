"""Launching the row ops on the CPU."""

import ctypes
import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from opreg.arithmetic.precision import DOUBLE
from opreg.context import Call, Context, Kernel
from opreg.dtypes import UINT8
from opreg.frameworks.base import Allocator
from opreg.frameworks.numpy import CACHE_LINE, aligned_allocator
from opreg.plugins.cpu import loader
from opreg.plugins.cpu.natives import SCRATCH_BYTES
from opreg.plugins.cpu.sharing import alone_between, sharer
from opreg.plugins.cpu.sweeps import HELD, MOST_TILE_ROWS, sweep_driver
from opreg.plugins.cpu.team import TEAM, one_by_one, row_entry_point
from opreg.plugins.cpu.tiles import LANES
from opreg.plugins.shared.cache import load_once
from opreg.plugins.shared.rows.machine import Body, Job, Launch
from opreg.plugins.shared.rows.sweeping import FLOAT_KINDS, Sweeping
from opreg.plugins.shared.rows.walk import (
    BACKEND_SLOTS,
    FIRST,
    OUT,
    PART,
    POSITION,
    SECOND,
    SPACE_BYTES,
    WORKSPACE,
    RowWalk,
)
from opreg.plugins.shared.walk import CALLS, SEED, Mode
from opreg.tensor import CPU, Layout
from opreg.threads import get_num_threads

# Classes weighed by each thread: about 10 microseconds of work.
GRAIN = 1 << 16
NARROW = 8
# Classes that the second-level cache holds between sweeps, along one row and across a tile; and that the first does.
LONGEST_ROW, LONGEST_COLUMN, SMALL_TILE = 1 << 17, 1 << 12, 1 << 12
# Along the rows, a tile is short enough for its loads to overlap the last one's stores.
SHORT_TILE = 1 << 10


@load_once
def _load_job(straight: bool, build: Callable[..., Body], *variant: Hashable) -> Callable[[bytes], int]:
    return loader.load(row_entry_point(one_by_one(build(TEAM, *variant), straight)))


@load_once
def _load_sweeps(*variant: Any) -> Callable[[bytes], int]:
    return loader.load(row_entry_point(sweep_driver(*variant)))


def _launch(
    entry: Callable[[bytes], int],
    walk: RowWalk,
    extras: Sequence[int],
    space_bytes: int,
    bulk: int,
    work: int,
    tile: int = 1,
    tail: Sequence[int] = (),
) -> Launch:
    """`work` is for each item, and a thread takes a multiple of `tile` items."""
    items, pack, fixed = walk.items, walk.packer.pack, walk.fixed_slots(extras, {SPACE_BYTES: space_bytes})
    fixed += tail
    claim_at, most_threads = BACKEND_SLOTS - POSITION, min(items * work // GRAIN, -(-items // tile))
    alone = alone_between(fixed[:claim_at], items, fixed[claim_at + 2 :])
    # A small workspace is on each thread's stack.
    workspace = 0 if space_bytes + bulk <= SCRATCH_BYTES else -(-(space_bytes + bulk) // CACHE_LINE) * CACHE_LINE
    if most_threads < 2 and not workspace:
        return lambda ctx, operands, scratch: entry(
            pack(ctx.offset, ctx.seed, ctx.calls, *operands, scratch, 0) + alone
        )
    share = sharer(entry, BACKEND_SLOTS, items, abs(walk.strides[OUT][-1]), tile, (WORKSPACE, workspace))

    @functools.cache
    def allocator(threads: int) -> Allocator:
        return aligned_allocator(Layout.contiguous(UINT8, (threads * workspace,), CPU))

    def launch(ctx: Context, operands: Sequence[Any], scratch: Any) -> int:
        threads = min(most_threads, get_num_threads()) or 1
        _memory, space = allocator(threads)() if workspace else (None, 0)
        return share(pack(ctx.offset, ctx.seed, ctx.calls, *operands, scratch, space) + alone, threads)

    return launch


def _axis_across(sweeping: Sweeping, walk: RowWalk) -> int | None:
    """The batch's axis along which vectors should lie, if any."""
    axes = [axis for axis in range(walk.rank) if walk.shape[axis] >= NARROW // 2 and walk.stride(FIRST, axis)]
    nearest = min(axes, key=lambda axis: abs(walk.stride(FIRST, axis)), default=None)
    if walk.width <= NARROW:
        return walk.shape.index(max(walk.shape)) if nearest is None or walk.shape[nearest] < LANES else nearest
    # The direction changes how a float64 sum rounds, so that waits for rows long enough to fall out of the cache.
    if nearest is None or (sweeping.precision is DOUBLE and walk.width <= 256):
        return None
    return nearest if abs(walk.stride(FIRST, nearest)) < abs(walk.steps[FIRST]) else None


class CpuMachine:
    crews, widest_move, aligned_moves, vectorised = 1, 8, False, True

    def __init__(self, call: Call) -> None:
        pass

    def launch_job(self, job: Job, check: bool) -> Launch:
        return _launch(
            _load_job(job.straight, job.build, *job.variant),
            job.walk,
            job.extras,
            job.workspace,
            job.bulk,
            job.work,
            LANES if job.straight else 1,
            job.tail,
        )

    def segments(self) -> Any:
        return importlib.import_module("opreg.plugins.cpu.segments")

    def sampler(self, call: Call) -> Kernel:
        from opreg.plugins.cpu.sampling import specialize

        return specialize(call)

    def clear(self, ctx: Context, address: int, length: int) -> None:
        ctypes.memset(address, 0, length)

    def read(self, ctx: Context, address: int) -> int:
        return ctypes.c_int64.from_address(address).value

    def piece_length(self, sweeping: Sweeping, walk: RowWalk) -> int:
        longest = LONGEST_ROW if _axis_across(sweeping, walk) is None else LONGEST_COLUMN
        return walk.width if walk.width <= longest else longest // 2

    def launch_sweeps(self, sweeping: Sweeping, walk: RowWalk, piece: int, check: bool) -> Launch:
        axis, pieces = _axis_across(sweeping, walk), -(-walk.width // piece)
        walk = (walk if axis is None else walk.innermost(axis)).in_parts(pieces, outermost=axis is not None)
        slots, size = [FIRST, OUT, *[SECOND] * (sweeping.inputs == 2)], FLOAT_KINDS[sweeping.precision].size
        noisy = sweeping.law.noise is not None
        padded = -(-piece // sweeping.group) * sweeping.group
        if axis is None:
            dense = [slot for slot in slots if walk.access[slot].mode is Mode.DENSE]
            rows = min(max(SHORT_TILE // sweeping.inputs // padded, 1), MOST_TILE_ROWS) if pieces == 1 else 1
        else:
            dense = [slot for slot in slots if walk.stride(slot, -1) == walk.access[slot].dtype.itemsize]
            rows = min(max(SMALL_TILE // padded // LANES, 2) * LANES, MOST_TILE_ROWS, walk.shape[-1])
        lanes = rows if axis is None else rows + -rows % (LANES // 2)
        line, held = size * (padded if axis is None else lanes), 64 * -(-lanes * padded * size // 64)
        one_run = [walk.stride(slot, -1) for slot in (SEED, CALLS, POSITION, PART)] == [0, 0, 1, 0]
        classes_per_step = 0 if axis is None else 4 if rows < LANES and walk.width > NARROW else 1
        entry = _load_sweeps(sweeping, walk.rank, classes_per_step, frozenset(dense))
        extras, work = (piece, rows, line, HELD + held, one_run), (piece + NARROW) * (6 if noisy else 2)
        # The noise may run a few vectors past its end.
        return _launch(entry, walk, extras, HELD + held + (held + 16 * LANES) * noisy, 0, work, rows)
