"""Checks of how a kernel treats memory."""

import contextlib
from collections.abc import Iterator
from math import inf, nan

import numpy as np

from opreg.dispatcher import dispatch
from opreg.dtypes import as_dtype
from opreg.errors import DomainError, SpecError
from opreg.frameworks.arrays import as_tensor
from opreg.parameters import Parametric
from opreg.samplers import Sampler
from opreg.testing.built_in import CONTIGUOUS_OUT
from opreg.testing.comparing import other_bits, require_same
from opreg.testing.examples import Sample, validate
from opreg.testing.memory import FILL, to_host
from opreg.testing.outcomes import Nonconformance, Unchecked
from opreg.testing.trials import Arguments, Arrangement, Trial, arrays_in

STEPPED = "transposed and stepped"


def shapes(sample: Sample) -> None:
    """It fills each output, in the spec's dtype and shape, and writes nothing else."""
    trial, runs = sample.trial(), []
    for byte in FILL, FILL, 0xFF:
        for output in trial.outputs:
            output.fill(byte)
        runs.append(trial.run())
        trial.require_margins()
    # Runs cannot be compared if they change their inputs, which is another check's to report.
    if not any(each.changed() for each in trial.inputs.values()):
        require_same(runs[1], runs[0], True, "a second run of the same call differs from the first")
        require_same(runs[2], runs[0], True, "it does not fill its output, whose earlier contents show")
        # Only a kernel that has kept within its margins is let loose on a framework's memory.
        given = {**trial.given, "backend": sample.backend, **({"rng": 1} if sample.spec.random else {})}
        results = dispatch(sample.spec.name, **given)
        returned = tuple(to_host(as_tensor(each)) for each in (results if isinstance(results, tuple) else [results]))
        require_same(returned, runs[0], True, "the result of dispatch differs from what the kernel wrote")


def inputs(sample: Sample) -> None:
    """It leaves its inputs as they were."""
    trial = sample.trial()
    trial.run()
    for name, fenced in trial.inputs.items():
        if fenced.changed():
            raise Nonconformance(f"it wrote to its input {name}")


def strides(sample: Sample) -> None:
    """Its result does not depend on the strides or the alignment of its inputs and `out`."""
    outputs = sample.spec.outputs()
    takes_out = len(outputs) == 1 and sample.spec.name not in CONTIGUOUS_OUT
    for name, contiguous, arguments, layouts in _rearranged(sample):
        out = (outputs[0], STEPPED if name == "broadcast" else name) if takes_out else None
        trial = Trial(sample.backend, sample.spec.name, arguments, Arrangement(layouts, out))
        actual = trial.run()
        trial.require_margins()
        problem = f"with tensors that are {name}, the result differs from that for contiguous ones"
        require_same(actual, sample.trial(**contiguous).run(), sample.exact, problem)


def _rearranged(sample: Sample) -> Iterator[tuple[str, Arguments, Arguments, dict[str, str]]]:
    """A name, contiguous arguments, the same values otherwise held, and how."""
    arrays = arrays_in(sample.arguments)
    for name in "reversed", STEPPED, "padded", "shifted by one element":
        yield name, sample.arguments, sample.arguments, dict.fromkeys(arrays, name)
    shape = next((array.shape for array in arrays.values()), ())
    if len(shape) > 1:
        rows = {name: array[0] for name, array in arrays.items() if array.shape == shape}
        repeated = {**sample.arguments, **{name: np.broadcast_to(row, shape) for name, row in rows.items()}}
        yield "broadcast", repeated, repeated, dict.fromkeys(arrays, STEPPED) | dict.fromkeys(rows, "broadcast")
        if isinstance(sample.spec, Sampler):
            yield "broadcast", repeated, {**repeated, **rows, "size": sample.size}, {}


def empty(sample: Sample) -> None:
    """It takes a call with no elements."""
    arguments = sample.arguments
    if not sample.is_empty:
        arguments = {**arguments, **{name: each[:0] for name, each in arrays_in(arguments).items() if each.ndim}}
        if (size := getattr(sample.spec, "size", None)) and isinstance(size, tuple):
            arguments["size"] = (0, *size[1:])
    try:
        spec = validate(type(sample.spec), arguments)
    except SpecError as error:
        raise Unchecked(f"the spec refuses its example cut to nothing ({error}); add an empty one") from None
    if 0 not in spec.outputs()[0].shape and all(0 not in each.shape for each in spec.operands().values()):
        raise Unchecked("no empty call could be derived; add one to the spec's `examples`")
    trial = sample.trial(**arguments)
    trial.run()
    trial.require_margins()


def domain(sample: Sample) -> None:
    """It raises DomainError for a tensor parameter with a value outside its domain."""
    spec = sample.spec
    assert isinstance(spec, Parametric)
    for name, array in arrays_in(sample.arguments).items():
        tried = (nan, -1, 0, inf) if as_dtype(array.dtype).kind == "float" else (-1, 0)[array.dtype.kind != "i" :]
        refused = (bad for bad in tried if spec.complaint([bad if each == name else None for each in spec.inputs()]))
        if (bad := next(refused, None)) is not None:
            spoilt = array.copy()
            spoilt.flat[-1] = bad
            with contextlib.suppress(DomainError):
                sample.trial(**{name: spoilt}).run()
                raise Nonconformance(f"it took {name}={bad} with no DomainError")


def stream(sample: Sample) -> None:
    """On CUDA, it queues its work on `ctx.stream`."""
    import cupy

    trial = sample.trial(check=False)
    # A first fill compiles, which would let the stream catch up.
    ballast = cupy.empty(1 << 28, "uint8")
    ballast.fill(1)
    expected = trial.run()
    with cupy.cuda.Stream(non_blocking=True) as busy:
        # The stream falls far behind, and then spoils the outputs. Work on any other stream has been done by then.
        for _ in range(200):
            ballast.fill(1)
        for output in trial.outputs:
            output.fill(0xFF)
    if any(other_bits(*pair).any() for pair in zip(trial.run(stream=busy.ptr), expected, strict=True)):
        raise Nonconformance("it ran ahead of the work already queued on ctx.stream; launch on that stream")
