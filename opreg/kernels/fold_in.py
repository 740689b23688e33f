"""`Key.fold_in` for a Key that holds tensors: each row's new seed, computed on the Key's device."""

from typing import Annotated

from opreg.arithmetic.philox import Words, derive_seed
from opreg.arithmetic.precision import DOUBLE
from opreg.dtypes import INT64, DType
from opreg.laws import Law, Regime
from opreg.loading import register_op
from opreg.samplers import Sampler
from opreg.spec import Input, Operand

_WORD = Input(dtypes=(INT64,), whole=True, by_value=True)


def _derive(words: Words, data: int, kind: int) -> tuple[bool, int]:
    return True, derive_seed(words[0], data, kind)


@register_op
class FoldIn(Sampler):
    """The seeds behind Key.fold_in, for a Key of tensors."""

    name = "fold_in"
    kernel_dtypes = (INT64,)
    differentiable, makes_seeds = False, True
    data: Annotated[Operand, _WORD]
    kind: Annotated[Operand, _WORD]

    def law(self) -> Law:
        return (Regime(_derive, DOUBLE),)

    def default_dtype(self) -> DType:
        return INT64
