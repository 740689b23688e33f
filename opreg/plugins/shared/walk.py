"""How a sampler's call walks its operands: the fewest dimensions that describe them all, and a kernel's arguments."""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from opreg.context import Call
from opreg.dtypes import FLOAT64, INT64, UINT8, DType
from opreg.laws import MAX_PARAMETERS
from opreg.streams import first_subsequence
from opreg.tensor import Layout, Shape, row_major

# A kernel's arguments are int64 slots. An operand's slot holds its address or, for a number, its bits. The position in
# the whole draw is an operand too, of one-byte elements at no real address. Slots up to OUT change with each call.
OFFSET, SEED, CALLS, FIRST_PARAMETER = range(4)
OUT, POSITION, TAG, COUNT, RUN, BACKEND_SLOTS = range(FIRST_PARAMETER + MAX_PARAMETERS, 13)
OPERANDS = range(SEED, POSITION + 1)
NO_FAULT = 2**63 - 1


class Mode(IntEnum):
    NUMBER = 0
    DENSE = 1
    """Its elements follow one another in the result's order."""
    STRIDED = 2


class Access(NamedTuple):
    dtype: DType
    mode: Mode


@dataclass(frozen=True)
class Walk:
    shape: Shape
    strides: dict[int, Shape]
    """In bytes, by slot."""
    access: tuple[Access, ...]
    """By slot."""
    first_position: int
    tag: int
    packer: struct.Struct
    """Packs the slots that change, from (offset, seed, calls, *parameters, out)."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def run(self) -> int:
        """How many elements in a row have one key and consecutive positions."""
        run = 1
        for axis in reversed(range(len(self.shape))):
            if self.strides[POSITION][axis] != run or self.strides[SEED][axis] or self.strides[CALLS][axis]:
                break
            run *= self.shape[axis]
        return run

    @property
    def fixed_slots(self) -> list[int]:
        return [self.first_position, self.tag, self.count, self.run]


def plan_walk(call: Call) -> Walk:
    spec, out = call.args, call.outputs[0]
    rank, size = len(out.shape), spec.whole_size()
    first_position, positions = position_strides(call, size, spec.window(size)[0])

    layouts = dict(zip(OPERANDS, (*call.key, *call.inputs), strict=False)) | {OUT: out}
    strides = {slot: broadcast_strides(layouts.get(slot), rank, leading=slot <= CALLS) for slot in OPERANDS}
    shape, strides = merge_axes(out.shape, strides | {POSITION: positions})

    # An integer for a real parameter is converted as it is packed, and so needs no kernel of its own.
    numbers = [getattr(spec, name).dtype if declared.whole else FLOAT64 for name, declared in spec.inputs().items()]
    dtypes = (
        dict(enumerate(numbers, FIRST_PARAMETER)) | {s: t.dtype for s, t in layouts.items() if t} | {POSITION: UINT8}
    )
    access = [Access(dtypes.get(slot, INT64), Mode.NUMBER) for slot in range(POSITION + 1)]
    for slot in OPERANDS:
        if layouts.get(slot) or slot == POSITION:
            dense = strides[slot] == row_major(shape, dtypes[slot].itemsize) or shape == (1,)
            access[slot] = Access(dtypes[slot], Mode.DENSE if dense else Mode.STRIDED)

    parameters = access[FIRST_PARAMETER : FIRST_PARAMETER + len(numbers)]
    codes = "".join("d" if each == (FLOAT64, Mode.NUMBER) else "q" for each in parameters)
    packer = struct.Struct(f"=QQQ{codes}{8 * (MAX_PARAMETERS - len(numbers))}xQ")
    return Walk(shape, strides, tuple(access), first_position, first_subsequence(spec.stream_name()), packer)


def position_strides(call: Call, size: Shape, start: Shape) -> tuple[int, Shape]:
    """The position at `start` in a draw of this size, and how it moves along each axis. It restarts for each key."""
    key_rank = max((len(layout.shape) for layout in call.key if layout), default=0)
    strides = (0,) * key_rank + row_major(size[key_rank:], 1)
    return sum(index * stride for index, stride in zip(start, strides, strict=True)), strides


def broadcast_strides(layout: Layout | None, rank: int, leading: bool) -> Shape:
    if layout is None:
        return (0,) * rank
    own = tuple(0 if size == 1 else stride for size, stride in zip(layout.shape, layout.strides, strict=True))
    missing = (0,) * (rank - len(own))
    return own + missing if leading else missing + own


def merge_axes(shape: Shape, strides: dict[int, Shape]) -> tuple[Shape, dict[int, Shape]]:
    """Drop axes of one element, and join neighbours across which every operand moves evenly."""
    sizes: list[int] = []
    axes: list[int] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if axes and all(steps[axes[-1]] == steps[axis] * size for steps in strides.values()):
            sizes[-1], axes[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            axes.append(axis)
    if not axes:
        return (1,), dict.fromkeys(strides, (0,))
    return tuple(sizes), {slot: tuple(steps[axis] for axis in axes) for slot, steps in strides.items()}
