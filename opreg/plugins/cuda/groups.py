"""The GPU's driver for direct laws: a thread turns one Philox block into a group of neighbouring values."""

from collections.abc import Callable

from opreg.arithmetic.philox import philox
from opreg.arithmetic.primitives import i64, u32
from opreg.plugins.cuda.indexing import (
    GROUPS,
    GROUPS_MAGIC,
    GROUPS_SHIFT,
    WORK,
    left_in_row,
    locator,
    parameter_locator,
    report,
)
from opreg.plugins.cuda.natives import STORE_GROUP, THREADS_PER_BLOCK, block_count, block_index, thread_index
from opreg.plugins.shared.division import Arguments, divide
from opreg.plugins.shared.memory import STORE
from opreg.plugins.shared.program import Program
from opreg.plugins.shared.walk import CALLS, NO_FAULT, OFFSET, OUT, POSITION, RUN, SEED, TAG, Mode

Variates = tuple[float, float, float, float]


def group_driver(program: Program, rank: int, packed: bool, ragged: bool) -> Callable[[Arguments], None]:
    """`packed`: every group starts an aligned vector of the result. `ragged`: a group can span innermost rows."""
    key_at, parameters_at, valid, invalid = program.key_at, program.parameters_at, program.valid, program.invalid_bits
    variates, place, shift = program.variates, program.place, program.group_shift
    assert variates is not None
    assert place is not None
    width, store, store_group = 1 << shift, STORE[program.dtype.itemsize], STORE_GROUP[program.dtype.itemsize]
    seeds, calls, out, position_of = (
        locator(program, slot, rank, in_row=True) for slot in (SEED, CALLS, OUT, POSITION)
    )
    sources = parameter_locator(program, rank, in_row=True)
    one_run = program.access[POSITION].mode is Mode.DENSE

    room = left_in_row if ragged else lambda args, within: args[RUN] - within

    def value(args: Arguments, index: int, steps: int, variate: float) -> tuple[int, int]:
        """The element's bits, and its index if it is invalid."""
        parameters = parameters_at(sources(args, index, steps), 0)
        bits, is_valid = place(variate, parameters), valid(parameters)
        return bits if is_valid else invalid, NO_FAULT if is_valid else index + steps

    def write_one(args: Arguments, run_start: int, within: int, variate: float) -> int:
        if (within < 0) | (within >= args[RUN]):
            return NO_FAULT
        bits, fault = value(args, run_start + within, 0, variate)
        store(out(args, run_start + within, 0), 0, bits)
        return fault

    def write_each(args: Arguments, run_start: int, within: int, group: Variates) -> int:
        fault = min(write_one(args, run_start, within, group[0]), write_one(args, run_start, within + 1, group[1]))
        if width == 4:
            fault = min(fault, write_one(args, run_start, within + 2, group[2]))
            fault = min(fault, write_one(args, run_start, within + 3, group[3]))
        return fault

    def write_vector(args: Arguments, index: int, group: Variates) -> int:
        a, fault_a = value(args, index, 0, group[0])
        b, fault_b = value(args, index, 1, group[1])
        c, fault_c = value(args, index, 2 % width, group[2])
        d, fault_d = value(args, index, 3 % width, group[3])
        store_group(out(args, index, 0), a, b, c, d)
        return min(min(fault_a, fault_b), min(fault_c, fault_d))

    def draw(args: Arguments, item: int, no_carry: bool) -> tuple[int, int, float, float, float, float]:
        """Where this group's run starts, where in the run the group does, and its variates."""
        run = 0 if one_run else divide(item, args[GROUPS_MAGIC], args[GROUPS_SHIFT])
        run_start, group = run * args[RUN], item - run * args[GROUPS]
        position = position_of(args, run_start, 0)
        seed, block = key_at(seeds(args, run_start, 0), calls(args, run_start, 0), 0, args[OFFSET])
        first = args[TAG] + (position >> shift)
        # With the high word fixed, part of Philox's second round is the same for every group.
        subsequence = (first & -(2**32)) | i64(u32(first + group)) if no_carry else first + group
        a, b, c, d = variates(philox(seed, block, subsequence))
        return run_start, group * width - (0 if packed else position & (width - 1)), a, b, c, d

    def kernel(args: Arguments) -> None:
        item, fault = i64(block_index()) * THREADS_PER_BLOCK + thread_index(), NO_FAULT
        threads = i64(block_count()) * THREADS_PER_BLOCK
        if packed and not ragged:
            # Two groups at a time share the loop's upkeep and its constants. The next loop takes the rest.
            before_carry = 2**32 - i64(u32(args[POSITION] >> shift))
            last_pair = (min(args[RUN] >> shift, before_carry) if one_run else args[WORK]) - threads
            while item < last_pair:
                run_start, within, a, b, c, d = draw(args, item, one_run)
                next_start, next_within, e, f, g, h = draw(args, item + threads, one_run)
                fault = min(fault, write_vector(args, run_start + within, (a, b, c, d)))
                fault = min(fault, write_vector(args, next_start + next_within, (e, f, g, h)))
                item += 2 * threads
        while item < args[WORK]:
            run_start, within, a, b, c, d = draw(args, item, False)
            if packed and room(args, within) >= width:
                fault = min(fault, write_vector(args, run_start + within, (a, b, c, d)))
            else:
                fault = min(fault, write_each(args, run_start, within, (a, b, c, d)))
            item += threads
        report(args, fault)

    return kernel
