"""A team's procedure for drawing without replacement.

Classes finish in the order of their log weights plus Gumbel noise, which is the order of drawing them one at a time
(Yellott, 1977). Where rounding leaves two level, the noise alone decides, so classes with one weight are in a fair
order however far behind they are.
"""

from collections.abc import Callable
from math import inf

from opreg.arithmetic.philox import philox
from opreg.arithmetic.precision import SINGLE, at, single
from opreg.arithmetic.primitives import (
    f32,
    float32_bits,
    float32_from_bits,
    i32,
    i64,
    maximum,
    running_maximum,
    select,
    u32,
)
from opreg.arithmetic.variates import gumbel
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.binning import Binner, Bins
from opreg.plugins.shared.rows.chooser import Chooser, Rows
from opreg.plugins.shared.rows.machine import BULK, CREW, SPACE, Body, Job, Loop, Seat, Team, crews
from opreg.plugins.shared.rows.scores import ADDRESS, LENGTH, SEGMENT_BITS, Row, Scores, bounds, count_segments
from opreg.plugins.shared.rows.selection import COUNTER, START, Room, cut_finder, room_in, visitor
from opreg.plugins.shared.rows.sorting import sorter
from opreg.plugins.shared.rows.tables import LOWEST, Tables, cell, poke
from opreg.plugins.shared.rows.walk import EXTRAS, OUT_STEP, TAG, RowWalk

DRAWS, WINNERS = range(EXTRAS + 4, EXTRAS + 6)
"""After a `Room`: how many to draw, and where two tables of winners and any bins are. The bulk holds float32 scores."""
CLASS_COST, MERGE_COST, ROW_COST = 5, 10, 400
SEED, BLOCK, FIRST_POSITION = range(3, 6)
"""What a row of scores carries besides."""
FEWEST_BINNED, TOO_FEW = 64, -1
Cut = tuple[int, int]
"""The rank and the tie-break of the last winner."""
Ranking = Callable[[Arguments, Seat, Row, Cut, int], int]
"""(arguments, seat, race, cut, the highest rank) -> a table of the winners in order, or TOO_FEW."""
LOWEST_FINITE = -3.4028234663852886e38
peek32, poke32 = PEEK[4], POKE[4]
noise_of = single(gumbel)


