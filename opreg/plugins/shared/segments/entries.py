"""The values of a segment op: how they are cut into items, and how a kernel reads and writes them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from opreg.arithmetic import formats
from opreg.arithmetic.precision import DOUBLE, Kit, Precision, at, precision_for
from opreg.arithmetic.primitives import float32_bits, float32_from_bits, from_bits, i32, i64, select, to_bits, u32
from opreg.dtypes import INT64, DType
from opreg.plugins.shared.binding import Native
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import LOAD, PEEK, POKE, STORE
from opreg.plugins.shared.rows.walk import (
    EXTRAS,
    FIRST,
    FIRST_STEP,
    OPERANDS,
    OUT,
    OUT_STEP,
    PART,
    POSITION,
    ROW,
    SECOND,
    SECOND_STEP,
    TAG,
    WIDTH,
    RowWalk,
    locator,
)
from opreg.plugins.shared.walk import Access, Mode, merge_axes
from opreg.segments import SegmentLaw, Summary
from opreg.tensor import Layout, Shape, row_major

STRUCTURE, STRUCTURE_STEP = SECOND + 1, TAG
"""The third input, which is an order or the entries' segments."""
HEADS, FIRST_HEAD, SECOND_HEAD, OUT_HEAD, OWN_EXTRAS = range(EXTRAS, EXTRAS + 5)
WIDEST_GROUP = 32
View = tuple[int, int, int]
"""An operand's address at an item's first head, and its strides between entries and between heads."""
Place = tuple[View, View, View, int, int, int]
"""The first input, the second and the result; the address and stride of STRUCTURE; the number of entries."""
_ANYWHERE = (Access(INT64, Mode.NUMBER),) * (OUT + 1)


def plain_walk(shape: Shape, strides: Mapping[int, Shape], width: int, steps: Mapping[int, int]) -> RowWalk:
    """For a job whose three inputs and result are addresses."""
    strides = dict.fromkeys(OPERANDS, (0,) * len(shape)) | dict(strides)
    steps = dict.fromkeys((FIRST, SECOND, OUT), 0) | dict(steps)
    return RowWalk(shape, strides, width, steps, _ANYWHERE, 3).in_order(range(len(shape)))


def finder(slot: int, rank: int) -> Callable[[Arguments, int], int]:
    return locator(slot, rank, ())


@dataclass(frozen=True)
class Format:
    """What is compiled in about the values."""

    law: SegmentLaw
    precision: Precision
    group: int = 1
    """How many heads an item takes: a power of two."""
    full: bool = True
    """Every item has that many."""
    dense: bool = True
    """An entry's heads are neighbours in memory."""
    packed: bool = True
    """So are its group and the next entry's."""
    inputs: tuple[DType, ...] = ()
    out: DType | None = None
    """None where the values, in and out, are summaries."""
    order: DType | None = None
    plain: bool = False
    """It uses the law's plain terms and result."""


