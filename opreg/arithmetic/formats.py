"""Between values and the bits that each dtype stores. Bits are a signed integer as wide as the element."""

from collections.abc import Callable

from opreg.arithmetic.precision import DOUBLE, SINGLE, Precision, double
from opreg.arithmetic.primitives import (
    f32,
    f64,
    float16_bits,
    float16_from_bits,
    float32_bits,
    float32_from_bits,
    float64_bits,
    float64_from_bits,
    floor,
    i8,
    i16,
    i32,
    i64,
    select,
    u64,
)
from opreg.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT64, DType

NOT_WHOLE = -(2**63)
TRUNCATE = {1: i8, 2: i16, 4: i32, 8: i64}


@double
def bfloat16_bits(x: float) -> int:
    """The int16 pattern of the bfloat16 nearest to a float32 that is not NaN; ties go to even."""
    bits = float32_bits(x)
    return i16(i32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


@double
def bfloat16_bits_or_nan(x: float) -> int:
    return i16(select(x == x, i64(bfloat16_bits(x)), 0x7FC0))


@double
def bfloat16_from_bits(bits: int) -> float:
    return float32_from_bits(i32(bits << 16))


_FLOAT_CODECS = {
    FLOAT16: (float16_bits, float16_from_bits),
    BFLOAT16: (bfloat16_bits, bfloat16_from_bits),
    FLOAT32: (float32_bits, float32_from_bits),
    FLOAT64: (float64_bits, float64_from_bits),
}
NAN_BITS = {FLOAT16: 0x7E00, BFLOAT16: 0x7FC0, FLOAT32: 0x7FC00000, FLOAT64: 0x7FF8000000000000}


def encoder(dtype: DType, nan: bool = False) -> Callable[[float], int]:
    """From a value to its bits. Half types round from float32. `nan`: the value may be NaN."""
    if dtype.kind != "float":
        return TRUNCATE[dtype.itemsize]
    to_bits, widest = _FLOAT_CODECS[dtype][0], f64 if dtype is FLOAT64 else f32
    if nan and dtype is BFLOAT16:
        to_bits = bfloat16_bits_or_nan
    return double(lambda x: to_bits(widest(x)))


def exact_precision(dtype: DType) -> Precision:
    """The lowest that holds this dtype's values, or for 64-bit integers the highest."""
    return SINGLE if dtype.digits <= FLOAT32.digits else DOUBLE


def decoder(dtype: DType, precision: Precision) -> Callable[[int], float]:
    """From bits to a float of this precision."""
    widen = _FLOAT_CODECS[dtype][1] if dtype.kind == "float" else u64 if dtype is UINT64 else whole_decoder(dtype)
    cast = f64 if precision is DOUBLE else f32
    return double(lambda bits: cast(widen(bits)))


def real_decoder(dtype: DType) -> Callable[[int], float]:
    """From bits to float64. Arithmetic sees only this, so it cannot depend on a parameter's dtype."""
    return decoder(dtype, DOUBLE)


@double
def as_whole(x: float) -> int:
    return i64(x if abs(x) < 2.0**63 and floor(x) == x else -(2.0**63))


def whole_decoder(dtype: DType) -> Callable[[int], int]:
    """From bits to int64. A float that is not a whole number in that range gives NOT_WHOLE, and a uint64 wraps."""
    if dtype.kind == "float":
        as_real = real_decoder(dtype)
        return double(lambda bits: as_whole(as_real(bits)))
    mask = 2**dtype.digits - 1 if dtype.kind != "int" and dtype is not UINT64 else -1
    return double(lambda bits: i64(bits) & mask)


def holds_count(dtype: DType) -> Callable[[int], bool]:
    """Whether this dtype holds a given non-negative int64 exactly."""
    largest = min(int(dtype.largest), 2**63 - 1)
    if dtype.kind != "float":
        return double(lambda count: count <= largest)
    encode, decode = encoder(dtype), whole_decoder(dtype)
    return double(lambda count: decode(encode(count)) == count)


def neighbours(dtype: DType) -> Callable[[float], tuple[float, float]]:
    """From x, within a float type's finite range, to the type's last value under x and its first from x up."""
    encode, decode, truncate = encoder(dtype), real_decoder(dtype), TRUNCATE[dtype.itemsize]
    sign = -(2 ** (8 * dtype.itemsize - 1))

    def flip(bits: int) -> int:
        # Between sign-and-magnitude bits and integers that count through the floats in order, either way.
        return truncate(select(bits < 0, sign - bits, i64(bits)))

    def around(x: float) -> tuple[float, float]:
        nearest = encode(x)
        rank = flip(nearest) + select(decode(nearest) < x, 1, 0)
        return decode(flip(rank - 1)), decode(flip(rank))

    return double(around)
