"""torch's autograd, for eager calls. Only a plan whose inputs need gradients comes here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opreg.dispatcher import invoke
from opreg.errors import SpecError
from opreg.generator import Generator
from opreg.key import Key
from opreg.plan import Out, Run
from opreg.spec import Operand, OpSpec
from opreg.training.gradients import Gradient, Invoke, needed_names


def save(ctx: Any, known: dict[str, Any], key: Key | None) -> None:
    """Through torch where it can, so that its hooks apply and it notices a later write."""
    ctx.offset = key and key.offset
    if key is not None:
        # A device Key may be advanced in place before the backward pass.
        parts = {"the Key's seed": key.seed, "the Key's calls": key.calls}
        known = known | {name: part.clone() if isinstance(part, torch.Tensor) else part for name, part in parts.items()}
    ctx.tensor_names = [name for name, value in known.items() if isinstance(value, torch.Tensor)]
    ctx.others = {name: value for name, value in known.items() if name not in ctx.tensor_names}
    ctx.save_for_backward(*(known[name] for name in ctx.tensor_names))


def input_gradients(ctx: Any, op: str, wanted: Sequence[Gradient], grad: Any, invoke: Invoke) -> dict[str, Any]:
    known = {**ctx.others, **dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True)), "grad": grad}
    key = None if ctx.offset is None else Key._at(known["the Key's seed"], ctx.offset, known["the Key's calls"])

    def find() -> dict[str, Any]:
        return {each.name: _fitted(each.terms(known, key, invoke), each.operand) for each in wanted}

    if not torch.is_grad_enabled():
        return find()
    with torch.no_grad():
        gradients = find()
    sources = [value for value in known.values() if isinstance(value, torch.Tensor)]
    return {name: _FirstOrderOnly.apply(op, value, *sources) for name, value in gradients.items()}


def _fitted(terms: Any, operand: Operand) -> Any:
    dtype = getattr(torch, operand.dtype.name)
    terms = terms if terms.shape == operand.shape else terms.sum_to_size(operand.shape)
    return terms if terms.dtype is dtype else terms.to(dtype)


class _FirstOrderOnly(torch.autograd.Function):  # type: ignore[misc]
    """Ties a gradient to what it depends on, which would otherwise pass for a constant."""

    @staticmethod
    def forward(ctx: Any, op: str, gradient: Any, *sources: Any) -> Any:
        ctx.op = op
        return gradient.view_as(gradient)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        raise SpecError(f"{ctx.op}: has no second derivative")


class _Witness:
    """Stands in for a Generator, and notes the place that the call takes."""

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self.key: Key | None = None

    def _reserve(self) -> tuple[int, int]:
        self.key = self._generator.key()
        return self.key._reserve()


@dataclass(frozen=True)
class _Recipe:
    op: str
    inputs: tuple[str, ...]
    run: Run
    wanted: list[Gradient]
    needed: set[str]
    lists: list[str]
    """Those of the needed inputs that were Python lists."""


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, recipe: _Recipe, rng: Any, *values: Any) -> Any:
        state = rng if isinstance(rng, Key) else _Witness(rng)
        result = recipe.run(list(values), state, None)  # type: ignore[arg-type]
        first, *others = result if isinstance(result, tuple) else (result,)
        known = {**dict(zip(recipe.inputs, values, strict=False)), "output": first}
        for name in recipe.lists:
            # By now it is a host array, which would no longer follow a call to its device.
            known[name] = known[name].tolist()
        key = state if isinstance(state, Key) else state.key
        save(ctx, {name: value for name, value in known.items() if name in recipe.needed}, key)
        ctx.recipe = recipe
        ctx.mark_non_differentiable(*others)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Any, *others: Any) -> tuple[Any, ...]:
        recipe = ctx.recipe
        gradients = input_gradients(ctx, recipe.op, recipe.wanted, grad, invoke)
        in_order = [None, None, *map(gradients.get, recipe.inputs)]
        return *in_order, *[None] * (len(ctx.needs_input_grad) - len(in_order))


def recording(run: Run, spec: OpSpec, wanted: list[str], check: bool) -> Run:
    """`run`, as a node of the graph with edges to the `wanted` inputs."""
    gradients = [Gradient(name, spec, check) for name in wanted]
    needed = needed_names(gradients)
    lists = [name for name, operand in spec.operands().items() if name in needed and operand.literal and operand.shape]
    recipe, apply = _Recipe(spec.name, tuple(spec.inputs()), run, gradients, needed, lists), _Recorded.apply

    def record(values: list[Any], rng: Generator | Key, out: Out) -> Any:
        return apply(recipe, rng, *values)

    return record
