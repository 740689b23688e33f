"""From what a file says in an argument to a term."""

import ast
import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass, replace
from typing import Any

from opreg.dtypes import INT64
from opreg.errors import SpecError
from opreg.expressions.operations import FUNCTIONS, REDUCTIONS
from opreg.frameworks.literals import as_number
from opreg.pipeline.syntax import OPERATORS, parse
from opreg.pipeline.terms import Builder, Term
from opreg.pipeline.values import Axes, Axis, Value, shape_of
from opreg.wording import brief, suggest

MAX_WORK, OPERATION_WORK = 500_000, 10
"""To check a file. A number in a list counts 1."""
CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "true": True, "false": False}
SPARSE_PARTS = ("crows", "rows", "cols", "values")
FUNCTION_NAMES = (*FUNCTIONS, *REDUCTIONS, "mean", "clip", "len", *SPARSE_PARTS)


@dataclass(frozen=True)
class Sparse:
    """A CSR input."""

    axes: Axes
    parts: Mapping[str, Value]


@dataclass(frozen=True)
class Unusable:
    """A name that exists, but cannot be used here."""

    reason: str


Scope = MutableMapping[str, Term | Sparse | Unusable]


@contextlib.contextmanager
def within(key: str) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{key}: {error}") from None


class Evaluator:
    def __init__(self, builder: Builder, scope: Scope) -> None:
        self.builder, self.scope = builder, scope
        self._work = 0

    def spend(self, work: int = OPERATION_WORK) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise SpecError(f"checking the file passes the limit of {MAX_WORK // OPERATION_WORK:,} operations")

    def term(self, data: Any) -> Term:
        """For a number, a list or an expression."""
        if isinstance(data, str):
            return self._term(parse(data, self.scope))
        if isinstance(data, list):
            return self.builder.literal(self.constant(data)[0])
        number = data if isinstance(data, bool) else as_number(data)
        if number is None:
            raise SpecError("has no value" if data is None else f"expected a number, got {brief(data)}")
        return Term.of(number)

    def sparse(self, data: Any) -> Sparse | None:
        found = self.scope.get(data.strip()) if isinstance(data, str) else None
        return found if isinstance(found, Sparse) else None

    def constant(self, data: Any) -> tuple[Any, list[Axis | None]]:
        """A number or a list of them, and the axis that each of its items measures."""
        if isinstance(data, list):
            items = [self.constant(item) for item in data]
            if any(isinstance(item[0], list) > isinstance(own, list) for item, own in zip(items, data, strict=True)):
                raise SpecError("a param inside a list must be a single value")
            return [value for value, _ in items], [axes[0] if axes else None for _, axes in items]
        self.spend(1)
        term = self.term(data)
        if term.items is not None:
            return term.items, [None] * len(term.items)
        if term.number is None:
            raise SpecError(f"{brief(data)} is a tensor or changes in a loop; only numbers and params can stand here")
        return term.number, [term.measures]

    def _named(self, name: str) -> Term | Sparse:
        found = self.scope.get(name)
        if found is None and name in CONSTANTS:
            return Term.of(CONSTANTS[name])
        if found is None:
            usable = [known for known, each in self.scope.items() if not isinstance(each, Unusable)]
            raise SpecError(f"{name!r} is not a param, an input or an earlier step; {suggest(name, usable)}")
        if isinstance(found, Unusable):
            raise SpecError(f"{name!r} {found.reason}")
        return found

    def _term(self, node: ast.expr) -> Term:
        self.spend()
        apply = self.builder.apply
        match node:
            case ast.Constant(value=int() | float() as number):
                return Term.of(number)
            case ast.Name(id=name):
                if isinstance(found := self._named(name), Sparse):
                    raise SpecError(f"{name!r} is sparse; use values({name}), rows({name}) or cols({name})")
                return found
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._term(operand)
            case ast.UnaryOp(op=op, operand=operand):
                return apply(OPERATORS[type(op)], [self._term(operand)])
            case ast.BinOp(left=base, op=ast.Pow(), right=exponent):
                return self._power(self._term(base), exponent)
            case ast.BinOp(left=left, op=op, right=right):
                return apply(OPERATORS[type(op)], [self._term(left), self._term(right)])
            case ast.BoolOp(op=op, values=operands):
                return functools.reduce(lambda a, b: apply(OPERATORS[type(op)], [a, b]), map(self._term, operands))
            case ast.Compare(left=left, ops=ops, comparators=others):
                pairs = zip(ops, itertools.pairwise(map(self._term, [left, *others])), strict=True)
                tests = [apply(OPERATORS[type(op)], pair) for op, pair in pairs]
                return functools.reduce(lambda a, b: apply("and", [a, b]), tests)
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return apply("where", [self._term(part) for part in (test, body, otherwise)])
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
                return self._call(name, arguments, {str(each.arg): each.value for each in keywords})
            case ast.Subscript(value=source, slice=index):
                return self._subscript(self._term(source), index.elts if isinstance(index, ast.Tuple) else [index])
            case ast.Tuple():
                raise SpecError(
                    "expected one value; write a decimal with a point, no thousands comma, and a list in [ ]"
                )
        raise SpecError(f"expected a number, a name or a function's result, got {brief(ast.unparse(node))}")

    def _power(self, base: Term, node: ast.expr) -> Term:
        exponent = self._term(node)
        if isinstance(node, ast.Constant) and repr(node.value) == "2":
            return self.builder.apply("square", [base])
        whole = base.kind is INT64 and isinstance(exponent.number, int) and exponent.number >= 0
        return self.builder.apply("whole_power" if whole else "**", [base, exponent])

    def _call(self, name: str, arguments: list[ast.expr], keywords: dict[str, ast.expr]) -> Term:
        if name not in FUNCTION_NAMES:
            raise SpecError(f"unknown function {name!r}; {suggest(name, FUNCTION_NAMES)}")
        if name in REDUCTIONS or name == "mean":
            return self._reduction(name, arguments, keywords)
        if keywords:
            raise SpecError(f"{name} takes its arguments by position, got {next(iter(keywords))}=")
        if name in FUNCTIONS:
            return self.builder.apply(name, [self._term(argument) for argument in arguments])
        if name == "clip":
            if len(arguments) != 3:
                raise SpecError("expected clip(x, low, high)")
            x, low, high = map(self._term, arguments)
            return self.builder.apply("minimum", [self.builder.apply("maximum", [x, low]), high])
        if len(arguments) != 1:
            raise SpecError(f"{name} takes 1 argument, got {len(arguments)}")
        found = self._named(arguments[0].id) if isinstance(arguments[0], ast.Name) else self._term(arguments[0])
        if name == "len" and found.axes:
            return replace(Term.of(found.axes[0].length), measures=found.axes[0])
        if not isinstance(found, Sparse):
            raise SpecError("len needs a tensor with an axis" if name == "len" else f"{name} needs a sparse input")
        return Term.of(found.parts[name])

    def _reduction(self, name: str, arguments: list[ast.expr], keywords: dict[str, ast.expr]) -> Term:
        if len(arguments) != 1 or keywords.keys() - {"axis", "keepdims"}:
            hint = f"; for two values, use {name}imum(a, b)" * (name in ("min", "max"))
            raise SpecError(f"expected {name}(x), with axis= and keepdims= if you like{hint}")
        term, settings = self._term(arguments[0]), {key: self._whole(key, node) for key, node in keywords.items()}
        count = math.prod(shape_of(term.axes))
        for axis in [settings["axis"]] if "axis" in settings else reversed(range(len(term.axes))):
            source, keepdims = term, bool(settings.get("keepdims"))
            term = self.builder.reduce("sum" if name == "mean" else name, source, axis, keepdims)
            count = source.axes[axis].length if "axis" in settings and source.axes else count
        return self.builder.apply("/", [term, Term.of(float(count))]) if name == "mean" else term

    def _whole(self, what: str, node: ast.expr) -> int:
        number = self._term(node).number
        if number is None or number % 1:
            raise SpecError(f"{what} must be a whole number that is known before the run")
        return int(number)

    def _subscript(self, term: Term, items: list[ast.expr]) -> Term:
        place, gathered = 0, False
        for position, item in enumerate(items):
            index: Term | slice | None
            match item:
                case ast.Constant(value=dots) if dots is ...:
                    later = sum(
                        not isinstance(each, ast.Constant) or each.value is not None for each in items[position:]
                    )
                    place = max(place, len(term.axes) - (later - 1))
                    continue
                case ast.Slice(lower=None, upper=None, step=None) if place < len(term.axes):
                    place += 1
                    continue
                case ast.Slice(lower=lower, upper=upper, step=step):
                    index = slice(*(end and self._whole("a slice's bound", end) for end in (lower, upper, step)))
                    if index.step is not None and index.step < 1:
                        raise SpecError("a slice's step must be 1 or more")
                case ast.Constant(value=None):
                    index = None
                case _:
                    index = self._term(item)
                    if gathered and index.axes:
                        raise SpecError("only one index may be a tensor")
                    gathered |= bool(index.axes)
            term = self.builder.select(term, place, index)
            place += len(index.axes) if isinstance(index, Term) else 1
        return term
