"""Resolving a pipeline's names and inferring each step's result, without computing any."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_origin

from opreg.arguments import Argument
from opreg.errors import OpregError, SpecError
from opreg.loading import loaded_registry
from opreg.pipeline.document import Document
from opreg.pipeline.schema import PipelineFile, Step
from opreg.spec import CALL_OPTIONS, Operand, OpSpec, Output
from opreg.wording import brief, suggest


@dataclass(frozen=True)
class CheckedStep:
    id: str
    spec: type[OpSpec]
    constants: dict[str, Any]
    references: dict[str, str]
    """From an argument to the input or step that it names."""
    result: Output


def check_steps(
    document: Document, file: PipelineFile, params: Mapping[str, Any], inputs: Mapping[str, Output]
) -> list[CheckedStep]:
    tensors, checked = dict(inputs), []
    for name in params.keys() & inputs.keys():
        raise document.error(("inputs", name), f"{name!r} names both a param and an input")
    for index, step in enumerate(file.steps):
        try:
            if step.id in tensors or step.id in params:
                raise SpecError("an earlier step, an input or a param already has this name")
            checked.append(_check_step(step, params, tensors))
        except OpregError as error:
            raise document.error(("steps", index), f"step {step.id!r}: {error}") from None
        tensors[step.id] = checked[-1].result
    ids = [step.id for step in checked]
    for index, name in enumerate(file.outputs or ()):
        if name not in tensors or name in inputs:
            raise document.error(("outputs", index), f"output {name!r} is not a step; {suggest(name, ids)}")
    return checked


def _check_step(step: Step, params: Mapping[str, Any], tensors: Mapping[str, Output]) -> CheckedStep:
    spec = loaded_registry().spec(step.op)
    constants, references = {}, {}
    for name, value in (step.model_extra or {}).items():
        if name in CALL_OPTIONS:
            raise SpecError(f"{name} belongs to a whole run, not to a step; leave it out")
        if name not in spec.model_fields:
            raise SpecError(f"unknown argument {name!r}; {suggest(name, spec.model_fields)}")
        if value is None:
            raise SpecError(f"{name} has no value")
        if name in spec.inputs() and isinstance(value, str) and value in tensors:
            references[name] = value
        elif isinstance(value, str) and _takes_text(spec, name):
            constants[name] = params.get(value, value)
        else:
            constants[name] = _substitute(name, value, params, tensors)

    arguments = constants | {name: Operand(*tensors[source]) for name, source in references.items()}
    numbers: dict[str, Any] = {}
    for name, declared in spec.inputs().items():
        if name not in references and (value := constants.get(name, declared.default)) is not None:
            argument = Argument.describe(name, value)
            arguments[name] = argument.operand
            if argument.framework is None and declared.by_value:
                numbers[name] = argument.example
    parsed = spec.parse(arguments)
    result, *others = parsed.outputs()
    if others:
        raise SpecError(f"{step.op} has {1 + len(others)} results here, and a step can have only one")
    if check_numbers := parsed.number_check(frozenset(numbers)):
        check_numbers([numbers.get(name) for name in spec.inputs()])
    return CheckedStep(step.id, spec, constants, references, result)


def _takes_text(spec: type[OpSpec], name: str) -> bool:
    annotation = spec.model_fields[name].annotation
    return name == "dtype" or annotation in (str, str | None) or get_origin(annotation) is Literal


def _substitute(argument: str, value: Any, params: Mapping[str, Any], tensors: Mapping[str, Output]) -> Any:
    if isinstance(value, list):
        items = [_substitute(argument, item, params, tensors) for item in value]
        if any(isinstance(item, list) and not isinstance(own, list) for item, own in zip(items, value, strict=True)):
            raise SpecError(f"{argument}: a param inside a list must be a single value")
        return items
    if not isinstance(value, str):
        return value
    if value in params:
        return params[value]
    if value in tensors:
        raise SpecError(f"{argument}: {value!r} is a tensor, and only a number or a param can stand here")
    if not value.isidentifier():
        raise SpecError(f"{argument}: {brief(value)} is neither a number, such as 1500.5 or 1e-3, nor a single name")
    raise SpecError(
        f"{argument}: {value!r} is not a param, an input or an earlier step; {suggest(value, [*params, *tensors])}"
    )
