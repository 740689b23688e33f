"""The host's side of the three structures: how each reaches the one driver, and what a fault in it means."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.errors import DomainError, SpecError, Unordered
from opreg.frameworks.arrays import array_library, as_tensor
from opreg.plugins.shared.rows.kernels import softmax_kernel
from opreg.plugins.shared.rows.machine import Machine
from opreg.plugins.shared.segments.driver import Driver, Operands
from opreg.plugins.shared.segments.entries import Values
from opreg.plugins.shared.segments.marks import BROKEN, UNORDERED, Coordinates, offsets_job
from opreg.plugins.shared.walk import NO_FAULT, merge_axes
from opreg.segments import OnCoo, OnCsr, OnEdges, OnSparse, Segmented
from opreg.sparse import patterns
from opreg.tensor import Layout, Shape, Tensor, row_major

SMALLEST_SCATTERED = 32
"""Entries of fewer bytes are not worth visiting in a Grouping's order, as each is a cache miss to read and to write."""


def _layout(call: Call, name: str) -> Any:
    return call.inputs[list(call.spec.inputs()).index(name)]


def _flattener(layout: Layout, rank: int) -> tuple[Layout, Callable[[Context, Tensor], Tensor] | None]:
    """With its first axes as one; and what copies it, if its strides do not allow that."""
    shape, strides = merge_axes(layout.shape[:rank], {0: layout.strides[:rank]})
    flat = (math.prod(layout.shape[:rank]), *layout.shape[rank:])
    if len(shape) == 1 or not layout.size:
        step = strides[0][0] if flat[0] > 1 else layout.dtype.itemsize
        return replace(layout, shape=flat, strides=(step, *layout.strides[rank:])), None

    def copy(ctx: Context, tensor: Tensor) -> Tensor:
        with array_library(ctx.device, ctx.stream) as xp:
            return ctx.hold(as_tensor(xp.ascontiguousarray(tensor.array())))

    return Layout.contiguous(layout.dtype, flat, layout.device), copy


def _prepare(
    call: Call, machine: Machine, computes: bool = True, order: Layout | None = None
) -> tuple[Driver, Callable[..., Operands]]:
    """The driver, and what picks its operands from (context, the kernel's)."""
    spec: Segmented = call.args
    flat = [_flattener(_layout(call, name), spec.entry_rank) for name in spec.value_inputs]
    out, out_copy = _flattener(call.outputs[0], spec.entry_rank)
    if out_copy:
        raise SpecError("out: its batch and entry axes must be evenly spaced in memory; pass a contiguous tensor")
    inputs = [layout for layout, _ in flat]
    values = Values.of(spec.law, inputs, out, machine.segments().FEWEST_GROUPED) if out.size and computes else None
    if values and order:
        values = values.in_order(order)
    places = [list(spec.inputs()).index(name) for name in spec.value_inputs]

    def pick(ctx: Context, operands: Sequence[Any]) -> Operands:
        inputs = [copy(ctx, operands[at]) if copy else operands[at] for at, (_, copy) in zip(places, flat, strict=True)]
        return inputs[0], inputs[-1], operands[-1]

    return Driver(call, machine, spec.entries, values), pick


def _range_error(ctx: Context, name: str, names: Tensor, sizes: Shape) -> DomainError:
    with array_library(ctx.device, ctx.stream) as xp:
        return patterns.range_error(xp, name, names.array().reshape(len(sizes), -1), sizes)


def _offsets_error(ctx: Context, name: str, offsets: Tensor, length: int, ragged: bool) -> DomainError | None:
    with array_library(ctx.device, ctx.stream) as xp:
        return patterns.offsets_error(xp, name, offsets.array().reshape(-1, length), ctx.args.entries, ragged)


def edges_kernel(call: Call, machine: Machine) -> Kernel:
    spec: OnEdges = call.args
    entry_bytes = math.prod(spec.source.shape[1:]) * spec.result_dtype.itemsize
    if spec.ptr and not (spec.index and not call.check and entry_bytes < SMALLEST_SCATTERED):
        return _ptr_kernel(call, machine)
    count = spec.ptr.shape[0] - 1 if spec.ptr else NO_FAULT if spec.num_segments is None else spec.num_segments
    (driver, pick), coordinates = _prepare(call, machine), Coordinates.of(_layout(call, "index"), (count,))

    def judge(found: int, ctx: Context, index: Tensor) -> None:
        if found & BROKEN and call.check:
            raise _range_error(ctx, "index", index, coordinates.sizes)

    by_index = driver.by_names(coordinates, judge, must_look=False)
    return lambda ctx, *operands: by_index(ctx, pick(ctx, operands), operands[-4])


def _ptr_kernel(call: Call, machine: Machine) -> Kernel:
    spec: OnEdges = call.args
    driver, pick = _prepare(call, machine, order=_layout(call, "order"))
    mark = machine.launch_job(offsets_job(_layout(call, "ptr"), spec.entries, spec.entries), False)

    def kernel(ctx: Context, *operands: Any) -> None:
        ptr, order, scratch = operands[-3], operands[-2], driver.new_scratch(ctx)
        mark(ctx, (ptr, 0, 0, 0), scratch)
        if call.check and driver.findings(ctx, scratch) & BROKEN:
            raise _offsets_error(ctx, "ptr", ptr, ptr.shape[0], ragged=False)  # type: ignore[misc]
        if call.check and order is not None:
            with array_library(ctx.device, ctx.stream) as xp:
                if not xp.array_equal(xp.sort(order.array()), xp.arange(spec.entries)):
                    raise DomainError(f"order must hold each number from 0 to {spec.entries - 1} once")
        driver.by_marks(ctx, pick(ctx, operands), scratch, order)

    return kernel


