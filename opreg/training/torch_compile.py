"""torch.compile. Every op is one opaque node, `opreg::call`, whose shapes and gradients come from its spec.

A call's tensors and numbers are the node's arguments, so a Key can change with no new graph. The rest is a constant,
which travels as text.
"""

import functools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.types import Number

from opreg.dispatcher import invoke, parameters
from opreg.dtypes import DType
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.planning import require_replay
from opreg.spec import OpSpec
from opreg.training.gradients import Gradient, needed_names
from opreg.training.shapes import operand_of, validated
from opreg.training.torch_autograd import input_gradients, save

_WORD = 2**32
_CONSTANTS = (str, bool, type(None), torch.dtype, torch.device, DType)
_INTEGERS = (int, torch.SymInt)


def _take_apart(value: Any, tensors: list[Any] | None, numbers: list[Any]) -> Any:
    """Its form, as nested tuples, with tensors and numbers moved to the lists. None for what cannot be traced."""
    if isinstance(value, torch.Tensor) and tensors is not None and value.layout == torch.strided:
        tensors.append(value)
        return ("tensor",)
    if isinstance(value, _CONSTANTS):
        return "constant", value
    if isinstance(value, (float, *_INTEGERS)):
        numbers.append(value)
        return ("number",)
    if isinstance(value, Key):
        return _whole(
            "key", [_take_word(part, tensors, numbers) for part in (value._seed, value._offset, value._calls)]
        )
    if isinstance(value, slice):
        return _whole("slice", [_take_apart(part, None, numbers) for part in (value.start, value.stop, value.step)])
    if isinstance(value, (list, tuple)):
        return _whole("tuple", [_take_apart(part, None, numbers) for part in value])
    return None


def _take_word(value: Any, tensors: list[Any] | None, numbers: list[Any]) -> Any:
    """The node's integers have only 63 bits."""
    if not isinstance(value, _INTEGERS):
        return _take_apart(value, tensors, numbers)
    numbers += [value // _WORD, value % _WORD]
    return ("word",)


def _whole(kind: str, parts: list[Any]) -> Any:
    return None if any(part is None for part in parts) else (kind, *parts)


def _put_together(form: Any, tensors: Iterator[Any], numbers: Iterator[Any]) -> Any:
    match form:
        case "constant", value:
            return value
        case ("tensor",):
            return next(tensors)
        case ("number",):
            return next(numbers)
        case ("word",):
            return next(numbers) * _WORD + next(numbers)
    values = tuple(_put_together(part, tensors, numbers) for part in form[1:])
    return Key._at(*values) if form[0] == "key" else slice(*values) if form[0] == "slice" else values


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _as_text(*recipe: Any) -> str:
    return pickle.dumps(recipe).hex()


@functools.lru_cache(maxsize=1024)
def _from_text(text: str) -> Any:
    return pickle.loads(bytes.fromhex(text))


def _unpack(text: str, tensors: Iterable[Any], numbers: Sequence[Any]) -> tuple[str, list[Any], dict[str, Any]]:
    """As `invoke` takes them."""
    op, names, form = _from_text(text)
    values = _put_together(form, iter(tensors), iter(numbers[1:]))
    count = len(values) - len(names)
    return op, list(values[:count]), dict(zip(names, values[count:], strict=True))


def _validated(op: str, inputs: list[Any], options: dict[str, Any]) -> OpSpec:
    key = options.get("rng")
    key_shapes = [operand_of(part).shape for part in (key.seed, key.calls)] if isinstance(key, Key) else [()]
    return validated(op, inputs, options, max(key_shapes, key=len))


@torch.library.custom_op("opreg::call", mutates_args=())  # type: ignore[untyped-decorator]
def call(text: str, tensors: Sequence[torch.Tensor], numbers: Sequence[Number]) -> list[torch.Tensor]:
    result = invoke(*_unpack(text, [tensor.detach() for tensor in tensors], numbers))
    return list(result) if isinstance(result, tuple) else [result]


@call.register_fake  # type: ignore[untyped-decorator]
def _infer(text: str, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    outputs = _validated(*_unpack(text, tensors, numbers)).outputs()
    return [tensors[0].new_empty(shape, dtype=getattr(torch, dtype.name)) for dtype, shape in outputs]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
    op, values, options = _unpack(*inputs)
    ctx.op, spec = op, _validated(op, values, options)
    given = dict(zip(spec.inputs(), values, strict=True))
    ctx.tensors = [name for name, value in given.items() if isinstance(value, torch.Tensor)]
    wanted = [name for name in ctx.tensors if spec.differentiable and given[name].requires_grad]
    for name in wanted:
        spec.require_gradient(name)
    require_replay(spec, wanted, options.get("backend"))
    ctx.gradients = [Gradient(name, spec, options.get("check", True)) for name in wanted]
    needed, key = needed_names(ctx.gradients), options.get("rng")
    save(ctx, {name: value for name, value in {**given, "output": output[0]}.items() if name in needed}, key)
    ctx.count = len(inputs[1])
    ctx.mark_non_differentiable(*output[1 if wanted else 0 :])


def _backward(ctx: Any, grads: list[Any]) -> tuple[None, list[Any], None]:
    gradients = input_gradients(ctx, ctx.op, ctx.gradients, grads[0], traced_invoke)
    return None, [*map(gradients.get, ctx.tensors), *[None] * (ctx.count - len(ctx.tensors))], None


call.register_autograd(_backward, setup_context=_remember)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_random(op: str) -> bool:
    return loaded_registry().spec(op).random


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def traced_parameters(op: str) -> Any:
    positional, inputs = parameters(op)
    return positional, tuple(inputs.items())


_with_state = torch.compiler.disable(
    invoke, reason="a Generator would be frozen in the graph; pass rng= an opreg.Key, and advance it for each step"
)
_untraced = torch.compiler.disable(
    invoke, reason="opreg traces calls on dense torch tensors, numbers and lists, with a torch result and no out="
)


def node_arguments(op: str, inputs: Sequence[Any], options: dict[str, Any]) -> tuple[str, list[Any], list[Any]] | None:
    """Those of `call`; None for a call that it cannot make."""
    if isinstance(options.get("rng"), _INTEGERS):
        options = {**options, "rng": Key._at(options["rng"], 0)}
    if isinstance(options.get("device"), torch.device) and options.get("like") is None:
        options = {**options, "like": torch.empty(0, device=options["device"])}
    # An empty list would pass for one of tensors.
    tensors: list[Any] = []
    numbers = [0]
    form = _whole("tuple", [_take_apart(value, tensors, numbers) for value in (*inputs, *options.values())])
    if form is None or not tensors or options.get("out") is not None:
        return None
    return _as_text(op, tuple(options), form), tensors, numbers


def traced_invoke(op: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if _is_random(op) and not isinstance(options.get("rng"), (Key, *_INTEGERS)):
        return _with_state(op, inputs, options)
    arguments = node_arguments(op, inputs, options)
    if arguments is None:
        return _untraced(op, inputs, options)
    results = call(*arguments)
    return results[0] if len(results) == 1 else tuple(results)
