"""One launch of a formula's kernel: its arguments, and all that its code depends on."""

import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opreg.arithmetic.primitives import float64_bits
from opreg.context import Context
from opreg.dtypes import FLOAT64, DType
from opreg.expressions.specs import MAX_OPERANDS, Formula
from opreg.plugins.shared.division import inverse, offsetter
from opreg.plugins.shared.walk import Access, Mode, merge_axes
from opreg.tensor import Shape, row_major

# The arguments are int64 slots. The first change with each call: the result's address, which is dense, and each
# operand's address or, for a number, its bits. The formula's own numbers come last.
OUT, OPERANDS = 0, range(1, 1 + MAX_OPERANDS)
BACKEND, _, COUNT, FIRST_TERM, END_TERM, STEPS = range(OPERANDS.stop, OPERANDS.stop + 6)
"""A backend has two slots. A reduction that starts after term 0 adds to the result that is there."""
AXES, AXIS_SLOTS = STEPS + OPERANDS.stop, OPERANDS.stop + 2
"""Each axis, innermost first, has its size, each operand's stride at the operand's slot, and its size's inverse."""


class Variant(NamedTuple):
    tokens: tuple[int | str | DType, ...]
    access: tuple[Access | None, ...]
    """By slot."""
    rank: int
    combine: str | None

    @property
    def dtype(self) -> DType:
        out = self.access[OUT]
        assert out is not None
        return out.dtype

    @property
    def first_number(self) -> int:
        return AXES + self.rank * AXIS_SLOTS

    @property
    def slots(self) -> int:
        return self.first_number + sum(isinstance(token, DType) for token in self.tokens)

    def offsetter(self, slot: int) -> Callable[[Any, int], int]:
        return offsetter(slot, AXES, AXIS_SLOTS, self.rank)


class Source(NamedTuple):
    dtype: DType
    strides: Shape | None
    """Along each axis of the result. None for a number."""
    step: int = 0
    """From one term of a reduction to the next."""


class Pass(NamedTuple):
    variant: Variant
    elements: int
    terms: int
    packer: struct.Struct
    """Packs the slots that change."""
    fixed: list[int]
    """From COUNT on."""


Launch = Callable[[Context, tuple[Any, ...]], int]
"""(context, the slots that change) -> the first index whose value the dtype cannot hold, or NO_FAULT."""


def plan_pass(
    formula: Formula,
    sources: Mapping[int, Source],
    dtype: DType,
    shape: Shape,
    combine: str | None = None,
    terms: range = range(1),
) -> Pass:
    """`sources` are by slot."""
    shape, strides = merge_axes(shape, {s: each.strides for s, each in sources.items() if each.strides is not None})
    access: list[Access | None] = [Access(dtype, Mode.DENSE), *[None] * MAX_OPERANDS]
    for slot, source in sources.items():
        dense = strides.get(slot) == row_major(shape, source.dtype.itemsize) or shape == (1,)
        access[slot] = Access(
            source.dtype, Mode.NUMBER if slot not in strides else Mode.DENSE if dense else Mode.STRIDED
        )
    axes = [
        (size, *(strides[slot][axis] if slot in strides else 0 for slot in OPERANDS), *inverse(size))
        for axis, size in enumerate(shape)
    ]
    steps = [sources[slot].step if slot in sources else 0 for slot in (OUT, *OPERANDS)]
    numbers = [float64_bits(number) if isinstance(number, float) else int(number) for number in formula.numbers]
    fixed = [math.prod(shape), terms.start, terms.stop, *steps, *(n for axis in axes[::-1] for n in axis), *numbers]
    # An input that is left out arrives as None, which `?` takes.
    codes = "".join("?7x" if each is None else "d" if each == (FLOAT64, Mode.NUMBER) else "q" for each in access)
    variant = Variant(formula.tokens, tuple(access), len(shape), combine)
    return Pass(variant, math.prod(shape), len(terms), struct.Struct(f"={codes}"), fixed)
