"""Launching samplers on the CPU."""

import struct
from collections.abc import Callable
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.plugins.cpu import loader
from opreg.plugins.cpu.elements import element_driver
from opreg.plugins.cpu.groups import group_driver
from opreg.plugins.cpu.sharing import claim_slots, entry_point, share
from opreg.plugins.cpu.tiles import TILE, axis_slots
from opreg.plugins.shared.program import Program
from opreg.plugins.shared.sampling import Compiled, domain_error, in_long_runs
from opreg.plugins.shared.walk import BACKEND_SLOTS, NO_FAULT, plan_walk
from opreg.threads import get_num_threads

# Elements for each thread: about 50 microseconds of work, which is what waking one costs.
GROUP_GRAIN, ELEMENT_GRAIN = 1 << 17, 1 << 14


def _load(program: Program, long_runs: bool) -> tuple[Callable[[bytes], int], int]:
    if program.variates is not None and long_runs:
        return loader.load(entry_point(group_driver(program), BACKEND_SLOTS)), GROUP_GRAIN
    return loader.load(entry_point(element_driver(program), BACKEND_SLOTS)), ELEMENT_GRAIN


_compiled = Compiled(_load)


def specialize(call: Call) -> Kernel:
    walk = plan_walk(call)
    count, pack = walk.count, walk.packer.pack
    if not count:
        return lambda ctx, *operands: None
    entry, grain = _compiled.get(call.args, walk, in_long_runs(walk))
    before, after = (struct.pack(f"={len(part)}q", *part) for part in (walk.fixed_slots, axis_slots(walk)))
    alone, check, most_threads = before + claim_slots(0, count) + after, call.check, count // grain

    def together(ctx: Context, operands: tuple[Any, ...], threads: int) -> int:
        def run(claim: bytes) -> int:
            return entry(pack(ctx.offset, ctx.seed, ctx.calls, *operands) + before + claim + after)

        return share(run, count, call.outputs[0].dtype.itemsize, TILE, threads)

    def kernel(ctx: Context, *operands: Any) -> None:
        if most_threads < 2 or (threads := min(most_threads, get_num_threads())) < 2:
            fault = entry(pack(ctx.offset, ctx.seed, ctx.calls, *operands) + alone)
        else:
            fault = together(ctx, operands, threads)
        if fault != NO_FAULT and check:
            raise domain_error(call, operands, fault)

    return kernel
