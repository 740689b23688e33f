"""Splitting each row's count down a tree of its classes, with one sampler's launch for each level.

A level of n nodes folds into one of h = ceil(n / 2): node j + h joins node j. So every class but the first is once a
second half, whose share of the pair takes that class's place in a table, and whose draw takes its position.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, nan
from typing import Any

import numpy as np

from opreg.arithmetic import formats
from opreg.arithmetic.primitives import float64_bits, float64_from_bits, running_maximum, select
from opreg.context import Call, Context, Kernel
from opreg.dtypes import FLOAT64, INT64
from opreg.errors import DomainError
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD
from opreg.plugins.shared.rows.counting import Convert, Start, Subtract
from opreg.plugins.shared.rows.kernels import nothing, row_kernel
from opreg.plugins.shared.rows.machine import Body, Job, Launch, Loop, Machine, Seat, Team
from opreg.plugins.shared.rows.scores import rank_of, score_of
from opreg.plugins.shared.rows.tables import Tables, cell, poke
from opreg.plugins.shared.rows.walk import FIRST, FIRST_STEP, OUT, WIDTH, locator, walk_over
from opreg.plugins.shared.walk import NO_FAULT, Access
from opreg.samplers import Sampler
from opreg.simplexes import Split
from opreg.spec import Operand
from opreg.tensor import Layout, Tensor


def sharing(team: Team, access: tuple[Access, ...], rank: int) -> Body:
    """A row's table of shares. Its first entry is NaN if the row is outside the domain."""
    tables, weights_at, table_at = Tables(team), locator(FIRST, rank, access), locator(OUT, rank, access)
    load, decode = LOAD[access[FIRST].dtype.itemsize], formats.real_decoder(access[FIRST].dtype)

    def copy(state: tuple[int, int, int], i: int) -> float:
        weight = decode(load(state[0] + i * state[1], 0))
        poke(state[2], i, float64_bits(abs(weight)))
        return select(weight >= 0.0, weight, inf)

    def shrink(table: int, i: int) -> None:
        poke(table, i, float64_bits(float64_from_bits(cell(table, i)) * 2.0**-32))

    def join(state: tuple[int, int], i: int) -> None:
        table, half = state
        first, second = float64_from_bits(cell(table, i)), float64_from_bits(cell(table, i + half))
        # The smaller share keeps its precision.
        share = select(second <= first, second, -first) / (first + second)
        poke(table, i, float64_bits(first + second))
        poke(table, i + half, float64_bits(select(first + second > 0.0, share, 0.0)))

    copy_all = team.fold(copy, running_maximum, Loop.SERIAL)
    shrink_all, join_all = team.each(shrink, Loop.BRIEF), team.each(join, Loop.BRIEF)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        table, nodes = table_at(args, item), args[WIDTH]
        start, stop = tables.share(seat, nodes)
        own_peak = copy_all((weights_at(args, item), args[FIRST_STEP], table), start, stop, 0.0)
        peak = score_of(tables.largest(seat, rank_of(own_peak)))
        if peak > 2.0**990:
            shrink_all(table, start, stop)
        while nodes > 1:
            team.sync(seat)
            start, stop = tables.share(seat, nodes >> 1)
            nodes -= nodes >> 1
            join_all((table, nodes), start, stop)
        team.sync(seat)
        if tables.member(seat) == 0:
            poke(table, 0, float64_bits(select((peak > 0.0) & (peak < inf), 0.0, nan)))
        return NO_FAULT

    return body


def _share_tables(call: Call, machine: Machine, weights: Layout, table: Layout) -> Launch:
    batch, width = weights.shape[:-1], weights.shape[-1]
    walk = walk_over(replace(call, key=(None, None)), batch, {FIRST: (weights, -1), OUT: (table, -1)}, width, {})
    walk = walk.in_order(range(walk.rank))
    return machine.launch_job(
        Job(sharing, (walk.access, walk.rank), walk, (), 0, -(-width // 4), 8 * width + 64), False
    )


def _columns(layout: Layout, count: int) -> Layout:
    return replace(layout, shape=(*layout.shape[:-1], count))


def _stage(
    call: Call, machine: Machine, kind: type[Sampler], inputs: Sequence[Layout | None], out: Layout, **draw: Any
) -> Kernel:
    """With `draw`, its `size` and `region`, it is one of the splits. Otherwise it needs no key."""
    # Only the count can be a number.
    operands = [Operand(each.dtype, each.shape) if each else call.args.count for each in inputs]
    spec = kind.model_construct(
        None, **dict(zip(kind.inputs(), operands, strict=True)), dtype=out.dtype, **(draw or {"size": out.shape})
    )
    key, check = call.key if draw else (None, None), call.check and kind in (Start, Convert)
    return machine.sampler(replace(call, args=spec, inputs=tuple(inputs), outputs=(out,), key=key, check=check))


def _level(
    call: Call, machine: Machine, counts: Layout, table: Layout, nodes: int
) -> Callable[[Context, int, int], None]:
    """From half as many nodes to this many, given the addresses of the counts and of the table."""
    spec: Split = call.args
    half, batch = nodes - nodes // 2, spec.batch()
    part, shares, offset = _columns(counts, nodes // 2), _columns(table, nodes // 2), half * counts.strides[-1]
    region = [slice(start, start + size) for start, size in zip(batch.start, batch.shape, strict=True)]
    draw = {"size": (*batch.size, spec.width), "region": (*region, slice(half, nodes))}
    split = _stage(call, machine, spec.splitter, (part, shares), part, **draw)
    subtract = _stage(call, machine, Subtract, (part, part), part)

    def level(ctx: Context, counts_at: int, table_at: int) -> None:
        # The Context holds their memory.
        first, second = Tensor(counts_at, part, ctx), Tensor(counts_at + offset, part, ctx)
        split(ctx, first, Tensor(table_at + half * FLOAT64.itemsize, shares, ctx), second)
        subtract(ctx, first, second, first)

    return level


def split_kernel(call: Call, machine: Machine) -> Kernel:
    (total, weights), (out,) = call.inputs, call.outputs
    if weights is None or not out.size:
        return nothing
    table = Layout.contiguous(FLOAT64, weights.shape, call.device)
    counts = out if out.dtype is INT64 else Layout.contiguous(INT64, out.shape, call.device)
    total = total and total.with_last_axis()
    verdicts, roots = _columns(table, 1), _columns(counts, 1)
    share, start = _share_tables(call, machine, weights, table), _stage(call, machine, Start, (total, verdicts), roots)
    sizes = [-(-out.shape[-1] >> folds) for folds in reversed(range((out.shape[-1] - 1).bit_length()))]
    levels = [_level(call, machine, counts, table, nodes) for nodes in sizes]
    convert = None if counts is out else _stage(call, machine, Convert, (counts,), out)
    new_table, new_counts = call.allocator(table), call.allocator(counts)

    def launch(ctx: Context, operands: Sequence[Any], unused: Any) -> int:
        given_weights, count, result = operands
        shares, drawn = ctx.hold(new_table()), ctx.hold(new_counts() if convert else result)
        share(ctx, (given_weights, shares), 0)
        count = count if total is None else Tensor(count.address, total, count)
        try:
            start(ctx, count, Tensor(shares.address, verdicts, shares), Tensor(drawn.address, roots, drawn))
            for level in levels:
                level(ctx, drawn.address, shares.address)
            if convert:
                convert(ctx, drawn, result)
        except DomainError as error:
            return int(np.ravel_multi_index(error.position, out.shape)) // out.shape[-1]
        return NO_FAULT

    return row_kernel(call, launch)
