"""The threads that CPU kernels share.

Numba's own pools are unsafe either after a fork or under concurrent callers, so kernels run on plain Python threads,
with the GIL released.
"""

import contextlib
import contextvars
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from opreg.errors import SpecError
from opreg.wording import brief

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
MAX_THREADS = 1024
_count: int | None = None
_pool: "ThreadPoolExecutor | None" = None
_helper = threading.local()
_alone = contextvars.ContextVar("opreg_single_threaded", default=False)


def get_num_threads() -> int:
    """How many threads a CPU kernel may use, the caller's included."""
    global _count
    if _alone.get():
        return 1
    if _count is None:
        _count = _default_count()
    return _count


def set_num_threads(count: int) -> None:
    """Set how many threads a CPU kernel may use. Results do not depend on it."""
    global _count, _pool
    _count, _pool = _checked(count, "the number of threads"), None


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's kernels on it, for a caller that has its own work on the other cores."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def _checked(count: object, what: str) -> int:
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise SpecError(f"{what} must be an integer from 1 to {MAX_THREADS}, got {brief(count)}")
    return count


def _default_count() -> int:
    if setting := os.environ.get("OPREG_NUM_THREADS", "").strip():
        return _checked(int(setting) if setting.isdecimal() else setting, "OPREG_NUM_THREADS")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Launchers that start one process for each core, such as torchrun, set this.
    shared = os.environ.get("OMP_NUM_THREADS", "").strip()
    return min(cores, MAX_THREADS, int(shared) or cores if shared.isdecimal() else cores)


def _take_seat(seats: Iterator[int]) -> None:
    _helper.seat = next(seats)


def run_together(work: Callable[[int], T], threads: int) -> list[T]:
    """Run `work(0)` here, and on up to `threads - 1` helpers, each of which always passes the same number.

    Any one run must be able to finish the whole job.
    """
    from concurrent.futures import ThreadPoolExecutor

    global _pool
    pool = _pool = _pool or ThreadPoolExecutor(
        max(get_num_threads() - 1, 1), "opreg", _take_seat, (itertools.count(1),)
    )
    helpers: list[Future[T]] = []
    # At interpreter exit, or at a limit on threads, carry on with the helpers that there are.
    with contextlib.suppress(RuntimeError):
        helpers.extend(pool.submit(lambda: work(_helper.seat)) for _ in range(threads - 1))
    results = [work(0)]
    return results + [helper.result() for helper in helpers if not helper.cancel()]


def _forget_pool() -> None:
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
