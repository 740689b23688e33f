"""Launching samplers on the CPU."""

from collections.abc import Callable
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.plugins.cpu import loader
from opreg.plugins.cpu.elements import element_driver
from opreg.plugins.cpu.groups import group_driver
from opreg.plugins.cpu.sharing import alone_between, entry_point, sharer
from opreg.plugins.cpu.tiles import TILE, axis_slots
from opreg.plugins.shared.program import Program
from opreg.plugins.shared.sampling import Compiled, domain_error, in_long_runs
from opreg.plugins.shared.walk import BACKEND_SLOTS, NO_FAULT, plan_walk
from opreg.threads import get_num_threads

# Elements for each thread: about 10 microseconds of work.
GROUP_GRAIN, ELEMENT_GRAIN = 1 << 15, 1 << 12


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
    alone, check, most_threads = alone_between(walk.fixed_slots, count, axis_slots(walk)), call.check, count // grain
    share = sharer(entry, BACKEND_SLOTS, count, call.outputs[0].dtype.itemsize, TILE)

    def kernel(ctx: Context, *operands: Any) -> None:
        arguments = pack(ctx.offset, ctx.seed, ctx.calls, *operands) + alone
        fault = entry(arguments) if most_threads < 2 else share(arguments, min(most_threads, get_num_threads()))
        if fault != NO_FAULT and check:
            raise domain_error(call, operands, fault)

    return kernel
