"""The GPU's driver for rejection laws.

A warp owns a stretch of elements. A lane whose attempt succeeds takes the stretch's next element at once, so no lane
waits for another's rejections and memory access stays nearly contiguous.
"""

from collections.abc import Callable

from opreg.arithmetic.philox import BLOCKS_PER_ATTEMPT, BLOCKS_PER_CALL, Words, philox
from opreg.arithmetic.primitives import i32, i64, u32
from opreg.plugins.cuda.indexing import WORK, locator, parameter_locator, report
from opreg.plugins.cuda.natives import (
    THREADS_PER_BLOCK,
    WARP,
    ballot,
    block_index,
    count_bits,
    from_first_lane,
    lower_lanes,
    thread_index,
)
from opreg.plugins.shared.division import Arguments
from opreg.plugins.shared.memory import STORE
from opreg.plugins.shared.program import Attempt, Parameters, Program
from opreg.plugins.shared.walk import CALLS, COUNT, NO_FAULT, OFFSET, OUT, POSITION, SEED, TAG

WARPS_PER_BLOCK = THREADS_PER_BLOCK // WARP
LAST_TRY = BLOCKS_PER_CALL - BLOCKS_PER_ATTEMPT
UNFAULTED = 2**31 - 1

Outcome = tuple[bool, bool, int]
"""Whether the unit's first and second elements still want a value, and the first faulty one or UNFAULTED."""
TryUnit = Callable[[Arguments, int, int, int, int, bool, bool], Outcome]
"""(arguments, the stretch's start, the unit's place in it, its length, blocks used, what is wanted)."""


def _any_regime(program: Program, regime: int) -> Attempt:
    attempt, regime_of = program.attempts[regime], program.regime_of
    if regime + 1 == len(program.attempts):
        return attempt
    otherwise = _any_regime(program, regime + 1)

    def choose(
        words: Words, seed: int, block: int, subsequence: int, position: int, parameters: Parameters
    ) -> tuple[bool, bool, int]:
        if regime_of(parameters) == regime:
            return attempt(words, seed, block, subsequence, position, parameters)
        return otherwise(words, seed, block, subsequence, position, parameters)

    return choose


def _unit_trier(program: Program, rank: int, paired: bool) -> TryUnit:
    key_at, parameters_at, valid, invalid = program.key_at, program.parameters_at, program.valid, program.invalid_bits
    seeds, calls, out, position_of = (
        locator(program, slot, rank, in_row=False) for slot in (SEED, CALLS, OUT, POSITION)
    )
    sources, regime_of = parameter_locator(program, rank, in_row=False), program.regime_of
    attempt, usual_attempt = _any_regime(program, 0), program.attempts[0]
    shift, store, one_regime = program.group_shift, STORE[program.dtype.itemsize], len(program.attempts) == 1

    def counter(args: Arguments, start: int, steps: int, blocks_used: int) -> tuple[int, int, int, int]:
        seed, block = key_at(seeds(args, start, steps), calls(args, start, steps), 0, args[OFFSET])
        position = position_of(args, start, steps)
        return seed, block + blocks_used, args[TAG] + (position >> shift), position

    def settle(
        address: int, wanted: bool, result: tuple[bool, bool, int], is_valid: bool, last: bool
    ) -> tuple[bool, bool]:
        """Store an attempt's result if it is final. Returns (still wanted, faulty)."""
        accepted, fits, bits = result
        finished, good = wanted & (accepted | (not is_valid) | last), accepted & fits & is_valid
        if finished:
            store(address, 0, bits if good else invalid)
        return wanted & (not finished), finished & (not good)

    def try_one(args: Arguments, start: int, steps: int, end: int, blocks_used: int, wanted: bool, _: bool) -> Outcome:
        # Spare lanes repeat the last element, which keeps the warp together.
        own = i64(u32(min(steps, i32(end - 1))))
        parameters = parameters_at(sources(args, start, own), 0)
        seed, block, subsequence, position = counter(args, start, own, blocks_used)
        result = attempt(philox(seed, block, subsequence), seed, block, subsequence, position, parameters)
        wanted, faulty = settle(out(args, start, own), wanted, result, valid(parameters), blocks_used == LAST_TRY)
        return wanted, False, steps if faulty else i32(UNFAULTED)

    def try_two(args: Arguments, start: int, steps: int, end: int, blocks_used: int, even: bool, odd: bool) -> Outcome:
        first, second = i64(u32(min(steps, i32(end - 1)))), i64(u32(min(i32(steps + 1), i32(end - 1))))
        a, b = parameters_at(sources(args, start, first), 0), parameters_at(sources(args, start, second), 0)
        seed, block, subsequence, _ = counter(args, start, first, blocks_used)
        words = philox(seed, block, subsequence)
        # With no branch between the two attempts, the compiler computes what they share once.
        if one_regime or (regime_of(a) == 0) & (regime_of(b) == 0):
            result_a = usual_attempt(words, seed, block, subsequence, 0, a)
            result_b = usual_attempt(words, seed, block, subsequence, 1, b)
        else:
            result_a = attempt(words, seed, block, subsequence, 0, a)
            result_b = attempt(words, seed, block, subsequence, 1, b)
        even, faulty_a = settle(out(args, start, first), even, result_a, valid(a), blocks_used == LAST_TRY)
        odd, faulty_b = settle(out(args, start, second), odd, result_b, valid(b), blocks_used == LAST_TRY)
        return even, odd, steps if faulty_a else i32(steps + 1) if faulty_b else i32(UNFAULTED)

    return try_two if paired else try_one


