"""Make a million mixed calls, some of them faulty and many of a new shape, and watch the memory.

python -m tools.endurance [--device cuda] [--calls 1000000]
"""

import argparse
import contextlib
import gc
import itertools
import mmap
from pathlib import Path

import numpy as np
import torch

import opreg
from tests.helpers import on

REPORTS = 10
# The allocator's arenas come and go by about this much.
SLACK = 8 << 20


def calls(device):
    rng, index = opreg.Generator(1), on(device, np.arange(64) % 5)
    rows = on(device, np.linspace(0.1, 9, 512, dtype="float32").reshape(8, 64))
    leaf, out = torch.from_dlpack(rows).clone().requires_grad_(), rows.copy()
    array = opreg.CSR(on(device, np.array([0, 64])), on(device, np.arange(64)), rows[0], (1, 64))

    def faulty(step):
        with contextlib.suppress(opreg.DomainError):
            opreg.poisson(-rows, rng=rng)

    return [
        lambda step: opreg.uniform(size=100 + step // 40, device=device),
        lambda step: opreg.normal(rows, 1 + step, out=out, rng=step),
        lambda step: opreg.gamma(leaf, rng=rng).sum().backward(),
        lambda step: opreg.binomial([[5], [500]], 0.25, device=device, rng=opreg.Key([step, 1])),
        lambda step: opreg.sample_logits(rows, top_p=0.9, rng=opreg.Generator(step)),
        lambda step: opreg.gumbel_softmax(leaf, hard=True, rng=opreg.Key(1).advance(step)),
        lambda step: opreg.multinomial_counts(9, opreg.dirichlet(rows[:, :3], rng=rng), rng=rng),
        lambda step: opreg.shuffle(rows, rng=rng),
        lambda step: opreg.segment_softmax(rows[0], index=index),
        lambda step: opreg.softmax(array),
        faulty,
    ]


def memory(device):
    """Bytes that are resident on the host, and that the device's two pools hold."""
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    if device == "cpu":
        return resident, 0
    import cupy

    return resident, cupy.get_default_memory_pool().used_bytes() + torch.cuda.memory_allocated()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--calls", type=int, default=1_000_000)
    options, readings = parser.parse_args(), []
    steps = enumerate(itertools.cycle(calls(options.device)))
    for _ in range(REPORTS):
        for step, call in itertools.islice(steps, options.calls // REPORTS):
            call(step)
        readings.append(memory(options.device))
        print("After {:,} calls: host {:,} bytes, device {:,}".format(step + 1, *readings[-1]), flush=True)
    # The cache of plans has filled by half-way.
    host, device = np.max(readings[REPORTS // 2 :], 0) - np.max(readings[: REPORTS // 2], 0)
    raise SystemExit(bool(host > SLACK or device > 0))


if __name__ == "__main__":
    main()
