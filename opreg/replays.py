"""Noticing where a stateful draw would be frozen, or drawn differently when it is replayed."""

import sys
from types import FrameType

from opreg.errors import SpecError


def frozen(problem: str, step: str = "the step") -> SpecError:
    return SpecError(f"rng: with a Generator, {problem}; pass an opreg.Key, advanced by {step}")


def _in_checkpoint() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "torch.utils.checkpoint":
        frame = frame.f_back
    return frame is not None


def refuse_replays() -> None:
    """It runs on every stateful draw, so it asks only frameworks that are loaded, by their quickest means."""
    modules = sys.modules
    # A checkpoint recomputes during the backward pass. A hook may draw then too, and is never replayed.
    if "torch.autograd" in modules and modules["torch"]._C._current_graph_task_id() >= 0 and _in_checkpoint():
        raise frozen("a checkpoint would recompute with other numbers, and give a wrong gradient")
    if "jax.numpy" in modules and not modules["jax._src.core"].trace_state_clean():
        raise frozen("JAX would trace one draw and repeat it")
