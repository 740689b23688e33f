"""From a flat index to an operand's offset, by multiplication: a GPU has no integer divider."""

from collections.abc import Callable, Sequence

from opreg.arithmetic.primitives import high_product, i64

Arguments = Sequence[int]


def inverse(divisor: int) -> tuple[int, int]:
    """What `divide` needs in place of a divisor (Granlund and Montgomery, 1994)."""
    shift = (divisor - 1).bit_length()
    return i64(-(-(1 << 63 + shift) // divisor)), shift


def divide(n: int, magic: int, shift: int) -> int:
    quotient: int = high_product(n + n, magic) >> shift
    return quotient


def offsetter(slot: int, first_axis: int, axis_slots: int, rank: int) -> Callable[[Arguments, int], int]:
    """An operand's byte offset. The compiler shares the divisions between operands.

    Each axis, innermost first, has `axis_slots` arguments: its size, strides by slot, and last its size's `inverse`.
    """
    stride, magic, shift = first_axis + slot, first_axis + axis_slots - 2, first_axis + axis_slots - 1
    if rank == 1:
        return lambda args, index: index * args[stride]
    outer = offsetter(slot, first_axis + axis_slots, axis_slots, rank - 1)

    def offset(args: Arguments, index: int) -> int:
        row = divide(index, args[magic], args[shift])
        return (index - row * args[first_axis]) * args[stride] + outer(args, row)

    return offset
