"""The GPU's teams: part of a warp, a warp, a block or several blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opreg.arithmetic.primitives import i32, i64, select
from opreg.plugins.cuda.grids import LARGEST_BLOCK, Grid, Limits, power_above, power_below
from opreg.plugins.cuda.indexing import reporter
from opreg.plugins.cuda.natives import (
    THREADS_PER_BLOCK,
    WARP,
    block_count,
    block_index,
    block_threads,
    count_up,
    fence,
    from_earlier,
    from_lane,
    from_partner,
    load_fresh,
    opaque,
    shared_memory,
    sync_block,
    sync_lanes,
    thread_index,
)
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.rows.machine import BARRIER, CREW_BITS, Body, Combine, Fold, Job, Seat, Step, Team
from opreg.plugins.shared.rows.walk import BACKEND_SLOTS, ITEMS, TEAM_BLOCKS, TEAM_SIZE, WORKSPACE, WORKSPACE_BYTES
from opreg.plugins.shared.walk import NO_FAULT

BARRIER_BYTES = 128
WARP_BITS = 5
# At 64 registers a thread, which is what a largest block is allowed.
WARPS_PER_MULTIPROCESSOR = LARGEST_BLOCK // WARP
# In units of weighing one class. With less, a second block saves less than it takes to clear the barrier.
WORK_FOR_BLOCKS = 200_000
report = reporter(BACKEND_SLOTS)


def lane_mask(lanes: int) -> Callable[[], int]:
    """Of this thread's crew."""
    if lanes == WARP:
        return lambda: i32(-1)
    return lambda: i32(((1 << lanes) - 1) << (thread_index() & (WARP - lanes)))


