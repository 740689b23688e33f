"""How many threads a CPU kernel may use."""

import contextlib
import contextvars
import os
from collections.abc import Iterator

from opreg.errors import SpecError
from opreg.wording import brief

MAX_THREADS = 1024
_count: int | None = None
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
