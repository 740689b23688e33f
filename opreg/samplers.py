"""Specs for ops that draw each element independently from broadcast parameters."""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Any, ClassVar, Self

from opreg.draws import Draw
from opreg.dtypes import FLOATS, INT32, INT64, NUMBERS, DType, promote
from opreg.errors import DomainError, PluginError, SpecError
from opreg.laws import MAX_PARAMETERS, Law
from opreg.spec import Domain, Input, Operand, OpSpec, Output
from opreg.tensor import Shape
from opreg.wording import brief

FINITE = Domain(lambda x: abs(x) < inf, "finite")
POSITIVE = Domain(lambda x: (x > 0.0) & (x < inf), "positive and finite")
NON_NEGATIVE = Domain(lambda x: (x >= 0.0) & (x < inf), "finite and not negative")
PROBABILITY = Domain(lambda x: (x >= 0.0) & (x <= 1.0), "from 0 to 1")


def parameter(domain: Domain, *, default: float | None = None, whole: bool = False) -> Input:
    """A sampler's parameter: a number or a tensor, which its law reads as float64, or as int64 if `whole`."""
    return Input(domain=domain, default=default, whole=whole, by_value=True)


def _as_read(value: float, whole: bool) -> float:
    """A Python number as a kernel reads it."""
    if whole:
        return int(value) if abs(value) < 2**63 and value == int(value) else -1
    try:
        return float(value)
    except OverflowError:
        return inf


def broadcast(shapes: Iterable[Shape]) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        rank = max(len(shape), len(result))
        pairs = list(zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - len(result)) + result, strict=True))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            return None
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


class Sampler(Draw):
    """A sampler of real values. Give it `parameter` inputs and a `law`, and every built-in backend runs it."""

    result_dtypes: ClassVar[tuple[DType, ...]] = FLOATS

    def law(self) -> Law:
        """The arithmetic. It may depend on the attributes and on `result_dtype`, but not on shapes or input dtypes."""
        raise NotImplementedError(f"{type(self).__name__} must define law()")

    def joint_domain(self) -> Domain | None:
        """A condition on all the parameters together, given that each is in its own domain."""
        return None

    @property
    def always_fits(self) -> bool:
        """Whether the result dtype holds whatever the law gives."""
        return True

    def surely_fits(self, *numbers: float) -> bool:
        """Whether it holds whatever these parameters can give."""
        return self.always_fits

    def default_dtype(self) -> DType:
        tensors = (operand for operand in self.operands().values() if not operand.literal)
        return promote({operand.dtype for operand in tensors if operand.dtype.kind == "float"})

    @property
    def result_dtype(self) -> DType:
        return self.dtype or self.default_dtype()

    def operands(self) -> dict[str, Operand]:
        return {name: getattr(self, name) for name in self.inputs()}

    def whole_size(self) -> Shape:
        if self.size is not None:
            return self.size
        shape = broadcast(operand.shape for operand in self.operands().values())
        if shape is None:
            shapes = " and ".join(f"{name} {operand.shape}" for name, operand in self.operands().items())
            raise SpecError(f"the shapes of {shapes} do not broadcast together")
        return shape

    def infer(self) -> Output:
        if self.result_dtype not in self.result_dtypes:
            raise SpecError(f"dtype: expected one of {', '.join(map(str, self.result_dtypes))}, got {self.dtype}")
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

    @classmethod
    def check_beside(cls, others: Iterable[type[OpSpec]]) -> None:
        if len(cls.inputs()) > MAX_PARAMETERS:
            raise PluginError(f"sampler {cls.name!r} has {len(cls.inputs())} parameters; the limit is {MAX_PARAMETERS}")
        super().check_beside(others)

    def complaint(self, values: Sequence[float | None]) -> str | None:
        """What is wrong with one element's parameters. None stands for a value that is not known."""
        read = []
        for (name, declared), value in zip(self.inputs().items(), values, strict=True):
            if value is not None:
                read.append(_as_read(value, declared.whole))
                if declared.domain and not declared.domain.holds(read[-1]):
                    return f"{name} must be {declared.domain.description}, got {brief(value)}"
        joint = self.joint_domain()
        if joint and len(read) == len(values) and not joint.holds(*read):
            return f"{joint.description}, got {self.describe(values)}"
        return None

    def describe(self, values: Sequence[float | None]) -> str:
        return ", ".join(f"{name}={brief(value)}" for name, value in zip(self.inputs(), values, strict=True))

    def number_check(self, numbers: frozenset[str]) -> Callable[[list[Any]], None] | None:
        if not numbers:
            return None
        known = [name in numbers for name in self.inputs()]
        all_known, passed = all(known), None

        def check(values: list[Any]) -> None:
            nonlocal passed
            if not all_known:
                values = [value if is_number else None for value, is_number in zip(values, known, strict=True)]
            if values != passed:
                if problem := self.complaint(values):
                    raise DomainError(problem)
                passed = values.copy()

        return check


class CountSampler(Sampler):
    """A sampler whose law gives int64 counts. A count that the result dtype cannot hold exactly is an error."""

    result_dtypes = NUMBERS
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
