"""The host's side of the softmaxes and the choices: which launches a call takes, and what a fault means."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opreg.choices import Choice
from opreg.context import Call, Context, Kernel
from opreg.dtypes import UINT8
from opreg.errors import DomainError
from opreg.plugins.shared.rows.chooser import Chooser
from opreg.plugins.shared.rows.drawing import drawing_job
from opreg.plugins.shared.rows.filtering import filtering_job
from opreg.plugins.shared.rows.machine import Job, Launch, Machine
from opreg.plugins.shared.rows.race import race_job
from opreg.plugins.shared.rows.scores import SEGMENT
from opreg.plugins.shared.rows.sweeping import SUMMARY_BYTES, Sweeping, merging
from opreg.plugins.shared.rows.walk import ROW, SCRATCH, RowWalk, plan_rows, setting_names
from opreg.plugins.shared.sampling import to_host
from opreg.plugins.shared.walk import NO_FAULT
from opreg.rows import RowOp
from opreg.softmaxes import SoftmaxLike
from opreg.tensor import Layout, Tensor


def softmax_kernel(call: Call, machine: Machine) -> Kernel:
    spec: SoftmaxLike = call.args
    if not call.outputs[0].size:
        return nothing
    walk = plan_rows(call, call.outputs[0])
    sweeping = Sweeping(spec.law(), walk.access, len(spec.rows()), declared_settings(spec))
    check = call.check and any(layout for name, layout in _layouts(call).items() if name in spec.settings())
    piece = machine.piece_length(sweeping, walk)
    if walk.width <= piece:
        return row_kernel(call, machine.launch_sweeps(sweeping.launches(in_pieces=False)[0], walk, piece, check))
    pieces = -(-walk.width // piece)
    row_bytes = SUMMARY_BYTES * (1 + pieces)
    walk = replace(walk, strides={**walk.strides, SCRATCH: tuple(row_bytes * step for step in walk.strides[ROW])})
    *finding, writing = sweeping.launches(in_pieces=True)
    early, last = [], machine.launch_sweeps(writing, walk, piece, check)
    for each in finding:
        merge = Job(
            merging,
            (each, walk.rank),
            walk,
            (pieces,),
            0,
            1 if pieces <= 16 else pieces + 16,
            4 * pieces,
            one_crew=True,
        )
        early += [machine.launch_sweeps(each, walk, piece, False), machine.launch_job(merge, False)]
    allocate = call.allocator(Layout.contiguous(UINT8, (row_bytes * walk.items,), call.device))

    def launch_all(ctx: Context, operands: Sequence[Any], unused: Any) -> int:
        scratch = ctx.hold(allocate())
        for launch in early:
            launch(ctx, operands, scratch)
        return last(ctx, operands, scratch)

    return row_kernel(call, launch_all)


def choice_kernel(call: Call, machine: Machine) -> Kernel:
    spec: Choice = call.args
    out = call.outputs[0]
    if not out.size:
        return nothing
    walk = plan_rows(call, out if spec.draw_shape else out.with_last_axis())

    def chooser(walk: RowWalk) -> Chooser:
        return Chooser(spec.weighting(), walk.access, walk.rank, walk.width <= SEGMENT)

    if spec.filters:
        job = filtering_job(chooser(walk), walk, spec.filters, declared_settings(spec))
    else:
        job = race_job(chooser(walk), walk, spec.draws) if spec.distinct else drawing_job(chooser, walk, spec.draws)
    return row_kernel(call, machine.launch_job(job, call.check))


def nothing(ctx: Context, *operands: Any) -> None:
    pass


def _layouts(call: Call) -> dict[str, Layout | None]:
    return dict(zip(call.spec.inputs(), call.inputs, strict=True))


def declared_settings(spec: RowOp) -> tuple[Any, ...]:
    return tuple(spec.inputs()[name] for name in setting_names(spec))


def _arranger(spec: RowOp) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
    """From a kernel's operands to those of its slots; None where they are the same."""
    names, given = list(spec.inputs()), spec.operands()
    wanted = [*spec.rows(), *setting_names(spec)]
    if wanted == names == list(given):
        return None
    sources = [(names.index(name) if name in given else None, spec.inputs()[name].default) for name in wanted]
    return lambda operands: [*[default if at is None else operands[at] for at, default in sources], operands[-1]]


def row_kernel(call: Call, launch: Launch) -> Kernel:
    arrange, check = _arranger(call.args), call.check

    def kernel(ctx: Context, *operands: Any) -> None:
        fault = launch(ctx, operands if arrange is None else arrange(operands), 0)
        if fault != NO_FAULT and check:
            raise _domain_error(call.args, operands, fault)

    return kernel


def _domain_error(spec: RowOp, operands: Sequence[Any], index: int) -> DomainError:
    position = tuple(int(i) for i in np.unravel_index(index, spec.batch().shape))
    given = dict(zip(spec.inputs(), operands, strict=False))
    settings = {name: given[name] for name in spec.settings()}
    settings = {name: to_host(v, position).item() if isinstance(v, Tensor) else v for name, v in settings.items()}
    problem = spec.complaint([settings.get(name) for name in given])
    if problem is None:
        row = to_host(given[next(iter(spec.rows()))], (*position, slice(None)))
        problem = spec.row_complaint(row.astype(np.float64).reshape(-1))
    return DomainError(f"{problem} in row {position}" if position else str(problem), position)
