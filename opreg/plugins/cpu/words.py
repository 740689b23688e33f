"""Each element's first Philox block, for a whole tile.

It is a loop apart from the attempt's, as a core overlaps the iterations of short loops better.
"""

from collections.abc import Callable

from opreg.arithmetic.philox import BLOCKS_PER_ATTEMPT, Words, join, philox
from opreg.arithmetic.primitives import u32
from opreg.plugins.cpu.natives import hot
from opreg.plugins.cpu.tiles import LANES, TILE, round_up, slot_at
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.program import OPENING_SHIFT, Program, one_of_four
from opreg.plugins.shared.walk import OFFSET, POSITION, TAG, Mode

ROW = 4 * (TILE + 2 * LANES)
"""Bytes for one of the four words of every element."""
Keys = tuple[int, int, int]
"""The sources of seeds, calls and positions."""
Draw = Callable[[int, int, Keys, int, int], int]
"""(arguments, buffer of 4 ROWs, keys, count, earlier attempts) -> where in the buffer the words start."""
load32, store32, load64, store64 = LOAD[4], STORE[4], LOAD[8], STORE[8]


def words_at(words: int, i: int) -> Words:
    a, b = u32(load32(words, i)), u32(load32(words + ROW, i))
    return a, b, u32(load32(words + 2 * ROW, i)), u32(load32(words + 3 * ROW, i))


def counter_reader(program: Program) -> Callable[[Keys, int, int, int, int], tuple[int, int, int, int]]:
    key_at, shift = program.key_at, program.group_shift

    def counter_at(keys: Keys, i: int, offset: int, tag: int, tries: int) -> tuple[int, int, int, int]:
        """(seed, block, subsequence, position)."""
        seed, block = key_at(keys[0], keys[1], i, offset)
        position = load64(keys[2], i)
        return seed, block + tries * BLOCKS_PER_ATTEMPT, tag + (position >> shift), position

    return counter_at


def word_drawers(program: Program) -> tuple[Draw, Draw]:
    """One for any elements, and one for a whole tile in order."""
    counter_at = counter_reader(program)

    @hot
    def each(args: int, words: int, keys: Keys, count: int, tries: int) -> int:
        offset, tag = slot_at(args, OFFSET), slot_at(args, TAG)
        for i in range(round_up(count)):
            seed, block, subsequence, _ = counter_at(keys, i, offset, tag, tries)
            a, b, c, d = philox(seed, block, subsequence)
            store32(words, i, a)
            store32(words + ROW, i, b)
            store32(words + 2 * ROW, i, c)
            store32(words + 3 * ROW, i, d)
        return words

    @hot
    def pairs(args: int, words: int, keys: Keys, count: int, tries: int) -> int:
        seed, block, first, position = counter_at(keys, 0, slot_at(args, OFFSET), slot_at(args, TAG), tries)
        lead = position & 1
        for i in range(round_up((lead + count + 1) >> 1)):
            a, b, c, d = philox(seed, block, first + i)
            store64(words, i, join(a, a))
            store64(words + ROW, i, join(b, b))
            store64(words + 2 * ROW, i, join(c, c))
            store64(words + 3 * ROW, i, join(d, d))
        return words + 4 * lead

    in_pairs = program.group_shift == 1 and program.access[POSITION].mode is Mode.DENSE
    return each, pairs if in_pairs else each


def opening_drawer(program: Program) -> Callable[[int, int, Keys, int], int]:
    """As a `Draw`, for a hopeful law's one word for each element."""
    key_at = program.key_at

    @hot
    def each(args: int, words: int, keys: Keys, count: int) -> int:
        offset, tag = slot_at(args, OFFSET), slot_at(args, TAG)
        for i in range(round_up(count)):
            seed, block = key_at(keys[0], keys[1], i, offset)
            position = load64(keys[2], i)
            store32(words, i, one_of_four(philox(seed, block, tag + (position >> OPENING_SHIFT)), position))
        return words

    @hot
    def fours(args: int, words: int, keys: Keys, count: int) -> int:
        seed, block = key_at(keys[0], keys[1], 0, slot_at(args, OFFSET))
        position: int = load64(keys[2], 0)
        first, lead = slot_at(args, TAG) + (position >> OPENING_SHIFT), position & 3
        for i in range(round_up((lead + count + 3) >> OPENING_SHIFT)):
            a, b, c, d = philox(seed, block, first + i)
            store64(words, 2 * i, join(a, b))
            store64(words, 2 * i + 1, join(c, d))
        return words + 4 * lead

    return fours if program.access[POSITION].mode is Mode.DENSE else each
