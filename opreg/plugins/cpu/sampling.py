"""Launching samplers on the CPU."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.frameworks.numpy import HUGE_PAGE
from opreg.plugins.cpu import loader
from opreg.plugins.cpu.elements import element_driver
from opreg.plugins.cpu.groups import group_driver
from opreg.plugins.cpu.tiles import TILE, axis_slots, entry_point
from opreg.plugins.shared.program import Program
from opreg.plugins.shared.sampling import Compiled, domain_error, in_long_runs
from opreg.plugins.shared.walk import NO_FAULT, plan_walk
from opreg.threads import get_num_threads, run_together

# Elements for each thread: about 50 microseconds of work, which is what waking one costs.
GROUP_GRAIN, ELEMENT_GRAIN = 1 << 17, 1 << 14
# Threads that fault in the same huge page wait for each other.
LONGEST_CHUNK_BYTES = 2 * HUGE_PAGE
CHUNKS_PER_THREAD = 8


def _load(program: Program, long_runs: bool) -> tuple[Callable[[bytes], int], int]:
    if program.variates is not None and long_runs:
        return loader.load(entry_point(group_driver(program))), GROUP_GRAIN
    return loader.load(entry_point(element_driver(program))), ELEMENT_GRAIN


_compiled = Compiled(_load)


def specialize(call: Call) -> Kernel:
    walk = plan_walk(call)
    count, pack = walk.count, walk.packer.pack
    if not count:
        return lambda ctx, *operands: None
    entry, grain = _compiled.get(call.args, walk, in_long_runs(walk))
    fixed, axes = walk.fixed_slots, axis_slots(walk)
    pack_rest = struct.Struct(f"={len(fixed) + 2 + len(axes)}q").pack
    alone, check = pack_rest(*fixed, 0, count, *axes), call.check
    most_threads = count // grain

    def share(changing: bytes, threads: int, operands: object) -> int:
        cursor = ctypes.c_int64()
        chunk = min(count // (threads * CHUNKS_PER_THREAD), LONGEST_CHUNK_BYTES // call.outputs[0].dtype.itemsize)
        args = changing + pack_rest(*fixed, ctypes.addressof(cursor), -(-chunk // TILE) * TILE, *axes)

        # If the caller is interrupted, helpers run on, so they hold the memory that they use.
        def work(keep: object = (cursor, operands)) -> int:
            return entry(args)

        return min(run_together(work, threads))

    def kernel(ctx: Context, *operands: Any) -> None:
        changing = pack(ctx.offset, ctx.seed, ctx.calls, *operands)
        if most_threads < 2 or (threads := min(most_threads, get_num_threads())) < 2:
            fault = entry(changing + alone)
        else:
            fault = share(changing, threads, (ctx, operands))
        if fault != NO_FAULT and check:
            raise domain_error(call, operands, fault)

    return kernel
