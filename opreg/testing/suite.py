"""Which checks apply to which kernels, and running one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from opreg.dtypes import FLOAT32, INT64, DType, as_dtype
from opreg.errors import KernelNotFound, SpecError
from opreg.loading import loaded_registry
from opreg.parameters import Parametric
from opreg.planning.decision import replayed_inputs
from opreg.registry import why_unavailable
from opreg.samplers import CountSampler
from opreg.testing import gradients, numbers, tensors
from opreg.testing.examples import Sample, forward_of, reference_of, samples_of
from opreg.testing.outcomes import Nonconformance, Unchecked
from opreg.testing.trials import arrays_in
from opreg.wording import brief, suggest

Kernel = tuple[str, str, DType]
Names = str | Iterable[str]
_ON_SAMPLES: dict[str, Callable[[Sample], None]] = {
    "shapes": tensors.shapes,
    "inputs": tensors.inputs,
    "strides": tensors.strides,
    "empty": tensors.empty,
    "domain": tensors.domain,
    "stream": tensors.stream,
    "offsets": numbers.offsets,
    "regions": numbers.regions,
    "keys": numbers.keys,
    "values": numbers.values,
    "law": numbers.law,
    "agreement": numbers.agreement,
}
CHECKS = (*_ON_SAMPLES, "gradients")


@dataclass(frozen=True)
class Case:
    """One check of one kernel."""

    op: str
    backend: str
    dtype: DType
    check: str

    def __str__(self) -> str:
        return f"{self.op}-{self.backend}-{self.dtype}-{self.check}"

    def run(self) -> None:
        """Raises Nonconformance if the kernel fails, and Unchecked if the check cannot be made."""
        backend = loaded_registry().backend(self.backend)
        if reason := why_unavailable(backend):
            raise Unchecked(f"backend {self.backend!r} is unavailable: {reason}")
        if backend.device_type not in ("cpu", "cuda"):
            raise Unchecked(f"the checks cannot allocate on {backend.device_type}")
        sample: object = f"making an example of {self.op}"
        try:
            check, samples = self._prepare()
            for sample in samples:
                check(sample)
        except Unchecked:
            raise
        except Exception as error:
            problem = error if isinstance(error, Nonconformance) else f"it raised {type(error).__name__}: {error}"
            raise Nonconformance(f"{problem} (in {sample})") from error

    def _prepare(self) -> tuple[Callable[[Sample], None], list[Sample]]:
        if self.check == "gradients":
            op, names = _gradients_of(self.op, self.backend, self.dtype)
            samples = [each for each in samples_of(self.backend, op, self.dtype) if not each.is_empty]
            if left := set(names) - {name for each in samples for name in gradients.differentiable(each, names)}:
                raise Unchecked(f"no smooth example of {op} has a float tensor for {', '.join(sorted(left))}")
            return partial(gradients.gradients, names=names), samples
        samples = samples_of(self.backend, self.op, self.dtype)
        full = [sample for sample in samples if not sample.is_empty]
        with_tensors = [sample for sample in full if arrays_in(sample.arguments)] or full
        if self.check == "empty":
            return tensors.empty, [sample for sample in samples if sample.is_empty] or full
        if self.check == "domain" and not any(_has_tensor_parameter(sample) for sample in full):
            raise Unchecked("no example has a tensor parameter")
        return _ON_SAMPLES[self.check], with_tensors if self.check in ("strides", "keys") else full


def _has_tensor_parameter(sample: Sample) -> bool:
    return any(sample.spec.inputs()[name].domain for name in arrays_in(sample.arguments))


def _gradients_of(op: str, backend: str, dtype: DType) -> tuple[str, list[str]]:
    """A gradient op is checked with its forward op, unless the backend lacks that."""
    registry, forward = loaded_registry(), forward_of(op)
    if forward and (forward[0].name, backend, dtype) not in registry.kernels:
        return forward[0].name, forward[1]
    kind = registry.spec(op)
    refused = set() if registry.backend(backend).same_draws else replayed_inputs(kind)
    return op, [name for name in kind.gradients if name not in refused]


def _checks_for(op: str, backend: str, dtype: DType) -> Iterator[str]:
    registry = loaded_registry()
    kind, entry, home = registry.spec(op), registry.kernels[op, backend, dtype], registry.backend(backend)
    agrees = numbers.has_cpu_twin(backend, op, dtype) and (home.same_draws or not kind.random)
    # A gradient op's reference is the derivative of its forward op.
    needs_reference = reference_of(kind) is not None or not (agrees or forward_of(op))
    applies = {
        "inputs": bool(kind.inputs()),
        "domain": issubclass(kind, Parametric) and any(each.domain for each in kind.inputs().values()),
        "stream": home.device_type == "cuda",
        "offsets": kind.random,
        "regions": kind.random and entry.regions and "region" in kind.model_fields,
        "keys": kind.random and entry.tensor_keys,
        "values": needs_reference and not kind.random,
        "law": needs_reference and kind.random,
        "agreement": agrees,
        "gradients": dtype.kind == "float" and bool(_gradients_of(op, backend, dtype)[1]),
    }
    return (check for check in CHECKS if applies.get(check, True))


def main_dtype(op: str, dtypes: list[DType]) -> DType:
    """The one that a plain call selects."""
    kind = loaded_registry().spec(op)
    counts = issubclass(kind, CountSampler) or (not kind.differentiable and not kind.inputs())
    usual = (as_dtype("bool"), INT64) if counts else (FLOAT32,)
    return next((dtype for dtype in usual if dtype in dtypes), dtypes[0])


def _listed(values: object) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def kernels(
    backend: str | None = None, plugin: Names | None = None, ops: Names = (), dtypes: object = ()
) -> list[Kernel]:
    """Those that match every filter, of which there must be some."""
    registry = loaded_registry()
    tables, names = registry.whole(), {registry.spec(op).name for op in _listed(ops)}
    backends = tables.backends if backend is None else [registry.backend(backend).name]
    owners = None if plugin is None else tuple(f"{each}." for name in _listed(plugin) for each in _owners(name))
    wanted = [dtype if dtype == "main" else as_dtype(dtype) for dtype in _listed(dtypes)]
    found = [
        (op, home, dtype)
        for (op, home, dtype), entry in sorted(tables.kernels.items(), key=lambda item: item[0][:2])
        if home in backends and op in (names or [op])
        if owners is None or any(f"{each}.".startswith(owners) for each in (entry.owner, tables.owners["op", op]))
        if not wanted or dtype in wanted or ("main" in wanted and dtype is main_dtype(op, registry.table(op)[home]))
    ]
    if not found:
        raise KernelNotFound("no kernel matches; `opreg list` shows those that are registered")
    return found


def _owners(plugin: str) -> tuple[str, str]:
    """What a plugin registers on import is credited to its package, if the application imported that first."""
    plugins = {each.name: each for each in loaded_registry().plugins}
    if plugin not in plugins:
        raise KernelNotFound(f"no plugin {brief(plugin)} is installed; {suggest(plugin, plugins)}")
    if failure := plugins[plugin].failure:
        raise KernelNotFound(failure)
    return f"plugin {plugin!r}", plugins[plugin].package


def cases(
    backend: str | None = None,
    *,
    plugin: Names | None = None,
    ops: Names = (),
    dtypes: object = (),
    checks: Names = CHECKS,
) -> list[Case]:
    """Every check that applies to each kernel of a backend, or of an installed plugin and its ops. None is run yet.

    `ops`, `dtypes` and `checks` narrow them down. The dtype "main" stands for each op's usual one.
    """
    wanted = set(_listed(checks))
    for check in wanted - set(CHECKS):
        raise SpecError(f"unknown check {brief(check)}; {suggest(check, CHECKS)}")
    found = kernels(backend, plugin, ops, dtypes)
    return [Case(*kernel, check) for kernel in found for check in _checks_for(*kernel) if check in wanted]


def verify(backend: str | None = None, *, ops: Names = (), dtypes: object = (), checks: Names = CHECKS) -> None:
    """Run those `cases`, and raise Nonconformance at the first that fails or cannot be checked."""
    for case in cases(backend, ops=ops, dtypes=dtypes, checks=checks):
        try:
            case.run()
        except (Nonconformance, Unchecked) as error:
            raise Nonconformance(f"{case}: {error}") from error
