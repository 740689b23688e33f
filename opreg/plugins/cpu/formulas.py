"""The CPU's driver for formulas: one vectorised loop over a tile, into which strided operands are first copied."""

from collections.abc import Callable
from typing import Any

from opreg.arithmetic.primitives import select
from opreg.context import Call, Context
from opreg.plugins.cpu import loader
from opreg.plugins.cpu.natives import apart, as_slots, masked, scratch, whole_vectors
from opreg.plugins.cpu.sharing import Body, alone_between, entry_point, sharer
from opreg.plugins.cpu.tiles import BUFFER, TILE, slot_at
from opreg.plugins.shared.cache import load_once
from opreg.plugins.shared.division import divide
from opreg.plugins.shared.formulas.element import Node, joiner, mapper
from opreg.plugins.shared.formulas.passes import (
    AXES,
    AXIS_SLOTS,
    BACKEND,
    END_TERM,
    FIRST_TERM,
    OPERANDS,
    OUT,
    STEPS,
    Launch,
    Pass,
    Variant,
)
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.walk import NO_FAULT, Access, Mode
from opreg.threads import get_num_threads

GRAIN = 1 << 18
"""Elements times tokens for each thread: about 10 microseconds of work."""
Sources = tuple[int, ...]
"""The arguments' address, and then each operand's tile."""
Stage = Callable[[int, int, int, int, int], Any]
"""(arguments, buffers, start, count, term)."""
_MAGIC, _SHIFT = AXES + AXIS_SLOTS - 2, AXES + AXIS_SLOTS - 1


def _reader(slot: int, access: Access) -> Node:
    if access.mode is Mode.NUMBER:
        return lambda sources, i: slot_at(sources[0], slot)
    load = LOAD[access.dtype.itemsize]
    return lambda sources, i: load(sources[slot], i)


def _stager(variant: Variant, slot: int) -> Stage:
    access = variant.access[slot]
    if access is None or access.mode is Mode.NUMBER:
        return lambda args, buffers, start, count, term: args
    size = access.dtype.itemsize
    load, store, offset = LOAD[size], STORE[size], variant.offsetter(slot)

    def dense(args: int, buffers: int, start: int, count: int, term: int) -> int:
        address: int = slot_at(args, slot) + term * slot_at(args, STEPS + slot) + start * size
        return address

    # Masks suit short rows that are in the cache. A reduction's are runs of 32 or more from memory.
    @(whole_vectors if variant.combine else masked)
    def copy(target: int, source: int, length: int) -> None:
        for i in range(length):
            store(target, i, load(source, i))

    @masked
    def repeat(target: int, bits: int, length: int) -> None:
        for i in range(length):
            store(target, i, bits)

    @apart
    def gather(args: int, buffers: int, start: int, count: int, term: int) -> int:
        slots, tile, done = as_slots(args), buffers + slot * BUFFER, 0
        first, width, step = slots[slot] + term * slots[STEPS + slot], slots[AXES], slots[AXES + slot]
        length = min(count, (divide(start, slots[_MAGIC], slots[_SHIFT]) + 1) * width - start)
        if (step == size) & (length == count):
            return first + offset(slots, start)  # type: ignore[no-any-return]
        while done < count:
            source, target = first + offset(slots, start + done), tile + done * size
            if step == size:
                copy(target, source, length)
            elif step == 0:
                repeat(target, load(source, 0), length)
            else:
                for i in range(length):
                    store(target, i, load(source + i * step, 0))
            done += length
            length = min(width, count - done)
        return tile

    return dense if access.mode is Mode.DENSE else gather


def _sources(variant: Variant) -> Stage:
    a, b, c, d, e, f, g, h = (_stager(variant, slot) for slot in OPERANDS)

    def stage(args: int, to: int, i: int, n: int, term: int) -> Sources:
        early = a(args, to, i, n, term), b(args, to, i, n, term), c(args, to, i, n, term), d(args, to, i, n, term)
        late = e(args, to, i, n, term), f(args, to, i, n, term), g(args, to, i, n, term), h(args, to, i, n, term)
        return (args,) + early + late  # noqa: RUF005

    return stage


def _map_body(variant: Variant) -> Body:
    size, stage, element = variant.dtype.itemsize, _sources(variant), mapper(variant, _reader)
    store = STORE[size]

    # A processor does not fetch ahead of masked loads, so a tile's remainder is left to a scalar loop.
    @whole_vectors
    def fill(out: int, sources: Sources, start: int, count: int) -> int:
        fault = NO_FAULT
        for i in range(count):
            bits, fits = element(sources, i)
            store(out, i, bits)
            fault = min(fault, select(fits, NO_FAULT, start + i))
        return fault

    @apart
    def body(args: int, start: int, stop: int) -> int:
        buffers, fault = scratch(), NO_FAULT
        while start < stop:
            count = min(TILE, stop - start)
            sources = stage(args, buffers, start, count, 0)
            fault = min(fault, fill(slot_at(args, OUT) + start * size, sources, start, count))
            start += count
        return fault

    return body


def _reduction_body(variant: Variant) -> Body:
    stage, (join, nothing), store = _sources(variant), joiner(variant, _reader), STORE[8]

    @whole_vectors
    def add_term(totals: int, sources: Sources, count: int) -> None:
        for i in range(count):
            store(totals, i, join(slot_at(totals, i), sources, i))

    @apart
    def body(args: int, start: int, stop: int) -> int:
        buffers, first = scratch(), slot_at(args, FIRST_TERM)
        while start < stop:
            count, totals = min(TILE, stop - start), slot_at(args, OUT) + 8 * start
            for i in range(count if first == 0 else 0):
                store(totals, i, nothing)
            for term in range(first, slot_at(args, END_TERM)):
                add_term(totals, stage(args, buffers, start, count, term), count)
            start += count
        return NO_FAULT

    return body


@load_once
def _load(variant: Variant) -> Callable[[bytes], int]:
    return loader.load(entry_point((_reduction_body if variant.combine else _map_body)(variant), BACKEND))


def launcher(call: Call, work: Pass, check: bool) -> Launch:
    entry, pack, count = _load(work.variant), work.packer.pack, work.elements
    alone, share = alone_between((), count, work.fixed), sharer(entry, BACKEND, count, work.variant.dtype.itemsize, 64)
    most_threads = count * work.terms * (len(work.variant.tokens) + 4) // GRAIN

    def launch(ctx: Context, changing: tuple[Any, ...]) -> int:
        arguments = pack(*changing) + alone
        return entry(arguments) if most_threads < 2 else share(arguments, min(most_threads, get_num_threads()))

    return launch
