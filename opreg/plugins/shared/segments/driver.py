"""Choosing between the tiles and the cells, for one plan."""

import functools
import math
from collections.abc import Callable
from typing import Any

from opreg.context import Call, Context
from opreg.dtypes import INT64, UINT8
from opreg.frameworks.arrays import array_library, as_tensor
from opreg.plugins.shared.rows.machine import Machine
from opreg.plugins.shared.segments.entries import Values
from opreg.plugins.shared.segments.marks import BROKEN, FALLS, MARKS, SEGMENT_BITS, Coordinates, marks_bytes, survey_job
from opreg.plugins.shared.segments.tiles import Levels
from opreg.plugins.shared.segments.unsorted import cells_kernel
from opreg.sparse import patterns
from opreg.tensor import CPU, Layout, Tensor
from opreg.threads import get_num_threads

Operands = tuple[Any, Any, Any]
"""The two inputs and the result."""


class Driver:
    """With no `values` there is nothing to compute, but a structure to check all the same."""

    def __init__(self, call: Call, machine: Machine, entries: int, values: Values | None) -> None:
        self.call, self.machine, self.entries = call, machine, entries
        self.may_wait = call.check or call.device == CPU
        self.most_cells = 4 * entries + 4096
        self._values, self._levels = values, values and Levels(machine, values)
        self._cleared = self._levels.cleared if self._levels else MARKS + marks_bytes(entries)
        length = self._levels.scratch_bytes if self._levels else self._cleared
        self._allocate = call.allocator(Layout.contiguous(UINT8, (length,), call.device))
        self._cells = functools.lru_cache(maxsize=8)(self._plan_cells)

    def new_scratch(self, ctx: Context) -> Tensor:
        scratch = ctx.hold(self._allocate())
        self.machine.clear(ctx, scratch.address, self._cleared)
        return scratch

    def findings(self, ctx: Context, scratch: Tensor) -> int:
        return self.machine.read(ctx, scratch.address)

    def surveyor(self, coordinates: Coordinates, within_marks: bool = False) -> Callable[[Context, Any, Tensor], Any]:
        if not self.entries:
            return lambda ctx, names, scratch: None
        launch = self.machine.launch_job(survey_job(coordinates, self.entries, within_marks), False)
        return lambda ctx, names, scratch: launch(ctx, (names, 0, 0, 0), scratch)

    def by_marks(self, ctx: Context, operands: Operands, scratch: Tensor, order: Tensor | None = None) -> None:
        if self._levels:
            self._levels.run(ctx, (operands[0], operands[1], 0 if order is None else order, operands[2]), scratch)

    def by_names(self, coordinates: Coordinates, judge: Callable[[int, Context, Tensor], None], must_look: bool) -> Any:
        """A function of (context, operands, the coordinates). `judge` may refuse them, given the survey's findings."""
        sizes = [size for axis, size in enumerate(coordinates.sizes) if axis != coordinates.naming.axis]
        most = math.prod(sizes)
        if not (self.may_wait or must_look) and most <= self.most_cells:
            return lambda ctx, operands, names: self._by_cells(ctx, operands, names, coordinates, most)
        survey = self.surveyor(coordinates)

        def run(ctx: Context, operands: Operands, names: Tensor) -> None:
            scratch = self.new_scratch(ctx)
            survey(ctx, names, scratch)
            found = self.findings(ctx, scratch)
            judge(found, ctx, names)
            if not found & (FALLS | BROKEN):
                self.by_marks(ctx, operands, scratch)
            elif (segments := min(most, 1 << (found & SEGMENT_BITS).bit_length())) <= self.most_cells:
                self._by_cells(ctx, operands, names, coordinates, segments)
            else:
                self.by_ranks(ctx, operands, lambda xp: _segments(xp, names, coordinates))

        return run

    def by_ranks(self, ctx: Context, operands: Operands, segments: Callable[[Any], Any]) -> None:
        """For segments whose numbers are too far apart for a table. A negative one is out of range."""
        with array_library(ctx.device, ctx.stream) as xp:
            numbers = segments(xp)
            ranks = ctx.hold(as_tensor(xp.where(numbers < 0, -1, xp.unique(numbers, return_inverse=True)[1])))
            layout = Layout.contiguous(INT64, (self.entries,), ctx.device)
            self._by_cells(ctx, operands, ranks, Coordinates.of(layout, (self.entries,)), self.entries)

    def _by_cells(
        self, ctx: Context, operands: Operands, names: Tensor, coordinates: Coordinates, segments: int
    ) -> None:
        if self._values:
            self._cells(coordinates, segments, get_num_threads())(ctx, (operands[0], operands[1], names, operands[2]))

    def _plan_cells(self, coordinates: Coordinates, segments: int, threads: int) -> Any:
        assert self._values is not None
        return cells_kernel(self.call, self.machine, self._values, coordinates, segments, self.may_wait)


def _segments(xp: Any, names: Tensor, coordinates: Coordinates) -> Any:
    indices, sizes, axis = xp.atleast_2d(names.array()), coordinates.sizes, coordinates.naming.axis
    keys = patterns.coo_keys(xp, indices, sizes)
    segments = keys if axis is None else patterns.segments_of(keys, sizes, axis)
    return xp.where(patterns.in_range(xp, indices, sizes).all(0), segments, -1)
