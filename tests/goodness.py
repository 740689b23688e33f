"""Chi-square tests that allow for a dtype's rounding."""

import numpy as np
from scipy import stats

THRESHOLD = 1e-6


def _quantiles(least):
    tail = np.geomspace(least, 1e-2, 1 + round(3 * np.log10(1e-2 / least)))[:-1]
    return np.concatenate([tail, np.linspace(0.01, 0.99, 99), 1 - tail[::-1]])


def p_of_counts(cumulative, total, cdf):
    """`cumulative` counts the draws at or under each edge, and `cdf` holds their chances."""
    kept, last = [], 0.0
    for index, chance in enumerate(cdf):
        if min(chance - last, 1 - chance) * total >= 20:
            kept.append(index)
            last = chance
    assert kept, "the law has only one bin"
    observed = np.diff(cumulative[kept], prepend=0, append=total)
    return stats.chisquare(observed, np.diff(cdf[kept], prepend=0, append=1) * total).pvalue


def p_value(sample, edges, cdf):
    return p_of_counts(np.searchsorted(np.sort(sample), edges, side="right"), sample.size, cdf)


def continuous_bins(law, dtype, half_open=False, least=1e-5):
    """Edges, and their cdf. `half_open`: values that would round up to the end of the support go to the value below."""
    with np.errstate(all="ignore"):
        # The fixed edges serve laws with nearly all of their mass beyond the dtype's reach.
        edges = np.concatenate([law.ppf(_quantiles(least)), [0, 1e-300, 1e-30, 1e-10, 0.01, 0.5, 0.99]])
        edges = np.unique(edges[np.isfinite(edges)].astype(dtype).astype(np.float64))
        above = np.nextafter(edges.astype(dtype), np.array(np.inf, dtype)).astype(np.float64)
        usable = np.isfinite(edges) & np.isfinite(above) & ((above < law.support()[1]) | (not half_open))
        if dtype == np.float64:
            # Its midpoints cannot be written down, so leave out the edges at which they matter.
            usable &= (law.cdf(above) - law.cdf(edges) < 1e-8) & (np.abs(edges) > 1e-305)
        return edges[usable], law.cdf(edges[usable] / 2 + above[usable] / 2)


def discrete_bins(law):
    edges = np.unique(np.floor(law.mean() + max(law.std(), 1) * np.linspace(-6, 12, 181))).astype(np.int64)
    return edges, law.cdf(edges)


def continuous(sample, law, half_open=False):
    return p_value(sample.astype(np.float64), *continuous_bins(law, sample.dtype, half_open))


def discrete(sample, law):
    return p_value(sample.astype(np.int64), *discrete_bins(law))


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
