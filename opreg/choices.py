"""Specs for ops that draw classes from rows of scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from opreg.arithmetic.precision import Kit
from opreg.draws import require_indices
from opreg.dtypes import INT32, INT64, NUMBERS, DType
from opreg.errors import SpecError
from opreg.rows import RowDraw
from opreg.spec import Output
from opreg.tensor import Shape

WEIGHT_BITS = 53
"""The highest score weighs 2^WEIGHT_BITS."""
Settings = tuple[Any, Any, Any, Any]


@dataclass(frozen=True)
class Weighting(Kit):
    """What a row's values mean. Scores come as float32 or float64, and equal scores must give equal results."""

    admit: Callable[[float], float]
    """Gives inf for a score outside the domain, and any other as it is."""
    weight: Callable[[float, float, float], float]
    """(score, the highest score, float32 scale) -> its weight."""
    log_ratio: Callable[[float, float], float]
    """(a possible class's score, the highest) -> the float32 logarithm of the ratio of their weights."""
    requirement: str
    allows: Callable[[Any], Any]
    """Which values of a NumPy array are in the domain."""
    impossible: float
    """The score of a class with no weight."""


@dataclass(frozen=True)
class Filters(Kit):
    """How a row's settings narrow it to its best classes. Ties go to the lowest index."""

    scale: Callable[[Settings], float]
    """Finite, and 1 where there are no filters."""
    count: Callable[[Settings], int]
    """Keep this many."""
    share: Callable[[Settings], float]
    """Of those, keep the fewest that hold this share of their weight."""
    rough_share: Callable[[float, float, float], float]
    """The weighting's weight as a float32 fraction of the highest, to a part in 10^6 and by the quickest means."""
    floor: Callable[[Settings, float], float]
    """Keep no score under this float64, given the row's highest."""


class Choice(RowDraw):
    """Give it a `weighting`, and every built-in backend runs it. Its kernels are keyed on the dtype of the rows."""

    kernel_dtypes: ClassVar[tuple[DType, ...]] = NUMBERS
    differentiable = False
    filters: ClassVar[Filters | None] = None

    def weighting(self) -> Weighting:
        raise NotImplementedError(f"{type(self).__name__} must define weighting()")

    @property
    def draw_shape(self) -> Shape:
        """Of each row's result: () or (draws,)."""
        return ()

    @property
    def draws(self) -> int:
        return self.draw_shape[0] if self.draw_shape else 1

    @property
    def distinct(self) -> bool:
        """No class is drawn twice."""
        return False

    @property
    def positions_per_row(self) -> int:
        return -(-self.width // 4) if self.distinct else self.draws

    def key_dtype(self) -> DType:
        return self.source.dtype

    def infer(self) -> Output:
        batch, name = self.checked_batch(), next(iter(self.rows()))
        # With check=False a bad row gives the number of classes.
        require_indices(self.dtype or INT64, self.width)
        if not self.width and self.draws and all(batch):
            raise SpecError(f"{name}: has no classes to draw from, in shape {self.source.shape}")
        if self.distinct and self.draws > self.width:
            raise SpecError(f"cannot draw {self.draws} of {self.width} classes without replacement")
        return Output(self.dtype or INT64, batch + self.draw_shape)

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        if out is None:
            return self.fit(None, key_shape)
        return self.with_defaults(dtype=out.dtype).fit(out.shape[: len(out.shape) - len(self.draw_shape)], key_shape)

    def narrow(self) -> Self:
        return self.with_defaults(dtype=INT32)

    def row_complaint(self, row: Any) -> str:
        weighting, name = self.weighting(), next(iter(self.rows()))
        for index in np.flatnonzero(~weighting.allows(row))[:1]:
            return f"{name} must be {weighting.requirement}, got {row[index]} for class {index}"
        possible = np.count_nonzero(row != weighting.impossible)
        if not possible:
            return f"{name} must leave a class possible, got {weighting.impossible} for every class"
        return f"cannot draw {self.draws} without replacement, as {name} leaves only {possible} classes possible"
