"""From a file to a program: resolving names and inferring each result, without computing any."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opreg.draws import as_shape
from opreg.dtypes import BOOL, FLOAT64, INT64, as_dtype, promote
from opreg.errors import SpecError
from opreg.pipeline.calls import check_call, sized_axes
from opreg.pipeline.document import Document, Location, Site
from opreg.pipeline.evaluation import Evaluator, Scope, Sparse, Unusable, within
from opreg.pipeline.program import Block, Instruction, Loop, Program
from opreg.pipeline.schema import ExprStep, LoopStep, OpStep, PipelineFile, Step, declared_names
from opreg.pipeline.sources import Source, declare
from opreg.pipeline.terms import Builder, Term
from opreg.pipeline.values import Axes, Axis, Value, joined, shape_of
from opreg.wording import brief, suggest

MAX_PASSES = 10**12
"""Of a step, through all the loops around it."""


class Checker:
    def __init__(self, document: Document, file: PipelineFile, params: Mapping[str, Any]) -> None:
        self._document, self._file, self._params = document, file, params
        self._builder = Builder(Site(document, (), "the file"))
        self._scope: Scope = {}
        self._evaluator = Evaluator(self._builder, self._scope)
        self._repeats = 1

    def program(self, sources: Mapping[str, Source]) -> Program:
        self._scope.update({name: self._param(name, data) for name, data in self._params.items()})
        for name, source in sources.items():
            with self._at(("inputs", name), f"input {name!r}").blamed():
                self._scope[name] = declare(name, source, self._builder)
        named_axes = {name: axis for name, each in self._scope.items() if (axis := _axis_named_by(each))}
        for name, _ in declared_names(self._file.steps):
            self._scope[name] = Unusable("is not a param, an input or an earlier step; it comes later in the file")
        steps = self._steps(self._file.steps, ())
        for index, name in enumerate(self._file.outputs or ()):
            if name not in steps:
                found = self._scope.get(name)
                problem = found.reason if isinstance(found, Unusable) else f"is not a step; {suggest(name, steps)}"
                raise self._document.error(("outputs", index), f"output {name!r} {problem}")
        outputs = {name: steps[name] for name in self._file.outputs or steps}
        return Program(Block(self._builder.loads + self._builder.block, outputs.values()), steps, outputs, named_axes)

    def _at(self, location: Location, label: str) -> Site:
        self._builder.site = Site(self._document, location, label)
        return self._builder.site

    def _param(self, name: str, data: Any) -> Term | Unusable:
        self._at(("params", name), f"param {name!r}")
        if isinstance(data, str):
            return Unusable(f"is the text {brief(data)}; expected a number, such as 1500.5 or 1e-3")
        try:
            term = self._evaluator.term(data)
        except SpecError as error:
            return Unusable(f"cannot be used: {error}")
        is_length = term.number is not None and 0 <= term.number < math.inf and term.number == int(term.number)
        return replace(term, measures=Axis(int(data))) if is_length else term

    def _steps(self, steps: Sequence[Step], within_loop: Location) -> dict[str, Value]:
        """The values that they name."""
        values: dict[str, Value] = {}
        for index, step in enumerate(steps):
            first = step.id[0] if isinstance(step, OpStep) and step.id else step.id
            with self._at((*within_loop, "steps", index), f"step {first!r}").blamed():
                self._evaluator.spend()
                if isinstance(step, ExprStep):
                    values[step.id] = self._expression(step)
                    continue
                if isinstance(step, OpStep):
                    results = check_call(step, self._file.seed, self._params, self._evaluator)
                    named = dict(zip(step.id, results, strict=True))
                else:
                    named = self._loop(step)
            self._scope.update({name: Term.of(value) for name, value in named.items()})
            values |= named
        return values

    def _expression(self, step: ExprStep) -> Value:
        with within("expr"):
            term = self._evaluator.term(step.expr)
        with within("size"):
            size = () if step.size is None else self._size(step.size)
        if step.size is not None and shape_of(joined([size, term.axes])) != shape_of(size):
            raise SpecError(f"size: the expression's shape {shape_of(term.axes)} does not broadcast to it")
        with within("dtype"):
            dtype = term.dtype if step.dtype is None else as_dtype(self._params.get(step.dtype, step.dtype))
        value = self._builder.compute(term, dtype, size)
        is_constant = (term.number is not None or term.items is not None) and step.size is step.dtype is None
        self._scope[step.id] = term if is_constant else Term.of(value)
        return value

    def _size(self, data: Any) -> Axes:
        size, measured = self._evaluator.constant(data)
        try:
            return sized_axes(as_shape(size), measured)
        except ValueError as error:
            raise SpecError(str(error)) from None

    def _terms(self, key: str, entries: Mapping[str, Any]) -> dict[str, Term]:
        terms = {}
        for name, data in entries.items():
            with within(f"{key}: {name}"):
                terms[name] = self._evaluator.term(data)
        return terms

    def _loop(self, step: LoopStep) -> dict[str, Value]:
        builder, site, outer, repeats = self._builder, self._builder.site, self._builder.block, self._repeats
        passes = self._passes(step)
        first = self._terms("state", step.state)
        counter, self._repeats = Value(INT64, (), is_counter=True), repeats * max(passes.length, 1)
        self._scope[step.id] = Term.of(counter)
        state, following, recorded = self._settled_pass(step, first)
        given = [term.tensors[0] for term in state.values()]
        carried = [builder.compute(following[name], now.dtype, now.axes) for name, now in state.items()]
        kept = [builder.compute(term, term.dtype) for term in recorded.values()]
        body, builder.block, self._repeats = Block(builder.block, carried + kept, given), outer, repeats

        starts = [builder.compute(first[name], now.dtype, now.axes) for name, now in state.items()]
        results = [Value(v.dtype, v.axes) for v in given] + [Value(v.dtype, (passes, *v.axes)) for v in kept]
        operands = starts + [value for value in body.borrowed if value is not counter]
        loop: Instruction = Loop(site, operands, results, passes.length, counter, body, carried, kept, mixed=(passes,))
        outer.append(loop)
        inside = Unusable(f"exists only inside the loop {step.id!r}; keep it with record")
        self._scope.update({name: inside for name, _ in declared_names([step])})
        return dict(zip([*step.state, *step.record], results, strict=True))

    def _passes(self, step: LoopStep) -> Axis:
        for name in step.next.keys() - step.state.keys():
            raise SpecError(f"next: {name} is not in the loop's state; {suggest(name, step.state)}")
        for name in step.state.keys() - step.next.keys():
            raise SpecError(f"state: {name} has no value under next")
        with within("loop"):
            axes = self._size(step.loop)
            if len(axes) != 1 or axes[0].length * self._repeats > MAX_PASSES:
                raise SpecError(f"expected one number of passes, with at most 10^12 in all; got {brief(step.loop)}")
        return axes[0]

    def _settled_pass(
        self, step: LoopStep, first: Mapping[str, Term]
    ) -> tuple[dict[str, Term], dict[str, Term], dict[str, Term]]:
        """Check the loop's body until its state has the dtypes and shapes that a pass gives back."""
        site, before = self._builder.site, dict(self._scope)
        state = {name: _holding(term, term) for name, term in first.items()}
        while True:
            self._scope.update(before | state)
            self._builder.block = []
            self._steps(step.steps, site.location)
            self._builder.site = site
            following, widened = self._terms("next", step.next), {}
            for name, term in state.items():
                with within(f"next: {name}"):
                    widened[name] = _holding(term, following[name])
            if _types(widened) == _types(state):
                # A real state that no float tensor has given a dtype is float64, for the steps that use it too.
                widened = {name: Term.of(term.tensors[0]) for name, term in state.items()}
                if _types(widened) == _types(state):
                    return state, following, self._terms("record", step.record)
            state = widened


def _holding(a: Term, b: Term) -> Term:
    """A new tensor that can hold either."""
    kind = max(a.kind, b.kind, key=(BOOL, INT64, FLOAT64).index)
    floats = frozenset().union(*(term.floats for term in (a, b) if term.kind is FLOAT64))
    return replace(Term.of(Value(promote(set(floats)) if floats else kind, joined([a.axes, b.axes]))), floats=floats)


def _types(state: Mapping[str, Term]) -> list[object]:
    return [(term.dtype, shape_of(term.axes), bool(term.floats)) for term in state.values()]


def _axis_named_by(entry: Term | Sparse | Unusable) -> Axis | None:
    if not isinstance(entry, Term):
        return None
    return entry.axes[0] if entry.axes else entry.measures