@dataclass(frozen=True)
class Values:
    """As rows of entries of heads. A row is one place along the trailing axes that do not merge with the last."""

    format: Format
    rows: Shape
    entries: int
    heads: int
    strides: Mapping[int, Shape]
    """By slot: along the rows' axes, then between entries, then between heads."""
    structure_step: int = 0

    @classmethod
    def of(cls, law: SegmentLaw, inputs: list[Layout], out: Layout, fewest_grouped: int) -> Self:
        layouts = {FIRST: inputs[0], SECOND: inputs[-1], OUT: out}
        (*rows, heads), trailing = merge_axes(out.shape[1:], {slot: t.strides[1:] for slot, t in layouts.items()})
        strides = {slot: (*trailing[slot][:-1], t.strides[0], trailing[slot][-1]) for slot, t in layouts.items()}
        dtypes = tuple(t.dtype for t in inputs)
        group = min(1 << (heads - 1).bit_length(), WIDEST_GROUP) if heads >= fewest_grouped else 1
        dense = heads == 1 or all(strides[slot][-1] == t.dtype.itemsize for slot, t in layouts.items())
        packed = dense and all(strides[slot][-2] == group * t.dtype.itemsize for slot, t in layouts.items())
        precision = max(precision_for(out.dtype), *map(formats.exact_precision, dtypes))
        form = Format(law, precision, group, heads % group == 0, dense, packed, dtypes, out.dtype)
        return cls(form, tuple(rows), out.shape[0], heads, strides)

    def in_order(self, order: Layout) -> Self:
        return replace(self, format=replace(self.format, order=order.dtype), structure_step=order.strides[0])

    def summaries(self, entries: int) -> "Values":
        """Contiguous, with the same heads."""
        own, rows = self.format, math.prod(self.rows)
        strides = dict.fromkeys(self.strides, row_major((rows, entries, self.heads), self.summary_bytes))
        form = Format(own.law, own.precision, own.group, own.full, True, self.heads == own.group)
        return Values(form, (rows,), entries, self.heads, strides)

    @property
    def summary_bytes(self) -> int:
        return summary_bytes(self.format.precision)

    @property
    def columns(self) -> int:
        return math.prod(self.rows) * self.heads

    def walk(self, tiles: int) -> RowWalk:
        """An item is a ROW, a tile of entries at some POSITION, and the PART of the heads that is one group."""
        group, still = self.format.group, (0,) * len(self.rows)
        strides = {slot: (*steps[:-2], 0, group * steps[-1]) for slot, steps in self.strides.items()}
        strides |= {ROW: (*row_major(self.rows, 1), 0, 0), POSITION: (*still, 1, 0), PART: (*still, 0, 1)}
        steps = {slot: each[-2] for slot, each in self.strides.items()}
        walk = plain_walk((*self.rows, tiles, -(-self.heads // group)), strides, self.entries, steps)
        return replace(walk, tag=self.structure_step)

    @property
    def extras(self) -> tuple[int, ...]:
        return self.heads, *(self.strides[slot][-1] for slot in (FIRST, SECOND, OUT))


def summary_bytes(precision: Precision) -> int:
    return 16 if precision is DOUBLE else 8


def choose(condition: bool, if_true: Summary, if_false: Summary) -> Summary:
    return select(condition, if_true[0], if_false[0]), select(condition, if_true[1], if_false[1])


class Summaries(Kit):
    """Tables of summaries. In float32 a summary is one word, and so takes one access."""

    load: Callable[[int, int], Summary]
    store: Callable[[int, int, Summary], None]

    def __init__(self, precision: Precision, load: Native = LOAD[8], store: Native = STORE[8]) -> None:
        def load_one(table: int, i: int) -> Summary:
            word = load(table, i)
            return float32_from_bits(i32(word)), float32_from_bits(i32(word >> 32))

        def store_one(table: int, i: int, summary: Summary) -> None:
            store(table, i, i64(u32(float32_bits(summary[0]))) | i64(float32_bits(summary[1])) << 32)

        def load_two(table: int, i: int) -> Summary:
            return from_bits(load(table, 2 * i)), from_bits(load(table, 2 * i + 1))

        def store_two(table: int, i: int, summary: Summary) -> None:
            store(table, 2 * i, to_bits(summary[0]))
            store(table, 2 * i + 1, to_bits(summary[1]))

        self.load, self.store = (load_two, store_two) if precision is DOUBLE else (load_one, store_one)

    @classmethod
    def in_workspace(cls, precision: Precision) -> Self:
        return cls(precision, PEEK[8], POKE[8])


def _addressing(form: Format) -> Callable[[View, int, int], tuple[int, int]]:
    """An address and an index, in the form in which a compiler sees that neighbours are."""
    group = form.group
    if form.packed:
        return lambda view, entry, head: (view[0], entry * group + head)
    if form.dense:
        return lambda view, entry, head: (view[0] + entry * view[1], head)
    return lambda view, entry, head: (view[0] + entry * view[1] + head * view[2], 0)


def integer_reader(dtype: DType, dense: bool) -> Callable[[int, int, int], int]:
    """(address, stride, index) -> an int64."""
    load, decode = LOAD[dtype.itemsize], formats.whole_decoder(dtype)
    if dense:
        return lambda address, stride, i: decode(load(address, i))
    return lambda address, stride, i: decode(load(address + i * stride, 0))


class Entries(Kit):
    """Its functions run at the format's precision."""

    summary: Callable[[Place, int, int], Summary]
    """(place, entry, head) -> that entry's own."""
    finish: Callable[[Place, int, int, Summary], None]
    """Writes its result, given its segment's summary."""
    heads: Callable[[Arguments, int], int]
    column: Callable[[Arguments, int, int], int]
    """(arguments, item, length) -> the index of the item's first head in a table of [rows, length, heads]."""

    def __init__(self, form: Format, rank: int) -> None:
        first, second, out, row, part = (finder(slot, rank) for slot in (FIRST, SECOND, OUT, ROW, PART))
        group, full = form.group, form.full

        def place(args: Arguments, item: int) -> Place:
            return (
                (first(args, item), args[FIRST_STEP], args[FIRST_HEAD]),
                (second(args, item), args[SECOND_STEP], args[SECOND_HEAD]),
                (out(args, item), args[OUT_STEP], args[OUT_HEAD]),
                args[STRUCTURE],
                args[STRUCTURE_STEP],
                args[WIDTH],
            )

        self.place, self.tile = place, finder(POSITION, rank)
        self.heads = lambda args, item: group if full else min(args[HEADS] - group * part(args, item), group)
        self.column = lambda args, item, length: row(args, item) * length * args[HEADS] + group * part(args, item)
        self.summary, self.finish = _of_summaries(form) if form.out is None else _of_values(form, form.out)


def _of_summaries(form: Format) -> tuple[Callable[..., Summary], Callable[..., None]]:
    locate, table = _addressing(form), Summaries(form.precision)

    def summary(place: Place, entry: int, head: int) -> Summary:
        address, i = locate(place[0], entry, head)
        return table.load(address, i)

    def finish(place: Place, entry: int, head: int, segment: Summary) -> None:
        address, i = locate(place[2], entry, head)
        table.store(address, i, segment)

    return summary, finish


def _of_values(form: Format, out: DType) -> tuple[Callable[..., Summary], Callable[..., None]]:
    locate, law, store, encode = _addressing(form), form.law, STORE[out.itemsize], formats.encoder(out, nan=True)

    def reader(dtype: DType) -> Callable[[View, int, int], float]:
        load, decode = LOAD[dtype.itemsize], formats.decoder(dtype, form.precision)

        def read(view: View, entry: int, head: int) -> float:
            address, i = locate(view, entry, head)
            return decode(load(address, i))

        return read

    first = reader(form.inputs[0])
    second = reader(form.inputs[1]) if len(form.inputs) == 2 else at(form.precision, lambda view, entry, head: 0.0)
    ordered, result = orderer(form.order), law.plain_result if form.plain else law.result

    def summary(place: Place, position: int, head: int) -> Summary:
        entry = ordered(place, position)
        return law.alone(first(place[0], entry, head), second(place[1], entry, head))

    def finish(place: Place, position: int, head: int, segment: Summary) -> None:
        entry = ordered(place, position)
        address, i = locate(place[2], entry, head)
        store(address, i, encode(result(first(place[0], entry, head), second(place[1], entry, head), segment)))

    return summary, finish


def orderer(dtype: DType | None) -> Callable[[Place, int], int]:
    if dtype is None:
        return lambda place, position: position
    read = integer_reader(dtype, dense=False)
    return lambda place, position: min(max(read(place[3], place[4], position), 0), place[5] - 1)
