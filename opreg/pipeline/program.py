"""A checked pipeline: instructions over values, with when each value can be freed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opreg.errors import SpecError
from opreg.expressions.specs import Expression
from opreg.key import Key
from opreg.pipeline.document import Site
from opreg.pipeline.values import Axes, Axis, Value, Window
from opreg.spec import OpSpec


@dataclass(eq=False)
class Instruction:
    site: Site
    operands: Sequence[Any]
    """Values and constants."""
    results: Sequence[Value]
    mixed: Axes = field(default=(), kw_only=True)
    """The axes along which a part of a result needs more than that part of the operands."""

    @property
    def reads(self) -> list[Value]:
        return [operand for operand in self.operands if isinstance(operand, Value)]

    @property
    def is_optional(self) -> bool:
        """It is skipped if nothing uses its result."""
        return False

    def workspace(self, window: Window) -> int:
        return 0

    def work(self, window: Window) -> int:
        """For showing progress."""
        return 1 + max(map(window.elements, self.results), default=0)


@dataclass(eq=False)
class Load(Instruction):
    read: Callable[[Mapping[str, Any], tuple[slice, ...]], Any]
    """(a run's inputs, a region) -> an array."""

    @property
    def is_optional(self) -> bool:
        return True


@dataclass(eq=False)
class Selection(Instruction):
    """Indexes its first operand by its second, at one axis."""

    place: int


@dataclass(eq=False)
class Invocation(Instruction):
    spec: type[OpSpec]
    options: dict[str, Any]
    key: Key | None = None
    sized: Axes = ()
    """The axes that its `size` or `region` covers."""
    scratch: float = 0
    """Bytes of workspace for each element of its result."""

    @property
    def is_optional(self) -> bool:
        return self.spec is Expression and not self.reads

    def workspace(self, window: Window) -> int:
        return int(self.scratch * window.elements(self.results[0]))


class Block:
    """Instructions, each with the values that are not needed after it. It frees those `given`, and not those `kept`."""

    def __init__(self, instructions: Sequence[Instruction], kept: Iterable[Value], given: Iterable[Value] = ()) -> None:
        self.given = list(given)
        own = {*self.given, *(value for instruction in instructions for value in instruction.results)}
        needed, lines = set(kept), []
        for instruction in reversed(instructions):
            if instruction.is_optional and needed.isdisjoint(instruction.results):
                continue
            touched = dict.fromkeys([*instruction.reads, *instruction.results])
            lines.append((instruction, [value for value in touched if value in own and value not in needed]))
            needed.update(touched)
        self.lines = lines[::-1]
        self.borrowed = needed - own

    def walk(self) -> Iterator[Instruction]:
        for instruction, _ in self.lines:
            yield from instruction.body.walk() if isinstance(instruction, Loop) else ()
            yield instruction

    def work(self, window: Window) -> int:
        return sum(instruction.work(window) for instruction, _ in self.lines)

    def peak_bytes(self, window: Window) -> int:
        users = Counter(self.given)
        peak = held = sum(map(window.bytes, users))
        for instruction, freed in self.lines:
            for value in instruction.results:
                users[value.base or value] += 1
                held += 0 if value.base else window.bytes(value)
            peak = max(peak, held + instruction.workspace(window))
            for value in freed:
                owner = value.base or value
                users[owner] -= 1
                held -= window.bytes(owner) if not users[owner] and owner not in self.borrowed else 0
        return peak


@dataclass(eq=False)
class Loop(Instruction):
    """Its operands start with the first state. Its results are the last state, and then the records."""

    passes: int
    counter: Value
    body: Block
    """It is given the state."""
    following: Sequence[Value]
    """The next state."""
    recorded: Sequence[Value]

    def workspace(self, window: Window) -> int:
        return self.body.peak_bytes(window) - sum(map(window.bytes, self.body.given))

    def work(self, window: Window) -> int:
        return self.passes * self.body.work(window)


@dataclass(frozen=True)
class Program:
    block: Block
    steps: dict[str, Value]
    outputs: dict[str, Value]
    named_axes: dict[str, Axis]
    """What params size, and each input's first."""

    @property
    def series(self) -> frozenset[str]:
        """The outputs that a loop has recorded."""
        loops = (line for line, _ in self.block.lines if isinstance(line, Loop))
        records = {value for loop in loops for value in loop.results[len(loop.following) :]}
        return frozenset(name for name, value in self.outputs.items() if value in records)

    def require_separable(self, name: str) -> None:
        """Refuse an axis whose parts cannot be computed apart."""
        window = Window(self.named_axes[name])
        for instruction in self.block.walk():
            with instruction.site.blamed():
                if window.places(instruction.mixed):
                    raise SpecError(f"mixes values along the axis of {name}, so that axis cannot be chunked")
                for value in instruction.results:
                    if len(window.places(value.axes)) > 1:
                        raise SpecError(f"has the axis of {name} twice in shape {value.shape}, so it cannot be chunked")
