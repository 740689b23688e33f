"""The calls on which an op is checked: its own examples, or else ones derived from its spec, cast to each dtype."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opreg.dtypes import FLOAT32, INT64, DType, as_dtype
from opreg.errors import SpecError
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.parameters import Parametric
from opreg.samplers import Sampler
from opreg.spec import Example, Input, OpSpec
from opreg.tensor import Shape
from opreg.testing.built_in import KNOWN, ROWS, scores
from opreg.testing.memory import Host
from opreg.testing.outcomes import Nonconformance
from opreg.testing.trials import Arguments, Results, Trial, arrays_in
from opreg.training.gradients import Gradient
from opreg.training.shapes import validated

# Exact in every float dtype, and clear of the round numbers at which domains end.
REALS = (0.3125, 0.4375, 0.6875, 0.875, 1.375, 2.25, 3.5, 6.5, 13.0, 40.0, -0.625, -1.75)
WHOLES = (1, 2, 5, 20, 60)
LONG_DRAW = 8195


@dataclass(frozen=True)
class Sample:
    """An example in one dtype, on one backend."""

    backend: str
    spec: OpSpec
    arguments: Arguments
    example: Example

    @property
    def exact(self) -> bool:
        is_sampler = isinstance(self.spec, Sampler) and not self.spec.replays
        return is_sampler if self.example.exact is None else self.example.exact

    @property
    def is_empty(self) -> bool:
        return 0 in self.spec.outputs()[0].shape

    @property
    def size(self) -> Shape | None:
        """The `size=` that gives this result, for an op that takes one."""
        return getattr(self.spec.adapt(self.spec.outputs()[0], ()), "size", None)

    def trial(self, **changes: Any) -> Trial:
        return Trial(self.backend, self.spec.name, {**self.arguments, **changes})

    def __str__(self) -> str:
        arrays = {name: f"<{each.dtype} {each.shape}>" for name, each in arrays_in(self.arguments).items()}
        shown = (f"{name}={arrays.get(name) or repr(value)}" for name, value in self.arguments.items())
        return f"{self.spec.name}({', '.join(shown)})"


def validate(kind: type[OpSpec], arguments: Arguments) -> OpSpec:
    """Raises SpecError."""
    inputs = [arguments.get(name, declared.default) for name, declared in kind.inputs().items()]
    spec = validated(kind.name, inputs, {n: value for n, value in arguments.items() if n not in kind.inputs()}, ())
    spec.outputs()
    return spec


def forward_of(op: str) -> tuple[type[OpSpec], list[str]] | None:
    """The op to which this one gives gradients, and of which inputs."""
    for kind in loaded_registry().ops.values():
        if names := [name for name, backward in kind.gradients.items() if backward == op]:
            return kind, names
    return None


def reference_of(kind: type[OpSpec]) -> Callable[..., Any] | None:
    return kind.reference or (KNOWN[kind.name].reference if kind.name in KNOWN else None)


def samples_of(backend: str, op: str, dtype: DType) -> list[Sample]:
    kind = loaded_registry().spec(op)
    own = kind.examples or (KNOWN[op].examples if op in KNOWN else ())
    examples = list(own(dtype) if callable(own) else own)
    if not examples:
        forward = forward_of(op)
        examples = list(_backward_examples(backend, op, dtype, *forward) if forward else _derived(kind, dtype))
    samples, refusal = [], "its inputs' domains hold none of the values tried"
    for example in examples:
        try:
            samples.append(Sample(backend, *_in_dtype(kind, example.arguments, dtype), example))
        except SpecError as error:
            refusal = str(error)
            if kind.examples and not _is_valid(kind, example.arguments, dtype):
                raise Nonconformance(f"the spec refuses one of its own examples: {error}") from None
    if all(sample.is_empty for sample in samples):
        raise Nonconformance(
            f"nothing was checked, as {op} has no {dtype} example ({refusal}); give its spec `examples`"
        )
    return samples


def _is_valid(kind: type[OpSpec], arguments: Arguments, dtype: DType) -> bool:
    """Whether the spec takes it at all. It may still be an example for other dtypes only."""
    for candidate in _castings(kind, arguments, dtype):
        with contextlib.suppress(SpecError):
            validate(kind, candidate)
            return True
    return False


def _in_dtype(kind: type[OpSpec], arguments: Arguments, dtype: DType) -> tuple[OpSpec, Arguments]:
    problem = SpecError(f"no call that was tried selects its {dtype} kernel")
    for candidate in _castings(kind, arguments, dtype):
        try:
            if (spec := validate(kind, candidate)).key_dtype() is dtype:
                return spec, candidate
        except SpecError as error:
            problem = error
    raise problem


def _castings(kind: type[OpSpec], arguments: Arguments, dtype: DType) -> Iterator[Arguments]:
    """The ways in which a call can come to select a dtype's kernel."""
    inputs = kind.inputs()
    arrays = {
        n: np.asarray(each) for n, each in arguments.items() if n in inputs and isinstance(each, np.ndarray | list)
    }
    floats = [name for name, array in arrays.items() if as_dtype(array.dtype).kind == "float"]

    def cast(names: list[str], target: DType) -> dict[str, Host]:
        return {name: _as(arrays[name], target) for name in names if target in inputs[name].dtypes}

    usual = {**arguments, **arrays, **cast(floats, dtype if dtype.kind == "float" else FLOAT32)}
    yield usual
    if "dtype" in kind.model_fields:
        yield {**usual, "dtype": dtype.name}
    yield {**usual, **cast([name for name in floats if not inputs[name].domain], dtype)}
    yield {**usual, **cast(list(arrays), dtype)}


