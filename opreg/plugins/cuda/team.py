"""The GPU's teams: part of a warp, a warp, a block or several blocks."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from opreg.arithmetic.primitives import i32, i64, select
from opreg.plugins.cuda.indexing import reporter
from opreg.plugins.cuda.natives import (
    WARP,
    atomic_add,
    ballot,
    block_count,
    block_index,
    block_threads,
    count_up,
    fence,
    from_earlier,
    from_lane,
    from_partner,
    load_fresh,
    no_unrolling,
    opaque,
    prefetch,
    shared_memory,
    sync_block,
    sync_lanes,
    thread_index,
)
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import RAISE
from opreg.plugins.shared.rows.machine import (
    BARRIER,
    CREW_BITS,
    Body,
    Combine,
    Fold,
    HeadFold,
    HeadStep,
    Loop,
    Seat,
    Spread,
    Step,
    Team,
)
from opreg.plugins.shared.rows.walk import (
    BACKEND_SLOTS,
    FAR_BYTES,
    ITEMS,
    NEAR_BYTES,
    SPACE_BYTES,
    TEAM_SIZE,
    WORKSPACE,
)

CACHE_LINE = BARRIER_BYTES = 128
WARP_BITS = 5
report = reporter(BACKEND_SLOTS)


class Reach(Enum):
    """How far a team extends. A kernel that knows it to be short is smaller, and has more registers to spare."""

    CREW = auto()
    BLOCK = auto()
    """Its shared memory holds all that it needs."""
    DEVICE = auto()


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
    if count % 2:
        return lambda state, i: combine(combine(half(state, i), half(state, i + offset)), step(state, i + 2 * offset))
    return lambda state, i: combine(half(state, i), half(state, i + offset))


def _strided_fold(step: Step, combine: Combine, stride: int, first: Callable[[], int], loop: Loop) -> Fold:
    """Unrolled, so that each lane has many loads in flight."""

    def simple(state: Any, start: int, stop: int, total: Any) -> Any:
        i = start + first()
        while i < stop:
            no_unrolling()
            total, i = combine(total, step(state, i)), i + stride
        return total

    if loop is not Loop.LIGHT:
        return simple
    sixteen = _unrolled(step, combine, 16, stride)
    four = _unrolled(step, combine, 4, stride)

    def fold(state: Any, start: int, stop: int, total: Any) -> Any:
        while start + 16 * stride <= stop:
            no_unrolling()
            total, start = combine(total, sixteen(state, start + first())), start + 16 * stride
        if start < stop:
            while start + 4 * stride <= stop:
                no_unrolling()
                total, start = combine(total, four(state, start + first())), start + 4 * stride
            total = simple(state, start, stop, total)
        return total

    return fold


def _spread_fold(step: HeadStep, combine: Combine, how: Spread, lanes: int) -> HeadFold:
    members, group, group_bits = lanes * how.crews, how.group, how.group.bit_length() - 1
    stride, reach = members >> group_bits, how.batch * members >> group_bits

    # A compiler that knows their bits turns sums with them into ORs, which cannot be part of an address.
    def first() -> int:
        return i64(opaque((thread_index() & (members - 1)) >> group_bits))

    def own_head(state: tuple[Any, int], i: int) -> Any:
        return step(state[0], i, state[1])

    rest, batch = (
        _strided_fold(own_head, combine, stride, first, Loop.BRIEF),
        _unrolled(own_head, combine, how.batch, stride),
    )

    def in_batches(state: Any, start: int, stop: int, total: Any) -> Any:
        while start + reach <= stop:
            no_unrolling()
            total, start = combine(total, batch(state, start + first())), start + reach
        return rest(state, start, stop, total)

    fold = rest if how.batch == 1 else in_batches
    if group == 1:
        return lambda state, start, stop, heads, total: fold((state, 0), start, stop, total)

    def if_has_head(state: Any, start: int, stop: int, heads: int, total: Any) -> Any:
        head = i64(thread_index() & (group - 1))
        if head < heads:
            total = fold((state, i64(opaque(head))), start, stop, total)
        return total

    return if_has_head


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


def team_of(lanes: int, reach: Reach) -> Team:
    mask = lane_mask(lanes)

    def lane() -> int:
        # Otherwise every use is hoisted to the kernel's start, and the registers run out.
        return i64(opaque(thread_index()) & (lanes - 1))

    def share_fold(step: Step, combine: Combine, loop: Loop) -> Fold:
        return _strided_fold(step, combine, lanes, lane, loop)

    def foresee(address: int, length: int) -> None:
        if lane() * CACHE_LINE < length:
            prefetch(address + lane() * CACHE_LINE)

    sync_crew = (lambda: None) if lanes == 1 else lambda: sync_lanes(mask())
    syncs = {Reach.CREW: lambda seat: sync_crew(), Reach.BLOCK: lambda seat: sync_block(), Reach.DEVICE: _sync_blocks}
    return Team(
        lanes,
        lane,
        syncs[reach],
        sync_crew,
        share_fold,
        lambda step, combine: _strided_fold(step, combine, 1, lambda: 0, Loop.LIGHT),
        lambda combine: across_lanes(lanes, mask, combine),
        _prefix(lanes, 1),
        (lambda value: value)
        if lanes == 1
        else lambda value: from_lane(mask(), value, i32(thread_index() | (lanes - 1))),
        lambda address: i64(count_up(address)),
        foresee,
        ballot,
        lambda step, combine, how: _spread_fold(step, combine, how, lanes),
        atomic_add,
        RAISE.__getitem__,
    )


def _regions(args: Arguments, near: int, far: int) -> tuple[int, int]:
    """The workspace and the bulk, given a team's shared and device memory. The workspace has first claim on shared."""
    if args[NEAR_BYTES]:
        return near, far if args[FAR_BYTES] else near + args[SPACE_BYTES]
    return far, far + args[SPACE_BYTES]