def mender(program: Program, rank: int) -> Callable[[Arguments, int, int], int]:
    """For a lane alone, after a hopeful law's opening: settles the elements that a mask marks from an index on."""
    try_one = _unit_trier(program, rank, paired=False)

    def mend(args: Arguments, first: int, marks: int) -> int:
        fault, blocks_used = NO_FAULT, i32(BLOCKS_PER_ATTEMPT)
        while marks != 0:
            index = first_marked(args, first, marks)
            wanted, _, faulty = try_one(args, index, i32(0), i32(1), blocks_used, True, False)
            fault = min(fault, NO_FAULT if faulty == UNFAULTED else index)
            blocks_used = i32(BLOCKS_PER_ATTEMPT + (blocks_used if wanted else 0))
            marks = marks if wanted else marks & (marks - 1)
        return fault

    return mend


def first_marked(args: Arguments, first: int, marks: int) -> int:
    index: int = first + count_bits(i32(~marks & (marks - 1)))
    return index


def element_driver(program: Program, rank: int, paired: bool) -> Callable[[Arguments], None]:
    """`paired`: a lane's unit is two elements that share their words, the first at an even position."""
    try_unit, width = _unit_trier(program, rank, paired), 2 if paired else 1

    def kernel(args: Arguments) -> None:
        start = from_first_lane((i64(block_index()) * WARPS_PER_BLOCK + (thread_index() >> 5)) * args[WORK])
        # Indices within the stretch are 32-bit, as 64-bit sums take two instructions.
        end = i32(from_first_lane(max(min(args[WORK], args[COUNT] - start), 0)))
        mine, finished = i32((thread_index() & (WARP - 1)) * width), i32(0)
        even, odd, blocks_used, fault = mine < end, paired & (mine + 1 < end), i32(0), i32(UNFAULTED)
        while finished < end:
            busy = mine < end
            even, odd, faulty = try_unit(args, start, mine, end, blocks_used, even, odd)
            fault, done = min(fault, faulty), busy & (not (even | odd))
            finishers = ballot(done)
            blocks_used = i32(blocks_used + BLOCKS_PER_ATTEMPT)
            if done:
                # Each unit finished lets one more be taken, after the warp's first ones.
                mine = i32(finished + (WARP + count_bits(i32(finishers & lower_lanes()))) * width)
                even, odd, blocks_used = mine < end, paired & (i32(mine + 1) < end), i32(0)
            finished = i32(finished + count_bits(finishers) * width)
        report(args, NO_FAULT if fault == UNFAULTED else start + fault)

    return kernel
