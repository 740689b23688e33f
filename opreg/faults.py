"""Looking for a GPU's faults once, after many calls, for a caller that can repeat those calls exactly."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from opreg.errors import OpregError

T = TypeVar("T")


@dataclass
class Watch:
    """A backend that finds one current may mark bad elements, note the fault in a cell of its own, and not wait."""

    cell: Any = None
    """Once a kernel has noted a fault, its `flag.value` is not 0."""
    settle: Callable[[], bool] = lambda: False
    """Waits for the kernels, and says whether any noted a fault."""


current_watch: contextvars.ContextVar[Watch | None] = contextvars.ContextVar("opreg_watch", default=None)


class _Spoilt(OpregError):
    pass


def stop_if_spoilt() -> None:
    """End a hopeful attempt that is already known to have failed. It never waits."""
    watch = current_watch.get()
    if watch is not None and watch.cell is not None and watch.cell.flag.value:
        raise _Spoilt


def hopefully(work: Callable[[], T]) -> T:
    """Do pure `work` with no waits. After a fault, do it again with them, so that it raises the first error."""
    watch = Watch()
    token = current_watch.set(watch)
    try:
        try:
            result = work()
        finally:
            current_watch.reset(token)
            spoilt = watch.settle()
        if not spoilt:
            return result
        del result
    except OpregError:
        if not spoilt:
            raise
    return work()
