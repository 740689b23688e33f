"""int64 arithmetic that is defined for all operands, as NumPy's is: it wraps, and division by 0 gives 0.

A compiler may assume that signed sums never overflow, so these are unsigned.
"""

from opreg.arithmetic.primitives import i64, select, u64


def add(a: int, b: int) -> int:
    return i64(u64(a) + u64(b))


def subtract(a: int, b: int) -> int:
    return i64(u64(a) - u64(b))


def multiply(a: int, b: int) -> int:
    return i64(u64(a) * u64(b))


def square(a: int) -> int:
    return multiply(a, a)


def negative(a: int) -> int:
    return subtract(i64(0), a)


def absolute(a: int) -> int:
    return select(a < 0, negative(a), a)


def floor_divide(a: int, b: int) -> int:
    # A processor traps on 0, and on the one quotient by -1 that overflows.
    traps = (b == 0) | (b == -1)
    return select(traps, multiply(a, b), a // select(traps, i64(1), b))


def remainder(a: int, b: int) -> int:
    return select(b == 0, b, subtract(a, multiply(floor_divide(a, b), b)))


def power(base: int, exponent: int) -> int:
    """For an exponent of 0 or more."""
    result, factor, bits = i64(1), base, exponent
    while bits > 0:
        result = select(bits & 1 == 0, result, multiply(result, factor))
        factor, bits = square(factor), bits >> 1
    return result
