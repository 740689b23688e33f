"""Drawing one class from a row's best.

The cut for a share of the weight is never found. A class is drawn, and stands if those that outrank it hold less than
that share. Any class that stands was drawn by its weight from some set that holds all that can stand, so the law is
exact.
"""

from math import inf
from typing import Any

from opreg.arithmetic.philox import BLOCKS_PER_CALL
from opreg.arithmetic.precision import at
from opreg.arithmetic.primitives import f64, i32, real, select
from opreg.choices import Filters
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.rows.chooser import Chooser, Rows
from opreg.plugins.shared.rows.machine import Body, Job, Seat, Team
from opreg.plugins.shared.rows.scores import LENGTH, Row, count_segments
from opreg.plugins.shared.rows.selection import Room, cut_finder, room_in
from opreg.plugins.shared.rows.settings import settings_reader
from opreg.plugins.shared.rows.tables import LOWEST
from opreg.plugins.shared.rows.walk import SECOND, TAG, RowWalk
from opreg.plugins.shared.rows.weights import Counter, Cut, Weights, is_kept, table_bytes
from opreg.spec import Input

LAST_INDEX = 2**31 - 1
ROW_COST = 3000
REDRAWS = 5
"""How many draws are from the same classes, before the rest are from those that outrank every failure."""
DOUBT = 1e-4
"""An estimate is far closer than this, so it decides as the exact total would."""


def filtering_job(chooser: Chooser, walk: RowWalk, filters: Filters, declared: tuple[Input, ...]) -> Job:
    room = Room.plan(table_bytes(count_segments((0, 0, walk.width))), walk.width)
    breadth, work = -(-walk.width // 16), 2 * walk.width + ROW_COST
    return Job(filtered, (chooser, filters, declared), walk, room, room.end, breadth, work)


def _stricter(cut: Cut, floor: float) -> Cut:
    """Of a cut, and the one that keeps every score from a float64 floor up."""
    nearest = real(floor)
    if nearest > cut[0]:
        return nearest, i32(-1 if f64(nearest) < floor else LAST_INDEX)
    return cut[0], i32(-1) if f64(cut[0]) < floor else cut[1]


def filtered(team: Team, chooser: Chooser, filters: Filters, declared: tuple[Input, ...]) -> Body:
    scores, rows = chooser.scores(team), Rows(chooser)
    weights = Weights(team, scores, chooser.weighting, cuts=True)
    find_cut, stricter = cut_finder(team, scores, lambda row, i: -i, 31), at(scores.precision, _stricter)
    reweigh, draw, tables = weights.reweigher(), weights.drawer(), weights.tables
    estimate = weights.estimator(filters.rough_share)
    settings_at, valid = settings_reader(declared, SECOND, chooser.access, chooser.rank)

    def choose(seat: Seat, row: Row, room: Room, settings: Any, highest: int, counter: Counter) -> int:
        scale, share, cut, total = filters.scale(settings), filters.share(settings), weights.no_cut(), 0
        stale = filters.count(settings) < row[LENGTH]
        if stale:
            rank, tie = find_cut(seat, row, room, highest, filters.count(settings))
            cut = scores.score_of(rank), i32(select(tie == LOWEST, LAST_INDEX, -max(tie, -LAST_INDEX)))
        else:
            total = weights.sum_segments(seat, row, scale, highest)
        floor, budget, bar, tries = filters.floor(settings, scores.score_of(highest)), -1.0, cut, 0
        while True:
            if stale:
                total, stale = reweigh(seat, row, scale, highest, cut), False
            if budget < 0.0:
                # The share is of the classes that the count keeps, whatever the floor.
                budget, bar = share * f64(total), stricter(cut, floor)
                cut, stale = bar, (bar[0] != cut[0]) | (bar[1] != cut[1])
                continue
            chosen = draw(seat, row, scale, cut, total, (counter[0], counter[1] + tries, counter[2]))
            if share >= 1.0:
                return chosen
            tries, is_new = tries + 1, is_kept(scores.at(row, chosen), chosen, bar)
            if is_new:
                bar = scores.at(row, chosen), i32(chosen - 1)
            if tries < REDRAWS:
                ahead = estimate(seat, row, scale, highest, bar) if is_new else inf
                if ahead < budget * (1.0 - DOUBT):
                    return chosen
                if ahead > budget * (1.0 + DOUBT):
                    continue
            total = reweigh(seat, row, scale, highest, bar)
            if (f64(total) < budget) | (total == 0) | (tries == BLOCKS_PER_CALL):
                return chosen
            cut, stale = cut if tries < REDRAWS else bar, tries < REDRAWS

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row, settings = rows.at(args, item), settings_at(args, item)
        highest = weights.survey(seat, row, filters.scale(settings), filters.count(settings) >= row[LENGTH])
        sound, chosen = valid(settings) & rows.is_sound(highest), row[LENGTH]
        if sound:
            seed, block = rows.key(args, item)
            counter = seed, block, args[TAG] + rows.position(args, item)
            chosen = choose(seat, row, room_in(args, seat), settings, highest, counter)
        if tables.member(seat) == 0:
            rows.write(rows.out(args, item), 0, chosen)
        return rows.fault(args, item, sound)

    return body
