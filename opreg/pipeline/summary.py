"""The figures that `opreg run` prints for an output."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from opreg.inputs import DenseInput, HostArray, blocks


class Summary(NamedTuple):
    mean: float
    std: float
    min: float
    max: float
    sha256: str
    """Its start: equal digests show at a glance that two runs agree."""


def summarise(array: HostArray | DenseInput) -> Summary:
    """In one pass, a block at a time, so that a large result needs no second copy."""
    digest, count, mean, std, extremes = hashlib.sha256(), 0, 0.0, 0.0, []
    with np.errstate(all="ignore"):
        for block in blocks(array):
            digest.update(block.view(np.uint8).data)
            extremes += [block.min(), block.max()]
            own_mean, own_std = _moments(block, max(abs(end.item()) for end in extremes[-2:]))
            count += block.size
            share = block.size / count
            gap = math.sqrt(share * (1 - share))
            std = math.hypot(math.sqrt(1 - share) * std, math.sqrt(share) * own_std, gap * own_mean - gap * mean)
            mean = (1 - share) * mean + share * own_mean
        if not count:
            mean, std, extremes = math.nan, math.nan, [math.nan]
        return Summary(mean, std, np.min(extremes).item(), np.max(extremes).item(), digest.hexdigest()[:8])


def _moments(block: HostArray, largest: float) -> tuple[float, float]:
    # Squares of values near either end of the range would overflow or vanish.
    scale = 2.0 ** (math.frexp(largest)[1] - 1) if 0 < largest < math.inf else 1.0
    values = block.astype(np.float64) / scale
    return float(values.mean() * scale), float(values.std() * scale)
