"""What a Dask worker runs."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from opreg.dispatcher import dispatch
from opreg.errors import DomainError
from opreg.key import Key
from opreg.lazy.axes import Cutting
from opreg.threads import single_threaded

SEED, CALLS = "the Key's seed", "the Key's calls"


@dataclass(frozen=True)
class Call:
    """A call, less its arrays. It holds all else that the values depend on, and so can name them."""

    op: str
    constants: dict[str, Any]
    array_names: tuple[str, ...]
    offset: int | None
    """Of the Key, if there is one."""
    stream_version: int

    def __call__(self, *arrays: Any, **keywords: Any) -> Any:
        arguments = self.constants | dict(zip(self.array_names, map(np.asanyarray, arrays), strict=True)) | keywords
        if self.offset is not None:
            arguments["rng"] = Key._at(arguments.pop(SEED), self.offset, arguments.pop(CALLS))
        return dispatch(self.op, **arguments)


@dataclass(frozen=True)
class Chunk:
    """Called with the start and stop of a chunk on each axis of the result, and then with its parts of the arrays."""

    call: Call
    cutting: Cutting
    rank: int
    has_siblings: bool
    """Dask runs other chunks on the other cores."""
    summed_axis: int | None
    """A softmax's, from the end. Its sums round by the rows' layout in memory, so every chunk is given the same one."""

    def __call__(self, *arguments: Any) -> Any:
        spans, arrays = tuple(range(*bounds) for bounds in arguments[: self.rank]), arguments[self.rank :]
        try:
            with single_threaded() if self.has_siblings else contextlib.nullcontext():
                return self._compute(arrays, self.cutting.placement(spans))
        except DomainError as error:
            starts = [span.start for axis, span in enumerate(spans) if axis != self.cutting.whole]
            position = tuple(index + start for index, start in zip(error.position, starts, strict=False))
            raise DomainError(str(error).replace(f" {error.position}", f" {position}", 1), position) from None

    def _compute(self, arrays: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if (axis := self.summed_axis) is None:
            return self.call(*arrays, **keywords)
        moved = [
            np.ascontiguousarray(np.moveaxis(array, axis, -1)) if None in self.cutting.inputs.get(name, ()) else array
            for name, array in zip(self.call.array_names, arrays, strict=True)
        ]
        return np.moveaxis(self.call(*moved, **keywords, axis=-1), -1, axis)
