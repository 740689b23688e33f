"""What a backend supplies for the row ops.

Most of them are written once, for a team that works on an item together. A team is some crews, and a crew is some
lanes that run in step. On the CPU it is one lane, whose loops the compiler vectorises. On a GPU a crew is all or part
of a warp, and a team is anything from one crew to most of the device.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from opreg.arithmetic.precision import Kit
from opreg.context import Call, Context, Kernel
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.rows.walk import RowWalk

CREW, CREW_BITS, SPACE, BULK, PARTIALS, BARRIER = range(6)
Seat = tuple[int, int, int, int, int, int]
"""This crew's index among the team's 2^CREW_BITS. Then the addresses of the team's workspace, its bulk, a cell for
each crew, and whatever `sync` needs."""
Body = Callable[[Arguments, Seat, int], int]
"""(arguments, seat, item) -> the flat index of the row if it is faulty, else NO_FAULT."""
Step = Callable[[Any, int], Any]
"""(state, index) -> a term."""
Combine = Callable[[Any, Any], Any]
Fold = Callable[[Any, int, int, Any], Any]
"""(state, start, stop, a total that changes nothing) -> the total of the terms."""


class Loop(Enum):
    """What a backend should know of a loop. Its steps are independent, and have no loops of their own."""

    LIGHT = auto()
    HEAVY = auto()
    """A step is long, so there is nothing to gain by unrolling."""
    BRIEF = auto()
    """It has few steps, or seldom runs: keep its code small."""
    SERIAL = auto()
    """As BRIEF, but a CPU's compiler cannot vectorise it, and would say so on stderr."""
    CLASHING = auto()
    """Only for a `Spread`: steps for different entries may update the same memory."""
    NESTED = auto()
    """Only for a `Spread`: a step has loops of its own."""


class Spread(NamedTuple):
    """A whole team's loop over a range of entries, and over each entry's heads. A lane keeps to one head."""

    crews: int
    group: int
    """A power of two, from the number of heads up to 32."""
    loop: Loop = Loop.LIGHT
    batch: int = 1
    """How many steps a lane should have in flight."""


HeadStep = Callable[[Any, int, int], Any]
"""(state, entry, head) -> a term."""
HeadFold = Callable[[Any, int, int, int, Any], Any]
"""(state, start, stop, heads, a total that changes nothing) -> the total of this lane's terms."""


@dataclass(frozen=True)
class Team(Kit):
    lanes: int
    lane: Callable[[], int]
    sync: Callable[[Seat], None]
    """Waits for the whole team, whose writes all of it then sees."""
    sync_crew: Callable[[], None]
    share_fold: Callable[[Step, Combine, Loop], Fold]
    """Folds this lane's share of a range: every `lanes`th index."""
    own_fold: Callable[[Step, Combine], Fold]
    """Folds all of a short range in this lane alone."""
    across: Callable[[Combine], Callable[[Any], Any]]
    """Gives every lane the total of the crew's values."""
    prefix: Callable[[int], int]
    """The sum of the int64 values up to and including this lane's."""
    from_last_lane: Callable[[int], int]
    count_up: Callable[[int], int]
    """Adds 1 to the int64 under 2^31 at an address in the workspace, and returns what was there."""
    foresee: Callable[[int, int], None]
    """(address, bytes): a hint that the crew will soon read this much."""
    ballot: Callable[[bool], int]
    """For a crew that is one lane or a whole warp: an int32 with each lane's condition as a bit."""
    spread_fold: Callable[[HeadStep, Combine, Spread], HeadFold]
    add_to: Callable[[int, int], None]
    """(address, int64), for a table. On a GPU, other teams may be updating it, and 0 costs nothing."""
    raiser: Callable[[int], Callable[[int, int], None]]
    """The same for a maximum of unsigned integers of this size."""
    vectorised: bool = False
    """It is a CPU's thread: one lane, whose loops run several steps at once and whose tables are its own."""

    def fold(self, step: Step, combine: Combine, loop: Loop = Loop.LIGHT) -> Fold:
        """By a whole crew."""
        share, across = self.share_fold(step, combine, loop), self.across(combine)
        return lambda state, start, stop, total: across(share(state, start, stop, total))

    def each(self, action: Callable[[Any, int], None], loop: Loop = Loop.LIGHT) -> Callable[[Any, int, int], Any]:
        """A crew's loop over a range."""

        def step(state: Any, i: int) -> int:
            action(state, i)
            return 0

        share = self.share_fold(step, add, loop)
        return lambda state, start, stop: share(state, start, stop, 0)

    def spread(self, action: Callable[[Any, int, int], None], how: Spread) -> Callable[[Any, int, int, int], Any]:
        def step(state: Any, i: int, head: int) -> int:
            action(state, i, head)
            return 0

        share = self.spread_fold(step, add, how)
        return lambda state, start, stop, heads: share(state, start, stop, heads, 0)


def crews(seat: Seat) -> int:
    return 1 << seat[CREW_BITS]


def add(a: Any, b: Any) -> Any:
    return a + b


def larger(a: int, b: int) -> int:
    return max(a, b)


def either(a: int, b: int) -> int:
    return a | b


class Job(NamedTuple):
    """One launch of a team's procedure."""

    build: Callable[..., Body]
    """`build(team, *variant)`."""
    variant: tuple[Hashable, ...]
    walk: RowWalk
    extras: Sequence[int]
    workspace: int
    """Bytes for each team."""
    breadth: int
    """How many lanes an item could keep busy."""
    work: int
    """An item's cost, in units of weighing one class."""
    one_crew: bool = False
    straight: bool = False
    """An item takes one lane and no workspace, and has no loops, so a CPU can run it across items."""
    bulk: int = 0
    """More bytes for each team, which can do with slower memory."""
    crews: int = 0
    """For a procedure that is compiled for a team of this many, with a near workspace of at most 48 KB."""
    tail: Sequence[int] = ()
    """Arguments that follow the walk's axes."""


Launch = Callable[[Context, Sequence[Any], Any], int]
"""(context, the inputs in slot order and the result, scratch) -> the first faulty row, or NO_FAULT."""


class Machine(Protocol):
    """A backend, for one plan."""

    crews: int
    """How many it takes to fill the device, where all must start at once."""
    widest_move: int
    """The most bytes that a lane should copy at once."""
    aligned_moves: bool
    vectorised: bool
    """As its teams are."""

    def segments(self) -> Any:
        """Its part of the segment driver: a `tiling` for sorted entries, and a `scattering` for the others.

        An item takes several heads only where there are `FEWEST_GROUPED` or more.
        """

    def sampler(self, call: Call) -> Kernel:
        """For a sampler that is one stage of this plan."""

    def clear(self, ctx: Context, address: int, length: int) -> None: ...

    def read(self, ctx: Context, address: int) -> int:
        """An int64, once earlier launches are done."""

    def launch_job(self, job: Job, check: bool) -> Launch:
        """Without `check`, the launch may return before it is done, and report no fault."""

    def piece_length(self, sweeping: Any, walk: RowWalk) -> int:
        """How much of a row one item of a softmax takes."""

    def launch_sweeps(self, sweeping: Any, walk: RowWalk, piece: int, check: bool) -> Launch: ...
