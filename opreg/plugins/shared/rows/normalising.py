"""Dividing a row's variates by their sum. The sum is in fixed point, so it does not depend on its order."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, nan
from typing import Any

from opreg.arithmetic import formats
from opreg.arithmetic.elementary import power_of_two
from opreg.arithmetic.precision import DOUBLE, at, precision_for
from opreg.arithmetic.primitives import (
    bit_length,
    floor,
    fma,
    i64,
    minimum,
    moderate_reciprocal,
    nan_to_inf,
    real,
    running_maximum,
    select,
)
from opreg.arithmetic.unrolling import repeated
from opreg.context import Call, Context, Kernel
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.rows.kernels import nothing, row_kernel
from opreg.plugins.shared.rows.machine import Body, Combine, Fold, Job, Loop, Machine, Seat, Step, Team, add
from opreg.plugins.shared.rows.scores import rank_of, score_of
from opreg.plugins.shared.rows.tables import Tables
from opreg.plugins.shared.rows.walk import FIRST, FIRST_STEP, OUT, OUT_STEP, ROW, WIDTH, locator, plan_rows
from opreg.plugins.shared.walk import NO_FAULT, Access, Mode
from opreg.simplexes import Codes, Normalised
from opreg.tensor import Layout

Row = tuple[int, int, float, float]
"""The codes' address and step, their peak, and the weights' scale."""
CLASSES_PER_LANE, NARROW = 32, 8


def _spelt_out(team: Team, width: int) -> Team:
    """For a team of one lane, whose every loop is over a whole row of this width."""

    def share_fold(step: Step, combine: Combine, loop: Loop) -> Fold:
        fold = repeated(lambda state, i, total: combine(total, step(state, i)), width)
        return lambda state, start, stop, total: fold(state, 0, total)

    return replace(team, share_fold=share_fold)


def normalising(team: Team, codes: Codes, access: tuple[Access, ...], rank: int, narrow: int) -> Body:
    """`narrow` is the width of rows that take one lane, or 0.

    The codes may lie where the result goes: each is read for the last time by the lane that replaces it.
    """
    team = _spelt_out(team, narrow) if narrow else team
    tables, precision, dtype = Tables(team), precision_for(access[FIRST].dtype), access[OUT].dtype
    codes_at, out_at, index_at = (locator(slot, rank, access) for slot in (FIRST, OUT, ROW))
    decode, encode = formats.decoder(access[FIRST].dtype, precision), formats.encoder(dtype, nan=True)
    load, store = LOAD[access[FIRST].dtype.itemsize], STORE[dtype.itemsize]
    dense, is_double = access[FIRST].mode is access[OUT].mode is Mode.DENSE, precision is DOUBLE

    def code_at(row: Row, i: int) -> float:
        return decode(load(row[0], i) if dense else load(row[0] + i * row[1], 0))

    def scaled(row: Row, i: int) -> float:
        # A spoilt row's weights must still convert to integers.
        return minimum(2.0, codes.weight(code_at(row, i), row[2])) * row[3]

    def remainder(row: Row, i: int) -> int:
        weight = scaled(row, i)
        return i64((weight - floor(weight)) * 2.0**31)

    def write(state: tuple[Row, int, int, float, float, float], i: int) -> None:
        row, out, step, total, rest, inverse = state
        weight = codes.weight(code_at(row, i), row[2])
        # A step of Newton's, with what rounding took from the total, gets shares near 1 right to their last bit.
        share = weight * inverse
        share = fma(fma(-share, rest, fma(-share, total, weight)), inverse, share)
        store(out if dense else out + i * step, i if dense else 0, encode(share))

    peak_of = team.fold(at(precision, lambda row, i: nan_to_inf(code_at(row, i))), running_maximum)
    total_of = team.fold(at(precision, lambda row, i: i64(scaled(row, i) + (0.0 if is_double else 0.5))), add)
    remainder_of, write_all = team.fold(at(precision, remainder), add), team.each(at(precision, write))

    def body(args: Arguments, seat: Seat, item: int) -> int:
        start, stop = tables.share(seat, args[WIDTH])
        first, step, bits = codes_at(args, item), args[FIRST_STEP], 61 - bit_length(args[WIDTH])
        peak = score_of(tables.largest(seat, rank_of(peak_of((first, step, 0.0, 0.0), start, stop, -inf))))
        usable = codes.usable(peak)
        row, unit = (first, step, peak, power_of_two(bits)), power_of_two(-bits)
        # A float64 total needs more than one int64's bits.
        fraction = tables.total(seat, remainder_of(row, start, stop, 0)) if is_double else 0
        whole = tables.total(seat, total_of(row, start, stop, 0)) + (fraction >> 31)
        rest = real(whole - i64(real(whole))) + real(fraction & (2**31 - 1)) * 2.0**-31
        total, rest = select(usable, real(whole) * unit, nan), rest * unit
        write_all((row, out_at(args, item), args[OUT_STEP], total, rest, moderate_reciprocal(total)), start, stop)
        return NO_FAULT if usable else index_at(args, item)

    return at(precision, body)


def normalised_kernel(call: Call, machine: Machine) -> Kernel:
    spec: Normalised = call.args
    out = call.outputs[0]
    if not out.size:
        return nothing
    held = out if out.dtype is spec.code_dtype else Layout.contiguous(spec.code_dtype, out.shape, call.device)
    variates = spec.variates.model_construct(
        None, **spec.operands(), size=spec.size, region=spec.region, dtype=held.dtype
    )
    draw = machine.sampler(replace(call, args=variates, outputs=(held,), check=False))
    walk = plan_rows(replace(call, inputs=(held,)), out)
    narrow = walk.width if walk.width <= NARROW else 0
    variant, breadth = (spec.codes, walk.access, walk.rank, narrow), 1 if narrow else -(-walk.width // CLASSES_PER_LANE)
    job = Job(normalising, variant, walk, (), 0, breadth, 3 * walk.width + 32, straight=narrow > 0)
    normalise, allocate = machine.launch_job(job, call.check), None if held is out else call.allocator(held)

    def launch(ctx: Context, operands: Sequence[Any], unused: Any) -> int:
        codes = operands[-1] if allocate is None else ctx.hold(allocate())
        draw(ctx, operands[0], codes)
        return normalise(ctx, (codes, operands[-1]), 0)

    return row_kernel(call, launch)
