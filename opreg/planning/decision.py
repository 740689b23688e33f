"""All that is settled about a call from metadata alone: validate, infer, place and choose a kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opreg.arguments import Argument, resolve_device
from opreg.arithmetic.primitives import u64
from opreg.context import Call
from opreg.dtypes import INTEGERS
from opreg.errors import SpecError
from opreg.frameworks.base import Framework
from opreg.frameworks.foreign import default_framework
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.placement import Placement, place
from opreg.registry.tables import Selection
from opreg.spec import CALL_OPTIONS, OpSpec, Output
from opreg.streams import first_subsequence
from opreg.tensor import CPU, Device, Layout, Shape, Tensor
from opreg.wording import brief


class Decision(NamedTuple):
    call: Call
    selection: Selection
    framework: Framework
    example: Any
    """The argument that chose the framework."""
    arguments: list[tuple[Argument, Layout | None]]
    """The inputs, then a tensor Key's seed and calls, each with the layout that it has on the call's device."""
    out: Argument | None
    wanted: list[str]
    """The inputs that need gradients."""

    def number_check(self) -> Callable[[list[Any]], None] | None:
        inputs = self.arguments[: len(self.call.inputs)]
        spec: OpSpec = self.call.args
        return spec.number_check(frozenset(argument.name for argument, layout in inputs if layout is None))


def decide(op: str, values: Sequence[Any], options: Mapping[str, Any], rng: object, preferred: str | None) -> Decision:
    registry = loaded_registry()
    spec_type = registry.spec(op)
    inputs = [Argument.describe(name, value) for name, value in zip(spec_type.inputs(), values, strict=True)]
    out, like = (None if options.get(n) is None else Argument.describe(n, options[n]) for n in ("out", "like"))
    keys = _key_arguments(spec_type, rng, options)
    requested = None if options.get("device") is None else resolve_device(options["device"])
    placement = place([out, *inputs] if out else inputs, keys, like, requested)
    device = placement.device
    registry.backends_for(device.type)
    spec = _validate(spec_type, inputs, options, out, keys, placement)
    wanted = _wanted_gradients(spec, inputs, out, placement)
    selection = registry.select(op, spec.key_dtype(), device, _option(options, "backend", str, None), preferred)
    _require_abilities(selection, spec, keys)
    require_replay(spec, wanted, selection.backend.name)

    framework = placement.framework or default_framework(device)
    by_value = [declared.by_value for declared in spec_type.inputs().values()] + [True] * len(keys)
    layouts = [
        None if a.example is None or (a.framework is None and plain) else _layout_on(device, a)
        for a, plain in zip([*inputs, *keys], by_value, strict=True)
    ]
    outputs = (_layout_on(device, out),) if out else tuple(Layout.contiguous(*o, device) for o in spec.outputs())
    key_layouts = (layouts[-2], layouts[-1]) if keys else (None, None)
    check = _option(options, "check", bool, True)
    stream = u64(first_subsequence(getattr(spec, "stream", None) or op)) if spec.random else 0
    call = Call(spec, device, tuple(layouts[: len(inputs)]), outputs, key_layouts, check, _scratch(framework), stream)
    arguments = list(zip([*inputs, *keys], layouts, strict=True))
    return Decision(call, selection, framework, placement.example, arguments, out, wanted)


def _require_abilities(selection: Selection, spec: OpSpec, keys: Sequence[Argument]) -> None:
    backend, entry, _ = selection
    if keys and not entry.tensor_keys:
        raise SpecError(f"rng: the {backend.name} kernel takes a Key of plain numbers only, not of tensors")
    if spec.random and getattr(spec, "region", None) is not None and not entry.regions:
        raise SpecError(f"region: the {backend.name} kernel computes whole draws only; use another backend")


def replayed_inputs(spec: type[OpSpec]) -> set[str]:
    """Those whose gradient op draws the forward call's numbers again."""
    return {name for name, op in spec.gradients.items() if op and loaded_registry().spec(op).random}


def require_replay(spec: OpSpec, wanted: Sequence[str], backend: str | None) -> None:
    if not wanted or backend is None or loaded_registry().backend(backend).same_draws:
        return
    if names := [name for name in wanted if name in replayed_inputs(type(spec))]:
        raise SpecError(
            f"{names[0]}: needs a gradient, but the backward pass could not repeat the {backend} backend's own "
            "numbers; detach it, or use another backend"
        )


