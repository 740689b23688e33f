"""The CPU's driver for direct laws: one Philox block gives a group of neighbouring values."""

from opreg.arithmetic.philox import philox
from opreg.arithmetic.precision import at, precision_for
from opreg.arithmetic.primitives import from_bits, to_bits
from opreg.plugins.cpu.natives import apart, hot, scratch
from opreg.plugins.cpu.sharing import Body
from opreg.plugins.cpu.tiles import BUFFER, TILE, locate, output_tiles, parameter_stager, round_up, slot_at
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.program import Program, Sources
from opreg.plugins.shared.walk import CALLS, NO_FAULT, OFFSET, POSITION, RUN, SEED, TAG


def group_driver(program: Program) -> Body:
    key_at, parameters_at, valid, invalid = program.key_at, program.parameters_at, program.valid, program.invalid_bits
    variates, place, shift = program.variates, program.place, program.group_shift
    assert variates is not None
    assert place is not None
    width = 1 << shift
    variate_size = 16 // width
    load_variate, store_variate, store = LOAD[variate_size], STORE[variate_size], STORE[program.dtype.itemsize]
    stage_parameters, (destination_of, flush) = parameter_stager(program), output_tiles(program)

    @hot
    def draw(buffer: int, seed: int, block: int, first: int, groups: int) -> None:
        for group in range(round_up(groups)):
            a, b, c, d = variates(philox(seed, block, first + group))
            store_variate(buffer, width * group, to_bits(a))
            store_variate(buffer, width * group + 1, to_bits(b))
            if width == 4:
                store_variate(buffer, width * group + 2, to_bits(c))
                store_variate(buffer, width * group + 3, to_bits(d))

    def place_all(destination: int, buffer: int, sources: Sources, count: int) -> int:
        """Returns the first invalid index, or `count`."""
        all_valid = True
        for i in range(count):
            parameters = parameters_at(sources, i)
            bits, is_valid = place(from_bits(load_variate(buffer, i)), parameters), valid(parameters)
            store(destination, i, bits if is_valid else invalid)
            all_valid &= is_valid
        first_invalid = count if all_valid else 0
        while first_invalid < count and valid(parameters_at(sources, first_invalid)):
            first_invalid += 1
        return first_invalid

    precision = precision_for(program.dtype)
    draw_tile, place_tile = at(precision, draw), at(precision, place_all)

    @apart
    def body(args: int, start: int, stop: int) -> int:
        buffers, run, fault = scratch(), slot_at(args, RUN), NO_FAULT
        noise = buffers + POSITION * BUFFER
        while start < stop:
            count = min(min(TILE, stop - start), run - start % run)
            position = locate(args, POSITION, start)
            seed, block = key_at(locate(args, SEED, start), locate(args, CALLS, start), 0, slot_at(args, OFFSET))
            lead = position & (width - 1)
            draw_tile(noise, seed, block, slot_at(args, TAG) + (position >> shift), (lead + count + width - 1) >> shift)
            sources = stage_parameters(args, buffers, start, count)
            bad = place_tile(destination_of(args, buffers, start, count), noise + lead * variate_size, sources, count)
            flush(args, buffers, start, count)
            fault = min(fault, start + bad if bad < count else NO_FAULT)
            start += count
        return fault

    return body
