"""A crew's procedures for permutations, and for gathering by one."""

from collections.abc import Callable

from opreg.arithmetic import formats
from opreg.arithmetic.feistel import backward_round, forward_round
from opreg.arithmetic.philox import philox, wide_pair
from opreg.arithmetic.primitives import high_product, i64, u64
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, MOVE, PEEK, POKE, STORE
from opreg.plugins.shared.rows.enciphering import in_registers, round_by_round
from opreg.plugins.shared.rows.machine import SPACE, Body, Loop, Seat, Spread, Team
from opreg.plugins.shared.rows.settings import key_locator
from opreg.plugins.shared.rows.tables import cell
from opreg.plugins.shared.rows.walk import (
    EXTRAS,
    FIRST,
    FIRST_STEP,
    ITEMS,
    OUT,
    OUT_STEP,
    PART,
    SECOND,
    TAG,
    WIDTH,
    locator,
)
from opreg.plugins.shared.walk import NO_FAULT, Access, Mode

N, START, COLUMN_BITS, GRID_ROWS, TILE = range(EXTRAS, EXTRAS + 5)
"""A permutation's extras. Its WIDTH is the length of the slice."""
PIECE, MOVED_STRIDE = range(EXTRAS, EXTRAS + 2)
"""A gather's."""
peek8, poke8 = PEEK[1], POKE[1]
ITEMS_AHEAD, BYTES_AHEAD = 12, 1024


def _writer(access: Access) -> Callable[[int, int, int, int], None]:
    """(address, step, index, value)."""
    store, encode = STORE[access.dtype.itemsize], formats.encoder(access.dtype)
    if access.mode is Mode.DENSE:
        return lambda address, step, i, value: store(address, i, encode(value))
    return lambda address, step, i, value: store(address + i * step, 0, encode(value))


def by_swaps(team: Team, access: tuple[Access, ...], rank: int, inverse: bool) -> Body:
    """Fisher and Yates's shuffle of at most 128, by one lane. Four swaps share a word, for a bias under 2^-36."""
    key_at, out_at, write = key_locator(access, rank), locator(OUT, rank, access), _writer(access[OUT])

    def swap_four(order: int, i: int, n: int, word: int) -> None:
        for last in range(i, min(i + 4, n)):
            other = high_product(word, last + 1)
            word = i64(u64(word) * u64(last + 1))
            poke8(order, last, peek8(order, other) if other < last else last)
            poke8(order, other, last)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        (seed, block), order, n = key_at(args, item), seat[SPACE], args[N]
        for eighth in range((n + 7) >> 3):
            # Each n has its own subsequences, or a longer permutation would hold a shorter one.
            first, second = wide_pair(philox(seed, block + eighth, args[TAG] + n - 1))
            swap_four(order, 8 * eighth, n, i64(first))
            swap_four(order, 8 * eighth + 4, n, i64(second))
        out, step, start, length = out_at(args, item), args[OUT_STEP], args[START], args[WIDTH]
        for i in range(n):
            place, value = (i64(peek8(order, i)), i) if inverse else (i, i64(peek8(order, i)))
            if (place >= start) & (place < start + length):
                write(out, step, place - start, value)
        return NO_FAULT

    return body


def by_rounds(team: Team, access: tuple[Access, ...], rank: int, inverse: bool, rounds: int) -> Body:
    """A tile of a larger permutation."""
    key_at, write = key_locator(access, rank), _writer(access[OUT])
    out_at, part_at = locator(OUT, rank, access), locator(PART, rank, access)
    filler = round_by_round if team.vectorised else in_registers
    fill = filler(team, backward_round if inverse else forward_round, rounds)
    write_all = team.each(lambda state, i: write(state[1], state[2], i, cell(state[0], i)))

    def body(args: Arguments, seat: Seat, item: int) -> int:
        (seed, block), tile, n, first = key_at(args, item), seat[SPACE], args[N], part_at(args, item) * args[TILE]
        a, b, c, _ = philox(seed, block, args[TAG] + n - 1)
        count, grid = min(args[TILE], args[WIDTH] - first), (args[COLUMN_BITS], args[GRID_ROWS], rounds)
        fill(tile, (a, b, c), grid, args[START] + first, count, n)
        write_all((tile, out_at(args, item) + first * args[OUT_STEP], args[OUT_STEP]), 0, count)
        return NO_FAULT

    return body


def gathering(team: Team, access: tuple[Access, ...], rank: int, unit: int, along_rows: bool, tiny: bool) -> Body:
    """Copies FIRST in units of so many bytes. SECOND has an index for each unit if `along_rows`, else each row."""
    source_at, indices_at, out_at, part_at = (locator(slot, rank, access) for slot in (FIRST, SECOND, OUT, PART))
    move, load = MOVE[unit], LOAD[access[SECOND].dtype.itemsize]
    dense = access[FIRST].mode is Mode.DENSE and access[OUT].mode is Mode.DENSE

    def copy(state: tuple[int, int, int, int, int], i: int) -> None:
        out, out_step, source, step, indices = state
        j = i64(load(indices, i)) if along_rows else i
        if dense:
            move(out, i, source, j)
        else:
            move(out + i * out_step, 0, source + j * step, 0)

    # One core would wait for each short row in turn, and longer still for a vector that is mostly masked.
    looks_ahead, singly = (
        team.vectorised and not along_rows,
        team.spread(lambda state, i, _: copy(state, i), Spread(1, 1, Loop.CLASHING)),
    )
    copy_all = (
        (lambda state, start, stop: singly(state, start, stop, 1)) if tiny and team.vectorised else team.each(copy)
    )

    def body(args: Arguments, seat: Seat, item: int) -> int:
        source, indices, start = source_at(args, item), indices_at(args, item), part_at(args, item) * args[PIECE]
        if not along_rows:
            source += load(indices, 0) * args[MOVED_STRIDE]
        if looks_ahead:
            later = min(item + ITEMS_AHEAD, args[ITEMS] - 1)
            row = source_at(args, later) + load(indices_at(args, later), 0) * args[MOVED_STRIDE]
            team.foresee(row + part_at(args, later) * args[PIECE] * unit, min(args[PIECE] * unit, BYTES_AHEAD))
        state = out_at(args, item), args[OUT_STEP], source, args[FIRST_STEP], indices
        copy_all(state, start, min(start + args[PIECE], args[WIDTH]))
        return NO_FAULT

    return body
