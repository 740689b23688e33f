"""A backward pass, from an op's spec and its gradient ops, for any framework."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opreg.dtypes import FLOAT32, FLOATS
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.spec import Operand, OpSpec

Invoke = Callable[[str, list[Any], dict[str, Any]], Any]


def _chain(op: str | None) -> list[type[OpSpec]]:
    """A gradient op, after those that it follows."""
    if op is None:
        return []
    backward = loaded_registry().spec(op)
    return [*_chain(backward.follows), backward]


def _options(backward: type[OpSpec], spec: OpSpec, is_final: bool, check: bool) -> dict[str, Any]:
    attributes = backward.model_fields.keys() & type(spec).model_fields.keys() - backward.inputs().keys()
    options, dtype = {attribute: getattr(spec, attribute) for attribute in attributes}, spec.outputs()[0].dtype
    if "dtype" in backward.model_fields:
        # A half type is rounded once, after any sum.
        options["dtype"] = FLOAT32 if not is_final and dtype in FLOATS[:2] else dtype
    # A replayed draw has the parameters that the forward call checked, and on a GPU a check is a wait.
    return options | {"check": check and not backward.replays}


class Gradient:
    """How to find one input's gradient. Working that out takes longer than a small call, so a plan keeps it."""

    def __init__(self, name: str, spec: OpSpec, check: bool) -> None:
        self.name, chain = name, _chain(spec.gradients[name])
        self.operand: Operand = getattr(spec, name)
        is_whole = self.operand.shape == spec.outputs()[0].shape
        self._calls = [
            (op.name, op.random, list(op.inputs()), _options(op, spec, is_whole and op is chain[-1], check))
            for op in chain
        ]
        self._lost_axis = spec.lost_axis(name) if chain else None
        self.needs = {name for op in chain for name in op.inputs()} - {"grad"}
        """The forward call's inputs, and perhaps "output", that it takes."""

    def terms(self, known: Mapping[str, Any], key: Key | None, invoke: Invoke) -> Any:
        """Not yet summed over the axes along which the input was broadcast. `known` has "grad" and the needs."""
        grad = known["grad"]
        for op, is_random, names, options in self._calls:
            inputs = [grad if name == "grad" else known.get(name) for name in names]
            found = invoke(op, inputs, {**options, "rng": key if is_random else None})
            grad = found if "grad" in names else found * grad
        return grad if self._lost_axis is None else grad.sum(self._lost_axis)


def needed_names(gradients: Iterable[Gradient]) -> set[str]:
    return {name for gradient in gradients for name in gradient.needs}
