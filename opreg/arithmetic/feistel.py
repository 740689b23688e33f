"""A keyed permutation of range(n) that needs no memory.

Numbers under a bound just above n are the cells of a grid. Each round shifts every row, and then every column, by a
keyed hash of its place: a Feistel network with modular addition (Black and Rogaway, 2002). A result of n or more is
put through again. With an even number of columns the shifts generate every permutation, odd ones included.
"""

from typing import NamedTuple

from opreg.arithmetic.primitives import i64, u32, u64, wide_product

SMALLEST = 129
"""A smaller grid mixes slowly, and its few numbers are better swapped one by one."""
ROUND_STEP = 0x9E3779B9
Secret = tuple[int, int, int]
"""Three uint32."""


class Grid(NamedTuple):
    column_bits: int
    rows: int
    rounds: int


def grid_for(n: int) -> Grid:
    """Two cells stay in step through a round with a chance of about 1 / a side, and through all with one of 2^-40."""
    column_bits = n.bit_length() // 2
    return Grid(column_bits, -(-n >> column_bits), 5 if n >= 2**20 else 8 if n >= 2**12 else 15)


def _hash(x: int, step: int, secret: Secret) -> int:
    """Its high bits are the good ones. The multipliers are from Wellons's search for low-bias mixers."""
    x = u32(u32(x + u32(secret[0] + u32(step) * u32(ROUND_STEP))) * u32(0xED5AD4BB))
    x = u32(u32(x ^ u32(x >> 15) ^ secret[1]) * u32(0xAC4C1B51))
    return u32(u32(x ^ u32(x >> 14) ^ secret[2]) * u32(0x31848BAB))


def _shift_row(row: int, column: int, turn: int, sign: int, secret: Secret, grid: Grid) -> int:
    mixed = _hash(row, 2 * turn, secret)
    return u32(u32(column + u32(sign) * u32(mixed ^ u32(mixed >> 16))) & u32((1 << grid[0]) - 1))


def _shift_column(row: int, column: int, turn: int, sign: int, secret: Secret, grid: Grid) -> int:
    rows = u32(grid[1])
    shift = u32(wide_product(rows, u64(_hash(column, 2 * turn + 1, secret)))[0])
    # Of a sum and its neighbour a whole turn away, the one in range is the smaller as an unsigned number.
    moved = u32(row + u32(sign) * shift)
    return u32(min(moved, u32(moved - u32(sign) * rows)))


def forward_round(row: int, column: int, turn: int, secret: Secret, grid: Grid) -> tuple[int, int]:
    column = _shift_row(row, column, turn, 1, secret, grid)
    return _shift_column(row, column, turn, 1, secret, grid), column


def backward_round(row: int, column: int, turn: int, secret: Secret, grid: Grid) -> tuple[int, int]:
    """Undoes the forward round that is as far from the end as this one is from the start."""
    row = _shift_column(row, column, grid[2] - 1 - turn, -1, secret, grid)
    return row, _shift_row(row, column, grid[2] - 1 - turn, -1, secret, grid)


def cell_of(number: int, grid: Grid) -> tuple[int, int]:
    return u32(number >> grid[0]), u32(number & ((1 << grid[0]) - 1))


def number_at(row: int, column: int, grid: Grid) -> int:
    return i64(row) << grid[0] | i64(column)
