"""A team's merge sort. Each lane finds its share of a merge by bisection (Green, McColl and Bader, 2012)."""

from collections.abc import Callable
from typing import Any

from opreg.arithmetic.primitives import bit_length, i64, select
from opreg.plugins.shared.rows.machine import CREW_BITS, Seat, Team
from opreg.plugins.shared.rows.tables import Tables, cell, poke


def sorter(team: Team, precedes: Callable[[Any, int, int], bool]) -> Callable[[Seat, Any, int, int, int], int]:
    """(seat, state, table, a spare table, length) -> whichever table ends up sorted by `precedes(state, a, b)`."""
    tables, lane_bits = Tables(team), team.lanes.bit_length() - 1
    # Lanes that work far apart would each fetch their own cache lines.
    longest_share = 16 if team.lanes > 1 else 1 << 32

    def split(state: Any, table: int, start: int, middle: int, stop: int, at: int) -> int:
        """How far into the left run a merge is when it writes index `at`."""
        low, high = max(start, at - (stop - middle)), min(at, middle)
        while low < high:
            left = (low + high) >> 1
            if precedes(state, cell(table, left), cell(table, middle + at - left - 1)):
                low = left + 1
            else:
                high = left
        return low

    def merge(state: Any, table: int, spare: int, length: int, run: int, at: int, end: int) -> None:
        start = at & -(2 * run)
        middle, stop = min(start + run, length), min(start + 2 * run, length)
        left = split(state, table, start, middle, stop, at)
        right = middle + at - left
        while at < end:
            a, b = cell(table, min(left, length - 1)), cell(table, min(right, length - 1))
            from_left = precedes(state, a, b) if (left < middle) & (right < stop) else left < middle
            poke(spare, at, select(from_left, a, b))
            left, right, at = left + i64(from_left), right + 1 - i64(from_left), at + 1

    def sort(seat: Seat, state: Any, table: int, spare: int, length: int) -> int:
        share, run = min(1 << max(bit_length(length - 1) - lane_bits - seat[CREW_BITS], 0), longest_share), 1
        team.sync(seat)
        while run < length:
            piece = min(share, 2 * run)
            at = tables.member(seat) * piece
            while at < length:
                merge(state, table, spare, length, run, at, min(at + piece, length))
                at += tables.members(seat) * piece
            table, spare, run = spare, table, 2 * run
            team.sync(seat)
        return table

    return sort
