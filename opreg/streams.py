"""The names that keep streams apart. They are part of the stored format that STREAM_VERSION names."""

import binascii

from opreg.arithmetic.philox import POSITION_BITS
from opreg.arithmetic.primitives import i64

STREAM_VERSION = 1

# The ways in which one seed is derived from another.
FOLD_INTEGER, FOLD_TEXT, SPAWNED, CHILD_PROCESS = range(4)


def first_subsequence(stream: str) -> int:
    """Where the named stream's positions start, as an int64: the name's CRC-16 in the top bits."""
    return i64(binascii.crc_hqx(stream.encode(), 0xFFFF) << POSITION_BITS)
