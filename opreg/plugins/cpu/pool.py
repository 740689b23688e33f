"""The threads that CPU kernels share.

Numba's pools are unsafe after a fork or under concurrent callers, and Python's would queue for the GIL. These threads
run only compiled code, with the interpreter's portable locks as signals. A job starts and ends within one C call, so
Ctrl-C cannot leave it half done. While one caller has the pool, any other works alone.
"""

import ctypes
import functools
import os
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from opreg.arithmetic.primitives import i32
from opreg.locks import fork_safe_lock
from opreg.plugins.cpu import loader
from opreg.plugins.cpu.natives import apart, call_c, pause, scratch
from opreg.plugins.shared.cache import compile_lock
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.threads import MAX_THREADS

NEXT, END, NEIGHBOUR = range(3)
"""A thread's seat starts with its stretch: the next item, the end, and the next seat's address."""
OFFER, DONE, FAULT, NUMBER, ACQUIRE, RELEASE, JOB = range(8, 15)
"""On its other cache line are two locks, its result and its place; and the locks' functions. The first seat is the
caller's, and its OFFER guards the pool."""
SEAT_BYTES = 128
FIRST_SEAT, ENTRY, THREADS, ITEMS, LENGTH, CHUNK, SLOTS, CLAIM_SLOT, SPACE_SLOT, SPACE_BYTES, ARGUMENTS = range(11)
"""A job's slots: a `Task`, and then the kernel's arguments."""
# Waking a sleeper is a system call, so each thread wakes only a few.
FAN_OUT = 4
# About 0.1 ms. A helper that sleeps takes 25 microseconds or more to wake.
SPINS = 2000
slot_at, set_slot = LOAD[8], STORE[8]


class Task(NamedTuple):
    """A kernel's items, in a stretch of `length` for each thread. Its arguments, as given, are for a thread alone."""

    entry: int
    threads: int
    items: int
    length: int
    chunk: int
    slots: int
    claim_slot: int
    space_slot: int
    space_bytes: int
    """How far each thread's workspace is from the last one's."""


def _took(seat: int, lock: int, wait: int) -> bool:
    return bool(i32(call_c(slot_at(seat, ACQUIRE), slot_at(seat, lock), wait)))


def _give(seat: int, lock: int) -> None:
    call_c(slot_at(seat, RELEASE), slot_at(seat, lock), 0)


def _await(seat: int, lock: int) -> None:
    spins = 0
    while not _took(seat, lock, 1 if spins >= SPINS else 0):
        pause()
        spins += 1


@apart
def _take_part(job: int, number: int) -> int:
    """Any one thread can finish the whole job, so a helper that has not taken its offer by then is not waited for."""
    seats, args, claim, space = slot_at(job, FIRST_SEAT), scratch(), slot_at(job, CLAIM_SLOT), slot_at(job, SPACE_SLOT)
    first = FAN_OUT * number + 1
    stop = min(first + FAN_OUT, slot_at(job, THREADS))
    for helper in range(first, stop):
        _give(seats + helper * SEAT_BYTES, OFFER)
    for slot in range(slot_at(job, SLOTS)):
        set_slot(args, slot, slot_at(job, ARGUMENTS + slot))
    set_slot(args, claim, seats + number * SEAT_BYTES)
    set_slot(args, claim + 1, slot_at(job, CHUNK))
    set_slot(args, space, slot_at(args, space) + number * slot_at(job, SPACE_BYTES))
    fault: int = call_c(slot_at(job, ENTRY), args, 0)
    for helper in range(first, stop):
        seat = seats + helper * SEAT_BYTES
        if not _took(seat, OFFER, 0):
            _await(seat, DONE)
            fault = min(fault, slot_at(seat, FAULT))
    return fault


def _serve(seat: int) -> int:
    number = slot_at(seat, NUMBER)
    while number > 0:
        _await(seat, OFFER)
        set_slot(seat, FAULT, _take_part(slot_at(seat - number * SEAT_BYTES, JOB), number))
        _give(seat, DONE)
    return 0


def _lead(job: int) -> int:
    seats, threads, length = slot_at(job, FIRST_SEAT), slot_at(job, THREADS), slot_at(job, LENGTH)
    if not _took(seats, OFFER, 0):
        return call_c(slot_at(job, ENTRY), job + 8 * ARGUMENTS, 0)  # type: ignore[no-any-return]
    set_slot(seats, JOB, job)
    for number in range(threads):
        seat = seats + number * SEAT_BYTES
        set_slot(seat, NEXT, number * length)
        set_slot(seat, END, min((number + 1) * length, slot_at(job, ITEMS)))
        set_slot(seat, NEIGHBOUR, seat + SEAT_BYTES if number + 1 < threads else seats)
    fault = _take_part(job, 0)
    _give(seats, OFFER)
    return fault


def _python_s(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_WORD, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_new_lock, _release = _python_s("PyThread_allocate_lock", _WORD), _python_s("PyThread_release_lock", None, _WORD)
_acquire = _python_s("PyThread_acquire_lock", ctypes.c_int, _WORD, ctypes.c_int)
_start_thread = _python_s("PyThread_start_new_thread", ctypes.c_ulong, _WORD, _WORD)
# Never freed, as the helpers outlive the interpreter.
_seats = _python_s("PyMem_RawCalloc", _WORD, _SIZE, _SIZE)(MAX_THREADS + 1, SEAT_BYTES) + SEAT_BYTES & -SEAT_BYTES
_seated: list[int] = []
_hiring = fork_safe_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seated.clear)


@functools.cache
def _compiled() -> tuple[Callable[[bytes], int], int]:
    with compile_lock:
        return loader.load(_lead), address_of(loader.load(_serve))


def _add_seat(number: int, serve: int) -> int:
    seat, offer, done = _seats + number * SEAT_BYTES, _new_lock(), _new_lock()
    for lock in (offer, done) if number else ():
        _acquire(lock, 0)
    slots = (ctypes.c_int64 * (SEAT_BYTES // 8)).from_address(seat)
    slots[OFFER:JOB] = [offer, done, 0, number, address_of(_acquire), address_of(_release)]
    if number:
        # At a limit on threads the seat stays empty, and its offers are taken back.
        _start_thread(serve, seat)
    return seat  # type: ignore[no-any-return]


def job_header(task: Task) -> bytes:
    return struct.pack(f"={ARGUMENTS}q", _seats, *task)


def run(job: bytes, threads: int) -> int:
    """A header and the kernel's arguments -> the first fault."""
    lead, serve = _compiled()
    if len(_seated) < threads:
        with _hiring:
            while len(_seated) < threads:
                _seated.append(_add_seat(len(_seated), serve))
    return lead(job)
