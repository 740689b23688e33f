"""Specs for ops that draw each element independently from broadcast parameters."""

import functools
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Annotated, Any, ClassVar, Self

from opreg.arithmetic.precision import SINGLE
from opreg.arithmetic.primitives import real
from opreg.draws import Draw
from opreg.dtypes import FLOATS, INT32, INT64, NUMBERS, DType, promote
from opreg.errors import PluginError, SpecError
from opreg.laws import MAX_PARAMETERS, Direct, Law, Regime
from opreg.parameters import Parametric
from opreg.spec import Input, Operand, OpSpec, Output
from opreg.tensor import Shape, broadcast


class Sampler(Draw, Parametric):
    """A sampler of real values. Give it `parameter` inputs and a `law`, and every built-in backend runs it."""

    kernel_dtypes: ClassVar[tuple[DType, ...]] = FLOATS

    def law(self) -> Law:
        """The arithmetic. It may depend on the attributes and on `result_dtype`, but not on shapes or input dtypes."""
        raise NotImplementedError(f"{type(self).__name__} must define law()")

    @property
    def always_fits(self) -> bool:
        """Whether the result dtype holds whatever the law gives."""
        return True

    def surely_fits(self, *numbers: float) -> bool:
        """Whether it holds whatever these parameters can give."""
        return self.always_fits

    def may_overflow(self, numbers: Mapping[str, Any]) -> bool:
        return len(numbers) == len(self.inputs()) and not self.surely_fits(*numbers.values())

    def default_dtype(self) -> DType:
        tensors = (operand for operand in self.operands().values() if not operand.literal)
        return promote({operand.dtype for operand in tensors if operand.dtype.kind == "float"})

    @property
    def result_dtype(self) -> DType:
        return self.dtype or self.default_dtype()

    def whole_size(self) -> Shape:
        if self.size is not None:
            return self.size
        shape = broadcast(operand.shape for operand in self.operands().values())
        if shape is None:
            shapes = " and ".join(f"{name} {operand.shape}" for name, operand in self.operands().items())
            raise SpecError(f"the shapes of {shapes} do not broadcast together")
        return shape

    def infer(self) -> Output:
        if self.result_dtype not in self.kernel_dtypes:
            raise SpecError(f"dtype: expected one of {', '.join(map(str, self.kernel_dtypes))}, got {self.dtype}")
        shape = self.window(self.whole_size())[1]
        for name, operand in self.operands().items():
            if broadcast((operand.shape, shape)) != shape:
                target = "size" if self.region is None else "the region's shape"
                raise SpecError(f"{name}: shape {operand.shape} does not broadcast to {target} {shape}")
        return Output(self.result_dtype, shape)

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        if out is not None:
            return self.with_defaults(dtype=out.dtype, size=out.shape if self.region is None else None)
        return self.with_defaults(size=key_shape) if key_shape and self.whole_size() == () else self

    def domain_guard(self) -> OpSpec | None:
        has_domain = self.joint_domain() or any(declared.domain for declared in self.inputs().values())
        return _guard_of(type(self)).model_construct(**dict(self)) if has_domain else None

    def check_arithmetic(self) -> None:
        if not type(self).__module__.startswith("opreg."):
            from opreg.samplers.vetting import vet

            vet(self, counts=isinstance(self, CountSampler))

    @classmethod
    def check_beside(cls, others: Iterable[type[OpSpec]]) -> None:
        if len(cls.inputs()) > MAX_PARAMETERS:
            raise PluginError(f"sampler {cls.name!r} has {len(cls.inputs())} parameters; the limit is {MAX_PARAMETERS}")
        for name, field in cls.model_fields.items():
            if field.annotation is Operand and name not in cls.inputs():
                raise PluginError(f"sampler {cls.name!r} must declare {name}: Annotated[Operand, parameter(domain)]")
        super().check_beside(others)


class CountSampler(Sampler):
    """A sampler whose law gives int64 counts. A count that the result dtype cannot hold exactly is an error."""

    kernel_dtypes = NUMBERS
    differentiable = False

    def largest_count(self, *numbers: float) -> float:
        """A bound on the counts that these parameters give. Under it, a CUDA call needs no check and so no wait."""
        return inf

    @property
    def always_fits(self) -> bool:
        return self.result_dtype.digits >= 63

    def surely_fits(self, *numbers: float) -> bool:
        return self.always_fits or self.largest_count(*numbers) < 1 << self.result_dtype.digits

    def default_dtype(self) -> DType:
        return INT64

    def narrow(self) -> Self:
        return self.with_defaults(dtype=INT32)


class Replay(Sampler):
    """A sampler's gradient op. Set its `stream` to that sampler's, and it sees the same words again."""

    replays = True
    grad: Annotated[Operand, Input(by_value=True)]


def _ignoring(parameters: int, function: Callable[[Any], Any]) -> Callable[..., Any]:
    # Spelt out, as the CUDA compiler takes no `*parameters`.
    return (
        lambda lead: function(lead),
        lambda lead, a: function(lead),
        lambda lead, a, b: function(lead),
        lambda lead, a, b, c: function(lead),
        lambda lead, a, b, c, d: function(lead),
    )[parameters]


@functools.cache
def _guard_of(sampler: type[Sampler]) -> type[Sampler]:
    parameters = len(sampler.inputs())

    def zeros(self: Sampler) -> Law:
        if isinstance(self, CountSampler) or self.result_dtype not in FLOATS:
            return (Regime(_ignoring(parameters, lambda words: (True, 0)), SINGLE),)
        return Direct(lambda first, second: (real(0), real(0)), _ignoring(parameters, lambda variate: variate))

    return type(sampler.__name__, (sampler,), {"law": zeros, "__module__": __name__})
