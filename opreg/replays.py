"""Noticing where a stateful draw would be frozen, or drawn differently when it is replayed."""

import sys
from collections.abc import Callable
from types import FrameType

from opreg.errors import SpecError

# Each is its framework's own function, once that is loaded.
_graph_task: Callable[[], int] | None = None
_is_untraced: Callable[[], bool] | None = None


def frozen(problem: str, step: str = "the step") -> SpecError:
    return SpecError(f"rng: with a Generator, {problem}; pass an opreg.Key, advanced by {step}")


def _in_checkpoint() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "torch.utils.checkpoint":
        frame = frame.f_back
    return frame is not None


def refuse_replays() -> None:
    """It runs on every stateful draw, so it asks only frameworks that are loaded, by their quickest means."""
    global _graph_task, _is_untraced
    if _graph_task is None and "torch.autograd" in sys.modules:
        _graph_task = sys.modules["torch"]._C._current_graph_task_id
    if _is_untraced is None and "jax.numpy" in sys.modules:
        _is_untraced = sys.modules["jax._src.core"].trace_state_clean
    # A checkpoint recomputes during the backward pass. A hook may draw then too, and is never replayed.
    if _graph_task is not None and _graph_task() >= 0 and _in_checkpoint():
        raise frozen("a checkpoint would recompute with other numbers, and give a wrong gradient")
    if _is_untraced is not None and not _is_untraced():
        raise frozen("JAX would trace one draw and repeat it")
