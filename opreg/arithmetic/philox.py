"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) in cuRAND's layout, and opreg's use of its counter."""

from opreg.arithmetic.precision import by_precision, double
from opreg.arithmetic.primitives import i64, u32, u64, wide_product

Words = tuple[int, ...]
"""Random unsigned integers as wide as the precision: 32 bits in single, 64 in double."""

WORDS_PER_BLOCK = 4
BLOCKS_PER_ATTEMPT = 4
# The least efficient built-in attempt fails about half of the time, so 64 failures in a row have a chance of 2^-60.
MAX_ATTEMPTS = 64
BLOCKS_PER_CALL = BLOCKS_PER_ATTEMPT * MAX_ATTEMPTS
OFFSETS_PER_CALL = WORDS_PER_BLOCK * BLOCKS_PER_CALL
# A subsequence is a 16-bit tag that names the op, then the position in the draw.
POSITION_BITS = 48


@double
def philox(seed: int, block: int, subsequence: int) -> Words:
    """The four words that cuRAND gives first after `curand_init(seed, subsequence, 4 * block)`."""
    # The two words that get multiplied stay 64 bits wide, which is how both processors' multipliers hold them.
    c0, c1, c2, c3 = u64(u32(block)), u32(block >> 32), u64(u32(subsequence)), u32(subsequence >> 32)
    k0, k1 = u32(seed), u32(seed >> 32)
    for _ in range(10):
        high0, low0 = wide_product(0xD2511F53, c0)
        high2, low2 = wide_product(0xCD9E8D57, c2)
        c0, c1, c2, c3 = u64(high2 ^ u64(u32(c1 ^ k0))), low2, u64(high0 ^ u64(u32(c3 ^ k1))), low0
        k0, k1 = u32(k0 + u32(0x9E3779B9)), u32(k1 + u32(0xBB67AE85))
    return u32(c0), c1, u32(c2), c3


@double
def join(low: int, high: int) -> int:
    return u64(u64(high) << 32 | u64(low))


@double
def derive_seed(entropy: int, value: int, kind: int) -> int:
    """A new int64 seed from 64 random bits and a value. Each `kind` of value has its own seeds."""
    words = philox(i64(entropy), value, kind)
    return i64(join(words[0], words[1]))


def two_words_each(words: Words) -> tuple[int, int, int, int]:
    """For two neighbours."""
    return words[0], words[1], words[2], words[3]


def narrow_words(first: Words, seed: int, block: int, subsequence: int) -> Words:
    a, b, c, d = philox(seed, block + 1, subsequence)
    return first[0], first[1], first[2], first[3], a, b, c, d


@double
def wide_pair(words: Words) -> tuple[int, int]:
    return join(words[0], words[1]), join(words[2], words[3])


def wide_words(first: Words, seed: int, block: int, subsequence: int) -> Words:
    a, b = wide_pair(first)
    c, d = wide_pair(philox(seed, block + 1, subsequence))
    e, f = wide_pair(philox(seed, block + 2, subsequence))
    g, h = wide_pair(philox(seed, block + 3, subsequence))
    return a, b, c, d, e, f, g, h


# Eight words, from a first block and those after it. The compiler drops the blocks that are never read.
eight_words = by_precision(narrow_words, wide_words)