def race_job(chooser: Chooser, walk: RowWalk, draws: int) -> Job:
    room = Room.plan(8 * count_segments((0, 0, walk.width)), walk.width)
    work = CLASS_COST * walk.width + MERGE_COST * draws * draws.bit_length() + ROW_COST
    extras, breadth, bulk = (*room, draws, room.end), max(-(-walk.width // 16), draws // 4), 16 * -(-walk.width // 4)
    # Binning reads the row once more.
    binned = draws >= max(FEWEST_BINNED, walk.width // 128)
    workspace = room.end + 16 * draws + 8 * (draws + 1) * binned
    return Job(without_replacement, (chooser, binned), walk, extras, workspace, breadth, work, bulk=bulk)


def _score_at(race: Row, i: int) -> float:
    return float32_from_bits(peek32(race[ADDRESS], i))


def _quarter(race: Row, segment: int) -> int:
    """A Philox block serves four classes that are a quarter of their segment apart, so that lanes read neighbours."""
    start, stop = bounds(race, segment)
    return (stop - start + 3) >> 2


def _words(race: Row, segment: int, i: int) -> tuple[int, ...]:
    return philox(race[SEED], race[BLOCK], race[FIRST_POSITION] + (segment << (SEGMENT_BITS - 2)) + i)


def _tie_at(race: Row, i: int) -> int:
    segment = i >> SEGMENT_BITS
    quarter, within = _quarter(race, segment), i - (segment << SEGMENT_BITS)
    which = i64(within >= quarter) + i64(within >= 2 * quarter) + i64(within >= 3 * quarter)
    a, b, c, d = _words(race, segment, within - which * quarter)
    word = (d if which & 1 else c) if which & 2 else (b if which & 1 else a)
    return -(i64(u32(word)) << 31 | i)


def _precedes(race: Row, a: int, b: int) -> bool:
    """Of two winners, each a score's rank above an index."""
    if a >> 32 == b >> 32:
        return _tie_at(race, a & 0xFFFFFFFF) > _tie_at(race, b & 0xFFFFFFFF)
    return a > b


def _runner(team: Team, chooser: Chooser, scores: Scores) -> Callable[[Seat, Row, Row], int]:
    """(seat, row, race) -> the highest rank of the scores, which it fills in; or LOWEST if the row is not sound."""
    inputs, tables, rows, weighting = chooser.scores(team), Tables(team), Rows(chooser), chooser.weighting

    def enter_class(row: Row, peak: float, i: int, word: int) -> float:
        value = inputs.at(row, i) if i < row[LENGTH] else weighting.impossible
        score = maximum(f32(LOWEST_FINITE), weighting.log_ratio(value, peak) + noise_of(word))
        # A sum, and not a choice, which would stop a CPU from vectorising the running maximum.
        return score + select(value > weighting.impossible, f32(0.0), f32(-inf))

    enter = at(inputs.precision, enter_class)

    def enter_four(state: tuple[Row, Row, float, int], i: int) -> float:
        row, race, peak, segment = state
        words, quarter = _words(race, segment, i), _quarter(race, segment)
        i += segment << SEGMENT_BITS
        a, b = enter(row, peak, i, words[0]), enter(row, peak, i + quarter, words[1])
        c, d = enter(row, peak, i + 2 * quarter, words[2]), enter(row, peak, i + 3 * quarter, words[3])
        poke32(race[ADDRESS], i, float32_bits(a))
        poke32(race[ADDRESS], i + quarter, float32_bits(b))
        poke32(race[ADDRESS], i + 2 * quarter, float32_bits(c))
        poke32(race[ADDRESS], i + 3 * quarter, float32_bits(d))
        return running_maximum(running_maximum(a, b), running_maximum(c, d))

    enter_all = team.fold(enter_four, running_maximum, Loop.BRIEF if chooser.short else Loop.HEAVY)

    def survey(seat: Seat, row: Row) -> int:
        segment, highest = seat[CREW], LOWEST
        while segment < scores.segments(row):
            start, stop = bounds(row, segment)
            inputs.foresee(row, segment + crews(seat))
            segment, highest = segment + crews(seat), max(highest, inputs.rank_of(inputs.peak(row, start, stop)))
        return tables.largest(seat, highest)

    def run(seat: Seat, row: Row, race: Row) -> int:
        best_input, segment, highest = survey(seat, row), seat[CREW], LOWEST
        if not rows.is_sound(best_input):
            return LOWEST
        while segment < scores.segments(row):
            inputs.foresee(row, segment + crews(seat))
            state = row, race, inputs.score_of(best_input), segment
            rank = scores.rank_of(enter_all(state, 0, _quarter(race, segment), f32(-inf)))
            tables.put(seat[SPACE], segment, rank)
            segment, highest = segment + crews(seat), max(highest, rank)
        return tables.largest(seat, highest)

    return run


def _wins(race: Row, i: int, rank: int, cut: Cut) -> bool:
    return rank > cut[0] or cut[1] == LOWEST or _tie_at(race, i) >= cut[1]


def _by_merging(team: Team, scores: Scores) -> Ranking:
    tables, sort = Tables(team), sorter(team, _precedes)

    def enter(state: tuple[int, int, int, Cut], race: Row, i: int) -> None:
        (counter, winners, draws, cut), rank = state, scores.rank_of(_score_at(race, i))
        if _wins(race, i, rank, cut):
            slot = team.count_up(counter)
            if slot < draws:
                poke(winners, slot, rank << 32 | i)

    enter_all = visitor(team, scores, enter)

    def rank_all(args: Arguments, seat: Seat, race: Row, cut: Cut, highest: int) -> int:
        counter, winners, draws = room_in(args, seat)[START] + 8 * COUNTER, seat[SPACE] + args[WINNERS], args[DRAWS]
        team.sync(seat)
        if tables.member(seat) == 0:
            poke(counter, 0, 0)
        team.sync(seat)
        enter_all(seat, race, cut[0], highest, (counter, winners, draws, cut))
        team.sync(seat)
        return sort(seat, race, winners, winners + 8 * draws, draws) if cell(counter, 0) >= draws else TOO_FEW

    return rank_all


def _by_binning(team: Team, scores: Scores) -> Ranking:
    """Where scores far apart leave the rest crowded in a few bins, they are merged after all."""
    binner, sort = Binner(team, scores, _precedes), sorter(team, _precedes)

    def enter(state: tuple[Bins, int, int, Cut], race: Row, i: int) -> None:
        (bins, winners, settled, cut), rank = state, scores.rank_of(_score_at(race, i))
        if _wins(race, i, rank, cut):
            slot = binner.enter(bins, rank, settled)
            if settled:
                poke(winners, slot, rank << 32 | i)

    enter_all = visitor(team, scores, enter)

    def rank_all(args: Arguments, seat: Seat, race: Row, cut: Cut, highest: int) -> int:
        winners, draws = seat[SPACE] + args[WINNERS], args[DRAWS]
        bins = binner.empty(seat, race, cut[0], highest, winners + 16 * draws, draws)
        enter_all(seat, race, cut[0], highest, (bins, winners, i64(0), cut))
        count, roomy = binner.settle(seat, bins)
        if count != draws:
            return TOO_FEW
        enter_all(seat, race, cut[0], highest, (bins, winners, i64(1), cut))
        team.sync(seat)
        if roomy:
            return binner.place_all(seat, race, bins, winners, winners + 8 * draws)
        return sort(seat, race, winners, winners + 8 * draws, draws)

    return rank_all


def without_replacement(team: Team, chooser: Chooser, binned: bool) -> Body:
    scores = Scores(team, SINGLE, _score_at, lambda score: score, chooser.short)
    tables, rows, run = Tables(team), Rows(chooser), _runner(team, chooser, scores)
    find_cut, rank_all = cut_finder(team, scores, _tie_at, 63), (_by_binning if binned else _by_merging)(team, scores)

    def find_winners(args: Arguments, seat: Seat, race: Row, highest: int) -> int:
        cut, tie = scores.absent_rank(), LOWEST
        if args[DRAWS] < race[LENGTH]:
            cut, tie = find_cut(seat, race, room_in(args, seat), highest, args[DRAWS])
        return rank_all(args, seat, race, (max(cut, scores.absent_rank() + 1), tie), highest)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row, draws = rows.at(args, item), args[DRAWS]
        (seed, block), first = rows.key(args, item), args[TAG] + rows.position(args, item) * ((row[LENGTH] + 3) >> 2)
        race = seat[BULK], 4, row[LENGTH], seed, block, first
        highest = run(seat, row, race)
        winners = TOO_FEW if highest == LOWEST else find_winners(args, seat, race, highest)
        i, out, sound = tables.member(seat), rows.out(args, item), winners != TOO_FEW
        while i < draws:
            rows.write(out + i * args[OUT_STEP], 0, i64(i32(cell(winners, i))) if sound else row[LENGTH])
            i += tables.members(seat)
        return rows.fault(args, item, sound)

    return body
