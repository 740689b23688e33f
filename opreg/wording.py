"""Pieces of error messages."""

import reprlib
from collections.abc import Iterable


def suggest(name: object, known: Iterable[str]) -> str:
    """The nearest of the known names as a question, or else all of them."""
    import difflib

    names = sorted(known)
    if near := difflib.get_close_matches(str(name), names, n=1):
        return f"did you mean {near[0]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none"


def brief(value: object) -> str:
    """A repr that stays short whatever the value."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return reprlib.repr(value)
