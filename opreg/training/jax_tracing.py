"""Calls under JAX's transformations. Each is a callback that runs the kernel on XLA's own buffers and stream."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

from opreg.arguments import freeze
from opreg.arithmetic.philox import OFFSETS_PER_CALL
from opreg.dispatcher import invoke
from opreg.errors import SpecError
from opreg.frameworks.arrays import array_library
from opreg.frameworks.foreign import tensor_in
from opreg.frameworks.literals import as_number
from opreg.key import Key, Words
from opreg.loading import loaded_registry
from opreg.planning import narrowed, require_key, require_leading, require_replay
from opreg.replays import frozen
from opreg.spec import OpSpec
from opreg.tensor import CPU, Shape, Tensor
from opreg.training.gradients import Gradient, needed_names
from opreg.training.jax_keys import from_jax_key, words_of
from opreg.training.shapes import is_tensor, validated


def _borrow(buffer: Any) -> Tensor:
    return tensor_in(buffer.__dlpack__())


@dataclass(frozen=True)
class _Callback:
    """JAX compiles once for equal callbacks."""

    identity: object
    kind: type[OpSpec] = field(compare=False)
    literals: dict[str, Any] = field(compare=False)
    """For every input, in order; None in place of a tensor."""
    options: dict[str, Any] = field(compare=False)
    offset: int = field(compare=False)

    def __call__(self, context: Any, buffers: Sequence[Any], tensors: dict[str, Any], words: Any) -> None:
        results = [_borrow(buffer) for buffer in buffers]
        device = results[0].device
        with array_library(device, 0 if device == CPU else context.stream):
            outs, options = [result.array() for result in results], dict(self.options)
            inputs = [_borrow(tensors[n]).array() if n in tensors else value for n, value in self.literals.items()]
            if words is not None:
                pairs = _borrow(words).array().view("int64")
                options["rng"] = Key._at(pairs[..., 0], self.offset, pairs[..., 1])
            if len(outs) == 1:
                options["out"] = outs[0].view("int64")[..., 0] if self.kind.makes_seeds else outs[0]
                invoke(self.kind.name, inputs, options)
            else:
                for out, result in zip(outs, invoke(self.kind.name, inputs, options), strict=True):
                    out[...] = result


def _as_key(rng: Any, kind: type[OpSpec]) -> Key | None:
    key = from_jax_key(rng) if isinstance(rng, jax.Array) else Key(int(rng)) if isinstance(rng, Integral) else rng
    require_key(kind, key)
    if kind.random and not isinstance(key, Key):
        raise frozen("JAX would trace one draw and repeat it")
    return key


def _is_traced(value: Any) -> bool:
    if isinstance(value, Key):
        return _is_traced(value.seed) or _is_traced(value.calls)
    return isinstance(value, jax.core.Tracer | Words)


def _checked(op: str, given: dict[str, Any], options: dict[str, Any], key_shape: Shape) -> OpSpec:
    """All that can be refused now, as an error from inside the callback would be hard to read."""
    inputs = list(given.values())
    spec = validated(op, inputs, options, key_shape)
    spec = spec if jax.config.jax_enable_x64 or spec.makes_seeds else narrowed(spec)
    require_leading("the Key", key_shape, spec.outputs()[0].shape)
    numbers = {name: value for name, value in given.items() if value is None or as_number(value) is not None}
    if check_numbers := spec.number_check(frozenset(numbers)):
        check_numbers(inputs)
    if spec.may_overflow(numbers):
        dtype = spec.outputs()[0].dtype
        raise SpecError(f"{dtype} may not hold the counts; pass a wider dtype=, or turn on jax_enable_x64")
    return spec


def traced_invoke(op: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """For a call with a traced value, or with a JAX key."""
    kind, rng = loaded_registry().spec(op), options.pop("rng", None)
    key = _as_key(rng, kind)
    if not any(map(_is_traced, (*inputs, key, *options.values()))):
        is_placed = any(map(is_tensor, inputs)) or any(
            options.get(name) is not None for name in ("like", "out", "device")
        )
        return invoke(op, inputs, {**options, **({} if is_placed else {"like": jnp.zeros(0)}), "rng": key})
    for name in ("out", "device"):
        if options.pop(name, None) is not None:
            raise SpecError(f"{name}: JAX places the results of a traced call; leave {name}= out")
    options.pop("like", None)
    given, words = dict(zip(kind.inputs(), inputs, strict=True)), None if key is None else words_of(key)
    tensors = {name: jnp.asarray(value) for name, value in given.items() if is_tensor(value)}
    for name, tensor in tensors.items():
        if tensor.dtype != given[name].dtype:
            raise SpecError(
                f"{name}: JAX would narrow this {given[name].dtype} tensor; cast it, or turn on jax_enable_x64"
            )
    spec = _checked(op, given, options, () if words is None else words.shape[:-1])

    literals = {name: None if name in tensors else value for name, value in given.items()}
    offset = key.offset % OFFSETS_PER_CALL if key else 0
    options["check"] = False
    identity = op, repr(freeze([*literals.values(), *options.items()])), offset
    callback = _Callback(identity, kind, literals, options, offset)
    if spec.makes_seeds:
        shapes = [jax.ShapeDtypeStruct((*spec.outputs()[0].shape, 2), "uint32")]
        (seeds,) = buffer_callback(callback, shapes, vmap_method="sequential")({}, words)
        return Words(jnp.concatenate([seeds, jnp.zeros_like(seeds)], -1))
    shapes = [jax.ShapeDtypeStruct(output.shape, output.dtype.numpy) for output in spec.outputs()]
    run = buffer_callback(callback, shapes, vmap_method="sequential")
    if spec.differentiable:
        results = _with_gradients(run, spec, callback)(tensors, words)
    else:
        results = run(jax.lax.stop_gradient(tensors), words)
    return results[0] if len(results) == 1 else tuple(results)


def _summed_to(terms: Any, shape: tuple[int, ...]) -> Any:
    terms = terms.sum(tuple(range(terms.ndim - len(shape))))
    return terms.sum([axis for axis, size in enumerate(shape) if size == 1], keepdims=True)


def _with_gradients(run: Any, spec: OpSpec, callback: _Callback) -> Any:
    def forward(primals: dict[str, Any], words: Any) -> Any:
        wanted = [
            name for name, primal in primals.items() if primal.perturbed and getattr(spec, name).dtype.kind == "float"
        ]
        for name in wanted:
            spec.require_gradient(name)
        require_replay(spec, wanted, callback.options.get("backend"))
        tensors, words = {name: primal.value for name, primal in primals.items()}, words and words.value
        results, needed = differentiable(tensors, words), needed_names(Gradient(name, spec, False) for name in wanted)
        known = {name: value for name, value in {**tensors, "output": results[0]}.items() if name in needed}
        return results, (known, words, dict.fromkeys(wanted))

    def backward(saved: Any, grads: Sequence[Any]) -> Any:
        known, words, wanted = saved
        gradients = {name: None for name, operand in spec.operands().items() if not operand.literal}
        key = None if words is None else Key._at(Words(jnp.asarray(words)), callback.offset)
        known = {**callback.literals, **known, "grad": grads[0]}
        for name in () if isinstance(grads[0], jax.custom_derivatives.SymbolicZero) else wanted:
            operand, terms = getattr(spec, name), Gradient(name, spec, False).terms(known, key, invoke)
            gradients[name] = _summed_to(terms, operand.shape).astype(operand.dtype.numpy)
        return gradients, None

    differentiable = jax.custom_vjp(lambda tensors, words: run(tensors, words))
    differentiable.defvjp(forward, backward, symbolic_zeros=True)
    return differentiable
