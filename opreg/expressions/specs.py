"""The ops that run a formula as one kernel."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import PlainValidator

from opreg.draws import as_shape
from opreg.dtypes import BOOL, FLOAT64, INT64, NUMBERS, UINT64, DType, as_dtype
from opreg.errors import SpecError
from opreg.expressions.operations import OPERATIONS, Number, kind_of, kind_of_number, typed
from opreg.loading import register_op
from opreg.rows import axis_from_end, without
from opreg.spec import Input, Operand, OpSpec, Output
from opreg.tensor import Shape, broadcast
from opreg.wording import brief

MAX_OPERANDS, MAX_DEPTH, MAX_TOKENS = 8, 12, 128
"""Of one kernel. A compiler recurses for each level, and takes time for each token."""
RESULT_DTYPES = (BOOL, *NUMBERS)
OPERAND_DTYPES = tuple(dtype for dtype in RESULT_DTYPES if dtype is not UINT64)
_Operand = Annotated[Operand | None, Input(OPERAND_DTYPES, by_value=True)]


class Formula(NamedTuple):
    tokens: tuple[int | str | DType, ...]
    """In postfix order: an input's index, an operation's name, or the kind of the next of `numbers`."""
    numbers: tuple[Number, ...]
    kind: DType


def _number(word: str) -> Number:
    if word in ("True", "False"):
        return word == "True"
    try:
        number = int(word) if word.lstrip("-").isdecimal() else float(word)
    except ValueError:
        raise SpecError(f"formula: {brief(word)} is not an input of this call, a number or an operation") from None
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise SpecError(f"formula: {brief(number)} does not fit in int64")
    return number


def _parse(text: str, kinds: Sequence[tuple[str, DType]]) -> Formula:
    inputs, words = dict(kinds), text.split()
    tokens: list[int | str | DType] = []
    numbers: list[Number] = []
    stack: list[tuple[DType, int]] = []
    for word in words[:MAX_TOKENS]:
        if word in OPERATIONS:
            arity = OPERATIONS[word].arity
            operands, stack[-arity:] = stack[-arity:], []
            stack.append((typed(word, [kind for kind, _ in operands]).result, 1 + max(depth for _, depth in operands)))
            tokens.append(word)
        elif word in inputs:
            stack.append((inputs[word], 0))
            tokens.append(int(word[1:]))
        else:
            numbers.append(_number(word))
            stack.append((kind_of_number(numbers[-1]), 0))
            tokens.append(stack[-1][0])
    if len(words) > MAX_TOKENS or len(stack) != 1 or stack[0][1] > MAX_DEPTH:
        raise SpecError(f"formula: expected one value, from at most {MAX_TOKENS} words and {MAX_DEPTH} levels")
    return Formula(tuple(tokens), tuple(numbers), stack[0][0])


class Fused(OpSpec):
    """`formula` is in postfix order, over the inputs and numbers: "x0 2.5 * exp". Its numbers are not compiled in."""

    formula: str
    size: Annotated[Shape, PlainValidator(as_shape)] = ()
    """A shape to broadcast with the inputs'."""
    x0: _Operand = None
    x1: _Operand = None
    x2: _Operand = None
    x3: _Operand = None
    x4: _Operand = None
    x5: _Operand = None
    x6: _Operand = None
    x7: _Operand = None

    def parsed(self) -> Formula:
        return _parse(self.formula, [(name, kind_of(operand.dtype)) for name, operand in self.operands().items()])

    def broadcast_shape(self) -> Shape:
        shapes = [self.size, *(operand.shape for operand in self.operands().values())]
        if (shape := broadcast(shapes)) is None:
            raise SpecError(f"the shapes {' and '.join(map(str, filter(None, shapes)))} do not broadcast together")
        return shape


@register_op
class Expression(Fused):
    """A formula for each element, in float64 and int64. A value that an integer dtype cannot hold is an error."""

    name = "expression"
    kernel_dtypes: ClassVar[tuple[DType, ...]] = RESULT_DTYPES
    dtype: Annotated[DType, PlainValidator(as_dtype)]

    def infer(self) -> Output:
        self.parsed()
        if self.dtype not in RESULT_DTYPES:
            raise SpecError(f"dtype: expected one of {', '.join(map(str, RESULT_DTYPES))}, got {self.dtype}")
        return Output(self.dtype, self.broadcast_shape())


@register_op
class Reduction(Fused):
    """A formula's sum, largest or smallest value along an axis, in an order that the axis's length alone decides."""

    name = "reduction"
    kernel_dtypes: ClassVar[tuple[DType, ...]] = (INT64, FLOAT64)
    combine: Literal["sum", "max", "min"]
    axis: int
    keepdims: bool = False

    def infer(self) -> Output:
        shape = self.broadcast_shape() or (1,)
        axis = axis_from_end(self.axis, shape)
        if not shape[axis] and self.combine != "sum":
            raise SpecError(f"there is no {self.combine} along axis {self.axis} of shape {shape}, which is empty")
        kept = (*shape[:axis], 1, *shape[len(shape) + axis + 1 :]) if self.keepdims else without(shape, axis)
        return Output(FLOAT64 if self.parsed().kind is FLOAT64 else INT64, kept)

    def workspace_bytes(self) -> int:
        shape = self.broadcast_shape() or (1,)
        return 8 * math.prod(self.infer().shape) * sum(partial_counts(shape[self.axis]))


MOST_TERMS, FEWEST_PARTIALS = 64, 32


def partial_counts(length: int) -> list[int]:
    """How many partial results each level of a reduction has. These numbers fix the order of a sum, and so its bits.

    With m partials, the j-th takes the terms j, j + m, j + 2 m and so on of the whole rounds, and the next level joins
    the partials. The terms after the last whole round are added to that level's result, in order.
    """
    if length <= MOST_TERMS:
        return []
    partials = max(FEWEST_PARTIALS, length // MOST_TERMS)
    return [partials, *partial_counts(partials)]
