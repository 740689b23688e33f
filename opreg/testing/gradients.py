"""Checking gradient ops against finite differences of their forward op.

A sampler's implicit gradient is right only on average, so a random op is compared over many keys.
"""

from collections.abc import Callable, Iterable

import numpy as np

from opreg.dtypes import FLOAT32, FLOAT64, as_dtype
from opreg.testing.examples import Sample, backward_pass
from opreg.testing.memory import Host
from opreg.testing.outcomes import Nonconformance
from opreg.testing.statistics import STANDARD_ERRORS, as_real, standard_error
from opreg.testing.trials import Trial, arrays_in

KEYS, TOLERANCE = 24, 0.02
# With their slopes. One sees a result move, and the other sees it spread.
_LOSSES: list[tuple[Callable[[Host], Host], Callable[[Host], Host]]] = [
    (lambda x: x, np.ones_like),
    (lambda x: np.hypot(1, x), lambda x: x / np.hypot(1, x)),
]


def differentiable(sample: Sample, names: Iterable[str]) -> list[str]:
    floats = [name for name, each in arrays_in(sample.arguments).items() if as_dtype(each.dtype).kind == "float"]
    return [name for name in names if name in floats and sample.example.smooth]


def gradients(sample: Sample, names: Iterable[str]) -> None:
    """Its gradient ops give the derivative of its result."""
    trial = sample.trial()
    for name in differentiable(sample, names):
        for signed in False, True:
            _compare(sample, trial, name, signed)


def _moved(sample: Sample, name: str, step: Host) -> tuple[Trial, Host]:
    """Half types are too coarse for a difference, and are float32 rounded once."""
    wide = FLOAT64 if sample.spec.key_dtype() is FLOAT64 else FLOAT32
    arrays = arrays_in(sample.arguments)
    changes = {n: each.astype(wide.numpy) for n, each in arrays.items() if as_dtype(each.dtype).kind == "float"}
    changes[name] = np.asarray(as_real(arrays[name]) + step, wide.numpy)
    return sample.trial(**changes, **({"dtype": wide} if "dtype" in sample.arguments else {})), as_real(changes[name])


def _compare(sample: Sample, trial: Trial, name: str, signed: bool) -> None:
    """Along one direction of the input."""
    rng, values, first = np.random.default_rng(signed), as_real(sample.arguments[name]), as_real(trial.run(KEYS)[0])
    direction, weights = (rng.uniform(-1 if signed else 0.5, 1, each.shape) for each in (values, first))
    # A rejection sampler's draw jumps now and then, which a longer step averages out sooner.
    step = direction * np.clip(np.abs(values), 2.0**-20, 4) * 2.0 ** (-6 if sample.spec.random else -9)
    (ahead, high), (here, _), (behind, low) = (_moved(sample, name, sign * step) for sign in (1, 0, -1))
    centre, scale = np.median(first), first.std() or 1.0
    # A gradient op's terms cancel, which magnifies the rounding of a half type.
    tolerance = TOLERANCE + 2.0 ** (5 - sample.spec.outputs()[0].dtype.digits)
    for loss, slope in _LOSSES:
        found = []
        for seed in range(KEYS if sample.spec.random else 1):
            scaled = [(as_real(each.run(seed)[0]) - centre) / scale for each in (ahead, here, behind)]
            after, now, before = (scale * weights * loss(each) for each in scaled)
            gradient = backward_pass(trial, name, trial.run(seed)[0], weights * slope(scaled[1]), seed)
            terms, doubt = as_real(gradient) * (high - low), 0.0 if sample.spec.random else _kinks(after, now, before)
            found.append((terms.sum(), (after - before).sum(), tolerance * np.linalg.norm(terms) + doubt))
        analytic, numeric, slack = np.array(found).T
        allowed = STANDARD_ERRORS * standard_error(analytic - numeric) + tolerance * abs(numeric.mean()) + slack.mean()
        if not abs(analytic.mean() - numeric.mean()) <= allowed:
            raise Nonconformance(
                f"the gradient of {name}, from {sample.spec.gradients[name] or 'that of the result'}, predicts a "
                f"change of {analytic.mean():.4g} where finite differences give {numeric.mean():.4g}"
            )


def _kinks(after: Host, now: Host, before: Host) -> float:
    """How far a difference may be out where a step crosses a corner, as of a clip."""
    bend = np.abs(after - 2 * now + before)
    return float(bend.sum(where=bend > 0.1 * np.abs(after - before)))
