"""What the procedures that draw classes share: reading an item's row and key, and writing its classes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from opreg.arithmetic import formats
from opreg.arithmetic.precision import Kit, at
from opreg.choices import Weighting
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.rows.machine import Team
from opreg.plugins.shared.rows.scores import ADDRESS, STEP, Row, Scores, rank_of
from opreg.plugins.shared.rows.settings import key_locator
from opreg.plugins.shared.rows.walk import FIRST, FIRST_STEP, OUT, PART, POSITION, ROW, WIDTH, locator
from opreg.plugins.shared.walk import NO_FAULT, Access, Mode


@dataclass(frozen=True)
class Chooser:
    """What is compiled into a kernel that draws classes."""

    weighting: Weighting
    access: tuple[Access, ...]
    rank: int
    short: bool

    def scores(self, team: Team) -> Scores:
        dtype, mode = self.access[FIRST]
        precision, load = formats.exact_precision(dtype), LOAD[dtype.itemsize]
        decode, admit = formats.decoder(dtype, precision), self.weighting.admit
        if mode is Mode.DENSE:
            return Scores(
                team, precision, lambda row, i: decode(load(row[ADDRESS], i)), admit, self.short, dtype.itemsize
            )
        return Scores(team, precision, lambda row, i: decode(load(row[ADDRESS] + i * row[STEP], 0)), admit, self.short)


class Rows(Kit):
    at: Callable[[Arguments, int], Row]
    write: Callable[[int, int, int], None]
    fault: Callable[[Arguments, int, bool], int]
    is_sound: Callable[[int], bool]
    """From the rank of a row's peak: whether the row is in the domain, and has a possible class."""

    def __init__(self, chooser: Chooser) -> None:
        access, weighting = chooser.access, chooser.weighting
        address, index = (locator(slot, chooser.rank, access) for slot in (FIRST, ROW))
        store, encode = STORE[access[OUT].dtype.itemsize], formats.encoder(access[OUT].dtype)
        self.at = lambda args, item: (address(args, item), args[FIRST_STEP], args[WIDTH])
        self.out, self.position, self.part = (locator(slot, chooser.rank, access) for slot in (OUT, POSITION, PART))
        self.key = key_locator(access, chooser.rank)
        self.write = lambda out, i, chosen: store(out, i, encode(chosen))
        self.fault = lambda args, item, sound: NO_FAULT if sound else index(args, item)
        self.is_sound = at(
            formats.exact_precision(access[FIRST].dtype),
            lambda highest: (highest > rank_of(weighting.impossible)) & (highest < rank_of(inf)),
        )
