"""The host's side of `expression` and `reduction`, on any backend."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opreg.context import Call, Context, Kernel
from opreg.errors import DomainError, SpecError
from opreg.expressions.specs import MAX_OPERANDS, Formula, Reduction, partial_counts
from opreg.plugins.shared.formulas.element import may_not_fit
from opreg.plugins.shared.formulas.passes import OPERANDS, Launch, Pass, Source, plan_pass
from opreg.plugins.shared.walk import NO_FAULT, broadcast_strides
from opreg.tensor import Layout, Shape, Tensor, row_major

Launcher = Callable[[Call, Pass, bool], Launch]
"""The last argument says whether faults are wanted."""
Operands = tuple[Any, ...]
_NO_OTHERS = (None,) * (MAX_OPERANDS - 1)


def formula_kernel(call: Call, launcher: Launcher) -> Kernel:
    out = call.outputs[0]
    if not out.size:
        return lambda ctx, *operands: None
    if broadcast_strides(out, len(out.shape), False) != _dense_strides(out):
        raise SpecError(f"out: expected a contiguous tensor, got strides {out.strides}")
    if not isinstance(call.args, Reduction):
        return _map_kernel(call, launcher)
    shape = call.args.broadcast_shape() or (1,)
    reduce = _reducer(call, launcher, call.args.parsed(), _sources(call, len(shape)), shape)
    return lambda ctx, *operands: reduce(ctx, operands[-1], operands[:-1])


def _dense_strides(layout: Layout) -> Shape:
    return broadcast_strides(Layout.contiguous(layout.dtype, layout.shape, layout.device), len(layout.shape), False)


def _sources(call: Call, rank: int) -> dict[int, Source]:
    operands = [getattr(call.args, name) for name in call.spec.inputs()]
    return {
        slot: Source(operand.dtype, broadcast_strides(layout, rank, leading=False) if layout else None)
        for slot, operand, layout in zip(OPERANDS, operands, call.inputs, strict=True)
        if operand is not None
    }


def _map_kernel(call: Call, launcher: Launcher) -> Kernel:
    out, formula = call.outputs[0], call.args.parsed()
    check = call.check and may_not_fit(out.dtype, formula.kind)
    launch = launcher(call, plan_pass(formula, _sources(call, len(out.shape)), out.dtype, out.shape), check)

    def kernel(ctx: Context, *operands: Any) -> None:
        fault = launch(ctx, operands[-1:] + operands[:-1])
        if fault != NO_FAULT and check:
            position = tuple(int(i) for i in np.unravel_index(fault, out.shape))
            remedy = "use a wider dtype, or round() the value"
            raise DomainError(f"{out.dtype} cannot hold the value at position {position} exactly; {remedy}", position)

    return kernel


def _reducer(
    call: Call, launcher: Launcher, formula: Formula, sources: dict[int, Source], shape: Shape
) -> Callable[[Context, Tensor, Operands], Any]:
    """One level of a reduction, in the order that `partial_counts` describes, and through it all later ones."""
    dtype, axis = call.outputs[0].dtype, call.args.axis % len(shape)

    def level(width: int, terms: range) -> tuple[Shape, Launch]:
        stepping = {slot: s._replace(step=s.strides[axis] * width) if s.strides else s for slot, s in sources.items()}
        result = (*shape[:axis], width, *shape[axis + 1 :])
        return result, launcher(call, plan_pass(formula, stepping, dtype, result, call.args.combine, terms), False)

    length = shape[axis]
    if not (counts := partial_counts(length)):
        _, only = level(1, range(length))
        return lambda ctx, out, operands: only(ctx, (out, *operands))
    rounds, extra = divmod(length, counts[0])
    partial_shape, first = level(counts[0], range(rounds))
    _, last = level(1, range(length - extra, length))
    partials = {OPERANDS[0]: Source(dtype, row_major(partial_shape, dtype.itemsize))}
    join = _reducer(call, launcher, Formula((0,), (), dtype), partials, partial_shape)
    allocate = call.allocator(Layout.contiguous(dtype, partial_shape, call.device))

    def reduce(ctx: Context, out: Tensor, operands: Operands) -> None:
        partial = ctx.hold(allocate())
        first(ctx, (partial, *operands))
        join(ctx, out, (partial, *_NO_OTHERS))
        if extra:
            last(ctx, (out, *operands))

    return reduce
