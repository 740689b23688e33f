"""Loops spelt out as calls: a CPU cannot vectorise across a loop, and a GPU cannot overlap the loads in one."""

from collections.abc import Callable, Sequence
from typing import Any

Step = Callable[[Any, Any], Any]
"""(what stays fixed, a value) -> the next value."""
Turn = Callable[[Any, int, Any], Any]
"""The same, with the turn's index between them."""


def in_turn(steps: Sequence[Step]) -> Step:
    """Passes each step the result of the one before."""
    if len(steps) < 2:
        return steps[0] if steps else lambda fixed, value: value
    early, late = in_turn(steps[: len(steps) // 2]), in_turn(steps[len(steps) // 2 :])
    return lambda fixed, value: late(fixed, early(fixed, value))


def repeated(turn: Turn, count: int) -> Turn:
    """This many turns, from the index that it is given. Its halves are one function, so it is quick to compile."""
    if count == 1:
        return turn
    half, offset = repeated(turn, count // 2), count // 2
    if count % 2:
        return lambda fixed, k, value: turn(fixed, k + 2 * offset, half(fixed, k + offset, half(fixed, k, value)))
    return lambda fixed, k, value: half(fixed, k + offset, half(fixed, k, value))
