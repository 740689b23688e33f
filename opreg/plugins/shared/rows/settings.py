"""Reading a row's key and settings in a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.program import always, key_reader, reader
from opreg.plugins.shared.rows.walk import locator
from opreg.plugins.shared.walk import CALLS, OFFSET, SEED, Access, Mode
from opreg.spec import Input

MAX_SETTINGS = 4


def key_locator(access: Sequence[Access], rank: int) -> Callable[[Arguments, int], tuple[int, int]]:
    """(arguments, item) -> (seed, first block)."""
    key_at, seeds, calls = key_reader(access), locator(SEED, rank, access), locator(CALLS, rank, access)
    return lambda args, item: key_at(seeds(args, item), calls(args, item), 0, args[OFFSET])


def settings_reader(
    declared: Sequence[Input], first_slot: int, access: Sequence[Access], rank: int
) -> tuple[Callable[[Arguments, int], Any], Callable[[Any], bool]]:
    """What reads an item's settings, padded to four, and what says whether they are in their domains."""
    readers: list[Callable[[Arguments, int], Any]] = [lambda args, item: 1.0] * MAX_SETTINGS
    domains: list[Callable[[Any], bool]] = [always] * MAX_SETTINGS
    for index, setting in enumerate(declared):
        slot = first_slot + index
        readers[index] = _read_at(reader(access[slot], setting.whole), locator(slot, rank, access))
        # The host has checked the numbers.
        if setting.domain and access[slot].mode is not Mode.NUMBER:
            domains[index] = setting.domain.holds
    (a, b, c, d), (e, f, g, h) = readers, domains
    return (
        lambda args, item: (a(args, item), b(args, item), c(args, item), d(args, item)),
        lambda settings: e(settings[0]) & f(settings[1]) & g(settings[2]) & h(settings[3]),
    )


def _read_at(read: Callable[[int, int], Any], locate: Callable[[Arguments, int], int]) -> Callable[..., Any]:
    return lambda args, item: read(locate(args, item), 0)
