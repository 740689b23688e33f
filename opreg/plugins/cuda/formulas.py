"""The GPU's driver for formulas. A thread takes four elements or terms at a time, so that their loads overlap."""

import functools
from collections.abc import Callable
from typing import Any

from opreg.arithmetic.primitives import i64, select
from opreg.context import Call, Context
from opreg.plugins.cuda.grids import Grid
from opreg.plugins.cuda.indexing import reporter
from opreg.plugins.cuda.natives import THREADS_PER_BLOCK, block_index, thread_index
from opreg.plugins.shared.cache import load_once
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.formulas.element import Node, joiner, mapper
from opreg.plugins.shared.formulas.passes import BACKEND, COUNT, END_TERM, FIRST_TERM, OUT, STEPS, Launch, Pass, Variant
from opreg.plugins.shared.memory import LOAD, PEEK, STORE
from opreg.plugins.shared.walk import NO_FAULT, Access, Mode

AT_A_TIME = 4
report = reporter(BACKEND)


def _reader(variant: Variant, slot: int, access: Access) -> Node:
    """Its place is (the element's flat index, the term)."""
    if access.mode is Mode.NUMBER:
        return lambda args, at: args[slot]
    load, offset = LOAD[access.dtype.itemsize], variant.offsetter(slot)
    if access.mode is Mode.DENSE:
        return lambda args, at: load(args[slot] + at[1] * args[STEPS + slot], at[0])
    return lambda args, at: load(args[slot] + offset(args, at[0]) + at[1] * args[STEPS + slot], 0)


def _map_kernel(variant: Variant) -> Callable[[Arguments], None]:
    element, store = mapper(variant, functools.partial(_reader, variant)), STORE[variant.dtype.itemsize]

    def value(args: Arguments, index: int) -> tuple[int, int]:
        # Past the end it repeats the last element, as a branch would hold back the next one's loads.
        inside = min(index, args[COUNT] - 1)
        bits, fits = element(args, (inside, i64(0)))
        return bits, select(fits, i64(NO_FAULT), inside)

    def write(args: Arguments, index: int, bits: int) -> None:
        if index < args[COUNT]:
            store(args[OUT], index, bits)

    def kernel(args: Arguments) -> None:
        index = i64(block_index()) * (AT_A_TIME * THREADS_PER_BLOCK) + thread_index()
        a, fault_a = value(args, index)
        b, fault_b = value(args, index + THREADS_PER_BLOCK)
        c, fault_c = value(args, index + 2 * THREADS_PER_BLOCK)
        d, fault_d = value(args, index + 3 * THREADS_PER_BLOCK)
        write(args, index, a)
        write(args, index + THREADS_PER_BLOCK, b)
        write(args, index + 2 * THREADS_PER_BLOCK, c)
        write(args, index + 3 * THREADS_PER_BLOCK, d)
        report(args, min(min(fault_a, fault_b), min(fault_c, fault_d)))

    return kernel


def _reduction_kernel(variant: Variant) -> Callable[[Arguments], None]:
    (join, nothing), peek, store = joiner(variant, functools.partial(_reader, variant)), PEEK[8], STORE[8]

    def kernel(args: Arguments) -> None:
        index, term = i64(block_index()) * THREADS_PER_BLOCK + thread_index(), args[FIRST_TERM]
        if index < args[COUNT]:
            total = i64(nothing)
            if term > 0:
                total = peek(args[OUT], index)
            while term + AT_A_TIME <= args[END_TERM]:
                total = join(join(total, args, (index, term)), args, (index, term + 1))
                total = join(join(total, args, (index, term + 2)), args, (index, term + 3))
                term += AT_A_TIME
            while term < args[END_TERM]:
                total = join(total, args, (index, term))
                term += 1
            store(args[OUT], index, total)

    return kernel


def driver(variant: Variant) -> Callable[[Arguments], None]:
    return (_reduction_kernel if variant.combine else _map_kernel)(variant)


@load_once
def _load(variant: Variant, device: int) -> int:
    from opreg.plugins.cuda import loader

    return loader.load(driver(variant), variant.slots, device)


def launcher(call: Call, work: Pass, check: bool) -> Launch:
    from opreg.plugins.cuda import loader

    device, per_block = call.device.id, THREADS_PER_BLOCK * (1 if work.variant.combine else AT_A_TIME)
    grid = Grid(-(-work.elements // per_block))
    start = loader.Launcher(_load(work.variant, device), device, grid, work.packer, [0, 0, *work.fixed], BACKEND).launch

    def launch(ctx: Context, changing: tuple[Any, ...]) -> int:
        return start(ctx.stream, changing, check)

    return launch
