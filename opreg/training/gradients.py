"""A backward pass, from an op's spec and its gradient ops, for any framework."""

from collections.abc import Callable, Mapping
from typing import Any

from opreg.dtypes import FLOAT32, FLOATS
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.spec import OpSpec

Invoke = Callable[[str, list[Any], dict[str, Any]], Any]


def needed_names(spec: OpSpec, wanted: list[str]) -> set[str]:
    """The forward call's inputs, and perhaps "output", that the gradients of these inputs take."""
    ops = [loaded_registry().spec(op) for name in wanted if (op := spec.gradients[name])]
    return {name for op in ops for name in op.inputs()} - {"grad"}


def gradient_of(name: str, spec: OpSpec, known: Mapping[str, Any], key: Key | None, check: bool, invoke: Invoke) -> Any:
    """Not yet summed over the axes along which the input was broadcast. `known` has "grad" and the needed names."""
    if (op := spec.gradients[name]) is None:
        return known["grad"]
    backward, result = loaded_registry().spec(op), spec.outputs()[0]
    attributes = backward.model_fields.keys() & type(spec).model_fields.keys() - backward.inputs().keys()
    options = {attribute: getattr(spec, attribute) for attribute in attributes} | {"check": check}
    if "dtype" in backward.model_fields:
        is_summed = getattr(spec, name).shape != result.shape
        options["dtype"] = FLOAT32 if is_summed and result.dtype in FLOATS[:2] else result.dtype
    if backward.random:
        options["rng"] = key
    terms = invoke(op, [known.get(each) for each in backward.inputs()], options)
    terms = terms if "grad" in backward.inputs() else terms * known["grad"]
    axis = spec.lost_axis(name)
    return terms if axis is None else terms.sum(axis)
