"""A backward pass, from an op's spec and its gradient ops, for any framework."""

from collections.abc import Callable, Mapping
from typing import Any

from opreg.dtypes import FLOAT32, FLOATS
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.spec import OpSpec

Invoke = Callable[[str, list[Any], dict[str, Any]], Any]


def _chain(op: str | None) -> list[type[OpSpec]]:
    """A gradient op, after those that it follows."""
    if op is None:
        return []
    backward = loaded_registry().spec(op)
    return [*_chain(backward.follows), backward]


def needed_names(spec: OpSpec, wanted: list[str]) -> set[str]:
    """The forward call's inputs, and perhaps "output", that the gradients of these inputs take."""
    return {needed for name in wanted for op in _chain(spec.gradients[name]) for needed in op.inputs()} - {"grad"}


def _options(backward: type[OpSpec], spec: OpSpec, key: Key | None, is_final: bool) -> dict[str, Any]:
    attributes = backward.model_fields.keys() & type(spec).model_fields.keys() - backward.inputs().keys()
    options, dtype = {attribute: getattr(spec, attribute) for attribute in attributes}, spec.outputs()[0].dtype
    if "dtype" in backward.model_fields:
        # A half type is rounded once, after any sum.
        options["dtype"] = FLOAT32 if not is_final and dtype in FLOATS[:2] else dtype
    return options | ({"rng": key} if backward.random else {})


def gradient_of(name: str, spec: OpSpec, known: Mapping[str, Any], key: Key | None, check: bool, invoke: Invoke) -> Any:
    """Not yet summed over the axes along which the input was broadcast. `known` has "grad" and the needed names."""
    grad, chain = known["grad"], _chain(spec.gradients[name])
    for backward in chain:
        is_final = backward is chain[-1] and getattr(spec, name).shape == spec.outputs()[0].shape
        inputs = [grad if each == "grad" else known.get(each) for each in backward.inputs()]
        terms = invoke(backward.name, inputs, _options(backward, spec, key, is_final) | {"check": check})
        grad = terms if "grad" in backward.inputs() else terms * grad
    axis = spec.lost_axis(name)
    return grad if axis is None or not chain else grad.sum(axis)
