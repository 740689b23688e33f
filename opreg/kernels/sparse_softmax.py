"""Softmax over the segments of an edge list and over the stored entries of a sparse array, and their gradients.

A peak and a total relative to it can be joined in any grouping (Milakov and Gimelshein, 2018), so one pass finds both.
"""

from math import inf, nan
from typing import Annotated, ClassVar, Unpack

from opreg.arithmetic.elementary import SMALLEST_NORMAL, exp, rough_exp
from opreg.arithmetic.primitives import fma, maximum, moderate_reciprocal, nan_to_inf, select
from opreg.dispatcher import dispatch, invoke
from opreg.draws import Array
from opreg.kernels.softmax import Softmax, SoftmaxGrad, SoftmaxOptions, where_present
from opreg.loading import register_op
from opreg.segments import OnCoo, OnCsr, OnEdges, Segmented, SegmentLaw, Summary
from opreg.spec import Input, Operand


def _join_weights(a: Summary, b: Summary) -> Summary:
    first_higher = a[0] > b[0]
    higher, lower = select(first_higher, a[1], b[1]), select(first_higher, b[1], a[1])
    return maximum(a[0], b[0]), fma(lower, rough_exp(-abs(a[0] - b[0])), higher)


def _weigh(part: Summary, peak: float) -> float:
    return part[1] * rough_exp(part[0] - peak)


def _share(value: float, unused: float, segment: Summary) -> float:
    # A total is under 1 only where every entry is -inf, and their weights are then 0.
    share_of_one = select(segment[0] < inf, moderate_reciprocal(maximum(1.0, segment[1])), nan)
    return rough_exp(value - segment[0]) * share_of_one


def _plain_weight(entry: Summary) -> float:
    return select(entry[0] < 88.0, maximum(select(entry[0] > -inf, SMALLEST_NORMAL, 0.0), exp(entry[0])), inf)


def _plain_share(value: float, unused: float, segment: Summary) -> float:
    # A division with no branch. The correction makes an entry that is alone exactly 1.
    weight, inverse = exp(value), moderate_reciprocal(select(segment[1] == 0.0, 1.0, segment[1]))
    return fma(fma(-weight * inverse, segment[1], weight), inverse, weight * inverse)


def _gradient(share: float, grad: float, segment: Summary) -> float:
    return where_present(share, grad - segment[1])


_SOFTMAX = SegmentLaw(
    alone=lambda value, unused: (nan_to_inf(value), 1.0),
    join=_join_weights,
    result=_share,
    weigh=_weigh,
    peaked=True,
    padding=-inf,
    bound=lambda entry: entry[0],
    fraction=_weigh,
    settle=lambda peak, total: (peak, total),
    plain_term=_plain_weight,
    plain_result=_plain_share,
)
_GRADIENT = SegmentLaw(
    alone=lambda share, grad: (0.0, where_present(share, grad)),
    join=lambda a, b: (0.0, a[1] + b[1]),
    result=_gradient,
    weigh=lambda part, peak: part[1],
    peaked=False,
    padding=0.0,
    bound=lambda entry: nan_to_inf(abs(entry[1])),
    fraction=lambda entry, bound: select((bound > 0.0) & (bound < inf), entry[1] / bound, 0.0),
    settle=lambda bound, total: (0.0, bound * total),
    plain_term=lambda entry: nan_to_inf(entry[1]),
    plain_result=_gradient,
)


class _Forward(Segmented):
    law = _SOFTMAX
    value_inputs = ("values",)
    values: Annotated[Operand, Input(min_rank=1)]


class _Backward(Segmented):
    law = _GRADIENT
    value_inputs = ("output", "grad")
    grad: Annotated[Operand, Input(min_rank=1)]
    output: Annotated[Operand, Input(min_rank=1)]


@register_op
class SegmentSoftmax(OnEdges, _Forward):
    """Softmax over the entries of each segment."""

    name = "segment_softmax"
    positional = ("values",)
    gradients: ClassVar = {"values": "segment_softmax_grad"}


@register_op
class SegmentSoftmaxGrad(OnEdges, _Backward):
    """The gradient of segment_softmax's values, from that of its output."""

    name = "segment_softmax_grad"
    positional = ("grad", "output")


@register_op
class SoftmaxCsr(OnCsr, _Forward):
    """Softmax over the stored entries of a CSR array."""

    name, variant_of, along_dense = "softmax_csr", "softmax", Softmax
    gradients: ClassVar = {"values": "softmax_csr_grad"}
    positional = ("values", "axis")


@register_op
class SoftmaxCsrGrad(OnCsr, _Backward):
    """The gradient of softmax_csr's input, from that of its output."""

    name, variant_of, along_dense = "softmax_csr_grad", "softmax_grad", SoftmaxGrad
    positional = ("grad", "output", "axis")


@register_op
class SoftmaxCoo(OnCoo, _Forward):
    """Softmax over the stored entries of a COO array."""

    name, variant_of, along_dense = "softmax_coo", "softmax", Softmax
    gradients: ClassVar = {"values": "softmax_coo_grad"}
    positional = ("values", "axis")


@register_op
class SoftmaxCooGrad(OnCoo, _Backward):
    """The gradient of softmax_coo's input, from that of its output."""

    name, variant_of, along_dense = "softmax_coo_grad", "softmax_grad", SoftmaxGrad
    positional = ("grad", "output", "axis")


def segment_softmax(
    values: Array,
    *,
    index: Array | None = None,
    ptr: Array | None = None,
    num_segments: int | None = None,
    **options: Unpack[SoftmaxOptions],
) -> Array:
    """Softmax over each segment of `values[entries, ...]`, whose entries keep their order.

    `index` gives each entry's segment, in any order, or is a `Grouping`. Or segment i is `ptr[i]:ptr[i + 1]`.
    """
    return invoke("segment_softmax", (values, index, ptr, None), {"num_segments": num_segments, **options})


def segment_softmax_grad(
    grad: Array,
    output: Array,
    *,
    index: Array | None = None,
    ptr: Array | None = None,
    num_segments: int | None = None,
    **options: Unpack[SoftmaxOptions],
) -> Array:
    """The gradient with respect to segment_softmax's values, given its `output` and the gradient of that."""
    return invoke("segment_softmax_grad", (grad, output, index, ptr, None), {"num_segments": num_segments, **options})


def softmax_csr(x: Array, axis: int = -1, **options: Unpack[SoftmaxOptions]) -> Array:
    """`softmax` for a CSR or CSC array."""
    return dispatch("softmax_csr", x, axis, **options)


def softmax_csr_grad(grad: Array, output: Array, axis: int = -1, **options: Unpack[SoftmaxOptions]) -> Array:
    """`softmax_grad` for a CSR or CSC `output`. `grad` has the same pattern, or is just the values for it."""
    return dispatch("softmax_csr_grad", grad, output, axis, **options)


def softmax_coo(x: Array, axis: int = -1, **options: Unpack[SoftmaxOptions]) -> Array:
    """`softmax` for a COO array."""
    return dispatch("softmax_coo", x, axis, **options)


def softmax_coo_grad(grad: Array, output: Array, axis: int = -1, **options: Unpack[SoftmaxOptions]) -> Array:
    """`softmax_grad` for a COO `output`. `grad` has the same pattern, or is just the values for it."""
    return dispatch("softmax_coo_grad", grad, output, axis, **options)
