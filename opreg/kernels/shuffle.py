"""Shuffling an axis, and its gradient."""

from typing import Annotated, ClassVar, Self, Unpack

from opreg.dispatcher import invoke
from opreg.draws import Array, RandomOptions, require_indices
from opreg.dtypes import INT32, INT64, DType
from opreg.loading import register_op
from opreg.orders import ANY_DTYPE, Reordering
from opreg.spec import Input, Operand, Output


@register_op
class Shuffle(Reordering):
    """A copy with one axis in a random order."""

    name = "shuffle"
    positional = ("x", "axis", "return_indices")
    gradients: ClassVar = {"x": "shuffle_grad"}
    x: Annotated[Operand, Input(ANY_DTYPE, min_rank=1)]
    return_indices: bool = False
    _index_dtype: DType = INT64

    def infer(self) -> Output | tuple[Output, ...]:
        shuffled = self.reordered()
        if not self.return_indices:
            return shuffled
        require_indices(self._index_dtype, self.length - 1)
        return shuffled, Output(self._index_dtype, self.order_shape)

    def narrow(self) -> Self:
        narrowed = self.model_copy()
        narrowed._index_dtype = INT32
        return narrowed


@register_op
class ShuffleGrad(Reordering):
    """Undoes the shuffle with the same key."""

    name = "shuffle_grad"
    positional = ("grad", "axis")
    replays = True
    inverse = True
    grad: Annotated[Operand, Input(ANY_DTYPE, min_rank=1)]

    def infer(self) -> Output:
        return self.reordered()


def shuffle(x: Array, axis: int = 0, return_indices: bool = False, **options: Unpack[RandomOptions]) -> Array:
    """A copy of `x` with `axis` in the order that `permutation` gives for the same key.

    With `return_indices`, the result is that copy and the permutation.
    """
    return invoke("shuffle", (x,), {"axis": axis, "return_indices": return_indices, **options})


def shuffle_grad(grad: Array, axis: int = 0, **options: Unpack[RandomOptions]) -> Array:
    """The gradient with respect to shuffle's input: `grad` with the shuffle undone.

    `rng` must be the Key or seed of the forward call.
    """
    return invoke("shuffle_grad", (grad,), {"axis": axis, **options})