def _option(options: Mapping[str, Any], name: str, kind: type, default: Any) -> Any:
    value = options.get(name, default)
    if value is not default and not isinstance(value, kind) and not (kind is bool and type(value) is int):
        raise SpecError(f"{name}: expected a {kind.__name__}, got {brief(value)}")
    return value


def require_key(spec: type[OpSpec], rng: object) -> None:
    if rng is not None and not spec.random:
        raise SpecError("rng: this op draws no random numbers; leave rng= out")
    if spec.replays and not isinstance(rng, Key):
        raise SpecError("rng: pass the Key or the seed of the forward call; Generator.key() gives one for both to use")


def _key_arguments(spec: type[OpSpec], rng: object, options: Mapping[str, Any]) -> list[Argument]:
    require_key(spec, rng)
    if rng is None and options.get("region") is not None:
        raise SpecError("region: the parts of one draw must share a key; pass rng= a Key, a seed or a Generator")
    if not isinstance(rng, Key) or rng.is_plain:
        return []
    keys = [Argument.describe("the Key's seed", rng.seed), Argument.describe("the Key's calls", rng.calls)]
    for key in keys:
        if key.layout.dtype not in INTEGERS:
            raise SpecError(f"rng: {key.name} must hold integers, got {key.layout.dtype}")
    return keys


def narrowed(spec: OpSpec) -> OpSpec:
    """For JAX with no 64-bit types."""
    spec = spec.narrow()
    for output in spec.outputs():
        if output.dtype.digits > 32:
            raise SpecError(
                f"JAX would narrow the {output.dtype} result; turn on jax_enable_x64, or pass a 32-bit dtype="
            )
    return spec


def require_leading(name: str, key_shape: Shape, shape: Shape) -> None:
    if key_shape != shape[: len(key_shape)]:
        raise SpecError(
            f"rng: {name} has shape {key_shape}, which must match the leading axes of the result's shape {shape}"
        )


def _validate(
    spec_type: type[OpSpec],
    inputs: Sequence[Argument],
    options: Mapping[str, Any],
    out: Argument | None,
    keys: Sequence[Argument],
    placement: Placement,
) -> OpSpec:
    attributes = {name: value for name, value in options.items() if name not in CALL_OPTIONS}
    spec = spec_type.parse({**{a.name: a.operand for a in inputs if a.example is not None}, **attributes})
    given = Output(out.layout.dtype, out.layout.shape) if out else None
    key_shapes: list[Shape] = [key.layout.shape for key in keys]
    spec = spec.adapt(given, max(key_shapes, key=len, default=()))
    if placement.framework is not None and not placement.framework.has_64_bits():
        spec = narrowed(spec)
    outputs = spec.outputs()
    for key in keys:
        require_leading(key.name, key.layout.shape, outputs[0].shape)
    if out and outputs != (given,):
        expected = " and ".join(f"{o.dtype} {o.shape}" for o in outputs)
        raise SpecError(f"out: expected {expected}, got {out.layout.dtype} {out.layout.shape}")
    if out and out.layout.may_overlap_itself():
        raise SpecError(
            f"out: its elements overlap, with strides {out.layout.strides}; pass a tensor that is not broadcast"
        )
    return spec


def _wanted_gradients(
    spec: OpSpec, inputs: Sequence[Argument], out: Argument | None, placement: Placement
) -> list[str]:
    wanted = [a for a in inputs if spec.differentiable and a.framework and a.framework.needs_gradient(a.example)]
    for argument in wanted:
        spec.require_gradient(argument.name)
        if out or argument.framework is not placement.framework:
            problem = "out= cannot carry; leave that out" if out else "the result cannot carry; pass torch tensors only"
            raise SpecError(f"{argument.name}: needs a gradient, which {problem}")
    return [argument.name for argument in wanted]


def _layout_on(device: Device, argument: Argument) -> Layout:
    layout = argument.layout
    if argument.literal:
        return Layout.contiguous(layout.dtype, layout.shape, device)
    if device != CPU and any(stride % layout.dtype.itemsize for stride in layout.strides):
        raise SpecError(f"{argument.name}: strides {layout.strides} misalign its elements on {device}; copy it first")
    return layout


def _scratch(framework: Framework) -> Callable[[Layout], Callable[[], Tensor]]:
    def allocator(layout: Layout) -> Callable[[], Tensor]:
        new_array = framework.allocator(layout)

        def allocate() -> Tensor:
            array, address = new_array()
            return Tensor(address, layout, array)

        return allocate

    return allocator
