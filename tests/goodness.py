"""Chi-square tests that allow for a dtype's rounding."""

import numpy as np
from scipy import stats

THRESHOLD = 1e-6
_TAIL = np.geomspace(1e-5, 1e-2, 10)[:-1]
QUANTILES = np.concatenate([_TAIL, np.linspace(0.01, 0.99, 99), 1 - _TAIL[::-1]])


def p_value(sample, edges, cdf):
    """For the bins that end at each edge, inclusive. `cdf` holds the chance of each edge or less."""
    cumulative = np.searchsorted(np.sort(sample), edges, side="right")
    kept, last = [], 0.0
    for index, chance in enumerate(cdf):
        if min(chance - last, 1 - chance) * sample.size >= 20:
            kept.append(index)
            last = chance
    assert kept, "the law has only one bin"
    observed = np.diff(cumulative[kept], prepend=0, append=sample.size)
    return stats.chisquare(observed, np.diff(cdf[kept], prepend=0, append=1) * sample.size).pvalue


def continuous(sample, law, half_open=False):
    """`half_open`: values that would round up to the end of the support go to the value below."""
    with np.errstate(all="ignore"):
        # The fixed edges serve laws with nearly all of their mass beyond the dtype's reach.
        edges = np.concatenate([law.ppf(QUANTILES), [0, 1e-300, 1e-30, 1e-10, 0.01, 0.5, 0.99]])
        edges = np.unique(edges[np.isfinite(edges)].astype(sample.dtype).astype(np.float64))
        above = np.nextafter(edges.astype(sample.dtype), np.array(np.inf, sample.dtype)).astype(np.float64)
        usable = np.isfinite(edges) & np.isfinite(above) & ((above < law.support()[1]) | (not half_open))
        if sample.dtype == np.float64:
            # Its midpoints cannot be written down, so leave out the edges at which they matter.
            usable &= (law.cdf(above) - law.cdf(edges) < 1e-8) & (np.abs(edges) > 1e-305)
        return p_value(sample.astype(np.float64), edges[usable], law.cdf(edges[usable] / 2 + above[usable] / 2))


def discrete(sample, law):
    mean, std = law.mean(), law.std()
    edges = np.unique(np.floor(mean + max(std, 1) * np.linspace(-6, 8, 141))).astype(np.int64)
    return p_value(sample.astype(np.int64), edges, law.cdf(edges))


def classes(sample, chances):
    """For indices. An impossible class fails at once, and classes too rare to test alone are pooled."""
    observed, expected = np.bincount(np.ravel(sample), minlength=len(chances)), np.asarray(chances) * np.size(sample)
    if len(observed) > len(expected) or observed[expected == 0].any():
        return 0.0
    rare = (expected < 10) & (expected > 0)
    tested = expected >= 10
    pooled = stats.binomtest(int(observed[rare].sum()), np.size(sample), min(np.sum(chances, where=rare), 1)).pvalue
    if tested.sum() < 2:
        return pooled
    rescaled = expected[tested] * observed[tested].sum() / expected[tested].sum()
    return min(pooled, stats.chisquare(observed[tested], rescaled).pvalue)
