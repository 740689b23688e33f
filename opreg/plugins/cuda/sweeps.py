"""The GPU's driver for softmaxes. A team reads a row, or a piece of one, into registers and sweeps it there.

A thread holds a few groups of classes, as a tree of tuples whose shape is fixed when the kernel is compiled.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opreg.arithmetic.philox import philox
from opreg.arithmetic.primitives import i32, i64, select, u32
from opreg.arithmetic.unrolling import in_turn
from opreg.plugins.cuda.natives import (
    LOAD_GROUP,
    LOAD_IF,
    STORE_GROUP,
    WARP,
    block_index,
    block_threads,
    prefetch,
    shared_memory,
    sync_block,
    thread_index,
)
from opreg.plugins.cuda.team import CACHE_LINE, WARP_BITS, across_lanes, lane_mask, report
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import STORE
from opreg.plugins.shared.rows.settings import key_locator
from opreg.plugins.shared.rows.sweeping import PIECE, Stage, Summaries, Sweeping
from opreg.plugins.shared.rows.walk import (
    EXTRAS,
    FIRST,
    FIRST_STEP,
    ITEMS,
    OUT,
    OUT_STEP,
    PART,
    POSITION,
    SECOND,
    SECOND_STEP,
    TAG,
    TEAM_SIZE,
    WIDTH,
    locator,
)
from opreg.plugins.shared.walk import Mode
from opreg.softmaxes import Totals

ROW_BITS, AHEAD = range(EXTRAS + 1, EXTRAS + 3)
"""After a softmax's extras: a block takes 2^ROW_BITS rows where it lies across them; and which item to prefetch."""
WARP_TOTALS, ROW_TOTALS, THREAD_TOTALS = 0, 5 * 8 * WARP, 5 * 8 * WARP + 8 * 128
"""In shared memory. The last two are only for a block that lies across rows."""
MEMBER, TEAM, SHARED, OWN_ROW = range(4)
Seat = tuple[int, int, int, int]
"""The thread's int32 place in its team, the team's size, the block's shared memory, and the team's place in it."""
Place = tuple[Seat, int, int, tuple[int, int, int]]
"""A seat; the piece's int32 start and length; and Philox's seed, block and subsequence for its start."""


class Shape(NamedTuple):
    """How a team lies on its row. Only `lanes`, `groups` and `spread` change the order of a sum."""

    lanes: int
    many_warps: bool
    groups: int
    spread: bool
    """A group's classes are a crew's width apart, so that lanes read neighbours one at a time."""
    across: bool
    """Neighbouring threads take neighbouring rows."""
    vectors: frozenset[int]
    """The operands whose groups are aligned vectors."""
    in_pieces: bool


