"""Operations that only the CPU's drivers use."""

from opreg.arithmetic.precision import F
from opreg.plugins.shared.binding import Native

SCRATCH_BYTES = 184 * 1024
APART, HOT = "apart_", "hot_"

scratch = Native("scratch")
"""() -> the address of SCRATCH_BYTES on the stack, aligned to a cache line."""
fetch_add = Native("fetch_add")
"""(address, n) -> the int64 there, before n is added atomically."""
matches = Native("matches")
"""(address, byte) -> a bit for each of the 64 bytes there that equals it."""
lowest_bit = Native("lowest_bit")
"""(bits) -> the index of the lowest that is set."""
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
