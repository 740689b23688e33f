"""Drawing classes from logits or weights."""

from math import inf
from typing import Annotated, Self, Unpack

from pydantic import model_validator

from opreg.arithmetic.elementary import LOG2_E, lifted_exp2, log_quotient
from opreg.arithmetic.precision import double, single
from opreg.arithmetic.primitives import f32, f64, from_bits, nan_to_inf, select, signed, to_bits
from opreg.choices import WEIGHT_BITS, Choice, Weighting
from opreg.dispatcher import invoke
from opreg.draws import Array, Count, DrawOptions
from opreg.loading import register_op
from opreg.spec import Input, Operand
from opreg.tensor import Shape

# A float64 difference of two float32 values rounds to their float32 difference, so the dtype has no part in this.
LOGITS = Weighting(
    admit=nan_to_inf,
    weight=single(lambda logit, peak, scale: lifted_exp2(f32(logit - peak) * (scale * LOG2_E), WEIGHT_BITS)),
    log_ratio=lambda logit, peak: f32(logit - peak),
    requirement="finite or -inf",
    allows=lambda logits: logits < inf,
    impossible=-inf,
)


def _admit_weight(weight: float) -> float:
    # Spreading the sign over every bit makes a negative weight NaN. Adding 0 takes the sign off a zero.
    bits = to_bits(weight + 0.0)
    return nan_to_inf(from_bits(signed(bits | bits >> 63)))


@double
def _rescale(weight: float, peak: float, scale: float) -> float:
    # The lift keeps the reciprocal finite and normal. Both are the same for a whole loop.
    lift = select(f64(peak) < 1.0, 2.0**500, 2.0**-500)
    return f64(weight) * lift * select(peak > 0.0, f64(1 << WEIGHT_BITS) / (f64(peak) * lift), 0.0)


WEIGHTS = Weighting(
    admit=_admit_weight,
    weight=_rescale,
    log_ratio=lambda weight, peak: log_quotient(f64(weight), f64(peak)),
    requirement="finite and not negative",
    allows=lambda weights: (weights >= 0) & (weights < inf),
    impossible=0.0,
)


@register_op
class Multinomial(Choice):
    """Indices of classes, drawn from logits or weights, with or without replacement."""

    name = "multinomial"
    positional = ()
    logits: Annotated[Operand | None, Input(min_rank=1)] = None
    probs: Annotated[Operand | None, Input(min_rank=1)] = None
    num_samples: Count = 1
    replacement: bool = True

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.logits is None) == (self.probs is None):
            raise ValueError(f"expected logits= or probs=, got {'both' if self.logits else 'neither'}")
        return self

    def weighting(self) -> Weighting:
        return LOGITS if self.logits else WEIGHTS

    @property
    def draw_shape(self) -> Shape:
        return (self.num_samples,)

    @property
    def distinct(self) -> bool:
        return not self.replacement


def multinomial(
    *,
    logits: Array | None = None,
    probs: Array | None = None,
    num_samples: int = 1,
    replacement: bool = True,
    **options: Unpack[DrawOptions],
) -> Array:
    """Draw `num_samples` classes from each row of `logits`, or of `probs`, which need not sum to 1.

    Rows of shape [..., classes] give indices [..., num_samples]. Without replacement they are in the order drawn.
    """
    return invoke("multinomial", (logits, probs), {"num_samples": num_samples, "replacement": replacement, **options})
