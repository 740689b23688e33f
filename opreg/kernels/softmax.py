"""Dense softmax and its gradient. -inf means absent: a row with nothing else gives zeros."""

from math import inf, nan
from typing import Annotated, ClassVar, Unpack

from opreg.arithmetic.elementary import rough_exp
from opreg.arithmetic.primitives import nan_to_inf, real, select
from opreg.dispatcher import invoke
from opreg.draws import Array, Options
from opreg.loading import register_op
from opreg.softmaxes import EXTRA, REFERENCE, TOTAL, Element, RowLaw, SoftmaxLike, Sweep, Total, Totals
from opreg.spec import Input, Operand


class SoftmaxOptions(Options, total=False):
    dtype: object


def _admit(element: Element, row: Totals) -> tuple[float, float]:
    # NaN becomes inf, so the largest value alone tells whether the row is spoilt.
    value = nan_to_inf(element[0])
    return value, value


def _weigh(element: Element, row: Totals) -> tuple[float, float]:
    weight = rough_exp(real(element[0] - row[REFERENCE]))
    return weight, weight


def _rebase_total(piece: Totals, row: Totals) -> float:
    total: float = piece[TOTAL] * rough_exp(real(piece[REFERENCE] - row[REFERENCE]))
    return total


def share_of_one(row: Totals) -> float:
    """What a weight of 1 becomes."""
    return select(row[REFERENCE] < inf, select(row[TOTAL] > 0.0, 1.0 / row[TOTAL], 0.0), nan)


def where_present(share: float, value: float) -> float:
    """share * value, but an absent class stays 0 even where its gradient is infinite, as that of a logarithm is."""
    # Testing the product too keeps the value's load unmasked, so that a CPU still fetches ahead of it.
    product = share * value
    return select((share == 0.0) & (product != product), 0.0, product)


FIND_LARGEST = Sweep(_admit, Total.LARGEST_INPUT, REFERENCE, lambda piece, row: piece[REFERENCE])
_SOFTMAX = RowLaw(
    (FIND_LARGEST, Sweep(_weigh, Total.SUM, TOTAL, _rebase_total)),
    lambda element, row: element[0] * share_of_one(row),
    padding=-inf,
)


def _project(element: Element, row: Totals) -> tuple[float, float]:
    return real(element[0]), where_present(real(element[0]), element[1])


_GRADIENT = RowLaw(
    (Sweep(_project, Total.SUM, EXTRA, lambda piece, row: piece[EXTRA]),),
    lambda element, row: where_present(element[0], element[1] - row[EXTRA]),
    padding=0.0,
)


@register_op
class Softmax(SoftmaxLike):
    """Softmax along an axis."""

    name = "softmax"
    positional = ("x", "axis")
    gradients: ClassVar = {"x": "softmax_grad"}
    x: Annotated[Operand, Input()]

    def law(self) -> RowLaw:
        return _SOFTMAX


@register_op
class SoftmaxGrad(SoftmaxLike):
    """The gradient of softmax's input, from that of its output."""

    name = "softmax_grad"
    positional = ("grad", "output", "axis")
    first_rows = "output"
    grad: Annotated[Operand, Input()]
    output: Annotated[Operand, Input()]

    def law(self) -> RowLaw:
        return _GRADIENT


def softmax(x: Array, axis: int = -1, **options: Unpack[SoftmaxOptions]) -> Array:
    """exp(x), scaled to sum to 1 along `axis`. A row of -inf gives zeros, and NaN or +inf makes its row NaN.

    For a sparse array it runs over the stored entries, and the result has the input's type.
    """
    return invoke("softmax", (x,), {"axis": axis, **options})


def softmax_grad(grad: Array, output: Array, axis: int = -1, **options: Unpack[SoftmaxOptions]) -> Array:
    """The gradient with respect to softmax's input, given its `output` and the gradient with respect to that."""
    return invoke("softmax_grad", (grad, output), {"axis": axis, **options})
