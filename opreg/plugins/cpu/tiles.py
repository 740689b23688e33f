"""What the CPU's drivers share: strided operands pass through contiguous tiles."""

from collections.abc import Callable

from opreg.plugins.cpu.natives import apart
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.program import Program, Sources
from opreg.plugins.shared.walk import (
    BACKEND_SLOTS,
    FIRST_PARAMETER,
    OPERANDS,
    OUT,
    POSITION,
    Access,
    Mode,
    Walk,
)

TILE = 1024
"""Elements: a tile of every operand stays in the first-level cache."""
BUFFER = 8 * TILE + 576
"""Bytes for one operand's tile. The extra is room to overrun by a vector, and keeps buffers off one cache set."""
LANES = 32
"""Loops whose length is a multiple of this have no scalar remainder."""

RANK, AXES = range(BACKEND_SLOTS + 2, BACKEND_SLOTS + 4)
"""After the two claim slots."""
AXIS_SLOTS = POSITION + 1
"""Each axis, innermost first, has its size and then each operand's stride at the operand's slot."""

Stage = Callable[[int, int, int, int], int]
"""(arguments, buffers, start, count) -> the source of that tile of an operand."""
slot_at, store64 = LOAD[8], STORE[8]


def axis_slots(walk: Walk) -> list[int]:
    """The arguments from RANK on. There are at least two axes."""
    axes = [[size, *(walk.strides[slot][axis] for slot in OPERANDS)] for axis, size in enumerate(walk.shape)]
    axes = axes[::-1] + [[1] * AXIS_SLOTS] * (len(axes) == 1)
    return [len(axes), *(value for axis in axes for value in axis)]


def round_up(count: int) -> int:
    return (count + (LANES - 1)) & -LANES


def locate(args: int, slot: int, index: int) -> int:
    """The address of an operand's element for this flat index of the result."""
    address: int = slot_at(args, slot)
    axis, end = AXES, AXES + slot_at(args, RANK) * AXIS_SLOTS
    while index > 0 and axis < end:
        size = slot_at(args, axis)
        address += index % size * slot_at(args, axis + slot)
        index //= size
        axis += AXIS_SLOTS
    return address


def _copier(size: int, move: Callable[[int, int, int, int], None]) -> Callable[[int, int, int, int, int], None]:
    @apart
    def copy(args: int, slot: int, buffer: int, start: int, count: int) -> None:
        width, step = slot_at(args, AXES), slot_at(args, AXES + slot)
        rows, row_step = slot_at(args, AXES + AXIS_SLOTS), slot_at(args, AXES + AXIS_SLOTS + slot)
        done = 0
        while done < count:
            # Short rows would spend their time dividing, so that is done once for the two inner axes.
            column, row = (start + done) % width, (start + done) // width % rows
            address = locate(args, slot, start + done - column)
            while done < count and row < rows:
                length = min(width - column, count - done)
                move(buffer + done * size, address + column * step, step, length)
                done, column, row, address = done + length, 0, row + 1, address + row_step

    return copy


def _gatherer(size: int) -> Callable[[int, int, int, int, int], None]:
    load, store = LOAD[size], STORE[size]

    def move(buffer: int, address: int, step: int, length: int) -> None:
        if step == size:
            for i in range(length):
                store(buffer, i, load(address, i))
        elif step == 0:
            bits = load(address, 0)
            for i in range(length):
                store(buffer, i, bits)
        else:
            for i in range(length):
                store(buffer, i, load(address + i * step, 0))

    return _copier(size, move)


def _count_from(buffer: int, first: int, step: int, length: int) -> None:
    for i in range(length):
        store64(buffer, i, first + i * step)


def stager(access: Access, slot: int) -> Stage:
    size = access.dtype.itemsize
    if access.mode is Mode.NUMBER:
        return lambda args, buffers, start, count: slot_at(args, slot)
    if access.mode is Mode.DENSE and slot != POSITION:
        return lambda args, buffers, start, count: slot_at(args, slot) + start * size

    def count_up(args: int, slot: int, buffer: int, start: int, count: int) -> None:
        _count_from(buffer, slot_at(args, slot) + start, 1, count)

    positions = count_up if access.mode is Mode.DENSE else _copier(8, _count_from)
    gather = positions if slot == POSITION else _gatherer(size)

    def stage(args: int, buffers: int, start: int, count: int) -> int:
        gather(args, slot, buffers + slot * BUFFER, start, count)
        return buffers + slot * BUFFER

    return stage


def parameter_stager(program: Program) -> Callable[[int, int, int, int], Sources]:
    a, b, c, d = (stager(program.access[slot], slot) for slot in range(FIRST_PARAMETER, OUT))

    def stage(args: int, buffers: int, start: int, count: int) -> Sources:
        first, second = a(args, buffers, start, count), b(args, buffers, start, count)
        return first, second, c(args, buffers, start, count), d(args, buffers, start, count)

    return stage


def output_tiles(program: Program) -> tuple[Stage, Callable[[int, int, int, int], None]]:
    """Where to write a tile of the result, and what to call once it is written."""
    size = program.dtype.itemsize
    if program.access[OUT].mode is Mode.DENSE:
        return stager(program.access[OUT], OUT), lambda args, buffers, start, count: None
    load, store = LOAD[size], STORE[size]

    def move(buffer: int, address: int, step: int, length: int) -> None:
        if step == size:
            for i in range(length):
                store(address, i, load(buffer, i))
        else:
            for i in range(length):
                store(address + i * step, 0, load(buffer, i))

    scatter = _copier(size, move)
    return (
        lambda args, buffers, start, count: buffers + OUT * BUFFER,
        lambda args, buffers, start, count: scatter(args, OUT, buffers + OUT * BUFFER, start, count),
    )
