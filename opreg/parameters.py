"""Inputs that are a number or a tensor, and whose values have a domain."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from opreg.arithmetic.formats import NOT_WHOLE
from opreg.errors import DomainError
from opreg.spec import Domain, Input, OpSpec
from opreg.wording import brief

FINITE = Domain(lambda x: abs(x) < inf, "finite")
POSITIVE = Domain(lambda x: (x > 0.0) & (x < inf), "positive and finite")
NON_NEGATIVE = Domain(lambda x: (x >= 0.0) & (x < inf), "finite and not negative")
PROBABILITY = Domain(lambda x: (x >= 0.0) & (x <= 1.0), "from 0 to 1")


def parameter(domain: Domain, *, default: float | None = None, whole: bool = False) -> Input:
    """A number or a tensor, which kernels read as float64, or as int64 if `whole`."""
    return Input(domain=domain, default=default, whole=whole, by_value=True)


def _as_read(value: float, whole: bool) -> float:
    """A Python number as a kernel reads it."""
    if whole:
        return int(value) if abs(value) < 2**63 and value == int(value) else NOT_WHOLE
    try:
        return float(value)
    except OverflowError:
        return inf


class Parametric(OpSpec):
    """An op with `parameter` inputs. The host checks those that are numbers, and its kernels check the tensors."""

    def joint_domain(self) -> Domain | None:
        """A condition on all the parameters together, given that each is in its own domain."""
        return None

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