def team_kernel(body: Body, lanes: int, reach: Reach, repeats: bool) -> Callable[[Arguments], None]:
    """A team takes several items only if it `repeats`: what the compiler hoists out of that loop costs registers."""
    lane_bits = lanes.bit_length() - 1

    def work(args: Arguments, seat: Seat, item: int, teams: int) -> None:
        while item < args[ITEMS]:
            report(args, body(args, seat, item))
            if not repeats:
                break
            item += teams

    def crew_kernel(args: Arguments) -> None:
        crews, crew = i64(block_threads() >> lane_bits), i64(thread_index() >> lane_bits)
        item = block_index() * crews + crew
        space, bulk = _regions(
            args, shared_memory() + crew * args[NEAR_BYTES], args[WORKSPACE] + item * args[FAR_BYTES]
        )
        work(args, (0, 0, space, bulk, 0, 0), item, block_count() * crews)

    def block_kernel(args: Arguments) -> None:
        space = shared_memory()
        bulk = space + args[SPACE_BYTES]
        seat = i64(thread_index() >> WARP_BITS), args[TEAM_SIZE], space, bulk, bulk - (8 << args[TEAM_SIZE]), 0
        work(args, seat, i64(block_index()), i64(block_count()))

    def device_kernel(args: Arguments) -> None:
        crew_bits, block_bits = args[TEAM_SIZE], max(args[TEAM_SIZE] - WARP_BITS, 0)
        item, teams = i64(block_index()) >> block_bits, i64(block_count()) >> block_bits
        crew = ((block_index() - (item << block_bits)) << WARP_BITS) + (thread_index() >> WARP_BITS)
        barrier = args[WORKSPACE] + item * BARRIER_BYTES if block_bits else 0
        space, bulk = _regions(args, shared_memory(), args[WORKSPACE] + teams * BARRIER_BYTES + item * args[FAR_BYTES])
        work(args, (crew, crew_bits, space, bulk, space + args[SPACE_BYTES] - (8 << crew_bits), barrier), item, teams)

    return {Reach.CREW: crew_kernel, Reach.BLOCK: block_kernel, Reach.DEVICE: device_kernel}[reach]
