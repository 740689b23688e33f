"""How a row op's call walks its operands, and its kernels' arguments. A kernel's unit of work is an item."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from opreg.context import Call
from opreg.draws import RandomOp
from opreg.dtypes import FLOAT64, INT64
from opreg.plugins.shared.division import Arguments, inverse, offsetter
from opreg.plugins.shared.walk import CALLS, SEED, Access, Mode, broadcast_strides, merge_axes, position_strides
from opreg.rows import RowOp, without
from opreg.streams import first_subsequence
from opreg.tensor import Layout, Shape, row_major

# After a sampler's OFFSET, SEED and CALLS come the inputs, rows before settings. Slots up to WORKSPACE change with
# each call. The last three operands are counters at no real address: the row's position in the whole draw, its flat
# index in this call's batch, and which part of the row the item is.
FIRST, SECOND = 3, 4
OUT, SCRATCH, WORKSPACE, POSITION, ROW, PART = range(8, 14)
ITEMS, BACKEND_SLOTS = 14, 15
TAG, WIDTH, FIRST_STEP, SECOND_STEP, OUT_STEP, SPACE_BYTES, NEAR_BYTES, FAR_BYTES, TEAM_SIZE, EXTRAS = range(17, 27)
"""The steps are the strides along a row. The backend fills the next four, and each driver has its own extras."""
AXES = EXTRAS + 9
OPERANDS = range(SEED, PART + 1)
AXIS_SLOTS = PART + 3


@dataclass(frozen=True)
class RowWalk:
    shape: Shape
    """Of the items."""
    strides: Mapping[int, Shape]
    """By slot."""
    width: int
    steps: Mapping[int, int]
    """For FIRST, SECOND and OUT."""
    access: tuple[Access, ...]
    """By slot, up to OUT. An operand that holds rows is dense if each row's elements are neighbours."""
    inputs: int
    first_position: int = 0
    tag: int = 0

    @property
    def items(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def stride(self, slot: int, axis: int) -> int:
        return self.strides[slot][axis]

    def in_order(self, axes: Sequence[int]) -> Self:
        """Over these axes alone, the last innermost."""
        strides = {slot: tuple(steps[axis] for axis in axes) for slot, steps in self.strides.items()}
        shape, strides = merge_axes(tuple(self.shape[axis] for axis in axes), strides)
        return replace(self, shape=shape, strides=strides)

    def innermost(self, axis: int) -> Self:
        return self.in_order([*(other for other in range(self.rank) if other != axis), axis])

    def in_parts(self, parts: int, outermost: bool = False) -> Self:
        """With this many items for each row."""
        strides = {slot: (*steps, int(slot == PART)) for slot, steps in self.strides.items()}
        axes = [self.rank, *range(self.rank)] if outermost else range(self.rank + 1)
        return replace(self, shape=(*self.shape, parts), strides=strides).in_order(axes)

    @cached_property
    def packer(self) -> struct.Struct:
        """Packs the slots that change, from (offset, seed, calls, *inputs, out, scratch, workspace)."""
        inputs = self.access[FIRST : FIRST + self.inputs]
        codes = "".join("d" if each == (FLOAT64, Mode.NUMBER) else "q" for each in inputs)
        return struct.Struct(f"=QQQ{codes}{8 * (OUT - FIRST - self.inputs)}xQQQ")

    def fixed_slots(self, extras: Sequence[int], backend: Mapping[int, int]) -> list[int]:
        """The arguments from POSITION on."""
        values = {POSITION: self.first_position, ITEMS: self.items, TAG: self.tag, WIDTH: self.width, **backend}
        values |= {FIRST_STEP: self.steps[FIRST], SECOND_STEP: self.steps[SECOND], OUT_STEP: self.steps[OUT]}
        values |= dict(enumerate(extras, EXTRAS))
        slots = [values.get(slot, 0) for slot in range(POSITION, AXES)]
        for axis, size in reversed(list(enumerate(self.shape))):
            slots += [size, *(self.strides[slot][axis] for slot in OPERANDS), *inverse(size)]
        return slots


def locator(slot: int, rank: int, access: Sequence[Access]) -> Callable[[Arguments, int], int]:
    """(arguments, item) -> the operand's address there, or its value if it is a number or a counter."""
    if slot < len(access) and access[slot].mode is Mode.NUMBER:
        return lambda args, item: args[slot]
    offset = offsetter(slot, AXES, AXIS_SLOTS, rank)
    return lambda args, item: args[slot] + offset(args, item)


def walk_over(
    call: Call, shape: Shape, rows: Mapping[int, tuple[Layout, int]], width: int, others: Mapping[int, Shape]
) -> RowWalk:
    """Over a batch of this shape. `rows` has the layout and negative class axis of each operand that holds rows."""
    strides = dict.fromkeys(OPERANDS, (0,) * len(shape)) | {ROW: row_major(shape, 1)}
    access, steps = [Access(INT64, Mode.NUMBER)] * (OUT + 1), dict.fromkeys((FIRST, SECOND, OUT), 0)
    for slot, layout in zip((SEED, CALLS), call.key, strict=True):
        if layout is not None:
            strides[slot] = broadcast_strides(layout, len(shape), leading=True)
            access[slot] = Access(layout.dtype, Mode.STRIDED)
    for slot, (layout, axis) in rows.items():
        own = broadcast_strides(layout, len(shape) + 1, leading=False)
        strides[slot], steps[slot] = without(own, axis), own[axis]
        dense = steps[slot] == layout.dtype.itemsize or (layout.shape or (1,))[axis] == 1
        access[slot] = Access(layout.dtype, Mode.DENSE if dense else Mode.STRIDED)
    tag = first_subsequence(call.args.stream_name()) if isinstance(call.args, RandomOp) else 0
    return RowWalk(shape, {**strides, **others}, width, steps, tuple(access), len(rows) - 1, tag=tag)


def setting_names(spec: RowOp) -> list[str]:
    return [name for name, declared in spec.inputs().items() if declared.domain]


def plan_rows(call: Call, out: Layout) -> RowWalk:
    """`out` is the result, with an axis where the inputs have their classes."""
    spec: RowOp = call.args
    batch, layouts = spec.batch(), dict(zip(spec.inputs(), call.inputs, strict=True))
    rows = {slot: (layouts[name], spec.class_axis) for slot, name in enumerate(spec.rows(), FIRST)}
    first_position, positions = position_strides(call, batch.size, batch.start)
    settings = dict(enumerate(setting_names(spec), FIRST + len(rows)))
    others = {slot: broadcast_strides(layouts[n], len(batch.shape), leading=False) for slot, n in settings.items()}
    rows[OUT] = out, spec.class_axis
    walk = walk_over(call, batch.shape, rows, spec.width, others | {POSITION: positions})  # type: ignore[arg-type]
    access = list(walk.access)
    for slot, name in settings.items():
        if layout := layouts[name]:
            access[slot] = Access(layout.dtype, Mode.STRIDED)
        elif not spec.inputs()[name].whole or (getattr(spec, name) and getattr(spec, name).dtype is FLOAT64):
            access[slot] = Access(FLOAT64, Mode.NUMBER)
    walk = replace(walk, access=tuple(access), inputs=walk.inputs + len(settings), first_position=first_position)
    return walk.in_order(range(walk.rank))
