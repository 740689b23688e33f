"""What the GPU's drivers share: their arguments, finding an element's operands, and reporting a fault."""

from collections.abc import Callable

from opreg.plugins.cuda.natives import atomic_minimum
from opreg.plugins.shared.division import Arguments, inverse, offsetter
from opreg.plugins.shared.memory import STORE
from opreg.plugins.shared.program import Program, Sources
from opreg.plugins.shared.walk import BACKEND_SLOTS, FIRST_PARAMETER, NO_FAULT, OPERANDS, OUT, POSITION, Mode, Walk

Locate = Callable[[Arguments, int, int], int]
"""(arguments, flat index, a small number of steps further) -> an operand's source."""

FAULT_INDEX, FAULT_FLAG, WORK, GROUPS, GROUPS_MAGIC, GROUPS_SHIFT, AXES = range(BACKEND_SLOTS, BACKEND_SLOTS + 7)
"""WORK is the elements for each warp, or the number of groups in all. GROUPS is the number in a run."""
AXIS_SLOTS = POSITION + 3
"""Each axis, innermost first, has its size, each operand's stride at the operand's slot, and its size's inverse."""
store64 = STORE[8]


def axis_slots(walk: Walk) -> list[int]:
    axes = [[size, *(walk.strides[s][axis] for s in OPERANDS), *inverse(size)] for axis, size in enumerate(walk.shape)]
    return [value for axis in reversed(axes) for value in axis]


def locator(program: Program, slot: int, rank: int, in_row: bool) -> Locate:
    """`in_row`: the steps never leave the innermost row."""
    mode, size = program.access[slot].mode, program.access[slot].dtype.itemsize
    if mode is Mode.NUMBER:
        return lambda args, index, steps: args[slot]
    if mode is Mode.DENSE:
        return lambda args, index, steps: args[slot] + index * size + steps * size
    offset, stride = offsetter(slot, AXES, AXIS_SLOTS, rank), AXES + slot
    if in_row:
        return lambda args, index, steps: args[slot] + offset(args, index) + steps * args[stride]
    return lambda args, index, steps: args[slot] + offset(args, index + steps)


def parameter_locator(program: Program, rank: int, in_row: bool) -> Callable[[Arguments, int, int], Sources]:
    a, b, c, d = (locator(program, slot, rank, in_row) for slot in range(FIRST_PARAMETER, OUT))
    return lambda args, i, steps: (a(args, i, steps), b(args, i, steps), c(args, i, steps), d(args, i, steps))


def reporter(index_slot: int) -> Callable[[Arguments, int], None]:
    """The slot after the index's holds a flag in host memory, so a call with no fault needs no copy from the device."""

    def report(args: Arguments, fault: int) -> None:
        if (fault != NO_FAULT) & (args[index_slot + 1] != 0):
            atomic_minimum(args[index_slot], fault)
            store64(args[index_slot + 1], 0, 1)

    return report


report = reporter(FAULT_INDEX)
