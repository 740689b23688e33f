"""Checks of what a kernel computes, and of how it uses its key."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opreg.arithmetic.philox import OFFSETS_PER_CALL
from opreg.dtypes import as_dtype
from opreg.errors import SpecError
from opreg.loading import loaded_registry
from opreg.samplers import Sampler
from opreg.testing.comparing import other_bits, require_same
from opreg.testing.examples import Sample, reference_of
from opreg.testing.memory import Host
from opreg.testing.outcomes import Nonconformance, Unchecked
from opreg.testing.statistics import as_real, difference_in_law, strongest_echo
from opreg.testing.trials import Results, Trial, arrays_in

DRAWS, FEWEST_CALLS, MOST_CALLS, PILOT_CALLS = 1 << 18, 64, 512, 16
FAR_KEY = 2**64 - 3, 2**45 + 12
_OTHER_KEYS = {
    "another seed": (2, 0),
    "a seed that differs only past its 32nd bit": (1 + 2**40, 0),
    "the next call's offset": (1, OFFSETS_PER_CALL),
    "an offset of 2^34": (1, 2**34),
}


def _stacked(calls: Iterable[Results]) -> list[Host]:
    return [as_real(np.stack(each)) for each in zip(*calls, strict=True)]


def offsets(sample: Sample) -> None:
    """Its numbers come from all of the seed and the offset, and from the call's own span of the stream alone."""
    trial = sample.trial()
    first = trial.run(1, 0)
    require_same(trial.run(1, 0), first, True, "one key gives two results")
    for name, key in _OTHER_KEYS.items():
        if not other_bits(trial.run(*key)[0], first[0]).any():
            raise Nonconformance(f"{name} gives the same numbers")
    this, following, unrelated = (
        _stacked(trial.run(seed + apart, offset) for seed in range(16))[0]
        for apart, offset in ((0, 0), (0, OFFSETS_PER_CALL), (16, 0))
    )
    strength, shift = strongest_echo(this, following)
    if strength > 0.1 + 4 * strongest_echo(this, unrelated)[0]:
        raise Nonconformance(
            f"the next call repeats this one's numbers, {shift} places along; a call owns {OFFSETS_PER_CALL} words "
            "from ctx.offset in each subsequence, so put the position in the subsequence"
        )


