"""A team's work on tables of int64 in its workspace. What writes a table first waits for those still reading it."""

from opreg.arithmetic.primitives import bit_length, select
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.machine import CREW, CREW_BITS, PARTIALS, Seat, Team, add, larger

peek, poke = PEEK[8], POKE[8]
LOWEST = -(2**63)


def cell(table: int, i: int) -> int:
    value: int = peek(table, i)
    return value


def before(table: int, i: int) -> int:
    """What a table of running sums has reached before entry i."""
    return cell(table, max(i - 1, 0)) & -min(i, 1)


def bisect(table: int, length: int, target: int) -> int:
    """The first entry of a table of running sums that exceeds the target, as the last must."""
    found = 0
    for _ in range(bit_length(length - 1)):
        half = length >> 1
        found += half & ((cell(table, found + half - 1) - target - 1) >> 63)
        length -= half
    return found


class Tables:
    def __init__(self, team: Team) -> None:
        lanes, lane, sync, prefix, from_last_lane = team.lanes, team.lane, team.sync, team.prefix, team.from_last_lane
        total_of, largest_of = team.fold(cell, add, heavy=True), team.fold(cell, larger, heavy=True)

        def member(seat: Seat) -> int:
            return seat[CREW] * lanes + lane()

        def members(seat: Seat) -> int:
            return lanes << seat[CREW_BITS]

        def share(seat: Seat, length: int) -> tuple[int, int]:
            """This crew's stretch of a range."""
            each = (((length - 1) >> seat[CREW_BITS]) + lanes) & -lanes
            return min(seat[CREW] * each, length), min(seat[CREW] * each + each, length)

        def put(table: int, i: int, value: int) -> None:
            """By a crew whose lanes agree."""
            if lane() == 0:
                poke(table, i, value)

        def scan(table: int, start: int, stop: int, carry: int) -> None:
            """By one crew: replace entries with their running sums."""
            while start < stop:
                i = start + lane()
                total = carry + prefix(cell(table, i) if i < stop else 0)
                if i < stop:
                    poke(table, i, total)
                carry, start = from_last_lane(total), start + lanes

        def accumulate(seat: Seat, table: int, length: int) -> int:
            """Replace a table with its running sums, and return the last."""
            sync(seat)
            start, stop = share(seat, length)
            carry = 0
            if seat[CREW_BITS] > 0:
                put(seat[PARTIALS], seat[CREW], total_of(table, start, stop, 0))
                sync(seat)
                carry = total_of(seat[PARTIALS], 0, select(start < stop, seat[CREW], 0), 0)
            scan(table, start, stop, carry)
            sync(seat)
            return cell(table, length - 1)

        def largest(seat: Seat, value: int) -> int:
            """Of one value from each crew. It also serves as a `sync`."""
            sync(seat)
            if seat[CREW_BITS] > 0:
                put(seat[PARTIALS], seat[CREW], value)
                sync(seat)
                value = largest_of(seat[PARTIALS], 0, 1 << seat[CREW_BITS], LOWEST)
            return value

        self.member, self.members, self.share, self.put = member, members, share, put
        self.scan, self.accumulate, self.largest = scan, accumulate, largest
