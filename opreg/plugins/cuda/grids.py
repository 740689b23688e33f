"""The shape of a launch, and what a device allows."""

from typing import NamedTuple

from opreg.plugins.cuda.natives import THREADS_PER_BLOCK

LARGEST_BLOCK = 1024


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int
    """The most for one block."""
    cache_bytes: int


class Grid(NamedTuple):
    blocks: int
    threads: int = THREADS_PER_BLOCK
    shared_bytes: int = 0
    all_resident: bool = False
    """Its blocks wait for each other, so all must run at once."""


def power_above(n: int) -> int:
    """The least power of two that is n or more."""
    return 1 << max(n - 1, 0).bit_length()


def power_below(n: int) -> int:
    """The greatest power of two that is n or less, and at least 1."""
    return 1 << max(n, 1).bit_length() - 1
