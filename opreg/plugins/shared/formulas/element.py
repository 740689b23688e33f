"""A formula's work on one element, as closures. The backends differ in how they reach an operand's bits."""

from collections.abc import Callable
from typing import Any

from opreg.arithmetic import formats
from opreg.arithmetic.primitives import f64, float64_bits, float64_from_bits, floor, i64, select
from opreg.arithmetic.reals import truncate
from opreg.dtypes import BOOL, FLOAT64, INT64, DType
from opreg.expressions.operations import OPERATIONS, REDUCTIONS, Function, kind_of, typed
from opreg.plugins.shared.formulas.passes import OPERANDS, Variant
from opreg.plugins.shared.walk import Access, Mode

Node = Callable[[Any, Any], Any]
"""(a backend's sources, its place among the elements) -> a value."""
Reader = Callable[[int, Access], Node]
"""For a slot: the node that gives its bits."""


def _applied(function: Function, operands: list[Node]) -> Node:
    a, b, c = (operands * 3)[:3]
    return (
        lambda sources, at: function(a(sources, at)),
        lambda sources, at: function(a(sources, at), b(sources, at)),
        lambda sources, at: function(a(sources, at), b(sources, at), c(sources, at)),
    )[len(operands) - 1]


def _decoder(dtype: DType) -> Function:
    if dtype is BOOL:
        return lambda bits: select(bits != 0, i64(1), i64(0))
    return formats.real_decoder(dtype) if dtype.kind == "float" else formats.whole_decoder(dtype)


def _value(variant: Variant, reader: Reader) -> tuple[Node, DType]:
    """The formula's value, and its kind."""
    stack: list[tuple[Node, DType]] = []
    numbers = iter(range(variant.first_number, variant.slots))
    for token in variant.tokens:
        if isinstance(token, str):
            arity = OPERATIONS[token].arity
            operands, stack[-arity:] = stack[-arity:], []
            function, wanted, result = typed(token, [kind for _, kind in operands])
            nodes = [
                _applied(f64, [node]) if need is FLOAT64 and kind is not FLOAT64 else node
                for (node, kind), need in zip(operands, wanted, strict=True)
            ]
            stack.append((_applied(function, nodes), result))
        else:
            slot = next(numbers) if isinstance(token, DType) else OPERANDS[token]
            access = Access(token, Mode.NUMBER) if isinstance(token, DType) else variant.access[slot]
            assert access is not None
            stack.append((_applied(_decoder(access.dtype), [reader(slot, access)]), kind_of(access.dtype)))
    return stack[0]


def _encoder(dtype: DType, kind: DType) -> Callable[[Any], tuple[int, bool]]:
    """From a value to its bits, and whether the dtype holds it. Processors differ in their NaNs, so there is one."""
    if dtype.kind == "float":
        encode, nan = formats.encoder(dtype), formats.NAN_BITS[dtype]
        return lambda x: (select(x == x, i64(encode(f64(x))), i64(nan)), True)
    high = min(int(dtype.largest), 2**63 - 1)
    low = -high - 1 if dtype.kind == "int" else 0

    def whole(n: int) -> tuple[int, bool]:
        return n, (n >= low) & (n <= high)

    def real(x: float) -> tuple[int, bool]:
        n, fits = whole(truncate(x))
        return n, fits & (floor(x) == x) & (abs(x) < 2.0**63)

    return real if kind is FLOAT64 else whole


def may_not_fit(dtype: DType, kind: DType) -> bool:
    return dtype.kind != "float" and kind is not BOOL and not (dtype is kind is INT64)


def mapper(variant: Variant, reader: Reader) -> Callable[[Any, Any], tuple[int, bool]]:
    """An element's bits, and whether they are its value."""
    value, kind = _value(variant, reader)
    return _applied(_encoder(variant.dtype, kind), [value])


def joiner(variant: Variant, reader: Reader) -> tuple[Callable[[int, Any, Any], int], int]:
    """What adds one term to the bits of a reduction's total, and the bits with which that starts."""
    assert variant.combine is not None
    name, real_start, whole_start = REDUCTIONS[variant.combine]
    (value, _), kind = _value(variant, reader), variant.dtype
    join, encode = typed(name, (kind, kind)).function, _encoder(kind, kind)
    decode, start = (float64_from_bits, float64_bits(real_start)) if kind is FLOAT64 else (i64, whole_start)
    return lambda total, sources, at: encode(join(decode(total), value(sources, at)))[0], start
