"""A team's procedure for drawing without replacement.

Classes finish in the order of their log weights plus Gumbel noise, which is the order of drawing them one at a time
(Yellott, 1977). Where rounding leaves two level, the noise alone decides, so classes with one weight are in a fair
order however far behind they are.
"""

from math import inf
from typing import Any

from opreg.arithmetic.philox import philox
from opreg.arithmetic.precision import SINGLE, at, single
from opreg.arithmetic.primitives import f32, float32_bits, float32_from_bits, i32, i64, maximum, select, u32
from opreg.arithmetic.variates import gumbel
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import PEEK, POKE
from opreg.plugins.shared.rows.choosing import Chooser
from opreg.plugins.shared.rows.machine import CREW, CREW_BITS, SPACE, Body, Seat, Team
from opreg.plugins.shared.rows.scores import ADDRESS, LENGTH, SEGMENT_BITS, Row, Scores, bounds
from opreg.plugins.shared.rows.selection import COUNTER, cut_finder, visitor
from opreg.plugins.shared.rows.settings import key_locator
from opreg.plugins.shared.rows.sorting import sorter
from opreg.plugins.shared.rows.tables import LOWEST, Tables, cell, poke
from opreg.plugins.shared.rows.walk import EXTRAS, OUT, OUT_STEP, POSITION, ROW, TAG
from opreg.plugins.shared.walk import NO_FAULT

DRAWS, TIMES, WINNERS = range(EXTRAS + 4, EXTRAS + 7)
"""After a selection's `Room`: how many to draw, and where the float32 scores and two tables of winners are."""
SEED, BLOCK, FIRST_POSITION = range(3, 6)
"""What a row of scores carries besides."""
LOWEST_FINITE = -3.4028234663852886e38
peek32, poke32 = PEEK[4], POKE[4]
noise_of = single(gumbel)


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


def _add_noise(state: tuple[Row, int], i: int) -> None:
    race, segment = state
    a, b, c, d = _words(race, segment, i)
    first, quarter = race[ADDRESS] + (4 * segment << SEGMENT_BITS), _quarter(race, segment)
    poke32(first, i, float32_bits(noise_of(a)))
    poke32(first + 4 * quarter, i, float32_bits(noise_of(b)))
    poke32(first + 8 * quarter, i, float32_bits(noise_of(c)))
    poke32(first + 12 * quarter, i, float32_bits(noise_of(d)))


def without_replacement(team: Team, chooser: Chooser) -> Body:
    inputs, scores, tables = chooser.scores(team), Scores(team, SINGLE, _score_at, chooser.short), Tables(team)
    sync, sync_crew, count_up = team.sync, team.sync_crew, team.count_up
    member, members, put, largest = tables.member, tables.members, tables.put, tables.largest
    input_at, input_peak, input_rank, input_of = inputs.at, inputs.peak, inputs.rank_of, inputs.score_of
    peak_of, rank_of, segments, absent_rank = scores.peak, scores.rank_of, scores.segments, scores.absent_rank
    find_cut, sort, is_sound = cut_finder(team, scores, _tie_at, 63), sorter(team, _precedes), chooser.soundness()
    row_at, key_at, write = chooser.row_locator(), key_locator(chooser.access, chooser.rank), chooser.writer()
    out_at, position_at, index_at = map(chooser.locator, (OUT, POSITION, ROW))
    log_ratio, impossible = chooser.weighting.log_ratio, chooser.weighting.impossible

    def add_weight(state: tuple[Row, Row, float], i: int) -> None:
        row, race, peak = state
        value = input_at(row, i)
        score = maximum(f32(LOWEST_FINITE), log_ratio(value, peak) + _score_at(race, i))
        poke32(race[ADDRESS], i, float32_bits(select(value > impossible, score, f32(-inf))))

    add_noise, add_weights = team.each(_add_noise, heavy=True), team.each(at(inputs.precision, add_weight))

    def survey(seat: Seat, row: Row) -> int:
        segment, highest = seat[CREW], LOWEST
        while segment < segments(row):
            start, stop = bounds(row, segment)
            segment, highest = segment + (1 << seat[CREW_BITS]), max(highest, input_rank(input_peak(row, start, stop)))
        return largest(seat, highest)

    def run(seat: Seat, row: Row, race: Row, peak: float) -> int:
        segment, highest = seat[CREW], LOWEST
        while segment < segments(row):
            start, stop = bounds(row, segment)
            add_noise((race, segment), 0, _quarter(race, segment))
            sync_crew()
            add_weights((row, race, peak), start, stop)
            rank = rank_of(peak_of(race, start, stop))
            put(seat[SPACE], segment, rank)
            segment, highest = segment + (1 << seat[CREW_BITS]), max(highest, rank)
        return largest(seat, highest)

    def enter(state: tuple[int, int, int, int, int], race: Row, i: int) -> None:
        counter, winners, draws, cut, tie = state
        rank = rank_of(_score_at(race, i))
        if rank > cut or tie == LOWEST or _tie_at(race, i) >= tie:
            slot = count_up(counter)
            if slot < draws:
                poke(winners, slot, rank << 32 | i)

    enter_all = visitor(team, scores, enter)

    def find_winners(args: Arguments, seat: Seat, race: Row, highest: int) -> int:
        """List the first to finish, and return how many there are."""
        room: Any = seat[SPACE] + args[EXTRAS], args[EXTRAS + 1], args[EXTRAS + 2], args[EXTRAS + 3]
        cut, tie = absent_rank(), LOWEST
        if args[DRAWS] < race[LENGTH]:
            cut, tie = find_cut(seat, race, room, seat[SPACE], highest, args[DRAWS])
        cut = max(cut, absent_rank() + 1)
        sync(seat)
        if member(seat) == 0:
            poke(room[0], COUNTER, 0)
        sync(seat)
        state = room[0] + 8 * COUNTER, seat[SPACE] + args[WINNERS], args[DRAWS], cut, tie
        enter_all(seat, race, seat[SPACE], cut, highest, state)
        sync(seat)
        return cell(room[0], COUNTER)

    def body(args: Arguments, seat: Seat, item: int) -> int:
        row, draws, winners = row_at(args, item), args[DRAWS], seat[SPACE] + args[WINNERS]
        seed, block = key_at(args, item)
        first = args[TAG] + position_at(args, item) * ((row[LENGTH] + 3) >> 2)
        race, highest = (seat[SPACE] + args[TIMES], 4, row[LENGTH], seed, block, first), survey(seat, row)
        sound = is_sound(highest) and find_winners(args, seat, race, run(seat, row, race, input_of(highest))) >= draws
        if sound:
            winners = sort(seat, race, winners, winners + 8 * draws, draws)
        i, out = member(seat), out_at(args, item)
        while i < draws:
            write(out + i * args[OUT_STEP], i64(i32(cell(winners, i))) if sound else row[LENGTH])
            i += members(seat)
        return NO_FAULT if sound else index_at(args, item)

    return body