def shared_bytes(shape: Shape, threads: int) -> int:
    return THREAD_TOTALS + 8 * (threads + threads // WARP) if shape.across else ROW_TOTALS


def _team_total(shape: Shape, stage: Stage) -> Callable[[Any, Seat], Any]:
    combine, nothing, load, store = stage.combine, stage.nothing, stage.total.load, stage.total.store
    across, warp_totals = across_lanes(shape.lanes, lane_mask(WARP), combine), WARP_TOTALS + 8 * WARP * stage.sweep.slot

    def over_warps(value: Any, seat: Seat, first_warp: int) -> Any:
        value, lane = across(value), thread_index() & (WARP - 1)
        if lane == 0:
            store(seat[SHARED] + warp_totals, thread_index() >> WARP_BITS, value)
        sync_block()
        return across(
            load(seat[SHARED] + warp_totals, first_warp + lane) if lane < seat[TEAM] >> WARP_BITS else nothing()
        )

    in_order = over_warps if shape.many_warps else lambda value, seat, first_warp: across(value)

    def transposed(value: Any, seat: Seat) -> Any:
        # The values are dealt out as they would lie along the rows, so the sum is the same. The gaps spread the banks.
        place, thread = seat[OWN_ROW] * seat[TEAM] + seat[MEMBER], thread_index()
        store(seat[SHARED] + THREAD_TOTALS, place + (place >> WARP_BITS), value)
        sync_block()
        row = i32(u32(thread) // u32(seat[TEAM]))
        value = load(seat[SHARED] + THREAD_TOTALS, thread + (thread >> WARP_BITS))
        value = in_order(value, seat, row * seat[TEAM] >> WARP_BITS)
        if thread == row * seat[TEAM]:
            store(seat[SHARED] + ROW_TOTALS, row, value)
        sync_block()
        return load(seat[SHARED] + ROW_TOTALS, seat[OWN_ROW])

    return transposed if shape.across and shape.lanes > 1 else lambda value, seat: in_order(value, seat, 0)


def _build(leaf: Callable[[Any, int], Any], groups: int) -> Callable[[Any, int], Any]:
    """(state, first group) -> a tree of `leaf(state, group)`."""
    if groups == 1:
        return leaf
    half = groups // 2
    early, late = _build(leaf, half), _build(leaf, groups - half)
    return lambda state, group: (early(state, group), late(state, group + half))


def _map(leaf: Callable[..., tuple[Any, Any]], combine: Callable[[Any, Any], Any], groups: int) -> Callable[..., Any]:
    """(state, first group, two trees) -> a tree of what `leaf` leaves of their leaves, and the total of its terms."""
    if groups == 1:
        return leaf
    half = groups // 2
    early, late = _map(leaf, combine, half), _map(leaf, combine, groups - half)

    def both(state: Any, group: int, held: Any, other: Any) -> tuple[Any, Any]:
        a, first = early(state, group, held[0], other[0])
        b, second = late(state, group + half, held[1], other[1])
        return (a, b), combine(first, second)

    return both


class _Groups:
    """Reading, sweeping and writing one group. A group of two is held as four, and its last two count for nothing."""

    def __init__(self, sweeping: Sweeping, shape: Shape) -> None:
        self.sweeping, self.shape, self.size = sweeping, shape, sweeping.group
        size, lanes, spread, gap = sweeping.group, shape.lanes, shape.spread, shape.lanes if shape.spread else 1

        def first_index(seat: Seat, group: int) -> int:
            lane = i32(seat[MEMBER] & (lanes - 1)) if spread else i32(0)
            return i32(i32(i32(group) * seat[TEAM] + seat[MEMBER] - lane) * size + lane)

        self.first_index, self.offsets = first_index, (gap, 2 % size * gap, 3 % size * gap)

    def _addresser(self, slot: int) -> Callable[[int, int, int], int]:
        dtype, mode = self.sweeping.access[slot]
        size = dtype.itemsize
        if mode is Mode.DENSE:
            return lambda address, step, i: address + i64(i) * size
        return lambda address, step, i: address + i64(i) * step

    def reader(self, slot: int) -> Callable[[tuple[Place, int, int], int], Any]:
        """With no branch, so that all of a thread's loads are in flight together."""
        (decode, padding), itemsize = self.sweeping.decoder(slot), self.sweeping.access[slot].dtype.itemsize
        first_index, (b, c, d), address_of = self.first_index, self.offsets, self._addresser(slot)
        load_if, load_group = LOAD_IF[itemsize], LOAD_GROUP.get(itemsize)

        def one(state: tuple[Place, int, int], i: int, further: int) -> float:
            inside, address = (
                i32(i + further) < state[0][2],
                address_of(address_of(state[1], state[2], i), state[2], further),
            )
            return select(inside, decode(load_if(inside, address)), padding())

        def each(state: tuple[Place, int, int], group: int) -> Any:
            i = first_index(state[0][0], group)
            return one(state, i, 0), one(state, i, b), one(state, i, c), one(state, i, d)

        def vector(state: tuple[Place, int, int], group: int) -> Any:
            i = first_index(state[0][0], group)
            inside = i < state[0][2]
            p, q, r, s = load_group(address_of(state[1], state[2], select(inside, i, i32(0))))  # type: ignore[misc]
            p, q = select(inside, decode(p), padding()), select(inside, decode(q), padding())
            return p, q, select(inside, decode(r), padding()), select(inside, decode(s), padding())

        return vector if slot in self.shape.vectors else each

    def sweeper(self, stage: Stage) -> Callable[..., tuple[Any, Any]]:
        first_index, (b, c, d), size, step, combine = (
            self.first_index,
            self.offsets,
            self.size,
            stage.step,
            stage.combine,
        )
        variates, group_bits = self.sweeping.noise() if stage.sweep.noisy else _zeros, size // 2

        def sweep(state: tuple[Place, Totals], group: int, held: Any, other: Any) -> tuple[Any, Any]:
            (seat, at, _, counter), row = state
            within = first_index(seat, group)
            noise, i = variates(philox(counter[0], counter[1], counter[2] + (within >> group_bits))), i32(at + within)
            p, first = step((held[0], other[0], noise[0], i), row)
            q, second = step((held[1], other[1], noise[1], i32(i + b)), row)
            r, third = step((held[2], other[2], noise[2], i32(i + c)), row)
            s, fourth = step((held[3], other[3], noise[3], i32(i + d)), row)
            total = combine(first, second)
            return (p, q, r, s), combine(total, combine(third, fourth)) if size == 4 else total

        return sweep

    def writer(self) -> Callable[..., tuple[Any, Any]]:
        first_index, (b, c, d), size, result = self.first_index, self.offsets, self.size, self.sweeping.result()
        itemsize, address_of = self.sweeping.access[OUT].dtype.itemsize, self._addresser(OUT)
        store, store_group, as_vector = STORE[itemsize], STORE_GROUP[itemsize], OUT in self.shape.vectors

        def one(address: int, step: int, i: int, further: int, length: int, bits: int) -> None:
            if i32(i + further) < length:
                store(address_of(address_of(address, step, i), step, further), 0, bits)

        def write(state: tuple[Place, Totals, int, int], group: int, held: Any, other: Any) -> tuple[int, int]:
            (seat, at, length, _), row, address, step = state
            i = first_index(seat, group)
            p, q = (
                result((held[0], other[0], 0.0, i32(at + i)), row),
                result((held[1], other[1], 0.0, i32(at + i + b)), row),
            )
            r = result((held[2], other[2], 0.0, i32(at + i + c)), row)
            s = result((held[3], other[3], 0.0, i32(at + i + d)), row)
            if as_vector:
                if i < length:
                    store_group(address_of(address, step, i), p, q, r, s)
            else:
                one(address, step, i, 0, length, p)
                one(address, step, i, b, length, q)
                if size == 4:
                    one(address, step, i, c, length, r)
                    one(address, step, i, d, length, s)
            return 0, 0

        return write


def _zeros(words: Any) -> tuple[float, float, float, float]:
    return 0.0, 0.0, 0.0, 0.0


def _seater(shape: Shape) -> Callable[[Arguments, int], tuple[Seat, int]]:
    """(arguments, shared memory) -> the thread's seat, and its item."""
    lanes, lane_bits, many_warps, across = shape.lanes, shape.lanes.bit_length() - 1, shape.many_warps, shape.across

    def take_seat(args: Arguments, shared: int) -> tuple[Seat, int]:
        team, thread = i32(args[TEAM_SIZE] if many_warps else lanes), thread_index()
        if across:
            rows, row, member = 1 << args[ROW_BITS], thread & ((1 << args[ROW_BITS]) - 1), thread >> args[ROW_BITS]
        elif many_warps:
            rows, row, member = 1, 0, i64(thread)
        else:
            rows, row, member = block_threads() >> lane_bits, thread >> lane_bits, thread & (lanes - 1)
        return (i32(member), team, shared, i32(row)), block_index() * rows + row

    return take_seat


def _sweeper(groups: _Groups, index: int, stage: Stage) -> Callable[[tuple[Place, Any], Any], tuple[Any, Totals]]:
    """((place, the second input), (the held values, totals)) -> the next held values and totals."""
    sweep_all, team_total = (
        _map(groups.sweeper(stage), stage.combine, groups.shape.groups),
        _team_total(groups.shape, stage),
    )

    def find(fixed: tuple[Place, Any], value: tuple[Any, Totals]) -> tuple[Any, Totals]:
        held, total = sweep_all((fixed[0], value[1]), 0, value[0], fixed[1])
        return held, stage.with_total(value[1], team_total(total, fixed[0][0]))

    def replay(fixed: tuple[Place, Any], value: tuple[Any, Totals]) -> tuple[Any, Totals]:
        return sweep_all((fixed[0], value[1]), 0, value[0], fixed[1])[0], value[1]

    return replay if index < groups.sweeping.known else find


def sweep_kernel(sweeping: Sweeping, rank: int, shape: Shape) -> Callable[[Arguments], None]:
    groups, take_seat, summaries = _Groups(sweeping, shape), _seater(shape), Summaries(sweeping, rank)
    first_at, second_at, out_at, part_at, position_at = (
        locator(slot, rank, sweeping.access) for slot in (FIRST, SECOND, OUT, PART, POSITION)
    )
    second_group = groups.reader(SECOND) if sweeping.inputs == 2 else lambda state, group: _zeros(0)
    read_first, read_second = _build(groups.reader(FIRST), shape.groups), _build(second_group, shape.groups)
    sweep_all = in_turn([_sweeper(groups, *each) for each in enumerate(sweeping.stages()[: sweeping.found])])
    write_all, key_at = _map(groups.writer(), lambda a, b: 0, shape.groups), key_locator(sweeping.access, rank)
    # The second launch starts where the first ended, which the cache still holds.
    group_bits, in_pieces, backwards = sweeping.group // 2, shape.in_pieces, sweeping.turn == 1
    prefetches = shape.many_warps and not shape.across and not in_pieces and sweeping.access[FIRST].mode is Mode.DENSE

    def write(args: Arguments, item: int, place: Place, row: Totals, held: Any, other: Any) -> None:
        write_all((place, row, out_at(args, item) + place[1] * args[OUT_STEP], args[OUT_STEP]), 0, held, other)

    def summarise(args: Arguments, item: int, place: Place, row: Totals, held: Any, other: Any) -> None:
        if (place[2] > 0) & (place[0][MEMBER] == 0):
            summaries.record(args, item, part_at(args, item), row)

    finish = write if sweeping.writes else summarise

    def look_ahead(args: Arguments, seat: Seat, item: int) -> None:
        """A multiprocessor with room for one team only would otherwise leave the memory idle while it computes."""
        offset = seat[MEMBER] * CACHE_LINE
        if (args[AHEAD] > 0) & (item + args[AHEAD] < args[ITEMS]) & (offset < args[WIDTH] * args[FIRST_STEP]):
            prefetch(first_at(args, item + args[AHEAD]) + offset)

    def kernel(args: Arguments) -> None:
        # A team past the end works on an empty piece, as its block's barriers need it.
        seat, own = take_seat(args, shared_memory())
        item = max(args[ITEMS] - 1 - own, 0) if backwards else min(own, args[ITEMS] - 1)
        at, (seed, block) = part_at(args, item) * args[PIECE] if in_pieces else 0, key_at(args, item)
        first = args[TAG] + position_at(args, item) * (((args[WIDTH] - 1) >> group_bits) + 1) + (at >> group_bits)
        place = seat, i32(at), i32(min(args[PIECE], args[WIDTH] - at) if own < args[ITEMS] else 0), (seed, block, first)
        held = read_first((place, first_at(args, item) + at * args[FIRST_STEP], args[FIRST_STEP]), 0)
        other = read_second((place, second_at(args, item) + at * args[SECOND_STEP], args[SECOND_STEP]), 0)
        if prefetches:
            look_ahead(args, seat, item)
        swept, row = sweep_all((place, other), (held, summaries.start(args, item)))
        finish(args, item, place, row, swept, other)
        report(args, summaries.fault(args, item))

    return kernel
