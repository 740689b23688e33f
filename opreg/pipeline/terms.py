"""Expressions that have not been computed yet, and the instructions that compute them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from opreg.dtypes import FLOAT64, INT32, INT64, DType, as_dtype, promote
from opreg.errors import SpecError
from opreg.expressions.operations import Number, calculate, kind_of, kind_of_number, typed
from opreg.expressions.specs import MAX_DEPTH, MAX_OPERANDS, MAX_TOKENS, OPERAND_DTYPES, Expression, Fused, Reduction
from opreg.frameworks.literals import LITERALS
from opreg.pipeline.document import Site
from opreg.pipeline.program import Instruction, Invocation, Load, Selection
from opreg.pipeline.values import Axes, Axis, Value, joined, new_axes, shape_of
from opreg.rows import axis_from_end
from opreg.spec import Operand
from opreg.wording import brief


@dataclass(frozen=True)
class Term:
    tokens: tuple[Value | Number | str, ...]
    """Operands and operations, in postfix order."""
    kind: DType
    axes: Axes = ()
    floats: frozenset[DType] = frozenset()
    """The dtypes of the float tensors that it comes from."""
    depth: int = 0
    measures: Axis | None = None
    """For a number: the axis whose length it is."""
    items: Any = None
    """For a list: its numbers."""
    unrounded: bool = False
    """It is a tensor inside an expression, whose dtype is not the result's."""

    @classmethod
    def of(cls, operand: Value | Number) -> Self:
        if not isinstance(operand, Value):
            return cls((operand,), kind_of_number(operand))
        floats = frozenset([operand.dtype] if operand.dtype.kind == "float" else [])
        return cls((operand,), kind_of(operand.dtype), operand.axes, floats)

    @property
    def number(self) -> Number | None:
        first = self.tokens[0]
        return first if len(self.tokens) == 1 and isinstance(first, int | float) else None

    @property
    def value(self) -> Value | None:
        first = self.tokens[0]
        return first if len(self.tokens) == 1 and isinstance(first, Value) else None

    @property
    def tensors(self) -> list[Value]:
        return list(dict.fromkeys(token for token in self.tokens if isinstance(token, Value)))

    @property
    def dtype(self) -> DType:
        """Of a step that gives it a name."""
        if self.value is not None and not self.unrounded:
            return self.value.dtype
        return promote(set(self.floats)) if self.kind is FLOAT64 and self.number is None else self.kind

    def held_in(self, value: Value) -> "Term":
        """A value that was computed from it, and is yet to be rounded as it would have been."""
        return replace(Term.of(value), floats=self.floats, unrounded=self.value is None or self.unrounded)

    def fits_one_kernel(self) -> bool:
        return self.depth <= MAX_DEPTH and len(self.tokens) <= MAX_TOKENS and len(self.tensors) <= MAX_OPERANDS


def _require_operand(term: Term) -> None:
    if term.value is not None and term.value.dtype not in OPERAND_DTYPES:
        raise SpecError(f"arithmetic is in int64 and float64, which cannot hold {term.value.dtype}; use another dtype")
    if isinstance(term.number, int) and not -(2**63) <= term.number < 2**63:
        raise SpecError(f"{brief(term.number)} passes the limit of 2^63 for an integer; write it as a real, as in 1e20")


