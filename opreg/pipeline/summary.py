"""The figures that `opreg run` prints for an output."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from opreg.pipeline.files import HostArray

CHUNK = 1 << 16


class Statistics(NamedTuple):
    mean: float
    std: float
    min: float
    max: float


def statistics(array: HostArray) -> Statistics:
    """In float64, a chunk at a time, so that a large result needs no second copy."""
    flat = array.reshape(-1)
    if not flat.size:
        return Statistics(math.nan, math.nan, math.nan, math.nan)
    chunks = [flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK)]
    low, high = flat.min().item(), flat.max().item()
    # Squares of values near either end of the range would overflow or vanish.
    scale = float(max(abs(low), abs(high)))
    scale = 2.0 ** (math.frexp(scale)[1] - 1) if 0 < scale < math.inf else 1.0
    with np.errstate(all="ignore"):
        mean = sum((chunk.astype(np.float64) / scale).sum() for chunk in chunks) / flat.size
        variance = sum(np.square(chunk.astype(np.float64) / scale - mean).sum() for chunk in chunks) / flat.size
        return Statistics(float(mean * scale), float(np.sqrt(variance) * scale), low, high)


def digest(array: HostArray) -> str:
    """The start of the SHA-256 of its bytes: equal digests show at a glance that two runs agree."""
    return hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()[:8]
