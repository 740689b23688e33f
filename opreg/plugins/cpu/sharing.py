"""Sharing a kernel's items among threads.

Each thread has a stretch of its own, which its cache may still hold from the last call. It takes that a chunk at a
time, and then helps with the others'.
"""

import functools
import struct
from collections.abc import Callable, Sequence

from opreg.frameworks.numpy import HUGE_PAGE
from opreg.plugins.cpu import pool
from opreg.plugins.cpu.natives import fetch_add, float_mode, ieee_float_mode, set_float_mode
from opreg.plugins.cpu.pool import END, NEIGHBOUR
from opreg.plugins.shared.memory import LOAD
from opreg.plugins.shared.walk import NO_FAULT

Body = Callable[[int, int, int], int]
"""(arguments, start, stop) -> the first faulty index in that range, or NO_FAULT."""
CHUNKS_PER_THREAD = 8
# Threads that fault in the same huge page wait for each other.
LONGEST_CHUNK_BYTES = 2 * HUGE_PAGE
slot_at = LOAD[8]


def alone_between(before: Sequence[int], items: int, after: Sequence[int]) -> bytes:
    """Arguments around the two claim slots, which hold a thread's own stretch and the chunk's length."""
    return struct.pack(f"={len(before) + 2 + len(after)}q", *before, 0, items, *after)


def entry_point(body: Body, claim_slot: int) -> Callable[[int], int]:
    """What each thread calls."""

    def entry(args: int) -> int:
        # Callers such as XLA flush subnormals to zero, which would change results.
        callers_mode = float_mode()
        set_float_mode(ieee_float_mode())
        home, chunk, fault = slot_at(args, claim_slot), slot_at(args, claim_slot + 1), NO_FAULT
        stretch, busy = home, True
        while busy:
            start, end = (fetch_add(stretch, chunk), slot_at(stretch, END)) if home else (0, chunk)
            if start < end:
                fault = min(fault, body(args, start, min(start + chunk, end)))
            elif home:
                stretch = slot_at(stretch, NEIGHBOUR)
            busy = home != 0 and (start < end or stretch != home)
        set_float_mode(callers_mode)
        return fault

    return entry


def sharer(
    entry: Callable[[bytes], int],
    claim_slot: int,
    items: int,
    item_bytes: int,
    tile: int,
    space: tuple[int, int] = (0, 0),
) -> Callable[[bytes, int], int]:
    """(a lone thread's arguments, threads) -> the first fault. A chunk is a multiple of `tile`.

    `space` has the slot of the first thread's workspace, and the bytes from one thread's to the next.
    """

    @functools.cache
    def header(threads: int, slots: int) -> bytes:
        chunk = max(min(items // (threads * CHUNKS_PER_THREAD), LONGEST_CHUNK_BYTES // max(item_bytes, 1)), 1)
        chunk, length = -(-chunk // tile) * tile, -(-items // (threads * tile)) * tile
        return pool.job_header(
            pool.Task(pool.address_of(entry), threads, items, length, chunk, slots, claim_slot, *space)
        )

    def share(arguments: bytes, threads: int) -> int:
        if threads < 2:
            return entry(arguments)
        return pool.run(header(threads, len(arguments) // 8) + arguments, threads)

    return share
