"""Running a program. Each instruction first becomes a closure, so that a pass of a loop repeats little else."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from opreg.dispatcher import invoke
from opreg.errors import DomainError, OpregError, PipelineError
from opreg.expressions.specs import Fused
from opreg.faults import stop_if_spoilt
from opreg.pipeline.document import Site
from opreg.pipeline.program import Block, Instruction, Invocation, Load, Loop, Selection
from opreg.pipeline.shortcuts import Shortcut, suits
from opreg.pipeline.terms import require_index
from opreg.pipeline.values import Value, Window, shape_of
from opreg.pipeline.venue import Venue


@dataclass(slots=True)
class Run:
    venue: Venue
    inputs: Mapping[str, Any]
    advance: Callable[[int], None] | None
    """Told of each instruction's work."""
    repeat: int = 0
    """How many times the current instruction has already run."""


Arrays = dict[Value, Any]
Action = Callable[[Arrays, Run], None]


def _blame(site: Site, error: Exception, run: Run, window: Window) -> PipelineError:
    when = f" in pass {run.repeat}" if site.location.count("steps") > 1 else ""
    is_offset = window.axis is not None and isinstance(error, DomainError)
    return site.error(f"{error}{when}" + f" (positions count from the chunk's start, {window.start})" * is_offset)


def bind(block: Block, window: Window) -> Action:
    # A loop's body reports its own work.
    lines = [
        (line.site, _action(line, window), freed, 0 if isinstance(line, Loop) else line.work(window))
        for line, freed in block.lines
    ]

    def run_block(arrays: Arrays, run: Run) -> None:
        for site, action, freed, work in lines:
            try:
                action(arrays, run)
            except PipelineError:
                raise
            except (OpregError, MemoryError) as error:
                raise _blame(site, error, run, window) from error
            for value in freed:
                del arrays[value]
            if run.advance is not None:
                run.advance(work)

    return run_block


@functools.singledispatch
def _action(instruction: Instruction, window: Window) -> Action:
    raise NotImplementedError(type(instruction))


@_action.register
def _load(load: Load, window: Window) -> Action:
    (result,), region = load.results, window.region(load.results[0].axes)

    def action(arrays: Arrays, run: Run) -> None:
        arrays[result] = run.venue.admitted(load.read(run.inputs, region))

    return action


@_action.register
def _select(selection: Selection, window: Window) -> Action:
    (source, key), (result,), before = selection.operands, selection.results, (slice(None),) * selection.place

    def action(arrays: Arrays, run: Run) -> None:
        index = key
        if isinstance(key, Value):
            index = arrays[key]
            # A GPU's own indexing would wrap around, or stop the process.
            for extreme in [index] if key.is_counter else (index.min(), index.max()) if window.elements(key) else ():
                require_index(int(extreme), source.shape[selection.place])
        arrays[result] = arrays[source][(*before, index, ...)]

    return action


def _options(call: Invocation, window: Window) -> dict[str, Any]:
    options = dict(call.options)
    if "size" in options and isinstance(options["size"], list):
        # The dispatcher finds a plan soonest by hashable options.
        options["size"] = tuple(options["size"])
    if not window.places(call.sized):
        return options
    if issubclass(call.spec, Fused):
        return options | {"size": window.shape(call.sized)}
    whole = {"size": shape_of(call.sized)} if "size" in call.spec.model_fields else {}
    return options | whole | {"region": window.region(call.sized)}


def _is_unplaced(call: Invocation) -> bool:
    return all(value.is_counter for value in call.reads)


@_action.register
def _invoke(call: Invocation, window: Window) -> Action:
    op, key, fixed, results = call.spec.name, call.key, _options(call, window), call.results
    constants = [None if isinstance(operand, Value) else operand for operand in call.operands]
    variables = [(place, operand) for place, operand in enumerate(call.operands) if isinstance(operand, Value)]
    unplaced, only = _is_unplaced(call), results[0] if len(results) == 1 else None

    def action(arrays: Arrays, run: Run) -> None:
        inputs, options = constants.copy(), fixed | run.venue.options if unplaced else fixed.copy()
        for place, value in variables:
            inputs[place] = arrays[value]
        if key is not None:
            options["rng"] = key.advance(run.repeat) if run.repeat else key
        if only is not None:
            arrays[only] = invoke(op, inputs, options)
        else:
            arrays.update(zip(results, invoke(op, inputs, options), strict=True))

    return action


def _middle_passes(loop: Loop, window: Window, arrays: Arrays, run: Run, state: list[Any], tables: list[Any]) -> bool:
    """All but the first and the last, if they can take the shortcut. It then replaces the state."""
    if any(getattr(array, "requires_grad", False) for array in (*state, *tables)):
        return False
    shortcut, first, work = Shortcut(loop, window, run.venue, tables), run.repeat, loop.body.work(window)
    launches = shortcut.launches(
        arrays, lambda call: _options(call, window) | (run.venue.options if _is_unplaced(call) else {})
    )
    if launches is None:
        return False
    calls = [(line.site, launch) for (line, _), launch in zip(loop.body.lines, launches, strict=True)]
    shortcut.enter(state, 1)
    for index in range(1, loop.passes - 1):
        run.repeat = first + index
        shortcut.turn_to(index)
        for site, launch in calls:
            try:
                launch(index, run.repeat)
            except (OpregError, MemoryError) as error:
                raise _blame(site, error, run, window) from error
        stop_if_spoilt()
        if run.advance is not None:
            run.advance(work)
    state[:] = shortcut.state(loop.passes - 1)
    return True


@_action.register
def _loop(loop: Loop, window: Window) -> Action:
    body, state, count = bind(loop.body, window), loop.body.given, len(loop.following)
    starts, finals, records = loop.operands[:count], loop.results[:count], loop.results[count:]
    leftovers = {*state, *loop.following, *loop.recorded, loop.counter}.difference(loop.reads[count:])
    may_cut_short = suits(loop, window)

    def action(arrays: Arrays, run: Run) -> None:
        tables = [run.venue.empty(record.dtype, window.shape(record.axes)) for record in records]
        current, outer, index = [arrays[value] for value in starts], run.repeat, 0
        while index < loop.passes:
            arrays.update(zip(state, current, strict=True))
            current.clear()
            arrays[loop.counter], run.repeat = index, outer * loop.passes + index
            body(arrays, run)
            stop_if_spoilt()
            for table, value in zip(tables, loop.recorded, strict=True):
                table[index] = arrays[value]
            current = [arrays[value] for value in loop.following]
            for value in leftovers:
                arrays.pop(value, None)
            cut_short = index == 0 and may_cut_short and _middle_passes(loop, window, arrays, run, current, tables)
            index = loop.passes - 1 if cut_short else index + 1
        run.repeat = outer
        arrays.update(zip([*finals, *records], current + tables, strict=True))

    return action
