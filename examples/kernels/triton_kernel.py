"""A Triton kernel for `normal`, with numbers of its own. It needs an NVIDIA GPU and torch."""

import torch
import triton
import triton.language as tl

import opreg

BLOCK = 1024
FORM = {"contiguous": True, "broadcast": True, "input_dtypes": {"mean": "float32", "std": "float32"}}


@triton.jit(do_not_specialize=["seed", "offset", "subsequence", "count"])
def fill(seed, offset, subsequence, count, mean, std, out, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    # The offset goes in the counter's low half, and the position in its high half.
    low = tl.zeros([BLOCK], tl.uint64) + (offset.to(tl.uint64) >> 2)
    high = subsequence.to(tl.uint64) + i.to(tl.uint64)
    c0, c1, c2, c3 = low.to(tl.uint32), (low >> 32).to(tl.uint32), high.to(tl.uint32), (high >> 32).to(tl.uint32)
    first, second, _, _ = tl.philox(seed, c0, c1, c2, c3)
    z, _ = tl.pair_uniform_to_normal(tl.uint_to_uniform_float(first), tl.uint_to_uniform_float(second))
    inside = i < count
    tl.store(out + i, tl.load(mean + i, mask=inside) + tl.load(std + i, mask=inside) * z, mask=inside)


opreg.register_backend(opreg.Backend("triton", "cuda", same_draws=False))


@opreg.register_kernel("normal", backend="triton", dtypes=["float32"], **FORM)
def normal(ctx, mean, std, out):
    # Triton launches on torch's current stream.
    index = ctx.device.id
    stream = torch.cuda.ExternalStream(ctx.stream, index) if ctx.stream else torch.cuda.default_stream(index)
    with torch.cuda.stream(stream):
        tensors = [torch.as_tensor(each.array(), device=str(ctx.device)) for each in (mean, std, out)]
        count = tensors[-1].numel()
        fill[(triton.cdiv(count, BLOCK),)](ctx.seed, ctx.offset, ctx.subsequence, count, *tensors, BLOCK)


if __name__ == "__main__":
    print(opreg.normal(torch.zeros(4, device="cuda"), rng=7, backend="triton"))
