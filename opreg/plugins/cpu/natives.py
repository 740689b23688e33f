"""Operations that only the CPU's drivers use."""

from opreg.arithmetic.precision import F
from opreg.plugins.shared.binding import Native

SCRATCH_BYTES = 184 * 1024
APART, HOT, WHOLE_VECTORS, MASKED = "apart_", "hot_", "whole_vectors_", "masked_"

scratch = Native("scratch")
"""() -> the address of SCRATCH_BYTES on the stack, aligned to a cache line."""
as_slots = Native("as_slots")
"""(address) -> the int64 there and after it, to be indexed."""
fetch_add = Native("fetch_add")
"""(address, n) -> the int64 there, before n is added atomically."""
matches = Native("matches")
"""(address, byte) -> a bit for each of the 64 bytes there that equals it."""
lowest_bit = Native("lowest_bit")
"""(bits) -> the index of the lowest that is set."""
prefetch = Native("prefetch")
"""(address): start to bring its line into the cache."""
call_c = Native("call_c")
"""(address, a, b) -> what the C function there returns. One that takes fewer integers ignores the rest."""
pause = Native("pause")
"""(): leave the core to its other thread for a moment."""
float_mode = Native("float_mode")
"""() -> the thread's floating-point control register."""
set_float_mode = Native("set_float_mode")
ieee_float_mode = Native("ieee_float_mode")
"""() -> that register with subnormals kept and rounding to nearest."""


def apart(function: F) -> F:
    """Keep a function out of its callers. All others are inlined."""
    function.__name__ = APART + function.__name__
    return function


def hot(function: F) -> F:
    """Mark a function that is one long, branch-free loop over a multiple of LANES elements."""
    function.__name__ = HOT + function.__name__
    return apart(function)


def whole_vectors(function: F) -> F:
    """Mark a function that is one loop over a multiple of LANES elements. No step may touch what another writes."""
    function.__name__ = WHOLE_VECTORS + function.__name__
    return function


def masked(function: F, most: int = 64) -> F:
    """The same for any number of elements: each vector has a mask and at `most` this many lanes."""
    function.__name__ = f"{MASKED}{most}_{function.__name__}"
    return function
