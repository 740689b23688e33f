"""The host's side of the cells: their memory, and which passes a call takes."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from opreg.arithmetic.precision import SINGLE
from opreg.context import Call, Context
from opreg.dtypes import UINT8
from opreg.plugins.shared.rows.machine import Body, Job, Launch, Machine
from opreg.plugins.shared.segments.cells import Pass
from opreg.plugins.shared.segments.entries import Format, Values, plain_walk
from opreg.plugins.shared.segments.gauge import GAUGE_BYTES, NO_SCALE, common_scale, gauge_job
from opreg.plugins.shared.segments.marks import Coordinates
from opreg.plugins.shared.segments.passes import (
    CELLS_PER_ITEM,
    finding_bounds,
    finishing,
    merging_bounds,
    merging_sums,
    summing,
)
from opreg.tensor import Layout

LONGEST_FINISH = 4096


def cells_kernel(
    call: Call, machine: Machine, values: Values, coordinates: Coordinates, segments: int, may_wait: bool
) -> Callable[[Context, Sequence[Any]], None]:
    """For segments under this number. It takes the two inputs, the coordinates and the result."""
    cells, affordable = (segments + 1) * values.columns, max(values.entries // (2 * segments + 2), 1)
    build, workspace, copies, chunk, worth_gauging = machine.segments().scattering(
        values, cells, affordable, machine.crews
    )
    group, entries_bits = values.format.group, values.entries.bit_length()

    def extras(length: int) -> tuple[int, ...]:
        return *values.extras, length, segments, values.columns, copies, entries_bits

    def over_entries(form: Format, make_pass: Callable[..., Pass], length: int) -> Job:
        walk = values.walk(-(-values.entries // length))
        variant, work = (form, coordinates.naming, walk.rank, make_pass), 4 * length * group
        return Job(build, variant, walk, extras(length), workspace, 32, work, True, tail=coordinates.tail)

    def over_cells(form: Format, merging: Callable[..., Body]) -> Job:
        walk, flat = (
            plain_walk((-(-cells // CELLS_PER_ITEM),), {}, cells, {}),
            Format(form.law, form.precision, plain=form.plain),
        )
        return Job(merging, (flat,), walk, extras(0), 0, 32, 2 * copies * CELLS_PER_ITEM, True)

    @functools.cache
    def route(plain: bool) -> list[Launch]:
        form = replace(values.format, plain=plain)
        jobs = (
            []
            if plain
            else [over_entries(form, finding_bounds, chunk), *[over_cells(form, merging_bounds)] * (copies > 1)]
        )
        jobs += [over_entries(form, summing, chunk), over_cells(form, merging_sums)]
        jobs += [over_entries(form, finishing, min(chunk, LONGEST_FINISH // group))]
        return [machine.launch_job(job, False) for job in jobs]

    gauge = (
        machine.launch_job(gauge_job(values), False) if worth_gauging and values.format.precision is SINGLE else None
    )
    sums, bounds = 16 * copies * cells, values.summary_bytes // 2 * copies * (cells + cells % 2)
    allocate = call.allocator(
        Layout.contiguous(UINT8, (GAUGE_BYTES + sums + bounds + values.summary_bytes * cells,), call.device)
    )

    def kernel(ctx: Context, operands: Sequence[Any]) -> None:
        scratch = ctx.hold(allocate())
        machine.clear(ctx, scratch.address, GAUGE_BYTES + sums)
        # With no wait, both routes are launched, and the gauge tells one of them to do nothing.
        routes = [False]
        if gauge:
            gauge(ctx, operands, scratch)
            routes = (
                [common_scale(machine.read(ctx, scratch.address), entries_bits) != NO_SCALE]
                if may_wait
                else [False, True]
            )
        if False in routes:
            machine.clear(ctx, (scratch.address + GAUGE_BYTES & -64) + sums, bounds)
        for plain in routes:
            for launch in route(plain):
                launch(ctx, operands, scratch)

    return kernel
