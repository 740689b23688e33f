"""The host's side of the softmaxes and the choices: which launches a call takes, and what a fault means."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opreg.choices import Choice
from opreg.context import Call, Context, Kernel
from opreg.dtypes import UINT8
from opreg.errors import DomainError
from opreg.plugins.shared.rows.choosing import Chooser, Draws, filtered, with_replacement
from opreg.plugins.shared.rows.machine import Job, Launch, Machine
from opreg.plugins.shared.rows.race import without_replacement
from opreg.plugins.shared.rows.scores import SEGMENT
from opreg.plugins.shared.rows.selection import Room
from opreg.plugins.shared.rows.sweeping import SUMMARY_BYTES, Sweeping
from opreg.plugins.shared.rows.walk import FIRST, OUT, POSITION, ROW, SCRATCH, RowWalk, plan_rows, setting_names
from opreg.plugins.shared.rows.weights import GROUP_BITS, table_bytes
from opreg.plugins.shared.sampling import to_host
from opreg.plugins.shared.walk import CALLS, NO_FAULT, SEED
from opreg.rows import RowOp
from opreg.softmaxes import SoftmaxLike
from opreg.tensor import Layout, Tensor

# Costs, in units of weighing one class.
DRAW_COST, RACE_COST = 12, 5
FEWEST_DRAWS_PER_ITEM = 1 << 14
# A table of every class is as large as two float32 rows. Up to this size that is worth its quicker draws.
SMALL_TABLE = 1 << 15


def softmax_kernel(call: Call, machine: Machine) -> Kernel:
    spec: SoftmaxLike = call.args
    if not call.outputs[0].size:
        return _nothing
    walk = plan_rows(call, call.outputs[0])
    sweeping = Sweeping(spec.law(), walk.access, len(spec.rows()), _declared_settings(spec))
    check = call.check and any(layout for name, layout in _layouts(call).items() if name in spec.settings())
    piece = machine.piece_length(sweeping, walk)
    row_bytes = SUMMARY_BYTES * -(-walk.width // piece) if walk.width > piece else 0
    walk = replace(walk, strides={**walk.strides, SCRATCH: tuple(row_bytes * s for s in walk.strides[ROW])})
    *early, last = (
        machine.launch_sweeps(each, walk, piece, check and each.writes) for each in sweeping.launches(row_bytes > 0)
    )
    if not early:
        return _kernel(call, last)
    summaries = Layout.contiguous(UINT8, (row_bytes * walk.items,), call.device)

    def launch_all(ctx: Context, operands: Sequence[Any], unused: Any) -> int:
        scratch = ctx.hold(allocate())
        for launch in early:
            launch(ctx, operands, scratch)
        return last(ctx, operands, scratch)

    allocate = call.allocator(summaries)
    return _kernel(call, launch_all)


def choice_kernel(call: Call, machine: Machine) -> Kernel:
    spec: Choice = call.args
    out = call.outputs[0]
    if not out.size:
        return _nothing
    if not spec.draw_shape:
        out = replace(out, shape=(*out.shape, 1), strides=(*out.strides, 0))
    job = _filtered if spec.filters else _without_replacement if spec.distinct else _with_replacement
    return _kernel(call, machine.launch_job(job(spec, plan_rows(call, out)), call.check))


def _chooser(spec: Choice, walk: RowWalk) -> Chooser:
    return Chooser(spec.weighting(), walk.access, walk.rank, walk.width <= SEGMENT)


def _segments(walk: RowWalk) -> int:
    return -(-walk.width // SEGMENT)


def _breadth(walk: RowWalk) -> int:
    return -(-walk.width // 16)


def _filtered(spec: Choice, walk: RowWalk) -> Job:
    room = Room.plan(table_bytes(_segments(walk)), walk.width)
    variant = _chooser(spec, walk), spec.filters, _declared_settings(spec)
    return Job(filtered, variant, walk, room, room.end, _breadth(walk), 2 * walk.width + 8 * DRAW_COST)


def _without_replacement(spec: Choice, walk: RowWalk) -> Job:
    room = Room.plan(8 * _segments(walk), walk.width)
    winners = room.end + 16 * -(-walk.width // 4)
    extras, workspace = (*room, spec.draws, room.end, winners), winners + 16 * spec.draws
    work = RACE_COST * (walk.width + 2 * spec.draws * spec.draws.bit_length()) + 8 * DRAW_COST
    breadth = max(_breadth(walk), spec.draws // 4)
    return Job(without_replacement, (_chooser(spec, walk),), walk, extras, workspace, breadth, work)


def _with_replacement(spec: Choice, walk: RowWalk) -> Job:
    # Where the batch only repeats a row, its weights are found once.
    ways = [(spec.draws, walk.steps[OUT], 1, -1)] + [
        (size, walk.stride(OUT, axis), walk.stride(POSITION, axis) * spec.draws, axis)
        for axis, size in enumerate(walk.shape)
        if not any(walk.stride(slot, axis) for slot in (SEED, CALLS, FIRST))
    ]
    samples = ways[:1] if spec.draws > 1 else []
    copies = sorted(ways[1:], reverse=True)[: 2 - len(samples)]
    inner, outer = [*sorted(samples + copies, reverse=True), (1, 0, 0, -1), (1, 0, 0, -1)][:2]
    piece = min(inner[0], max(-(-max(2 * walk.width, FEWEST_DRAWS_PER_ITEM) // outer[0]), 256))
    walk = walk.in_order([axis for axis in range(walk.rank) if axis not in (inner[3], outer[3])])
    walk = walk.in_parts(-(-inner[0] // piece))

    draws, table = piece * outer[0], table_bytes(_segments(walk))
    group_bits = 0 if walk.width <= max(SMALL_TABLE, draws) else GROUP_BITS
    entries, breadth = -(-walk.width >> group_bits), max(_breadth(walk), piece // 8)
    # Without a table, a draw weighs its segment again.
    if draws == 1 or draws * SEGMENT <= 2 * walk.width:
        variant, entries, work = (
            (_chooser(spec, walk), None),
            0,
            walk.width + draws * (DRAW_COST + min(walk.width, SEGMENT)),
        )
    else:
        variant, work = (_chooser(spec, walk), group_bits), 3 * walk.width + draws * DRAW_COST
    extras = Draws(spec.draws, *inner[:3], *outer[:3], piece, table)
    return Job(with_replacement, variant, walk, extras, table + 8 * entries, breadth, work)


def _nothing(ctx: Context, *operands: Any) -> None:
    pass


def _layouts(call: Call) -> dict[str, Layout | None]:
    return dict(zip(call.spec.inputs(), call.inputs, strict=True))


def _declared_settings(spec: RowOp) -> tuple[Any, ...]:
    return tuple(spec.inputs()[name] for name in setting_names(spec))


def _arranger(spec: RowOp) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
    """From a kernel's operands to those of its slots; None where they are the same."""
    names, given = list(spec.inputs()), spec.operands()
    wanted = [*spec.rows(), *setting_names(spec)]
    if wanted == names == list(given):
        return None
    sources = [(names.index(name) if name in given else None, spec.inputs()[name].default) for name in wanted]
    return lambda operands: [*[default if at is None else operands[at] for at, default in sources], operands[-1]]


def _kernel(call: Call, launch: Launch) -> Kernel:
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