def _as(array: Host, dtype: DType) -> Host:
    if dtype.kind == "bool" and array.dtype != bool:
        return np.asarray(array > 0)
    return np.asarray(np.abs(array) if dtype.kind == "uint" else array).astype(dtype.numpy)


def _derived(kind: type[OpSpec], dtype: DType) -> Iterator[Example]:
    inputs = {
        name: each for name, each in kind.inputs().items() if each.domain or kind.model_fields[name].is_required()
    }
    settings = [name for name, each in inputs.items() if each.by_value and (each.domain or each.whole)]
    data = {name: _data(each, seed) for seed, (name, each) in enumerate(inputs.items()) if name not in settings}
    rows = _allowed_settings(kind, dtype, data, settings)
    if not rows:
        return
    size = {"size": ROWS} if issubclass(kind, Sampler) and not inputs else {}
    if issubclass(kind, Sampler) or not settings:
        picks = np.random.default_rng(0).integers(len(rows), size=ROWS)
        yield Example({**data, **{name: np.array([row[name] for row in rows])[picks] for name in settings}, **size})
    if settings:
        yield Example({**data, **rows[0], **({"size": LONG_DRAW} if issubclass(kind, Sampler) and not data else {})})


def _is_whole(declared: Input) -> bool:
    return declared.whole or all(dtype.kind != "float" for dtype in declared.dtypes)


def _data(declared: Input, seed: int) -> Host:
    rank = int(min(max(len(ROWS), declared.min_rank), declared.max_rank))
    values = scores(((2,) * rank + ROWS)[len(ROWS) :], seed)
    if _is_whole(declared):
        return _as(np.abs(values), INT64 if INT64 in declared.dtypes else declared.dtypes[0])
    return values


def _allowed_settings(kind: type[OpSpec], dtype: DType, data: Arguments, names: list[str]) -> list[dict[str, float]]:
    """Combinations that lie in the domain. No two parameters are equal, as that is often its edge."""
    rng, rows = np.random.default_rng(1), []
    for _ in range(400 if names else 1):
        row = {name: rng.choice(WHOLES if _is_whole(kind.inputs()[name]) else REALS).item() for name in names}
        if len(set(row.values())) == len(row) and row not in rows and _allows(kind, dtype, data, row):
            rows.append(row)
        if len(rows) == 16:
            break
    return rows


def _allows(kind: type[OpSpec], dtype: DType, data: Arguments, row: dict[str, float]) -> bool:
    try:
        spec = _in_dtype(kind, {**data, **row}, dtype)[0]
    except SpecError:
        # The caller meets the same refusal, and reports it.
        return True
    return not (isinstance(spec, Parametric) and spec.complaint([row.get(name) for name in kind.inputs()]))


def backward_pass(
    trial: Trial, name: str, output: Host, grad: Host, seed: int, calls: dict[str, Arguments] | None = None
) -> Host:
    """An input's gradient, as autograd would get it. Each op's arguments are noted in `calls`."""

    def invoke(op: str, inputs: list[Any], options: dict[str, Any]) -> Host:
        given = {**dict(zip(loaded_registry().spec(op).inputs(), inputs, strict=True)), **options}
        arguments = {n: value for n, value in given.items() if value is not None and n not in ("rng", "check")}
        if calls is not None:
            calls[op] = arguments
        return Trial(trial.backend, op, arguments).run(seed)[0]

    known = {**trial.values, "output": output, "grad": grad.astype(output.dtype)}
    terms: Host = Gradient(name, trial.spec, True).terms(known, Key(seed), invoke)
    return terms


def _backward_examples(backend: str, op: str, dtype: DType, kind: type[OpSpec], names: list[str]) -> Iterator[Example]:
    samples = [sample for sample in samples_of(backend, kind.name, dtype) if sample.example.smooth]
    for sample in [each for each in samples if names[0] in arrays_in(each.arguments)] or samples:
        trial = sample.trial()
        results: Results = trial.run()
        calls: dict[str, Arguments] = {}
        backward_pass(trial, names[0], results[0], _as(scores(results[0].shape, 9), dtype), 1, calls)
        yield sample.example._replace(arguments=calls[op])