def _refuse_disorder(spec: OnSparse, found: int) -> None:
    if found & (UNORDERED | BROKEN) == UNORDERED and not spec.distinct:
        raise Unordered(
            "the coordinates are not in row-major order, or repeat; pass distinct=True if none repeats, "
            f"or pass an opreg.{spec.layout.upper()}, whose duplicates are summed"
        )


def _along_dense_axis(call: Call, machine: Machine) -> Kernel:
    count = len(call.args.value_inputs)
    dense = softmax_kernel(replace(call, args=call.args.dense_call(), inputs=call.inputs[:count]), machine)
    return lambda ctx, *operands: dense(ctx, *operands[:count], operands[-1])


def coo_kernel(call: Call, machine: Machine) -> Kernel:
    spec: OnCoo = call.args
    axis = spec.sparse_axis
    driver, pick = _prepare(call, machine, computes=axis is not None)
    coordinates = Coordinates.of(_layout(call, "indices"), spec.sparse_shape, axis)

    def judge(found: int, ctx: Context, indices: Tensor) -> None:
        if found & BROKEN and call.check:
            raise _range_error(ctx, "indices", indices, coordinates.sizes)
        _refuse_disorder(spec, found)

    run = driver.by_names(coordinates, judge, must_look=not spec.distinct)
    dense = _along_dense_axis(call, machine) if axis is None else None

    def kernel(ctx: Context, *operands: Any) -> None:
        run(ctx, pick(ctx, operands), operands[-2])
        if dense:
            dense(ctx, *operands)

    return kernel


def _row_marker(call: Call, machine: Machine, ragged: bool) -> Callable[[Context, Tensor, Tensor], Any]:
    spec: OnCsr = call.args
    (*batch, rows, _), crows = spec.sparse_shape, _layout(call, "crows")
    if not (matrices := math.prod(batch)):
        return lambda ctx, crows, scratch: None
    if len(crows.shape) == 1:
        crows = replace(crows, shape=(matrices, rows + 1), strides=row_major((matrices, rows + 1), crows.strides[0]))
    launch = machine.launch_job(offsets_job(crows, spec.entries, None if ragged else spec.entries // matrices), False)

    def bounds(ctx: Context, offsets: Tensor) -> Tensor:
        with array_library(ctx.device, ctx.stream) as xp:
            ends = Tensor(offsets.address, crows, offsets).array()[..., -1].astype("int64").cumsum()
            return ctx.hold(as_tensor(xp.concatenate([xp.zeros(1, "int64"), ends[:-1], xp.full(1, spec.entries)])))

    return lambda ctx, offsets, scratch: launch(ctx, (offsets, bounds(ctx, offsets) if ragged else 0, 0, 0), scratch)


def csr_kernel(call: Call, machine: Machine) -> Kernel:
    spec: OnCsr = call.args
    shape, axis = spec.sparse_shape, spec.sparse_axis
    driver, pick = _prepare(call, machine, computes=axis is not None)
    cols_layout, copy_cols = _flattener(_layout(call, "cols"), spec.entry_rank)
    columns, ragged = Coordinates.of(cols_layout, shape[-1:]), spec.entry_rank == 1 and math.prod(shape[:-2]) > 1
    mark_rows, looks = _row_marker(call, machine, ragged), driver.may_wait or not spec.distinct
    survey = driver.surveyor(columns, within_marks=True) if looks else None
    dense = _along_dense_axis(call, machine) if axis is None else None
    by_column = driver.by_names(columns, lambda *survey: None, False) if (len(shape), axis) == (2, 0) else None

    def kernel(ctx: Context, *operands: Any) -> None:
        crows, cols, scratch, found = operands[-3], operands[-2], driver.new_scratch(ctx), 0
        cols = copy_cols(ctx, cols) if copy_cols else Tensor(cols.address, cols_layout, cols)
        mark_rows(ctx, crows, scratch)
        if survey:
            survey(ctx, cols, scratch)
            found = driver.findings(ctx, scratch)
        if found & BROKEN and call.check:
            raise _offsets_error(ctx, "crows", crows, shape[-2] + 1, ragged) or _range_error(
                ctx, "cols", cols, shape[-1:]
            )
        _refuse_disorder(spec, found)
        if axis is None:
            assert dense is not None
            dense(ctx, *operands)
        elif axis == len(shape) - 1 or found & BROKEN or not spec.entries:
            driver.by_marks(ctx, pick(ctx, operands), scratch)
        elif by_column:
            by_column(ctx, pick(ctx, operands), cols)
        else:
            driver.by_ranks(
                ctx,
                pick(ctx, operands),
                lambda xp: patterns.segments_of(patterns.csr_keys(xp, crows.array(), cols.array(), shape), shape, axis),
            )

    return kernel
