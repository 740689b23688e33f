"""The host's side of permutation and shuffle."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opreg.arithmetic import feistel
from opreg.context import Call, Context, Kernel
from opreg.dtypes import INT32, INT64
from opreg.orders import Ordering, Reordering
from opreg.plugins.shared.rows.enciphering import LONGEST_TILE, workspace_bytes
from opreg.plugins.shared.rows.machine import Job, Launch, Machine
from opreg.plugins.shared.rows.permuting import by_rounds, by_swaps, gathering
from opreg.plugins.shared.rows.walk import FIRST, OUT, ROW, SECOND, RowWalk, walk_over
from opreg.plugins.shared.walk import Access, Mode, merge_axes
from opreg.tensor import Layout, Tensor

# Costs, in units of weighing one class.
SWAP_COST, ROUND_COST, SCATTERED_COST = 24, 2, 12
UNITS_PER_ITEM, TINY_ROW = 1024, 16
SMALL_SCRATCH = 1 << 22


def _permuter(call: Call, machine: Machine, out: Layout, n: int, start: int, inverse: bool) -> Launch:
    length = out.shape[-1]
    walk = walk_over(call, out.shape[:-1], {OUT: (out, -1)}, length, {})
    if n < feistel.SMALLEST:
        walk = walk.in_parts(1)
        job = Job(by_swaps, (walk.access, walk.rank, inverse), walk, (n, start), n, 1, SWAP_COST * n, True)
    else:
        tile = min(max(out.size // machine.crews // 32, 1) * 32, LONGEST_TILE, length)
        walk, grid = walk.in_parts(-(-length // tile)), feistel.grid_for(n)
        variant, extras = (walk.access, walk.rank, inverse, grid.rounds), (n, start, *grid[:2], tile)
        workspace, work = workspace_bytes(tile, machine.vectorised), ROUND_COST * grid.rounds * tile
        job = Job(by_rounds, variant, walk, extras, workspace, tile, work, True)
    return machine.launch_job(job, False)


def permutation_kernel(call: Call, machine: Machine) -> Kernel:
    spec: Ordering = call.args
    if not call.outputs[0].size:
        return lambda ctx, out: None
    launch = _permuter(call, machine, call.outputs[0], spec.n, spec.window()[0], inverse=False)

    def kernel(ctx: Context, *operands: Tensor) -> None:
        launch(ctx, operands, 0)

    return kernel


def _gather_walk(call: Call, source: Layout, indices: Layout, out: Layout, moved: int) -> tuple[RowWalk, bool]:
    """Over rows of the result's last axis that is longer than 1, and whether that is the moved one."""
    rank, keys = len(out.shape), len(indices.shape) - 1
    index_strides = (*indices.strides[:keys], *[0] * (moved - keys), indices.strides[-1], *[0] * (rank - moved - 1))
    # The counter marks the moved axis, and keeps it from being merged with another.
    marks = tuple(int(axis == moved) for axis in range(rank))
    source_strides = tuple(0 if mark else stride for mark, stride in zip(marks, source.strides, strict=True))
    operands = {FIRST: source_strides, SECOND: index_strides, OUT: out.strides, ROW: marks}
    shape, strides = merge_axes(out.shape, operands)
    if strides[SECOND][-1] and not strides[ROW][-1]:
        shape, strides = (*shape, 1), {slot: (*steps, 0) for slot, steps in strides.items()}
    along_rows = bool(strides[ROW][-1])
    if along_rows:
        strides[FIRST] = (*strides[FIRST][:-1], source.strides[moved])
    layouts = {FIRST: source, SECOND: indices, OUT: out}
    rows = {slot: (replace(layout, shape=shape, strides=strides[slot]), -1) for slot, layout in layouts.items()}
    return walk_over(replace(call, key=(None, None)), shape[:-1], rows, shape[-1], {}), along_rows


def _gatherer(call: Call, machine: Machine, indices: Layout, out: Layout) -> Callable[[Context, int, Any, int], None]:
    source, moved = call.inputs[0], call.args.moved_axis
    assert source is not None
    walk, along_rows = _gather_walk(call, source, indices, out, moved)
    size = out.dtype.itemsize
    in_runs = not along_rows and walk.access[FIRST].mode is walk.access[OUT].mode is Mode.DENSE
    widest = math.gcd(machine.widest_move, walk.width * size) if in_runs else size
    if in_runs and machine.aligned_moves:
        widest = math.gcd(widest, source.strides[moved], *walk.strides[FIRST], *walk.strides[OUT])

    @functools.cache
    def launcher(unit: int) -> Launch:
        width = walk.width * size // unit
        piece = min(width, UNITS_PER_ITEM)
        units = replace(walk, width=width, steps={**walk.steps, FIRST: unit, OUT: unit} if in_runs else walk.steps)
        # Only its size matters, so dtypes of one size share a kernel.
        access = tuple(Access(INT64, a.mode) if slot in (FIRST, OUT) else a for slot, a in enumerate(walk.access))
        units = replace(units, access=access).in_parts(-(-width // piece))
        work = SCATTERED_COST * piece if along_rows else 4 * SCATTERED_COST + piece * unit // 2
        variant, extras = (access, units.rank, unit, along_rows, piece < TINY_ROW), (piece, source.strides[moved])
        return machine.launch_job(Job(gathering, variant, units, extras, 0, -(-piece // 4), work, True), False)

    def gather(ctx: Context, source: Any, indices: Any, out: Any) -> None:
        unit = math.gcd(widest, source.address, out.address) if machine.aligned_moves else widest
        launcher(unit)(ctx, (source, indices, out), 0)

    launcher(widest)
    return gather


def shuffle_kernel(call: Call, machine: Machine) -> Kernel:
    spec: Reordering = call.args
    out, n, moved = call.outputs[0], spec.length, spec.moved_axis
    if len(call.outputs) == 2:
        return _with_indices(call, machine)
    if not out.size:
        return lambda ctx, x, out: None
    # The indices are made a window at a time, so that they take no more memory than the input does.
    dtype, keys = INT32 if n <= 2**31 else INT64, spec.order_shape[:-1]
    window = min(n, max(max(out.size * out.dtype.itemsize, SMALL_SCRATCH) // (dtype.itemsize * math.prod(keys)), 1))
    steps = []
    for start in range(0, n, window):
        length = min(window, n - start)
        indices = Layout.contiguous(dtype, (*keys, length), call.device)
        part = replace(out, shape=(*out.shape[:moved], length, *out.shape[moved + 1 :]))
        permute = _permuter(call, machine, indices, n, start, spec.inverse)
        steps.append((permute, _gatherer(call, machine, indices, part), start * out.strides[moved], part))
    allocate = call.allocator(Layout.contiguous(dtype, (*keys, window), call.device))

    def kernel(ctx: Context, source: Tensor, result: Tensor) -> None:
        indices = ctx.hold(allocate())
        for permute, gather, offset, part in steps:
            permute(ctx, (indices,), 0)
            gather(ctx, source, indices, Tensor(result.address + offset, part, result))  # type: ignore[arg-type]

    return kernel


def _with_indices(call: Call, machine: Machine) -> Kernel:
    out, order = call.outputs
    permute = _permuter(call, machine, order, call.args.length, 0, inverse=False) if order.size else None
    gather = _gatherer(call, machine, order, out) if out.size else None

    def kernel(ctx: Context, source: Any, result: Any, indices: Tensor) -> None:
        if permute is not None:
            permute(ctx, (indices,), 0)
        if gather is not None:
            gather(ctx, source, indices, result)

    return kernel
