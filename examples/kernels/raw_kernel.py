"""A CuPy RawKernel for `uniform`, with the bits of the built-in one. It needs an NVIDIA GPU."""

import math

import cupy
import numpy as np

import opreg

SOURCE = r"""
typedef unsigned long long u64;

// Philox4x32-10: what curand4 gives first after curand_init(seed, subsequence, offset).
__device__ uint4 philox(u64 seed, u64 subsequence, u64 offset) {
    uint4 c = make_uint4(offset >> 2, offset >> 34, subsequence, subsequence >> 32);
    unsigned k0 = seed, k1 = seed >> 32;
    for (int pass = 0; pass < 10; pass++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u)
        c = make_uint4(__umulhi(0xCD9E8D57u, c.z) ^ c.y ^ k0, 0xCD9E8D57u * c.z,
                       __umulhi(0xD2511F53u, c.x) ^ c.w ^ k1, 0xD2511F53u * c.x);
    return c;
}

extern "C" __global__ void uniform(u64 seed, u64 offset, u64 subsequence, u64 count,
                                   const double *low, const double *high, float *out) {
    u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    uint4 block = philox(seed, subsequence + i / 4, offset);
    unsigned word = i & 2 ? (i & 1 ? block.w : block.z) : (i & 1 ? block.y : block.x);
    float start = low[i], half_width = fmaf((float)high[i], 0.5f, start * -0.5f);
    float value = fmaf((word >> 8) / 8388608.0f, half_width, start);
    float first = __double2float_ru(low[i]), last = nextafterf(__double2float_ru(high[i]), -3.402823466e38f);
    out[i] = low[i] < high[i] ? fminf(fmaxf(value, first), last) : start;
}
"""
KERNEL = cupy.RawKernel(SOURCE, "uniform")
FORM = {"contiguous": True, "broadcast": True, "input_dtypes": {"low": "float64", "high": "float64"}}

opreg.register_backend(opreg.Backend("raw", "cuda"))


@opreg.register_kernel("uniform", backend="raw", dtypes=["float32"], **FORM)
def uniform(ctx, low, high, out):
    # CuPy's current device and stream are the call's, whichever framework it came from.
    count = math.prod(out.shape)
    numbers = map(np.uint64, (ctx.seed, ctx.offset, ctx.subsequence, count))
    KERNEL((-(-count // 256),), (256,), (*numbers, low.array(), high.array(), out.array()))


if __name__ == "__main__":
    print(opreg.uniform(size=4, device="cuda", rng=7, backend="raw"), opreg.uniform(size=4, rng=7))
