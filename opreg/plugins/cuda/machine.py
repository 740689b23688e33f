"""Launching the row ops on the GPU."""

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.dtypes import UINT8
from opreg.plugins.cuda import loader, tiling
from opreg.plugins.cuda.grids import LARGEST_BLOCK
from opreg.plugins.cuda.staffing import WARPS_PER_MULTIPROCESSOR, staff
from opreg.plugins.cuda.sweeps import Shape, sweep_kernel
from opreg.plugins.cuda.team import Reach, team_kernel, team_of
from opreg.plugins.shared.cache import load_once
from opreg.plugins.shared.rows.machine import Body, Job, Launch
from opreg.plugins.shared.rows.sweeping import Sweeping
from opreg.plugins.shared.rows.walk import AXES, AXIS_SLOTS, BACKEND_SLOTS, RowWalk
from opreg.tensor import Layout


@load_once
def _load_job(
    device: int, slots: int, lanes: int, reach: Reach, repeats: bool, build: Callable[..., Body], *variant: Hashable
) -> int:
    kernel = team_kernel(build(team_of(lanes, reach), *variant), lanes, reach, repeats)
    return loader.load(kernel, slots, device, LARGEST_BLOCK)


@load_once
def _load_sweeps(device: int, sweeping: Sweeping, rank: int, shape: Shape) -> int:
    kernel = sweep_kernel(sweeping, rank, shape)
    return loader.load(kernel, AXES + rank * AXIS_SLOTS, device, tiling.largest_block(sweeping))


class CudaMachine:
    widest_move, aligned_moves, vectorised = 16, True, False

    def __init__(self, call: Call) -> None:
        self._call, self._device, self._limits = call, call.device.id, loader.limits(call.device.id)
        self.crews = self._limits.multiprocessors * WARPS_PER_MULTIPROCESSOR

    def launch_job(self, job: Job, check: bool) -> Launch:
        walk, staffing = job.walk, staff(job, self._limits)
        handle = _load_job(
            self._device,
            AXES + walk.rank * AXIS_SLOTS + len(job.tail),
            staffing.lanes,
            staffing.reach,
            staffing.teams < walk.items,
            job.build,
            *job.variant,
        )
        fixed, cleared = [*walk.fixed_slots(job.extras, staffing.slots), *job.tail], staffing.cleared
        start = loader.Launcher(handle, self._device, staffing.grid, walk.packer, fixed, BACKEND_SLOTS).launch
        if not staffing.allocated:
            return lambda ctx, operands, scratch: start(
                ctx.stream, (ctx.offset, ctx.seed, ctx.calls, *operands, scratch, 0), check
            )
        allocate = self._call.allocator(Layout.contiguous(UINT8, (staffing.allocated,), self._call.device))

        def launch(ctx: Context, operands: Sequence[Any], scratch: Any) -> int:
            workspace = ctx.hold(allocate())
            if cleared:
                self.clear(ctx, workspace.address, cleared)
            return start(ctx.stream, (ctx.offset, ctx.seed, ctx.calls, *operands, scratch, workspace), check)

        return launch

    def segments(self) -> Any:
        return importlib.import_module("opreg.plugins.cuda.segments")

    def sampler(self, call: Call) -> Kernel:
        from opreg.plugins.cuda.sampling import specialize

        return specialize(call)

    def clear(self, ctx: Context, address: int, length: int) -> None:
        loader.clear(self._device, ctx.stream, address, length)

    def read(self, ctx: Context, address: int) -> int:
        return loader.read(self._device, ctx.stream, address)

    def piece_length(self, sweeping: Sweeping, walk: RowWalk) -> int:
        return tiling.piece_length(sweeping, walk)

    def launch_sweeps(self, sweeping: Sweeping, walk: RowWalk, piece: int, check: bool) -> Launch:
        @functools.cache
        def starter(vectors: frozenset[int]) -> Callable[..., int]:
            shape, tiled, grid, extras, slots = tiling.tile(sweeping, walk, piece, vectors, self._limits)
            handle, fixed = _load_sweeps(self._device, sweeping, tiled.rank, shape), tiled.fixed_slots(extras, slots)
            return loader.Launcher(handle, self._device, grid, walk.packer, fixed, BACKEND_SLOTS).launch

        usual, second = starter(tiling.vector_slots(sweeping, walk)), sweeping.inputs - 1

        def launch(ctx: Context, operands: Sequence[Any], scratch: Any) -> int:
            misaligned = (operands[0].address | operands[second].address | operands[-1].address) & 15
            start = starter(frozenset()) if misaligned else usual
            return start(ctx.stream, (ctx.offset, ctx.seed, ctx.calls, *operands, scratch, 0), check)

        return launch
