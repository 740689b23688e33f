"""The GPU's driver for rejection laws.

A warp owns a stretch of elements. A lane whose attempt succeeds takes the stretch's next element at once, so no lane
waits for another's rejections and memory access stays nearly contiguous.
"""

from collections.abc import Callable

from opreg.arithmetic.philox import BLOCKS_PER_ATTEMPT, BLOCKS_PER_CALL, Words, philox
from opreg.arithmetic.primitives import i32, i64, u32
from opreg.plugins.cuda.indexing import WORK, Arguments, locator, parameter_locator, report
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
from opreg.plugins.shared.memory import STORE
from opreg.plugins.shared.program import Attempt, Parameters, Program
from opreg.plugins.shared.walk import CALLS, COUNT, NO_FAULT, OFFSET, OUT, POSITION, SEED, TAG

WARPS_PER_BLOCK = THREADS_PER_BLOCK // WARP
LAST_TRY = BLOCKS_PER_CALL - BLOCKS_PER_ATTEMPT
UNFAULTED = 2**31 - 1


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


def element_driver(program: Program, rank: int) -> Callable[[Arguments], None]:
    key_at, parameters_at, valid, invalid = program.key_at, program.parameters_at, program.valid, program.invalid_bits
    seeds, calls, out, position_of = (locator(program, slot, rank) for slot in (SEED, CALLS, OUT, POSITION))
    sources, attempt = parameter_locator(program, rank), _any_regime(program, 0)
    shift, store = program.group_shift, STORE[program.dtype.itemsize]

    def try_element(args: Arguments, index: int, blocks_used: int, active: bool) -> tuple[bool, bool]:
        """Whether the element is finished, and if so whether its value is good."""
        parameters = parameters_at(sources(args, index, 0), 0)
        seed, block = key_at(seeds(args, index, 0), calls(args, index, 0), 0, args[OFFSET])
        block += blocks_used
        position = position_of(args, index, 0)
        subsequence = args[TAG] + (position >> shift)
        accepted, fits, bits = attempt(philox(seed, block, subsequence), seed, block, subsequence, position, parameters)
        is_valid = valid(parameters)
        finished = active & (accepted | (not is_valid) | (blocks_used == LAST_TRY))
        good = accepted & fits & is_valid
        if finished:
            store(out(args, index, 0), 0, bits if good else invalid)
        return finished, good

    def kernel(args: Arguments) -> None:
        start = (i64(block_index()) * WARPS_PER_BLOCK + from_first_lane(i32(thread_index() >> 5))) * args[WORK]
        length = i32(max(min(args[WORK], args[COUNT] - start), 0))
        # Indices within the stretch are 32-bit, as 64-bit sums take two instructions.
        mine, taken, blocks_used, fault = i32(thread_index() & (WARP - 1)), i32(WARP), i32(0), i32(UNFAULTED)
        # Each element finished lets one more be taken.
        last, end = i32(length - 1), i32(length + WARP)
        while taken < end:
            # Spare lanes repeat the last element, which keeps the warp together.
            finished, good = try_element(args, start + u32(min(mine, last)), blocks_used, mine <= last)
            fault = min(fault, mine) if finished & (not good) else fault
            finishers = ballot(finished)
            mine = i32(taken + count_bits(i32(finishers & lower_lanes()))) if finished else mine
            blocks_used = i32(0) if finished else i32(blocks_used + BLOCKS_PER_ATTEMPT)
            taken = i32(taken + count_bits(finishers))
        report(args, NO_FAULT if fault == UNFAULTED else start + fault)

    return kernel
