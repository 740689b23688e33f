"""The middle passes of a loop over small tensors, where allocating and dispatching would outlast the kernels.

Each value has a fixed home, and each call goes straight to its plan's kernel. A recorded value's home is its record.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opreg.arithmetic.philox import OFFSETS_PER_CALL
from opreg.context import Context
from opreg.dispatcher import invoke
from opreg.frameworks.arrays import as_tensor
from opreg.pipeline.program import Invocation, Loop
from opreg.pipeline.values import Value, Window
from opreg.pipeline.venue import Venue
from opreg.plan import Plan

FEWEST_PASSES, MOST_BYTES = 12, 64 << 20
"""The bytes are of all the values of one pass, since none is freed."""
Options = Callable[[Invocation], dict[str, Any]]
Launch = Callable[[int, int], None]
"""(the pass, how many times the call has already run)."""


class Home(NamedTuple):
    """A value's place in pass t is row t + shift of a table, which wraps around."""

    table: Any
    shift: int = 0

    def at(self, index: int) -> Any:
        return self.table[(index + self.shift) % len(self.table), ...]


def _made(loop: Loop) -> list[Value]:
    return [value for line, _ in loop.body.lines for value in line.results]


def _makers(loop: Loop) -> dict[Value, tuple[Value, int]]:
    """For each value that is made in a pass or given to it: what makes it, and how many passes earlier."""
    carried = {given: (following, 1) for given, following in zip(loop.body.given, loop.following, strict=True)}
    return {value: (value, 0) for value in _made(loop)} | carried


def suits(loop: Loop, window: Window) -> bool:
    """Every value must come from a call, and need only one home."""
    made, makers = _made(loop), _makers(loop)
    if loop.passes < FEWEST_PASSES or not all(isinstance(line, Invocation) for line, _ in loop.body.lines):
        return False
    if not (set(loop.following) <= set(made) and set(loop.recorded) <= makers.keys()):
        return False
    has_one_record = len({makers[value][0] for value in loop.recorded}) == len(loop.recorded)
    return has_one_record and sum(map(window.bytes, [*made, *loop.following])) <= MOST_BYTES


def _launcher(call: Invocation, plan: Plan, operands: list[Any], counter: Value) -> Launch:
    kernel, fixed, check_numbers, count = plan.kernel, plan.call, plan.check_numbers, len(call.operands)
    counted = [place for place, operand in enumerate(call.operands) if operand is counter]
    seed, offset = call.key._reserve() if call.key else (0, 0)
    stream = plan.order.own.stream(fixed.device) if plan.order else 0

    def launch(index: int, repeat: int) -> None:
        if counted:
            for place in counted:
                operands[place] = index
            if check_numbers is not None:
                check_numbers(operands[:count])
        kernel(Context(fixed, stream, seed, offset + repeat * OFFSETS_PER_CALL, 0), *operands)

    return launch


class Shortcut:
    def __init__(self, loop: Loop, window: Window, venue: Venue, records: list[Any]) -> None:
        makers, self._loop = _makers(loop), loop
        homes = {
            makers[value][0]: Home(table, makers[value][1]) for value, table in zip(loop.recorded, records, strict=True)
        }
        for value in _made(loop):
            if value not in homes:
                homes[value] = Home(
                    venue.empty(value.dtype, (1 + (value in loop.following), *window.shape(value.axes)))
                )
        self._homes = {
            value: homes[maker]._replace(shift=homes[maker].shift - age) for value, (maker, age) in makers.items()
        }
        self._tensors = {value: as_tensor(home.at(0)) for value, home in self._homes.items()}
        tables = ((self._tensors[value], as_tensor(home.table), home.shift) for value, home in self._homes.items())
        self._moving = [
            (own, t.address, t.layout.strides[0], shift, t.shape[0]) for own, t, shift in tables if t.shape[0] > 1
        ]

    def launches(self, arrays: Mapping[Value, Any], options: Options) -> list[Launch] | None:
        """One for each call; None if any needs more than its kernel."""
        known = {**arrays, self._loop.counter: 0} | {value: home.at(0) for value, home in self._homes.items()}
        launches = []
        for call, _ in self._loop.body.lines:
            assert isinstance(call, Invocation)
            inputs = [known[operand] if isinstance(operand, Value) else operand for operand in call.operands]
            plan: Plan = invoke(call.spec.name, inputs, options(call) | {"rng": call.key}, plan_only=True)
            viewed = [(place, view, call.operands[place]) for place, view in plan.views]
            if plan.wanted or any(operand is self._loop.counter for _, _, operand in viewed):
                return None
            for place, view, operand in viewed:
                inputs[place] = self._tensors[operand] if operand in self._tensors else view(inputs[place])
            results = [self._tensors[value] for value in call.results]
            launches.append(_launcher(call, plan, inputs + results, self._loop.counter))
        return launches

    def enter(self, state: list[Any], index: int) -> None:
        for value, array in zip(self._loop.body.given, state, strict=True):
            self._homes[value].at(index)[...] = array

    def turn_to(self, index: int) -> None:
        for tensor, first, stride, shift, rows in self._moving:
            tensor.address = first + (index + shift) % rows * stride

    def state(self, index: int) -> list[Any]:
        return [self._homes[value].at(index) for value in self._loop.body.given]
