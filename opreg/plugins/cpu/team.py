"""The CPU's team: one thread, whose loops the compiler vectorises."""

from collections.abc import Callable
from typing import Any

from opreg.arithmetic.primitives import i32, u32, u64
from opreg.plugins.cpu.natives import as_slots, masked, prefetch, scratch, whole_vectors
from opreg.plugins.cpu.sharing import entry_point
from opreg.plugins.cpu.tiles import LANES
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.machine import Body, Combine, Fold, HeadFold, HeadStep, Loop, Spread, Step, Team, larger
from opreg.plugins.shared.rows.tables import cell, poke
from opreg.plugins.shared.rows.walk import BACKEND_SLOTS, SPACE_BYTES, WORKSPACE
from opreg.plugins.shared.walk import NO_FAULT

Items = Callable[[Arguments, int, int, int], int]
"""(arguments, workspace, start, stop) -> the first faulty row among these items, or NO_FAULT."""


def _short_fold(step: Step, combine: Combine) -> Fold:
    return masked(_scalar_fold(step, combine))


def _fold(step: Step, combine: Combine, loop: Loop) -> Fold:
    if loop is Loop.SERIAL:
        return _scalar_fold(step, combine)
    rest = _short_fold(step, combine)
    if loop is Loop.BRIEF:
        return rest

    @whole_vectors
    def most(state: Any, start: int, count: int, total: Any) -> Any:
        for i in range(count & -LANES):
            total = combine(total, step(state, start + i))
        return total

    def fold(state: Any, start: int, stop: int, total: Any) -> Any:
        return rest(state, stop - ((stop - start) & (LANES - 1)), stop, most(state, start, stop - start, total))

    return fold


def _scalar_fold(step: Step, combine: Combine) -> Fold:
    def fold(state: Any, start: int, stop: int, total: Any) -> Any:
        for i in range(start, stop):
            total = combine(total, step(state, i))
        return total

    return fold


def _spread_fold(step: HeadStep, combine: Combine, how: Spread) -> HeadFold:
    """Vectors lie along the heads, or along the entries where each has only one."""
    if how.group == 1:
        vectorised = how.loop not in (Loop.CLASHING, Loop.NESTED)

        def only_head(state: Any, i: int) -> Any:
            return step(state, i, 0)

        fold = _fold(only_head, combine, how.loop) if vectorised else _scalar_fold(only_head, combine)
        return lambda state, start, stop, heads, total: fold(state, start, stop, total)
    across = _scalar_fold(lambda entry, head: step(entry[0], entry[1], head), combine)
    across = across if how.loop is Loop.NESTED else masked(across, how.group)

    def by_entries(state: Any, start: int, stop: int, heads: int, total: Any) -> Any:
        for i in range(start, stop):
            total = across((state, i), 0, heads, total)
        return total

    return by_entries


def _raiser(size: int) -> Callable[[int, int], None]:
    load, store, unsigned = PEEK[size], POKE[size], u32 if size == 4 else u64
    return lambda address, bits: store(address, 0, max(unsigned(load(address, 0)), unsigned(bits)))


def _count_up(address: int) -> int:
    count = cell(address, 0)
    poke(address, 0, count + 1)
    return count


def _foresee(address: int, length: int) -> None:
    for line in range(address >> 6, address + length + 63 >> 6):
        prefetch(line << 6)


def _same(value: Any) -> Any:
    return value


TEAM = Team(
    lanes=1,
    lane=lambda: 0,
    sync=lambda seat: None,
    sync_crew=lambda: None,
    share_fold=_fold,
    own_fold=_short_fold,
    across=lambda combine: _same,
    prefix=_same,
    from_last_lane=_same,
    count_up=_count_up,
    foresee=_foresee,
    ballot=i32,
    spread_fold=_spread_fold,
    add_to=lambda address, n: poke(address, 0, cell(address, 0) + n),
    raiser=_raiser,
    vectorised=True,
)


def one_by_one(body: Body, straight: bool) -> Items:
    if straight:
        # LLVM would turn a minimum with NO_FAULT into a condition, which it cannot vectorise.
        fold = _short_fold(lambda args, item: NO_FAULT - body(args, (0, 0, 0, 0, 0, 0), item), larger)
        return lambda args, space, start, stop: NO_FAULT - fold(args, start, stop, 0)

    def items(args: Arguments, space: int, start: int, stop: int) -> int:
        fault = NO_FAULT
        for item in range(start, stop):
            fault = min(fault, body(args, (0, 0, space, space + args[SPACE_BYTES], 0, 0), item))
        return fault

    return items


def row_entry_point(items: Items) -> Callable[[int], int]:
    """A workspace that the host has not allocated is on the stack."""

    def chunk(address: int, start: int, stop: int) -> int:
        args, stack = as_slots(address), scratch()
        return items(args, args[WORKSPACE] if args[WORKSPACE] else stack, start, stop)

    return entry_point(chunk, BACKEND_SLOTS)
