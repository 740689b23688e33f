"""Saying what a call would do, without doing it."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from opreg.dispatcher import dispatch
from opreg.dtypes import DType
from opreg.errors import SpecError
from opreg.key import Key, Words
from opreg.loading import loaded_registry
from opreg.planning import Decided, Inquiry
from opreg.planning.decision import Decision
from opreg.planning.kernels import domain_guard
from opreg.planning.staging import Stage, plan_stages
from opreg.spec import Output
from opreg.tensor import CPU, Device, Layout


class Explanation(NamedTuple):
    """What `explain` found. It prints as a short report."""

    op: str
    """For a sparse array, the op for its layout."""
    backend: str
    dtype: DType
    kernel: str
    reason: str
    device: Device
    framework: str
    outputs: tuple[Output, ...]
    copies: tuple[str, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        results = " and ".join(f"{dtype} {shape}" for dtype, shape in self.outputs)
        lines = [
            ("kernel", f"({self.op}, {self.backend}, {self.dtype}): {self.kernel}"),
            ("why", self.reason),
            ("result", f"{results}, in {self.framework} on {self.device}"),
            *(("copy", copy) for copy in self.copies or ["none"]),
            *(("note", note) for note in self.notes),
        ]
        return "\n".join(f"{label:8}{text}" for label, text in lines)


def decision_for(op: str, /, *args: Any, **kwargs: Any) -> Decision:
    """It takes the call's own path up to the plan, so that the two cannot disagree."""
    _require_concrete(op, (*args, *kwargs.values()))
    try:
        dispatch(op, *args, **{**kwargs, "backend": Inquiry(kwargs.get("backend"))})
    except Decided as decided:
        return decided.decision
    raise SpecError(f"{op}: this call has no one kernel to explain")


def _require_concrete(op: str, values: tuple[Any, ...]) -> None:
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
    parts = [part for value in values for part in ((value.seed, value.calls) if isinstance(value, Key) else (value,))]
    if any(isinstance(part, (tracer, Words)) or hasattr(part, "__dask_graph__") for part in parts):
        raise SpecError(f"{op}: explain needs tensors that have memory; pass one in place of a traced or Dask array")


def explain(op: str, /, *args: Any, **kwargs: Any) -> Explanation:
    """Which kernel `dispatch` would run for these arguments, why, and what it would copy.

    Nothing is compiled, run or written, and no Generator advances. A call that would be refused raises its error.
    """
    decision = decision_for(op, *args, **kwargs)
    call, (backend, entry, reason) = decision.call, decision.selection
    if check_numbers := decision.number_check():
        try:
            check_numbers([argument.example for argument, _ in decision.arguments[: len(call.inputs)]])
        except SpecError as error:
            error.args = (f"{op}: {error}",)
            raise
    return Explanation(
        op=call.spec.name,
        backend=backend.name,
        dtype=call.args.key_dtype(),
        kernel=str(entry),
        reason=reason,
        device=call.device,
        framework=decision.framework.name,
        outputs=call.args.outputs(),
        copies=tuple(_copies(decision)),
        notes=tuple(_notes(decision)),
    )


def _size(layout: Layout) -> str:
    return f"{layout.dtype} {layout.shape}, {layout.size * layout.dtype.itemsize:,} bytes"


def _copies(decision: Decision) -> Iterator[str]:
    call = decision.call
    for argument, layout in decision.arguments:
        if layout is not None and argument.literal:
            place = "" if call.device == CPU else f" on {call.device}"
            yield f"{argument.name}: Python values become a tensor{place} ({_size(layout)})"
        elif layout is not None and argument.framework and argument.framework.materializer(argument.example):
            yield f"{argument.name}: its lazy negation is carried out ({_size(layout)})"
    for stage in plan_stages(call, decision.selection.entry).values():
        if stage.copy is not None and any(output.size for output in call.outputs):
            yield f"{stage.name}: {_why_staged(stage)} ({_size(stage.copy)})"
    if call.spec.layout != "dense" and not getattr(call.args, "distinct", True):
        yield "the sparse array: sorted and summed, only if its coordinates prove not to be in row-major order"


def _why_staged(stage: Stage) -> str:
    given, seen = stage.given, stage.seen
    if given is None:
        return "the kernel takes a tensor, not a number"
    verb = "writes" if stage.name == "out" else "takes"
    if given.dtype is not seen.dtype:
        return f"the kernel {verb} {seen.dtype}, not {given.dtype}"
    if given.size != seen.size:
        return f"the kernel takes it broadcast from {given.shape}"
    return f"the kernel {verb} contiguous memory, not strides {given.strides}"


def _notes(decision: Decision) -> Iterator[str]:
    call, (backend, entry, _) = decision.call, decision.selection
    if domain_guard(call, entry):
        yield "the default backend first checks the tensor parameters; check=False skips that"
    if call.spec.random and not backend.same_draws:
        yield "this backend's numbers for a key are not the CPU's"
    for name in decision.wanted:
        yield f"autograd would get the gradient of {name} from {call.spec.gradients[name] or 'that of the result'}"
    registry, dtype = loaded_registry(), call.args.key_dtype()
    for name, dtypes in registry.table(call.spec.name).items():
        if name != backend.name and dtype in dtypes and registry.backend(name).device_type == call.device.type:
            yield f"backend={name!r} also has a kernel for this call"
