import numpy as np
import pytest

import opreg
from opreg.arithmetic.philox import join, philox
from opreg.arithmetic.primitives import i64
from opreg.dtypes import INT64
from opreg.streams import first_subsequence
from tests.helpers import compiled, draw

# Random123's known answers: counter, key, output.
KNOWN = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def _half_block(half, seed, block, subsequence):
    a, b, c, d = philox(seed, block, subsequence)
    return i64(join(c, d) if half > 0.0 else join(a, b))


@pytest.fixture
def kernel_philox(registry):
    half_block = compiled(_half_block, result=INT64)
    return lambda device, *state: half_block(device, np.array([0.0, 1.0]), *map(i64, state)).view("uint32").tolist()


def test_known_answers(device, kernel_philox):
    for counter, key, output in KNOWN:
        state = join(*key), join(*counter[:2]), join(*counter[2:])
        assert philox(*state) == output
        assert kernel_philox(device, *state) == list(output)


def test_uniform_reads_the_stream_as_documented(device):
    rng = opreg.Generator(2**63 + 11)
    rng.increment_offset(2**40 + 1)
    block, first = rng.offset // 4, first_subsequence("uniform")
    words = [word for group in range(8) for word in philox(rng.seed, block, first + group)]
    assert draw(device, "uniform", size=32, rng=rng).tolist() == [(word >> 8) / 2**24 for word in words]


CURAND = """
#include <curand_kernel.h>
extern "C" __global__ void words(unsigned long long seed, unsigned long long subsequence, unsigned long long offset,
                                 uint4* out) {
    curandStatePhilox4_32_10_t state;
    curand_init(seed, subsequence, offset, &state);
    *out = curand4(&state);
}
"""


@pytest.mark.gpu
def test_matches_curand(kernel_philox):
    import cupy

    reference, out = cupy.RawKernel(CURAND, "words"), cupy.zeros(4, "uint32")
    for seed, subsequence, offset in [
        (0, 0, 0),
        (42, 1, 4),
        (2**63 + 5, 2**50 + 3, 1024),
        (7, 2**64 - 1, 2**62 + 2**34),
    ]:
        reference((1,), (1,), (*map(np.uint64, (seed, subsequence, offset)), out))
        assert kernel_philox("cuda", seed, offset // 4, subsequence) == out.tolist()
