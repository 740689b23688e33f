"""Launching samplers on the GPU."""

import functools
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.faults import current_watch
from opreg.plugins.cuda import loader
from opreg.plugins.cuda.grids import Grid
from opreg.plugins.cuda.indexing import FAULT_INDEX
from opreg.plugins.cuda.scheduling import Variant, schedule
from opreg.plugins.shared.program import Program
from opreg.plugins.shared.sampling import Compiled, domain_error
from opreg.plugins.shared.walk import NO_FAULT, plan_walk


def _load(program: Program, variant: Variant, device: int) -> int:
    return loader.load(variant.driver(program), variant.slots, device)


_compiled = Compiled(_load)


def specialize(call: Call) -> Kernel:
    spec, walk, device = call.args, plan_walk(call), call.device.id
    if not walk.count:
        return lambda ctx, *operands: None

    @functools.cache
    def launcher(out_aligned: bool) -> loader.Launcher:
        variant, blocks, fixed = schedule(spec, walk, loader.limits(device).multiprocessors, out_aligned)
        handle = _compiled.get(spec, walk, variant, device)
        return loader.Launcher(handle, device, Grid(blocks), walk.packer, fixed, FAULT_INDEX)

    usual = launcher(True)
    has_tensors = any(layout is not None for layout in call.inputs)
    always_check = call.check and has_tensors
    may_overflow = call.check and not has_tensors and not spec.always_fits

    def kernel(ctx: Context, *operands: Any) -> None:
        check = always_check or (may_overflow and not spec.surely_fits(*operands[:-1]))
        chosen = launcher(False) if operands[-1].address & 15 else usual
        fault = chosen.launch(ctx.stream, (ctx.offset, ctx.seed, ctx.calls, *operands), check, current_watch.get())
        if fault != NO_FAULT:
            raise domain_error(call, operands, fault)

    return kernel
