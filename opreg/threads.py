"""The threads that CPU kernels share.

Numba's own pools are unsafe either after a fork or under concurrent callers, so kernels run on plain Python threads,
with the GIL released. ThreadPoolExecutor will not do: its locks are written in Python, and Ctrl-C can leave one held.
"""

import atexit
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

from opreg.errors import SpecError
from opreg.wording import brief

Work = Callable[[int], int]
MAX_THREADS = 1024
_count: int | None = None
_helpers: list[tuple[threading.Thread, "SimpleQueue[Any]"]] = []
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
    global _count
    _count = _checked(count, "the number of threads")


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


def _take(offers: list[Work]) -> Work | None:
    try:
        return offers.pop()
    except IndexError:
        return None


def _help(seat: int, offers: list[Work], outcomes: "SimpleQueue[int | BaseException]") -> None:
    if work := _take(offers):
        try:
            outcome: int | BaseException = work(seat)
        except BaseException as error:
            outcome = error
        # The caller may count on its operands being freed as soon as it has this.
        del work
        outcomes.put(outcome)


def _serve(requests: "SimpleQueue[Any]") -> None:
    while request := requests.get():
        _help(*request)


def _hire(count: int) -> None:
    # At interpreter exit, or at a limit on threads, carry on with the helpers that there are.
    with contextlib.suppress(RuntimeError):
        while len(_helpers) < count:
            requests: SimpleQueue[Any] = SimpleQueue()
            thread = threading.Thread(target=_serve, args=(requests,), name="opreg", daemon=True)
            thread.start()
            _helpers.append((thread, requests))


def run_together(work: Work, threads: int) -> list[int]:
    """Run `work(0)` here, and on up to `threads - 1` helpers, each of which always passes the same number.

    Any one run must be able to finish the whole job, so a helper that is busy or slow to wake is not waited for.
    """
    if len(_helpers) < threads - 1:
        _hire(threads - 1)
    helpers = _helpers[: threads - 1]
    offers, outcomes = [work] * len(helpers), SimpleQueue[int | BaseException]()
    for seat, (_, requests) in enumerate(helpers, 1):
        requests.put((seat, offers, outcomes))
    results, started = [work(0)], len(helpers)
    while _take(offers):
        started -= 1
    for outcome in [outcomes.get() for _ in range(started)]:
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


@atexit.register
def _dismiss() -> None:
    """A helper whose caller was interrupted may still be running code that the interpreter is about to free."""
    while _helpers:
        thread, requests = _helpers.pop()
        requests.put(None)
        thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.clear)
