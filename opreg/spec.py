"""What an op is: its inputs, its attributes and its shape rule."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import CoreSchema, core_schema

from opreg.dtypes import NUMBERS, DType
from opreg.errors import PluginError, SpecError
from opreg.tensor import Shape
from opreg.wording import brief, suggest

CALL_OPTIONS = frozenset({"rng", "like", "device", "out", "backend", "check"})
"""Keywords that the dispatcher takes for every op, and so that no spec may declare."""


@dataclass(frozen=True)
class Operand:
    """What a spec sees of a tensor input: metadata, never values."""

    dtype: DType
    shape: Shape
    literal: bool = False
    """It was a Python number or list, and so has no part in promotion."""


class Output(NamedTuple):
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Domain:
    """The values that are allowed. `holds` runs in kernels for tensors, and in the interpreter for numbers."""

    holds: Callable[..., bool]
    description: str


@dataclass(frozen=True)
class Input:
    """Declares a tensor input, as `x: Annotated[Operand, Input(...)]`."""

    dtypes: tuple[DType, ...] = NUMBERS
    min_rank: int = 0
    max_rank: float = math.inf
    default: float | None = None
    domain: Domain | None = None
    whole: bool = False
    """Values are read as int64, not float64."""
    by_value: bool = False
    """A Python number reaches the kernel as it is, not as a 0-d tensor."""

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, core_schema.is_instance_schema(Operand))

    def _check(self, operand: Operand) -> Operand:
        if operand.dtype not in self.dtypes:
            names = ", ".join(dtype.name for dtype in self.dtypes)
            raise ValueError(f"expected a dtype among {names}, got {operand.dtype}; cast it first")
        if not self.min_rank <= len(operand.shape) <= self.max_rank:
            bound = f"at least {self.min_rank}" if len(operand.shape) < self.min_rank else f"at most {self.max_rank}"
            raise ValueError(f"expected {bound} dimensions, got shape {operand.shape}; reshape it first")
        return operand


class Example(NamedTuple):
    """A call for the conformance checks. Its tensors are NumPy arrays or lists, which they cast to each dtype."""

    arguments: Mapping[str, Any]
    exact: bool | None = None
    """Every backend gives the same bits. By default that is asked of a sampler, and of a result that is not a float."""
    smooth: bool = True
    """Its gradient is the result's derivative, and no stand-in such as a straight-through one."""


