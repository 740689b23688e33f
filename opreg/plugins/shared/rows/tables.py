"""A team's work on tables of int64 in its workspace. What writes a table first waits for those still reading it."""

from collections.abc import Callable

from opreg.arithmetic.precision import Kit
from opreg.arithmetic.primitives import bit_length, i32, i64, select
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.machine import CREW, CREW_BITS, PARTIALS, Fold, Loop, Seat, Team, add, larger

peek, poke = PEEK[8], POKE[8]
LOWEST = -(2**63)
Bisect = Callable[[int, int, int, int], int]


def cell(table: int, i: int) -> int:
    value: int = peek(table, i)
    return value


def before(table: int, start: int, i: int) -> int:
    """What running sums from `start` have reached before entry i."""
    return select(i > start, cell(table, max(i - 1, start)), 0)


def _probe(table: int, found: int, last: int, target: int, step: int) -> int:
    # A mask, as a CPU without gathers would turn a choice into a branch that it cannot predict.
    short = (target - cell(table, min(i32(found + step - 1), i32(last)))) >> 63
    return i64(i32(found + (step & ~i32(short))))


def bisect(table: int, start: int, last: int, target: int) -> int:
    """The first of these running sums that exceeds the target, as the last must."""
    step = (1 << bit_length(last - start)) >> 1
    while step:
        start, step = _probe(table, start, last, target, step), step >> 1
    return start


def unrolled_bisect(bits: int) -> Bisect:
    """For at most 2^bits entries. With no loop, a CPU can run it across draws."""
    if not bits:
        return lambda table, start, last, target: start
    rest, step = unrolled_bisect(bits - 1), 1 << (bits - 1)
    return lambda table, start, last, target: rest(table, _probe(table, start, last, target, step), last, target)


class Tables(Kit):
    member: Callable[[Seat], int]
    """This lane's index among the team's `members`."""
    members: Callable[[Seat], int]

    def __init__(self, team: Team) -> None:
        total_of, largest_of = team.fold(cell, add, Loop.BRIEF), team.fold(cell, larger, Loop.BRIEF)

        def share(seat: Seat, length: int) -> tuple[int, int]:
            """This crew's stretch of a range."""
            each = (((length - 1) >> seat[CREW_BITS]) + team.lanes) & -team.lanes
            return min(seat[CREW] * each, length), min(seat[CREW] * each + each, length)

        def put(table: int, i: int, value: int) -> None:
            """By a crew whose lanes agree."""
            if team.lane() == 0:
                poke(table, i, value)

        def scan(table: int, start: int, stop: int, carry: int) -> None:
            """By one crew: replace entries with their running sums."""
            i = start + team.lane()
            while start < stop:
                total = carry + team.prefix(cell(table, i) if i < stop else 0)
                if i < stop:
                    poke(table, i, total)
                carry, start, i = team.from_last_lane(total), start + team.lanes, i + team.lanes

        def accumulate(seat: Seat, table: int, length: int) -> int:
            """Replace a table with its running sums, and return the last."""
            team.sync(seat)
            start, stop = share(seat, length)
            carry = 0
            if seat[CREW_BITS] > 0:
                put(seat[PARTIALS], seat[CREW], total_of(table, start, stop, 0))
                team.sync(seat)
                carry = total_of(seat[PARTIALS], 0, select(start < stop, seat[CREW], 0), 0)
            scan(table, start, stop, carry)
            team.sync(seat)
            return cell(table, length - 1)

        def over_crews(fold: Fold, nothing: int) -> Callable[[Seat, int], int]:
            def gather(seat: Seat, value: int) -> int:
                """Of one value from each crew. It also serves as a `sync`."""
                team.sync(seat)
                if seat[CREW_BITS] > 0:
                    put(seat[PARTIALS], seat[CREW], value)
                    team.sync(seat)
                    value = fold(seat[PARTIALS], 0, 1 << seat[CREW_BITS], nothing)
                return value

            return gather

        self.largest, self.total = over_crews(largest_of, LOWEST), over_crews(total_of, 0)
        self.member = lambda seat: seat[CREW] * team.lanes + team.lane()
        self.members = lambda seat: team.lanes << seat[CREW_BITS]
        self.share, self.put, self.scan, self.accumulate = share, put, scan, accumulate
