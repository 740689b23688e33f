"""Checking a step that calls an op, and finding which of its axes are independent."""

import itertools
from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal, NamedTuple, get_args, get_origin

from opreg.choices import Choice
from opreg.draws import Draw
from opreg.errors import SpecError
from opreg.expressions.specs import Fused
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.orders import Ordering, Reordering
from opreg.pipeline.evaluation import Evaluator, within
from opreg.pipeline.program import Invocation
from opreg.pipeline.schema import OpStep
from opreg.pipeline.terms import Term
from opreg.pipeline.values import Axes, Axis, Value, joined, new_axes, shape_of
from opreg.rows import RowDraw, RowOp
from opreg.samplers import Sampler
from opreg.spec import CALL_OPTIONS, Operand, OpSpec, Output
from opreg.tensor import Shape
from opreg.wording import suggest

NOT_FOR_STEPS = CALL_OPTIONS | {"region"}
Measured = Mapping[str, list[Axis | None]]
"""For each attribute, the axis whose length each of its numbers is."""


class Flow(NamedTuple):
    results: list[Axes]
    mixed: Axes = ()
    sized: Axes = ()


def is_step(spec: type[OpSpec]) -> bool:
    return not issubclass(spec, Fused)


def takes_text(spec: type[OpSpec], name: str) -> bool:
    def has_text(annotation: Any) -> bool:
        if annotation is str or (isinstance(annotation, type) and issubclass(annotation, Enum)):
            return True
        parts = get_args(annotation)
        return any(isinstance(p, str) if get_origin(annotation) is Literal else has_text(p) for p in parts)

    return name == "dtype" or has_text(spec.model_fields[name].annotation)


def sized_axes(shape: Shape, measured: list[Axis | None] | None) -> Axes:
    return tuple(axis or Axis(length) for length, axis in zip(shape, measured or [None] * len(shape), strict=True))


def check_call(step: OpStep, seed: int, params: Mapping[str, Any], evaluator: Evaluator) -> list[Value]:
    spec, terms, options, measured = _arguments(step, params, evaluator)
    builder, chooses_dtype = evaluator.builder, "dtype" in spec.model_fields
    operands: dict[str, Any] = {}
    described: dict[str, Operand] = {}
    for name, term in terms.items():
        held = operands[name] = builder.argument(term)
        if isinstance(held, Value):
            described[name] = Operand(*held.output, literal=held.is_counter or (chooses_dtype and not term.floats))
        else:
            described[name] = Operand(Term.of(held + 0).kind, (), literal=True)
    parsed = spec.parse(described | options)
    outputs = parsed.outputs()
    if len(outputs) != len(step.id):
        gives = f"{len(outputs)} results here; name each, as in id: [first, second]" if outputs[1:] else "1 result"
        raise SpecError(f"id: has {len(step.id)} name{'s' * (len(step.id) != 1)}, and {spec.name} gives {gives}")
    numbers = {n: v for n, v in operands.items() if spec.inputs()[n].by_value and not isinstance(v, Value)}
    if check_numbers := parsed.number_check(frozenset(numbers)):
        check_numbers([numbers.get(name) for name in spec.inputs()])
    if chooses_dtype and any(terms[name].tensors and each.literal for name, each in described.items()):
        # The op will meet such a tensor as float64, and must not take its dtype from that.
        options.setdefault("dtype", outputs[0].dtype)

    flow = _flow(parsed, {name: term.axes for name, term in terms.items()}, measured, outputs)
    results = [Value(output.dtype, axes) for output, axes in zip(outputs, flow.results, strict=True)]
    key = Key(seed).fold_in(step.id[0]) if spec.random else None
    ordered = [operands.get(name) for name in spec.inputs()]
    builder.block.append(Invocation(builder.site, ordered, results, spec, options, key, flow.sized, mixed=flow.mixed))
    return results


def _arguments(
    step: OpStep, params: Mapping[str, Any], evaluator: Evaluator
) -> tuple[type[OpSpec], dict[str, Term], dict[str, Any], Measured]:
    spec, given = loaded_registry().spec(step.op), dict(step.model_extra or {})
    if not is_step(spec):
        raise SpecError(f"op: {spec.name} is what `expr:` runs; write that in its place")
    terms = {name: Term.of(each.default) for name, each in spec.inputs().items() if each.default is not None}
    options: dict[str, Any] = {}
    measured = {}
    if (first := next(iter(spec.inputs()), None)) and (sparse := evaluator.sparse(given.get(first))):
        variants = (op for op in loaded_registry().ops.values() if spec.name in (op.name, op.variant_of))
        if variant := next((op for op in variants if op.layout == "csr"), None):
            del given[first]
            parts = {next(iter(variant.inputs())): "values", "crows": "crows", "cols": "cols"}
            spec, terms = variant, {name: Term.of(sparse.parts[part]) for name, part in parts.items()}
            options = {"shape": shape_of(sparse.axes)}
    for name, data in given.items():
        if name in NOT_FOR_STEPS:
            raise SpecError(f"{name} belongs to a whole run, not to a step; leave it out")
        if name not in spec.model_fields:
            raise SpecError(f"unknown argument {name!r}; {suggest(name, spec.model_fields.keys() - NOT_FOR_STEPS)}")
        if data is None:
            raise SpecError(f"{name} has no value")
        with within(name):
            if name in spec.inputs():
                terms[name] = evaluator.term(data)
            elif takes_text(spec, name) or isinstance(data, dict):
                options[name] = params.get(data, data) if isinstance(data, str) else data
            else:
                options[name], measured[name] = evaluator.constant(data)
    return spec, terms, options, measured


def _flow(spec: OpSpec, operands: Mapping[str, Axes], measured: Measured, outputs: tuple[Output, ...]) -> Flow:
    size = sized_axes(spec.size or (), measured.get("size")) if isinstance(spec, Draw) else ()
    if isinstance(spec, Sampler):
        axes = joined([size, *operands.values()])
        flow = Flow([axes], sized=axes)
    elif isinstance(spec, RowOp):
        flow = _row_flow(spec, operands, size, measured)
    elif isinstance(spec, Ordering):
        axes = sized_axes((spec.n,), measured["n"])
        flow = Flow([axes], sized=axes)
    elif isinstance(spec, Reordering):
        (axes,) = operands.values()
        moved = (axes[spec.moved_axis],)
        flow = Flow([axes, moved][: len(outputs)], moved)
    else:
        flow = Flow([])
    if [shape_of(axes) for axes in flow.results] == [output.shape for output in outputs]:
        return flow
    # Nothing says how this op's elements depend on each other.
    results = [new_axes(output.shape) for output in outputs]
    involved = itertools.chain(*operands.values(), *results, *measured.values())
    return Flow(results, tuple(axis for axis in involved if axis))


def _row_flow(spec: RowOp, operands: Mapping[str, Axes], size: Axes, measured: Measured) -> Flow:
    rows, place = [operands[name] for name in spec.rows()], spec.class_axis
    if not all(rows):
        return Flow([])
    classes = joined([(axes[place],) for axes in rows])
    batches = [axes[:place] + axes[len(axes) + place + 1 :] for axes in rows]
    batch = joined([size, *batches, *(operands[name] for name in spec.settings())])
    own = sized_axes(spec.draw_shape, measured.get("num_samples")) if isinstance(spec, Choice) else classes
    before = len(batch) + 1 + place
    return Flow([(*batch[:before], *own, *batch[before:])], classes + own, batch * isinstance(spec, RowDraw))
