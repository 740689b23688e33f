"""Finding whether one fixed-point scale holds every float32 term exactly, with room for their sum.

It does for softmax values that lie within about 30 of each other, and not too far from 0. The gauge is one word at the
start of the scratch memory: the largest exponent of a tile's sum, and 255 less the smallest of a term that is not 0.
"""

from dataclasses import replace

from opreg.arithmetic.precision import single
from opreg.arithmetic.primitives import float32_bits, i64, running_sum, select, u32
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import RAISE
from opreg.plugins.shared.rows.machine import Body, Job, Seat, Spread, Team, larger
from opreg.plugins.shared.rows.walk import FIRST, SCRATCH, SECOND, WIDTH
from opreg.plugins.shared.segments.entries import OWN_EXTRAS, Entries, Format, Place, Values
from opreg.plugins.shared.walk import NO_FAULT

GAUGE_BYTES, TILE_BITS = 80, 12
"""The tables start within those bytes, on a cache line."""
NO_SCALE = -1000
LENGTH = OWN_EXTRAS
raise32 = RAISE[4]


def common_scale(gauge: int, entries_bits: int) -> int:
    """The power of two that takes terms to the high word of a sum, or NO_SCALE. Each word has 62 bits of room."""
    top, bottom = gauge & 255, 255 - (gauge >> 32)
    scale = 61 - (top - 126 + max(entries_bits - TILE_BITS, 0))
    exact = bottom - 150 + scale + 62 - entries_bits >= 0
    return select(exact & (top >= 70) & (top <= 190) & (bottom >= 30), scale, NO_SCALE)


def gauging(team: Team, form: Format, rank: int) -> Body:
    entries, law = Entries(form, rank), form.law

    def measure(place: Place, entry: int, head: int) -> tuple[float, int]:
        size = abs(law.plain_term(entries.summary(place, entry, head)))
        # As an unsigned number, this is largest for the smallest size that is not 0.
        return size, u32(-float32_bits(size))

    fold = team.spread_fold(
        measure, lambda a, b: (running_sum(a[0], b[0]), larger(a[1], b[1])), Spread(1, form.group, batch=16)
    )
    add_lanes, compare_lanes = team.across(running_sum), team.across(larger)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        start, place, heads = (
            entries.tile(args, item) * args[LENGTH],
            entries.place(args, item),
            entries.heads(args, item),
        )
        own = fold(place, start, min(start + args[LENGTH], args[WIDTH]), heads, (0.0, u32(0)))
        total, least = add_lanes(own[0]), -compare_lanes(i64(own[1]))
        if (team.lane() == 0) & (least != 0):
            raise32(args[SCRATCH], float32_bits(total) >> 23 & 255)
            raise32(args[SCRATCH] + 4, 255 - (least >> 23 & 255))
        return NO_FAULT

    return single(body)


def gauge_job(values: Values) -> Job:
    """Heads make no difference here, so entries that follow one another evenly are read as one head."""
    form, length, tiles = values.format, 1 << TILE_BITS, -(-values.entries >> TILE_BITS)
    inputs = [values.strides[slot] for slot in (FIRST, SECOND)]
    if values.heads > 1 and form.dense and all(steps[-2] == values.heads * steps[-1] for steps in inputs):
        strides = {slot: (*steps[:-2], steps[-1], 0) for slot, steps in values.strides.items()}
        form, length = replace(form, group=1, full=True, packed=True), length * values.heads
        values = replace(values, format=form, entries=values.entries * values.heads, heads=1, strides=strides)
    walk = values.walk(tiles)
    return Job(gauging, (form, walk.rank), walk, (*values.extras, length), 0, 32, form.group * length, True)
