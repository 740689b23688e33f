"""Token sampling: temperature, top-k, top-p (Holtzman et al., 2020) and min-p (Nguyen et al., 2025), in that order."""

from math import inf
from typing import Annotated, Unpack

from opreg.arithmetic.elementary import log_product, rough_exp
from opreg.arithmetic.precision import double, single
from opreg.arithmetic.primitives import f32, f64, maximum, select
from opreg.choices import Choice, Filters, Settings, Weighting
from opreg.dispatcher import invoke
from opreg.draws import Array, DrawOptions
from opreg.kernels.gumbel_softmax import coldness
from opreg.kernels.multinomial import LOGITS
from opreg.loading import register_op
from opreg.parameters import NON_NEGATIVE, PROBABILITY, parameter
from opreg.rows import MAX_CLASSES
from opreg.spec import Domain, Input, Operand

TEMPERATURE, TOP_K, TOP_P, MIN_P = range(4)
_AT_LEAST_ONE = Domain(lambda k: k >= 1, "a whole number from 1 (the vocabulary's size keeps every token)")
_SHARE = Domain(lambda p: (p > 0.0) & (p <= 1.0), "above 0 and at most 1")


@double
def _floor(settings: Settings, peak: float) -> float:
    return maximum(-inf, f64(peak) + settings[TEMPERATURE] * log_product(1.0, settings[MIN_P]))


@register_op
class SampleLogits(Choice):
    """One token from each row of logits, after temperature, top-k, top-p and min-p."""

    name = "sample_logits"
    positional = ("logits",)
    filters = Filters(
        scale=single(lambda settings: coldness(abs(settings[TEMPERATURE]))),
        count=lambda settings: select(settings[TEMPERATURE] > 0.0, settings[TOP_K], 1),
        share=lambda settings: settings[TOP_P],
        rough_share=single(lambda logit, peak, scale: rough_exp(f32(logit - peak) * scale)),
        floor=_floor,
    )
    logits: Annotated[Operand, Input(min_rank=1)]
    temperature: Annotated[Operand, parameter(NON_NEGATIVE, default=1.0)]
    top_k: Annotated[Operand | None, parameter(_AT_LEAST_ONE, default=MAX_CLASSES, whole=True)] = None
    top_p: Annotated[Operand | None, parameter(_SHARE, default=1.0)] = None
    min_p: Annotated[Operand | None, parameter(PROBABILITY, default=0.0)] = None

    def weighting(self) -> Weighting:
        return LOGITS


def sample_logits(
    logits: Array,
    *,
    temperature: Array = 1.0,
    top_k: Array | None = None,
    top_p: Array | None = None,
    min_p: Array | None = None,
    **options: Unpack[DrawOptions],
) -> Array:
    """Draw one token from each row of `logits`: [..., vocabulary] gives indices [...].

    Each setting is a number or one for each row. A temperature of 0 gives the largest logit, and ties go to the lowest
    index. With `rng=Key(seeds)`, one seed for each row, a row's token does not depend on its batch.
    """
    return invoke("sample_logits", (logits, temperature, top_k, top_p, min_p), options)
