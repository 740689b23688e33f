"""An index that is checked and sorted once, for many calls."""

from typing import Any

from opreg.dtypes import INTEGERS
from opreg.errors import SpecError
from opreg.sparse import patterns
from opreg.sparse.workbench import workbench

ANY_SEGMENT = (2**63 - 1,)


class Grouping:
    """Pass it as `index=` in place of the tensor that it was made from, which it does not keep.

    Calls with it need no check, and so never wait for a GPU.
    """

    def __init__(self, index: Any) -> None:
        with workbench(index=index) as bench:
            xp, layout = bench.xp, bench.arguments["index"].layout
            if len(layout.shape) != 1 or (layout.dtype not in INTEGERS and layout.size):
                raise SpecError(f"index: expected integers along one axis, got {layout.dtype} {layout.shape}")
            given = bench.borrow("index")
            if not patterns.in_range(xp, given[None], ANY_SEGMENT).all():
                raise patterns.range_error(xp, "index", given[None], ANY_SEGMENT)
            order, firsts = patterns.sort_keys(xp, given.astype("int64", copy=False))
            dtype = "int32" if layout.size < 2**31 else "int64"
            ptr = xp.flatnonzero(xp.concatenate([firsts, xp.ones(1, bool)])).astype(dtype)
            is_sorted = bool((given[1:] >= given[:-1]).all())
            self.entries = layout.size
            self.num_segments = int(given[order[-1]]) + 1 if layout.size else 0
            self._ptr = bench.give(ptr, "index")
            self._order = None if is_sorted else bench.give(order.astype(dtype), "index")
            self._ranks = None
            if not is_sorted:
                ranks = xp.empty(layout.size, dtype)
                ranks[order] = firsts.cumsum() - 1
                self._ranks = bench.give(ranks, "index")

    def __repr__(self) -> str:
        return f"Grouping({self.entries} entries, {self.num_segments} segments)"