class OpSpec(BaseModel):
    """Declares an op. Fields annotated with `Input` are its tensor inputs, and the others are its attributes."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    name: ClassVar[str]
    positional: ClassVar[tuple[str, ...] | None] = None
    """The arguments that may be passed by position. By default, the tensor inputs."""
    dtype_from: ClassVar[str | None] = None
    """The input whose dtype selects the kernel. By default, the first output's dtype does."""
    kernel_dtypes: ClassVar[tuple[DType, ...]] = ()
    """The dtypes for which a backend's generic driver registers this op."""
    layout: ClassVar[str] = "dense"
    """With "csr" or "coo", a sparse array may be passed in place of the inputs that are its parts."""
    variant_of: ClassVar[str | None] = None
    """The dense op whose calls it takes over when their input has its layout."""
    random: ClassVar[bool] = False
    """The op takes `rng=`, and each call reserves a span of its stream."""
    replays: ClassVar[bool] = False
    """It repeats another call's draw, as a gradient op does, so its `rng=` must be that call's Key or seed."""
    makes_seeds: ClassVar[bool] = False
    """Its int64 result seeds a Key, so a framework without 64-bit types must hold it as pairs of words."""
    differentiable: ClassVar[bool] = True
    """False for a discrete result, which may drop its inputs' gradients without complaint."""
    gradients: ClassVar[Mapping[str, str | None]] = {}
    """For each input that has one, the op that gives its gradient; or None where that is the result's own.

    That op's inputs are `grad`, and any of `output` and this op's inputs. It gets the attributes that the two share.
    With no `grad`, it gives each element's derivative.
    """
    follows: ClassVar[str | None] = None
    """For a gradient op whose `grad` is the result of this other gradient op."""
    examples: ClassVar[Sequence[Example]] = ()
    """Calls for the conformance checks, where those that they derive from the inputs' declarations will not do."""
    reference: ClassVar[Callable[..., Any] | None] = None
    """A method, for the conformance checks: from the inputs, as NumPy arrays by name, to the result.

    A random op's takes a `numpy.random.Generator` first, and draws from the same law.
    """

    def infer(self) -> Output | tuple[Output, ...]:
        """The shape rule. It raises SpecError where the arguments do not fit together."""
        raise NotImplementedError(f"{type(self).__name__} must define infer()")

    def lost_axis(self, name: str) -> int | None:
        """An axis of this input's gradient op's result that the input lacks, besides those of broadcasting."""
        return None

    def require_gradient(self, name: str) -> None:
        if name not in self.gradients:
            raise SpecError(f"{name}: needs a gradient, which the result would not carry; detach it first")

    def number_check(self, numbers: frozenset[str]) -> Callable[[list[Any]], None] | None:
        """A check of the inputs' values, in order, for a call in which the named ones are Python numbers."""
        return None

    def may_overflow(self, numbers: Mapping[str, Any]) -> bool:
        """Whether these inputs, which are the call's Python numbers, show that its result's dtype may be too narrow."""
        return False

    def domain_guard(self) -> "OpSpec | None":
        """This call, as an op for which a generic driver checks the inputs' values and computes nothing."""
        return None

    def check_arithmetic(self) -> None:
        """Raise PluginError if a generic driver could not compile this op to the same bits on every device."""

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        """This call, with what it leaves open settled by the caller's `out` and by the shape of its Key."""
        return self

    def narrow(self) -> Self:
        """This call, for a framework that has no 64-bit types."""
        return self

    @classmethod
    def check_beside(cls, others: Iterable[type["OpSpec"]]) -> None:
        """Raise PluginError if this op cannot be registered beside the others."""
        if reserved := CALL_OPTIONS & cls.model_fields.keys():
            raise PluginError(f"op {cls.name!r} declares {sorted(reserved)}, which every call takes; rename them")
        named = {
            "dtype_from": ([cls.dtype_from] if cls.dtype_from else [], cls.inputs()),
            "gradients": (cls.gradients, cls.inputs()),
            "positional": (cls.positional or (), cls.model_fields),
        }
        for setting, (names, known) in named.items():
            for name in set(names) - set(known):
                raise PluginError(f"op {cls.name!r} has the unknown {name!r} in `{setting}`; {suggest(name, known)}")

    @classmethod
    @functools.cache
    def inputs(cls) -> Mapping[str, Input]:
        fields = cls.model_fields.items()
        return {name: item for name, field in fields for item in field.metadata if isinstance(item, Input)}

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate a call's arguments, with an `Operand` for each input."""
        try:
            return cls.model_validate(arguments)
        except ValidationError as invalid:
            # A misspelt name also leaves the right one missing, and is the better thing to report.
            first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
            raise SpecError(cls._explain(first)) from None

    @classmethod
    def _explain(cls, error: Mapping[str, Any]) -> str:
        name = error["loc"][0] if error["loc"] else None
        match error["type"]:
            case "extra_forbidden":
                return f"unknown argument {name!r}; {suggest(name, {*cls.model_fields, *CALL_OPTIONS})}"
            case "missing":
                remedy = f"; pass a {cls.layout.upper()} array, or all of its parts" * (cls.layout != "dense")
                return f"missing argument {name!r}{remedy}"
            case "value_error":
                problem = str(error["ctx"]["error"])
            case _:
                problem = f"{error['msg'][0].lower()}{error['msg'][1:]}, got {brief(error['input'])}"
        return f"{name}: {problem}" if name else problem

    def with_defaults(self, **defaults: Any) -> Self:
        return self.model_copy(update={name: value for name, value in defaults.items() if getattr(self, name) is None})

    def operands(self) -> dict[str, Operand]:
        """The inputs that this call has. An optional one has the default None."""
        return {name: getattr(self, name) for name in self.inputs() if getattr(self, name) is not None}

    def outputs(self) -> tuple[Output, ...]:
        inferred = self.infer()
        return (inferred,) if isinstance(inferred, Output) else inferred

    def key_dtype(self) -> DType:
        dtype: DType = getattr(self, self.dtype_from).dtype if self.dtype_from else self.outputs()[0].dtype
        return dtype
