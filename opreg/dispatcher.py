"""The one path that every call takes: find the plan for its metadata, and run it."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from opreg.arguments import Lazy, admit, freeze, resolve_device
from opreg.errors import KernelNotFound, SpecError, Traced
from opreg.frameworks import framework_of, signature_by_type
from opreg.frameworks.base import Framework
from opreg.generator import Generator, default_generator
from opreg.key import Key, Words
from opreg.loading import loaded_registry
from opreg.plan import Capturing, Plan
from opreg.planning import make_plan
from opreg.registry import registry
from opreg.sparse.calls import invoke_structured, is_structured
from opreg.wording import brief

MAX_PLANS = 4096
_preferred: contextvars.ContextVar[str | None] = contextvars.ContextVar("opreg_backend", default=None)
_DEFAULT_GENERATOR = default_generator()
_PLACEMENT_OPTIONS = frozenset({"out", "like", "device"})


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Prefer this backend's kernels, where it has one, in the current thread or task."""
    token = _preferred.set(loaded_registry().backend(name).name)
    try:
        yield
    finally:
        _preferred.reset(token)


def dispatch(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call an op by name. `dispatch("gamma", 2.0, size=8)` is `gamma(2.0, size=8)`."""
    if (compiler := sys.modules.get("torch.compiler")) and getattr(compiler, "is_dynamo_compiling", bool)():
        from opreg.training.torch_compile import traced_parameters

        positional, pairs = traced_parameters(op)
        inputs = dict(pairs)
    else:
        positional, inputs = parameters(op)
    if len(args) == len(inputs) and positional is None and (not kwargs or inputs.keys().isdisjoint(kwargs.keys())):
        return invoke(op, args, kwargs)
    names = tuple(inputs) if positional is None else positional
    if len(args) > len(names):
        raise SpecError(f"{op}: takes {len(names)} positional arguments {names}, got {len(args)}; name the others")
    for name, value in zip(names, args, strict=False):
        if name in kwargs:
            raise SpecError(f"{op}: got {name} both by position and by name")
        kwargs[name] = value
    return invoke(op, [kwargs.pop(name, default) for name, default in inputs.items()], kwargs)


@functools.cache
def parameters(op: str) -> tuple[tuple[str, ...] | None, dict[str, float | None]]:
    spec = loaded_registry().spec(op)
    return spec.positional, {name: declared.default for name, declared in spec.inputs().items()}


def invoke(op: str, inputs: Sequence[Any], options: Any, plan_only: bool = False) -> Any:
    """Call an op with all of its tensor inputs, in the spec's order. It takes over the dict of other arguments.

    With `plan_only`, a call on dense tensors returns its plan and does not run.
    """
    if (compiler := sys.modules.get("torch.compiler")) and getattr(compiler, "is_dynamo_compiling", bool)():
        from opreg.training.torch_compile import traced_invoke

        return traced_invoke(op, inputs, options)
    try:
        rng = options.pop("rng", None)
        values, out = [*inputs], None
        signature: list[Any] = [op, _preferred.get(), type(rng)]
        try:
            for value in inputs:
                kind = type(value)
                signature.append(
                    kind if kind is float or kind is int or value is None else signature_by_type[kind](value)
                )
        except (KeyError, SpecError):
            if any(map(is_structured, inputs)):
                return invoke_structured(invoke, op, inputs, options if rng is None else {**options, "rng": rng})
            # Lists, other numbers, other producers, a type's first call, and errors, which need the argument's name.
            admitted = [admit(name, value) for name, value in zip(parameters(op)[1], inputs, strict=True)]
            values, signature[3:] = [each[0] for each in admitted], [each[2] for each in admitted]
        if rng is not None and type(rng) is not Generator:
            rng = _admit_rng(rng, values, signature)
        if options and _PLACEMENT_OPTIONS.isdisjoint(options):
            signature += options.items()
        elif options:
            out = _admit_placement(options, signature)
        try:
            plan = registry.plans[tuple(signature)]
        except (KeyError, TypeError):
            plan = None
        if plan is None:
            plan = _find_plan(op, inputs, options, rng, signature)
        return plan if plan_only else plan.run(values, _DEFAULT_GENERATOR if rng is None else rng, out)
    except Traced:
        return _invoke_in_jax(op, inputs, {**options, "rng": rng})
    except Lazy:
        pass
    except Capturing:
        return invoke(op, inputs, {**options, "rng": rng, "check": False})
    except (SpecError, KernelNotFound) as error:
        _name_the_op(op, error)
        raise
    return _invoke_lazily(op, inputs, options, rng)


def _name_the_op(op: str, error: Exception) -> None:
    # A call with a sparse array has named the op already, or its variant.
    if not str(error).startswith((f"{op}: ", f"{op}_")):
        error.args = (f"{op}: {error}",)


def _invoke_in_jax(op: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    from opreg.training.jax_tracing import traced_invoke

    try:
        return traced_invoke(op, inputs, options)
    except SpecError as error:
        _name_the_op(op, error)
        raise error from None


def _invoke_lazily(op: str, inputs: Sequence[Any], options: dict[str, Any], rng: object) -> Any:
    from opreg.lazy.calls import lazy_invoke

    try:
        return lazy_invoke(op, inputs, options, rng, _preferred.get())
    except (SpecError, KernelNotFound) as error:
        _name_the_op(op, error)
        raise


def _is_jax_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def _admit_rng(rng: Any, values: list[Any], signature: list[Any]) -> Generator | Key:
    if isinstance(rng, Generator):
        return rng
    if type(rng) is int and 0 <= rng < 2**64:
        return Key._at(rng, 0)
    if isinstance(rng.seed, Words) if isinstance(rng, Key) else _is_jax_array(rng):
        raise Traced
    if not isinstance(rng, Key):
        if not hasattr(rng, "__index__") or hasattr(rng, "__dlpack__"):
            raise SpecError(
                f"rng: expected an opreg.Generator, an opreg.Key, an integer seed or None, got {brief(rng)}"
            )
        return Key(rng)
    if not rng.is_plain:
        for part in rng.seed, rng.calls:
            value, _, kind = admit("rng", part)
            values.append(value)
            signature.append(kind)
    return rng


def _admit_placement(options: dict[str, Any], signature: list[Any]) -> tuple[Any, Any, Framework] | None:
    """Key the plan on the options, with metadata in place of tensors. Returns `out` as `Plan.run` takes it."""
    out, attributes = None, []
    for name, value in options.items():
        if name not in _PLACEMENT_OPTIONS:
            attributes.append((name, value))
        elif value is None:
            continue
        elif name == "like" and type(value) in signature_by_type:
            signature += name, framework_of(value).whereabouts(value)  # type: ignore[union-attr]
        elif name == "device":
            signature += name, *resolve_device(value)
        else:
            admitted, framework, kind = admit(name, value)
            signature += name, kind
            if name == "out":
                if framework is None or (reason := framework.why_unwritable(value)):
                    raise SpecError(f"out: {reason if framework else 'is not a tensor'}; pass a writable tensor")
                out = value, admitted, framework
    signature += attributes
    return out


def _find_plan(op: str, inputs: Sequence[Any], options: dict[str, Any], rng: object, signature: list[Any]) -> Plan:
    """The slow way: for a first call, and for attributes, such as lists and slices, that cannot be hashed."""
    plans = loaded_registry().plans
    attributes = [item for item in options.items() if item[0] not in _PLACEMENT_OPTIONS]
    try:
        key = (*signature[: len(signature) - len(attributes)], *map(freeze, attributes))
    except (TypeError, RecursionError):
        key = None
    plan: Plan | None = plans.get(key)
    if plan is None:
        plan = make_plan(op, inputs, options, rng, _preferred.get())
        if plan.wanted:
            from opreg.training.torch_autograd import recording

            plan.run = recording(plan.run, plan.call.args, plan.wanted, plan.call.check)
        if len(plans) >= MAX_PLANS:
            plans.clear()
        if key is not None:
            plans[key] = plan
    return plan
