"""Sharing a kernel's items among threads.

Each thread has a stretch of its own, which its cache may still hold from the last call. It takes that a chunk at a
time, and then helps with the others'. A stretch is a cache line: its next item, its end, and the next one's address.
"""

import ctypes
import struct
from collections.abc import Callable

from opreg.frameworks.numpy import HUGE_PAGE
from opreg.plugins.cpu.natives import fetch_add, float_mode, ieee_float_mode, set_float_mode
from opreg.plugins.shared.memory import LOAD
from opreg.plugins.shared.walk import NO_FAULT
from opreg.threads import run_together

Body = Callable[[int, int, int], int]
"""(arguments, start, stop) -> the first faulty index in that range, or NO_FAULT."""
CHUNKS_PER_THREAD, STRETCH_WORDS = 8, 16
# Threads that fault in the same huge page wait for each other.
LONGEST_CHUNK_BYTES = 2 * HUGE_PAGE
claim_slots = struct.Struct("=2q").pack
"""From a thread's own stretch and the chunk's length; for a thread alone, 0 and the number of items."""
slot_at = LOAD[8]


def entry_point(body: Body, claim_slot: int) -> Callable[[int], int]:
    """What each thread calls."""

    def entry(args: int) -> int:
        # Callers such as XLA flush subnormals to zero, which would change results.
        callers_mode = float_mode()
        set_float_mode(ieee_float_mode())
        home, chunk, fault = slot_at(args, claim_slot), slot_at(args, claim_slot + 1), NO_FAULT
        stretch, busy = home, True
        while busy:
            start, end = (fetch_add(stretch, chunk), slot_at(stretch, 1)) if home else (0, chunk)
            if start < end:
                fault = min(fault, body(args, start, min(start + chunk, end)))
            elif home:
                stretch = slot_at(stretch, 2)
            busy = home != 0 and (start < end or stretch != home)
        set_float_mode(callers_mode)
        return fault

    return entry


def share(run: Callable[[bytes], int], items: int, item_bytes: int, tile: int, threads: int) -> int:
    """`run` takes the claim slots, and a chunk is a multiple of `tile`. Returns the first fault.

    If the caller is interrupted, helpers run on, so `run` must hold the memory that it uses.
    """
    chunk = max(min(items // (threads * CHUNKS_PER_THREAD), LONGEST_CHUNK_BYTES // max(item_bytes, 1)), 1)
    chunk, length = -(-chunk // tile) * tile, -(-items // (threads * tile)) * tile
    table = (ctypes.c_int64 * (STRETCH_WORDS * threads))()

    def stretch(seat: int) -> int:
        return ctypes.addressof(table) + 8 * STRETCH_WORDS * (seat % threads)

    for seat in range(threads):
        at = STRETCH_WORDS * seat
        table[at : at + 3] = [seat * length, min((seat + 1) * length, items), stretch(seat + 1)]
    return min(run_together(lambda seat: run(claim_slots(stretch(seat), chunk)), threads))