class Builder:
    """Adds instructions to `block`, on behalf of `site`."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.loads: list[Instruction] = []
        self.block: list[Instruction] = []

    def literal(self, items: list[Any]) -> Term:
        array = LITERALS.adopt(items)
        value = Value(as_dtype(array.dtype), new_axes(array.shape))
        self.loads.append(Load(self.site, (), [value], lambda inputs, region: array[region].copy()))
        return replace(Term.of(value), floats=frozenset(), items=items)

    def apply(self, name: str, terms: Sequence[Term]) -> Term:
        _, kinds, kind = typed(name, [term.kind for term in terms])
        for term in terms:
            _require_operand(term)
        numbers = [term.number for term in terms if term.number is not None]
        if len(numbers) == len(terms):
            return Term.of(calculate(name, numbers))
        # A kernel then serves both `--set rate=1` and `--set rate=0.5`.
        terms = [
            Term.of(float(term.number)) if term.number is not None and wanted is FLOAT64 else term
            for term, wanted in zip(terms, kinds, strict=True)
        ]
        axes, floats = joined([term.axes for term in terms]), frozenset().union(*(term.floats for term in terms))
        while True:
            tokens = (*(token for term in terms for token in term.tokens), name)
            result = Term(tokens, kind, axes, floats, 1 + max(term.depth for term in terms))
            if result.fits_one_kernel():
                return result
            longest = max(range(len(terms)), key=lambda index: len(terms[index].tokens))
            terms[longest] = terms[longest].held_in(self._unrounded(terms[longest]))

    def _unrounded(self, term: Term) -> Value:
        """Computing part of an expression early changes none of its bits."""
        return term.value if term.value and not term.value.is_counter else self.compute(term, term.kind)

    def compute(self, term: Term, dtype: DType, size: Axes = ()) -> Value:
        """A tensor of this dtype, broadcast to `size`."""
        axes, held = joined([size, term.axes]), term.value
        if held and not held.is_counter and held.output == (dtype, shape_of(axes)):
            return held
        result = Value(dtype, axes)
        self._invoke(Expression, term, result, {"dtype": dtype, "size": shape_of(size)}, sized=size)
        return result

    def argument(self, term: Term) -> Value | Number:
        """What an op gets. With no float tensor to set its dtype, a real stays float64, as a number would."""
        if term.number is not None:
            return term.number
        return self.compute(term, term.dtype) if term.floats else term.value or self._unrounded(term)

    def _invoke(self, op: type[Fused], term: Term, result: Value, options: dict[str, Any], **more: Any) -> None:
        _require_operand(term)
        tensors = term.tensors
        words = (f"x{tensors.index(token)}" if isinstance(token, Value) else str(token) for token in term.tokens)
        options = {"formula": " ".join(words), **options}
        spec = op.parse({f"x{index}": Operand(*value.output) for index, value in enumerate(tensors)} | options)
        spec.outputs()
        scratch = spec.workspace_bytes() / max(math.prod(result.shape), 1) if isinstance(spec, Reduction) else 0
        operands = [*tensors, *[None] * (MAX_OPERANDS - len(tensors))]
        self.block.append(Invocation(self.site, operands, [result], op, options, scratch=scratch, **more))

    def reduce(self, combine: str, term: Term, axis: int, keepdims: bool) -> Term:
        place = len(term.axes) + axis_from_end(axis, shape_of(term.axes))
        if not term.axes:
            return term
        axes = (*term.axes[:place], *new_axes([1] * keepdims), *term.axes[place + 1 :])
        result = Value(FLOAT64 if term.kind is FLOAT64 else INT64, axes)
        options = {"combine": combine, "axis": place, "keepdims": keepdims}
        self._invoke(Reduction, term, result, options, mixed=(term.axes[place],))
        return replace(term.held_in(result), unrounded=True)

    def select(self, term: Term, place: int, index: Term | slice | None) -> Term:
        """NumPy's indexing at one axis."""
        source = self._unrounded(term)
        mixed = () if index is None else source.axes[place : place + 1]
        if index is not None and not mixed:
            raise SpecError(f"too many indices for shape {source.shape}")
        key: Any = self._index(index, mixed[0].length) if isinstance(index, Term) else index
        if isinstance(key, slice):
            key = slice(*key.indices(mixed[0].length))
        lengths = [1] if key is None else [len(range(mixed[0].length)[key])] if isinstance(key, slice) else []
        copies = isinstance(key, Value) and not key.is_counter
        axes = (*source.axes[:place], *(key.axes if copies else new_axes(lengths)), *source.axes[place + len(mixed) :])
        result = Value(source.dtype, axes, base=None if copies else source.base or source)
        self.block.append(Selection(self.site, [source, key], [result], place, mixed=mixed))
        return term.held_in(result)

    def _index(self, index: Term, length: int) -> Value | Number:
        if index.kind is not INT64:
            raise SpecError(f"an index must be an integer, got {index.dtype}; use int() or where()")
        if index.number is not None:
            require_index(index.number, length)
            return index.number
        return index.value if index.value and index.dtype in (INT32, INT64) else self.compute(index, INT64)


def require_index(index: Number, length: int) -> None:
    if not -length <= index < length:
        raise SpecError(f"index {brief(index)} is out of range for an axis of length {length}")