def across_lanes(lanes: int, mask: Callable[[], int], combine: Combine) -> Callable[[Any], Any]:
    if lanes == 1:
        return lambda value: value
    rest, half = across_lanes(lanes // 2, mask, combine), lanes // 2
    return lambda value: rest(combine(value, from_partner(mask(), value, i32(half))))


def _prefix(lanes: int, distance: int) -> Callable[[int], int]:
    if distance >= lanes:
        return lambda value: value
    rest, mask = _prefix(lanes, 2 * distance), lane_mask(lanes)

    def add_earlier(value: int) -> int:
        earlier = from_earlier(mask(), value, i32(distance))
        return rest(value + select((thread_index() & (lanes - 1)) >= distance, earlier, 0))

    return add_earlier


def _unrolled(step: Step, combine: Combine, count: int, stride: int) -> Step:
    if count == 1:
        return step
    half, offset = _unrolled(step, combine, count // 2, stride), count // 2 * stride
    return lambda state, i: combine(half(state, i), half(state, i + offset))


def _strided_fold(step: Step, combine: Combine, stride: int, first: Callable[[], int], heavy: bool) -> Fold:
    """Unrolled, so that each lane has many loads in flight."""

    def simple(state: Any, start: int, stop: int, total: Any) -> Any:
        i = start + first()
        while i < stop:
            total, i = combine(total, step(state, i)), opaque(i + stride)
        return total

    if heavy:
        return simple
    sixteen = _unrolled(step, combine, 16, stride)
    four = _unrolled(step, combine, 4, stride)

    def fold(state: Any, start: int, stop: int, total: Any) -> Any:
        while start + 16 * stride <= stop:
            total, start = combine(total, sixteen(state, start + first())), opaque(start + 16 * stride)
        while start + 4 * stride <= stop:
            total, start = combine(total, four(state, start + first())), opaque(start + 4 * stride)
        return simple(state, start, stop, total)

    return fold


def _sync_blocks(seat: Seat) -> None:
    sync_block()
    if seat[BARRIER] != 0:
        if thread_index() == 0:
            # The count only rises: each barrier ends at the next multiple of the number of blocks.
            fence()
            last = count_up(seat[BARRIER]) | ((1 << (seat[CREW_BITS] - WARP_BITS)) - 1)
            while i32(load_fresh(seat[BARRIER]) - last) <= 0:
                pass
            fence()
        sync_block()


def team_of(lanes: int, one_crew: bool) -> Team:
    mask = lane_mask(lanes)

    def lane() -> int:
        # Otherwise every use is hoisted out of the loop over items, and the registers run out.
        return opaque(thread_index()) & (lanes - 1)

    def share_fold(step: Step, combine: Combine, heavy: bool = False) -> Fold:
        return _strided_fold(step, combine, lanes, lane, heavy)

    sync_crew = (lambda: None) if lanes == 1 else lambda: sync_lanes(mask())
    return Team(
        lanes,
        lane,
        (lambda seat: sync_crew()) if one_crew else _sync_blocks,
        sync_crew,
        share_fold,
        lambda step, combine: _strided_fold(step, combine, 1, lambda: 0, False),
        lambda combine: across_lanes(lanes, mask, combine),
        _prefix(lanes, 1),
        (lambda value: value)
        if lanes == 1
        else lambda value: from_lane(mask(), value, i32(thread_index() | (lanes - 1))),
        lambda address: i64(count_up(address)),
    )


def team_kernel(body: Body, lanes: int, one_crew: bool) -> Callable[[Arguments], None]:
    """A workspace that the host has not allocated is in shared memory."""
    lane_bits = lanes.bit_length() - 1

    def crew_kernel(args: Arguments) -> None:
        crews, crew = i64(block_threads() >> lane_bits), i64(thread_index() >> lane_bits)
        item, fault, shared = block_index() * crews + crew, NO_FAULT, shared_memory()
        space = (
            args[WORKSPACE] + item * args[WORKSPACE_BYTES] if args[WORKSPACE] else shared + crew * args[WORKSPACE_BYTES]
        )
        while item < args[ITEMS]:
            fault, item = min(fault, body(args, (0, 0, space, 0, 0), item)), item + block_count() * crews
        report(args, fault)

    def block_kernel(args: Arguments) -> None:
        crew_bits, block_bits, size = args[TEAM_SIZE], args[TEAM_BLOCKS], args[WORKSPACE_BYTES]
        item, teams = i64(block_index()) >> block_bits, i64(block_count()) >> block_bits
        crew = (i64(block_index()) - (item << block_bits)) * WARPS_PER_MULTIPROCESSOR + (thread_index() >> WARP_BITS)
        barrier, space, fault = 0, shared_memory(), NO_FAULT
        if args[WORKSPACE]:
            barrier = args[WORKSPACE] + item * BARRIER_BYTES if block_bits else 0
            space = args[WORKSPACE] + teams * BARRIER_BYTES + item * size
        seat = crew, crew_bits, space, space + size - (8 << crew_bits), barrier
        while item < args[ITEMS]:
            fault, item = min(fault, body(args, seat, item)), item + teams
        report(args, fault)

    return crew_kernel if one_crew else block_kernel


class Staffing(NamedTuple):
    """How a job is spread over a device. None of it changes the result."""

    lanes: int
    one_crew: bool
    grid: Grid
    slots: dict[int, int]
    allocated: int
    """Bytes of workspace in device memory."""
    cleared: int = 0
    """Of those, the first bytes that must be 0 at the start."""


def staff(job: Job, limits: Limits) -> Staffing:
    items, resident = job.walk.items, limits.multiprocessors * WARPS_PER_MULTIPROCESSOR
    shared_per_warp, useful = limits.shared_bytes // WARPS_PER_MULTIPROCESSOR, power_above(-(-job.breadth // WARP))
    # Enough crews to fill the device, to finish a long item soon after the others, and to afford the workspace.
    crews = max(
        power_below(resident // items), min(useful // 8, 8), min(power_above(job.workspace // shared_per_warp), 8)
    )
    crews = min(crews, useful, max(WARPS_PER_MULTIPROCESSOR, power_below(32 * 8 * job.work // WORK_FOR_BLOCKS)))
    if job.work < WORK_FOR_BLOCKS:
        crews = min(crews, WARPS_PER_MULTIPROCESSOR)
    if job.one_crew or crews == 1:
        return _staff_crews(job, limits)
    threads, size = min(crews * WARP, LARGEST_BLOCK), 16 * -(-(job.workspace + 8 * crews) // 16)
    blocks = crews * WARP // threads
    slots = {WORKSPACE_BYTES: size, TEAM_SIZE: crews.bit_length() - 1, TEAM_BLOCKS: blocks.bit_length() - 1}
    if blocks == 1 and size <= crews * shared_per_warp:
        return Staffing(WARP, False, Grid(min(items, 1 << 30), threads, size), slots, 0)
    teams = min(items, resident // crews)
    grid, barriers = Grid(teams * blocks, threads, 0, blocks > 1), teams * BARRIER_BYTES
    return Staffing(WARP, False, grid, slots, barriers + teams * size, barriers * (blocks > 1))


def _staff_crews(job: Job, limits: Limits) -> Staffing:
    lanes = min(power_above(job.breadth), WARP)
    # An odd number of words, so that neighbouring crews use different banks.
    size, crews = 8 * (-(-job.workspace // 8) | 1) * (job.workspace > 0), THREADS_PER_BLOCK // lanes
    blocks = min(-(-job.walk.items // crews), 1 << 30)
    if size * crews <= limits.shared_bytes // 2:
        return Staffing(lanes, True, Grid(blocks, shared_bytes=size * crews), {WORKSPACE_BYTES: size}, 0)
    blocks = min(blocks, limits.multiprocessors * (LARGEST_BLOCK // THREADS_PER_BLOCK))
    return Staffing(lanes, True, Grid(blocks), {WORKSPACE_BYTES: size}, min(blocks * crews, job.walk.items) * size)
