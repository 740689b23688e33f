"""Two ways to put a tile of consecutive numbers through a keyed permutation, until each is in range."""

from collections.abc import Callable
from typing import Any

from opreg.arithmetic.feistel import cell_of, number_at
from opreg.arithmetic.primitives import u32
from opreg.arithmetic.unrolling import repeated
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.machine import Loop, Team, larger
from opreg.plugins.shared.rows.tables import cell, poke

LONGEST_TILE = 512
Round = Callable[..., tuple[int, int]]
Fill = Callable[[int, Any, Any, int, int, int], None]
"""(workspace, secret, grid, first number, count, n) leaves the results at the start of the workspace."""
peek32, poke32 = PEEK[4], POKE[4]


def workspace_bytes(tile: int, vectorised: bool) -> int:
    return 32 * LONGEST_TILE if vectorised else 8 * tile


def in_registers(team: Team, one_round: Round, rounds: int) -> Fill:
    """Each lane keeps to its own cells of the tile, so none waits for another."""
    all_rounds = repeated(lambda fixed, turn, at: one_round(at[0], at[1], turn, fixed[0], fixed[1]), rounds)

    def encipher(number: int, secret: Any, grid: Any) -> int:
        row, column = all_rounds((secret, grid), 0, cell_of(number, grid))
        return number_at(row, column, grid)

    def advance(state: tuple[int, Any, Any, int], i: int) -> int:
        tile, secret, grid, first = state
        number = encipher(first + i, secret, grid)
        poke(tile, i, number)
        return number

    advance_all = team.share_fold(advance, larger, Loop.HEAVY)

    def fill(tile: int, secret: Any, grid: Any, first: int, count: int, n: int) -> None:
        if advance_all((tile, secret, grid, first), 0, count, 0) >= n:
            i = team.lane()
            while i < count:
                if cell(tile, i) < n:
                    i += team.lanes
                else:
                    poke(tile, i, encipher(cell(tile, i), secret, grid))

    return fill


def round_by_round(team: Team, one_round: Round, rounds: int) -> Fill:
    """A core overlaps the steps of a short loop, and not those of a long one. Strays are packed and go round again."""

    def place(state: tuple[int, Any, int], i: int) -> None:
        row, column = cell_of(cell(state[0], i), state[1])
        poke32(state[2], i, row)
        poke32(state[2] + 4 * LONGEST_TILE, i, column)

    def advance(state: tuple[int, int, Any, Any], i: int) -> None:
        rows, columns = state[0], state[0] + 4 * LONGEST_TILE
        row, column = one_round(u32(peek32(rows, i)), u32(peek32(columns, i)), state[1], state[2], state[3])
        poke32(rows, i, row)
        poke32(columns, i, column)

    def collect(state: tuple[int, Any, int], i: int) -> int:
        number = number_at(u32(peek32(state[2], i)), u32(peek32(state[2] + 4 * LONGEST_TILE, i)), state[1])
        poke(state[0], i, number)
        return number

    count_up = team.each(lambda state, i: poke(state[0], i, state[1] + i))
    place_all, advance_all, collect_all = team.each(place), team.each(advance), team.fold(collect, larger)

    def encipher(numbers: int, secret: Any, grid: Any, halves: int, count: int) -> int:
        place_all((numbers, grid, halves), 0, count)
        for turn in range(rounds):
            advance_all((halves, turn, secret, grid), 0, (count + 31) & -32)
        largest: int = collect_all((numbers, grid, halves), 0, count, 0)
        return largest

    def fill(tile: int, secret: Any, grid: Any, first: int, count: int, n: int) -> None:
        halves, strays, homes = tile + 8 * LONGEST_TILE, tile + 16 * LONGEST_TILE, tile + 24 * LONGEST_TILE
        count_up((tile, first), 0, count)
        numbers, left = tile, count
        while left:
            found = 0
            if encipher(numbers, secret, grid, halves, left) >= n or numbers == strays:
                for i in range(left):
                    number, home = cell(numbers, i), i if numbers == tile else cell(homes, i)
                    if numbers == strays:
                        poke(tile, home, number)
                    if number >= n:
                        poke(strays, found, number)
                        poke(homes, found, home)
                        found += 1
            numbers, left = strays, found

    return fill
