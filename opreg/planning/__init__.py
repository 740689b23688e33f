"""Making a plan: from what is decided about a call to the steps that each such call then takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opreg.arguments import Argument
from opreg.errors import SpecError
from opreg.frameworks.base import Framework
from opreg.frameworks.literals import LITERALS
from opreg.hooks import Backend
from opreg.plan import Plan, StreamOrder, View
from opreg.planning.decision import Decision, decide, narrowed, require_key, require_leading, require_replay
from opreg.planning.kernels import build_kernel
from opreg.tensor import CPU, Device, Layout, Tensor
from opreg.wording import brief

__all__ = ["Decided", "Inquiry", "make_plan", "narrowed", "require_key", "require_leading", "require_replay"]


class Inquiry:
    """As `backend=`, it matches no cached plan, and so the call goes its usual way as far as `Decided`."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend


class Decided(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


def make_plan(op: str, values: Sequence[Any], options: Mapping[str, Any], rng: object, preferred: str | None) -> Plan:
    if isinstance(inquiry := options.get("backend"), Inquiry):
        raise Decided(decide(op, values, {**options, "backend": inquiry.backend}, rng, preferred))
    decision = decide(op, values, options, rng, preferred)
    call, framework, out, arguments = decision.call, decision.framework, decision.out, decision.arguments
    return Plan(
        call=call,
        check_numbers=decision.number_check(),
        views=[
            (index, _view(argument, layout, framework))
            for index, (argument, layout) in enumerate(arguments)
            if layout is not None
        ],
        view_out=_view(out, call.outputs[0], framework) if out else None,
        allocators=[] if out else [framework.allocator(layout) for layout in call.outputs],
        publishers=[] if out else [framework.publisher(decision.example, layout) for layout in call.outputs],
        order=_stream_order(call.device, framework, [each for each, _ in arguments], decision.selection.backend),
        kernel=build_kernel(call, decision.selection.entry),
        wanted=decision.wanted,
    )


def _view(argument: Argument, layout: Layout, result_framework: Framework) -> View:
    """What turns this argument's value, on each call, into a Tensor."""
    name, device = argument.name, layout.device
    if argument.literal:

        def view_literal(value: Any) -> Tensor:
            try:
                values = np.asarray(value, layout.dtype.numpy, order="C")
            except OverflowError:
                raise SpecError(f"{name}: {brief(value)} does not fit in int64") from None
            owner, address = (
                (values, LITERALS.address(values)) if device == CPU else result_framework.upload(values, device)
            )
            return Tensor(address, layout, owner)

        return view_literal

    assert argument.framework is not None
    address_of, materialize = argument.framework.address, argument.framework.materializer(argument.example)
    misaligned = 0 if device == CPU else layout.dtype.itemsize - 1

    def view(value: Any) -> Tensor:
        try:
            address = address_of(value)
        except RuntimeError as error:
            raise SpecError(f"{name}: has no memory of its own ({error}); pass a plain tensor") from None
        if (not address or address & misaligned) and layout.size:
            problem = f"is misaligned on {device}; copy it first" if address else "has no memory; pass a plain tensor"
            raise SpecError(f"{name}: {problem}")
        return Tensor(address, layout, value)

    return view if materialize is None else lambda value: view(materialize(value))


def _stream_order(
    device: Device, framework: Framework, arguments: Sequence[Argument], backend: Backend
) -> StreamOrder | None:
    if device.type != "cuda":
        return None
    others = {a.framework for a in arguments if a.framework and not a.literal} - {framework}
    must_wait = not all(each.stream_ordered for each in (framework, *others))
    return StreamOrder(device, framework, tuple(others), must_wait, backend.synchronize, backend.is_capturing)
