"""Tests on draws, whose first axis counts independent calls. Elements of one call may depend on each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opreg.testing.memory import Host

STANDARD_ERRORS = 7.0
"""Chance takes the mean of 24 calls this far less than once in a million times."""
QUANTILES = (0.0003, 0.003, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.997, 0.9997)


def as_real(values: Any) -> Host:
    array = np.asarray(values)
    return (array.real if array.dtype.kind == "c" else array).astype(np.float64)


def standard_error(terms: Host) -> float:
    return float(terms.std(ddof=1) / np.sqrt(len(terms))) if len(terms) > 1 else 0.0


def _features(draws: Host, pilot: Host) -> Iterator[tuple[str, Host]]:
    """One figure for each call. The pilot draws, from the right law, say what to expect of each element."""
    shape, draws, pilot = draws.shape[1:], draws.reshape(len(draws), -1), pilot.reshape(len(pilot), -1)
    above, level = np.zeros((2, *draws.shape), np.uint8)
    for each in pilot:
        above += draws > each
        level += draws == each
    rank = (above + np.float32(0.5) * level) / np.float32(len(pilot)) - np.float32(0.5)
    yield "the share of values that are not finite", 1 - np.isfinite(draws).mean(1)
    for edge in np.unique(np.quantile(pilot, QUANTILES, method="lower")):
        yield f"the share of values up to {edge:.4g}", (draws <= edge).mean(1)
    yield "the elements' mean rank", rank.mean(1)
    yield "the spread of the elements' ranks", (rank * rank).mean(1)
    yield "the share of values that the reference repeats", level.mean(1) / len(pilot)
    lean = np.nan_to_num(pilot).mean(0)
    yield "the excess of the larger elements", (rank * np.sign(lean - np.median(lean))).mean(1)
    for lag in sorted({1, 2, 4, *shape[-1:]}):
        if lag < rank.shape[1]:
            yield f"the correlation of elements {lag} apart", (rank[:, lag:] * rank[:, :-lag]).mean(1)


def difference_in_law(ours: Host, theirs: Host, pilot: Host, slack: float) -> str | None:
    """`slack` is what rounding may move a share by."""
    for (name, a), (_, b) in zip(_features(ours, pilot), _features(theirs, pilot), strict=True):
        if not abs(a.mean() - b.mean()) <= STANDARD_ERRORS * np.hypot(standard_error(a), standard_error(b)) + slack:
            return f"{name} is {a.mean():.4g}, against {b.mean():.4g}"
    return None


def strongest_echo(first: Host, second: Host) -> tuple[float, int]:
    """The largest correlation of two sets of draws when one is shifted along its elements, and that shift."""
    # Neighbouring calls' differences are free of whatever the parameters give to both.
    a, b = (np.sign(np.nan_to_num(each[::2] - each[1::2])).reshape(len(each) // 2, -1) for each in (first, second))
    length = 1 << (2 * a.shape[1]).bit_length()
    sums = np.fft.irfft((np.fft.rfft(a, length) * np.fft.rfft(b, length).conj()).sum(0), length)
    shift = int(np.abs(sums).argmax())
    return float(abs(sums[shift]) / max(1.0, np.sqrt((a * a).sum() * (b * b).sum()))), min(shift, length - shift)
