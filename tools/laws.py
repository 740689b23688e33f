"""Test each law against SciPy's at a size that shows small faults, with bins out to a chance of 10^-9.

    python -m tools.laws [--device cuda] [--draws 1e10] [--only REGEX]

The binning uses torch, on the same device. Each line gives the chi-square test's p for the whole law and for its tails
alone; one under 10^-6 fails the run.
"""

import argparse
import re
from math import inf

import numpy as np
import torch
from scipy import special, stats

import opreg
from tests import goodness
from tests.records import RECORDS

CHUNK = 1 << 27
ARGUMENTS = {
    "uniform": [(0, 1)],
    "normal": [(0, 1)],
    "gamma": [(0.01,), (0.3,), (1,), (2.5,), (1000,), (1e5,)],
    "beta": [(0.001, 0.001), (0.5, 0.5), (2, 5), (300, 2)],
    "truncated_normal": [
        (0, 1, -2, 2),
        (0, 1, 0, inf),
        (0, 1, -inf, inf),
        (0, 1, 1.1, inf),
        (0, 1, 3, inf),
        (0, 1, 7, inf),
        (0, 1, 0, 0.2),
    ],
    "poisson": [(0.1,), (9.9,), (10,), (40,), (4000,), (1e6,)],
    "binomial": [(19, 0.5), (20, 0.5), (1000, 0.37), (10**8, 1e-6)],
    "integers": [(0, 1000), (0, 3 << 30), (0, 3 << 40)],
    "bernoulli": [(0.3,), (1e-5,)],
}
LOGITS = np.float32([0, -1, -0.5, -3, -8, -14, -17, -19])
CHANCES, ALPHA = special.softmax(LOGITS.astype(float)), np.float32([0.2, 1, 6])


def bins_for(law, dtype, draws):
    """Without the edges at which a unit in the last place holds more of the law than the test's own noise."""
    if law.dist.name == "randint":
        edges = np.linspace(*law.support(), 201).astype("int64")[:-1]
        return edges, law.cdf(edges)
    if dtype == "int64":
        return goodness.discrete_bins(law)
    edges, cdf = goodness.continuous_bins(law, np.dtype(dtype), least=1e-9)
    # Uniforms come in equal steps, those of the top of their range.
    unit = np.spacing(abs(edges if law.dist.name != "uniform" else np.full_like(edges, 0.5)).astype(dtype))
    resolved = law.cdf(edges + unit) - law.cdf(edges) < np.sqrt(np.minimum(np.minimum(cdf, 1 - cdf), 0.01) / draws)
    return edges[resolved], cdf[resolved]


def sampler_cases(like, draws):
    for op, rows in ARGUMENTS.items():
        record = RECORDS[op]
        for row in rows:
            arguments = dict(zip(record.typical, row, strict=False))
            law = record.reference(**arguments)
            for dtype in ["int64"] if record.discrete else ["float32", "float64"][row == (1e5,) :]:

                def draw(size, rng, op=op, arguments=arguments, dtype=dtype):
                    return opreg.dispatch(op, **arguments, size=size, dtype=dtype, rng=rng, like=like)

                yield f"{op}{row} {dtype}", draw, bins_for(law, dtype, draws)


def row_cases(like, draws):
    logits, alpha, chances = (torch.as_tensor(each, device=like.device) for each in (LOGITS, ALPHA, CHANCES))
    classes, best = (np.arange(7), CHANCES.cumsum()[:-1]), np.r_[CHANCES[:3], 0] / CHANCES[:3].sum()
    second = sum(CHANCES[i] * np.where(np.arange(8) == i, 0, CHANCES) / (1 - CHANCES[i]) for i in range(8))
    yield (
        "multinomial",
        lambda n, rng: opreg.multinomial(logits=logits, num_samples=1024, size=n >> 10, rng=rng),
        classes,
    )
    yield (
        "multinomial's second without replacement",
        lambda n, rng: opreg.multinomial(logits=logits, num_samples=2, replacement=False, size=n, rng=rng)[:, 1],
        (np.arange(7), second.cumsum()[:-1]),
    )
    yield (
        "top-p",
        lambda n, rng: opreg.sample_logits(logits, top_p=0.9, size=n, rng=rng),
        (np.arange(2), best.cumsum()[:2]),
    )
    yield "gumbel_softmax", lambda n, rng: opreg.gumbel_softmax(logits, hard=True, size=n, rng=rng).argmax(1), classes
    yield (
        "dirichlet's first",
        lambda n, rng: opreg.dirichlet(alpha, size=n, rng=rng)[:, 0],
        bins_for(stats.beta(ALPHA[0].item(), 7), "float32", draws),
    )
    yield (
        "multinomial_counts' first",
        lambda n, rng: opreg.multinomial_counts(100, chances[:3], size=n, rng=rng)[:, 0],
        goodness.discrete_bins(stats.binom(100, best[0])),
    )
    yield (
        "steps of a permutation of 10^12",
        lambda n, rng: opreg.permutation(10**12, region=slice(n + 1), rng=rng, like=like).diff() % 10**12,
        bins_for(stats.randint(1, 10**12), "int64", draws),
    )


def p_values(draw, edges, cdf, draws, device):
    rng, counts, total = opreg.Generator(2027), 0, 0
    while total < draws:
        sample = draw(min(CHUNK, draws), rng).flatten().contiguous()
        bins = torch.bucketize(sample, torch.as_tensor(edges, device=device).to(sample.dtype), out_int32=True)
        counts, total = counts + torch.bincount(bins, minlength=len(edges) + 1), total + len(sample)
    cumulative, in_tail = counts.cumsum(0)[:-1].cpu().numpy(), np.minimum(cdf, 1 - cdf) < 1e-3
    has_tail = (np.minimum(cdf, 1 - cdf)[in_tail] * total >= 20).any()
    parts = [slice(None), *[in_tail] * int(has_tail)]
    return [goodness.p_of_counts(cumulative[part], total, cdf[part]) for part in parts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--draws", type=float, default=1e10)
    parser.add_argument("--only", default="")
    options, least = parser.parse_args(), 1.0
    like = torch.empty(0, device=options.device)
    for name, draw, bins in (*sampler_cases(like, options.draws), *row_cases(like, options.draws)):
        if re.search(options.only, name):
            found = p_values(draw, *bins, int(options.draws), options.device)
            print(name, *(f"{p:.2g}" for p in found), flush=True)
            least = min(least, *found)
    raise SystemExit(not least > goodness.THRESHOLD)


if __name__ == "__main__":
    main()