def regions(sample: Sample) -> None:
    """A region is that part of the whole draw."""
    whole, size = sample.trial().run()[0], sample.size
    axes = whole.shape if size is None else size
    region = tuple(slice(length // 8 + 1, length - 1) for length in axes[:2])
    leading = {name: each for name, each in arrays_in(sample.arguments).items() if each.shape[: len(axes)] == axes}
    changes = {name: each[region] for name, each in leading.items()} | ({} if size is None else {"size": size})
    try:
        part = sample.trial(**changes, region=region)
    except SpecError as error:
        raise Unchecked(f"no call with region= could be derived ({error})") from None
    require_same(part.run()[:1], (whole[region],), sample.exact, "a region differs from that part of the whole")


def keys(sample: Sample) -> None:
    """A Key of tensors gives what a Key of those numbers does, and a row's own key gives it whatever its place."""
    op, plain = sample.spec.name, sample.trial()
    held = Trial(sample.backend, op, sample.arguments, key_parts=(np.array(2**40 + 1), np.array(3)))
    expected = plain.run(2**40 + 1, 3 * OFFSETS_PER_CALL)
    require_same(held.run(), expected, sample.exact, "a Key of 0-d tensors differs from a Key of their numbers")
    if not expected[0].ndim or not arrays_in(sample.arguments):
        return
    rows = len(expected[0])
    try:
        each_own = Trial(sample.backend, op, sample.arguments, key_parts=(np.arange(rows) + 2**40, np.arange(rows)))
    except SpecError:
        # The op treats its first axis as a whole.
        return
    last_first = {
        n: np.roll(each, 1, 0) for n, each in arrays_in(sample.arguments).items() if each.shape[:1] == (rows,)
    }
    alone = sample.trial(**last_first).run(2**40 + rows - 1, (rows - 1) * OFFSETS_PER_CALL)[0][:1]
    require_same((each_own.run()[0][-1:],), (alone,), sample.exact, "a row with its own key depends on its place")


def _reference(sample: Sample, trial: Trial) -> Callable[..., Results] | None:
    if (reference := reference_of(type(sample.spec))) is None:
        return None
    outputs = trial.spec.outputs()
    values = {name: trial.values[name] for name in trial.spec.inputs()}
    values |= {name: as_real(each) for name, each in arrays_in(values).items() if as_dtype(each.dtype).kind == "float"}
    if isinstance(trial.spec, Sampler):
        values = {name: np.broadcast_to(value, outputs[0].shape) for name, value in values.items()}

    def call(*rng: Any) -> Results:
        with np.errstate(all="ignore"):
            results = reference(trial.spec, *rng, **values)
            pairs = zip(results if isinstance(results, tuple) else (results,), outputs, strict=True)
            cast = tuple(np.asarray(result).astype(output.dtype.numpy) for result, output in pairs)
        if (shapes := [each.shape for each in cast]) != [output.shape for output in outputs]:
            raise Nonconformance(
                f"infer() gives the shapes {[output.shape for output in outputs]}, the reference {shapes}"
            )
        return cast

    return call


def values(sample: Sample) -> None:
    """It computes what the spec's reference does."""
    trial = sample.trial()
    if (reference := _reference(sample, trial)) is None:
        raise Unchecked("its spec has no `reference`")
    require_same(trial.run(), reference(), False, "the result differs from the reference")


def law(sample: Sample) -> None:
    """Its draws follow the law of the spec's reference or, with none, of the CPU's."""
    trial, rng = sample.trial(), np.random.default_rng(0)
    outputs = trial.spec.outputs()
    calls = min(max(DRAWS // int(np.prod(outputs[0].shape)), FEWEST_CALLS), MOST_CALLS)
    if reference := _reference(sample, trial):
        theirs = _stacked(reference(rng) for _ in range(calls + PILOT_CALLS))
    elif has_cpu_twin(sample.backend, sample.spec.name, sample.spec.key_dtype()):
        on_cpu = Trial("cpu", sample.spec.name, sample.arguments)
        theirs = _stacked(on_cpu.run(calls + seed) for seed in range(calls + PILOT_CALLS))
    else:
        raise Unchecked("its spec has no `reference`")
    for ours, known, (dtype, _) in zip(_stacked(map(trial.run, range(calls))), theirs, outputs, strict=True):
        slack = 1e-6 + (2.0**-dtype.digits if dtype.kind == "float" else 0)
        if difference := difference_in_law(ours, known[PILOT_CALLS:], known[:PILOT_CALLS], slack):
            raise Nonconformance(f"its draws do not follow the law: {difference}")


def has_cpu_twin(backend: str, op: str, dtype: object) -> bool:
    return backend != "cpu" and (op, "cpu", dtype) in loaded_registry().kernels


def agreement(sample: Sample) -> None:
    """It gives the CPU's result: the same bits for a draw, and otherwise the same to rounding."""
    op, calls = sample.spec.name, [sample.arguments]
    entry = loaded_registry().kernels[op, sample.backend, sample.spec.key_dtype()]
    if isinstance(sample.spec, Sampler) and entry.regions and not arrays_in(sample.arguments):
        calls.append({**sample.arguments, "size": 2**40, "region": slice(2**35 - 501, 2**35 + 500)})
    for arguments in calls:
        ours, theirs = Trial(sample.backend, op, arguments), Trial("cpu", op, arguments)
        for key in (1, 0), FAR_KEY:
            require_same(ours.run(*key), theirs.run(*key), sample.exact, "the result differs from the CPU's")
