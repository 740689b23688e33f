import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opreg
from opreg import OFFSETS_PER_CALL, Generator, Key
from tests.helpers import assert_same_bits


def sample(rng):
    return opreg.normal(size=8, rng=rng)


def test_a_seed_a_key_and_a_generator_agree():
    rng = Generator(7)
    first, second = sample(rng), sample(rng)
    for same in 7, np.uint8(7), Key(7), Generator(7).key():
        assert_same_bits(sample(same), first)
    assert_same_bits(sample(Key(7).advance(1)), second)
    assert (first != second).all()


def test_every_call_reserves_the_same_span():
    rng = Generator(7)
    opreg.normal(size=0, rng=rng)
    opreg.poisson(40, size=100_000, rng=rng)
    opreg.normal(size=10, region=slice(3, 3), rng=rng)
    rng.key()
    assert (rng.seed, rng.offset) == (7, 4 * OFFSETS_PER_CALL)


def test_increment_offset_rounds_up():
    rng = Generator(5)
    assert [rng.increment_offset(n) for n in (1, 0, 8, 5, 0)] == [(5, 0), (5, 4), (5, 4), (5, 12), (5, 20)]


def test_offsets_never_wrap_around():
    rng = Generator(5)
    rng.increment_offset(2**64 - 8)
    with pytest.raises(opreg.SpecError, match="used up"):
        sample(rng)
    with pytest.raises(opreg.SpecError, match="offset"):
        Key(5).advance(2**54)


def test_the_default_generator():
    assert opreg.manual_seed(11) is opreg.default_generator()
    assert_same_bits(opreg.normal(size=8), sample(11))
    assert opreg.default_generator().offset == OFFSETS_PER_CALL
    assert Generator().seed != Generator().seed


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_are_exact(clone):
    rng = Generator(2**64 - 1)
    sample(rng)
    twin, key = clone(rng), Key(3).advance(2)
    assert_same_bits(sample(twin), sample(rng))
    assert clone(key) == key
    assert_same_bits(
        opreg.normal(rng=clone(Key([1, 2]).advance([3, 4]))), opreg.normal(rng=Key([1, 2]).advance([3, 4]))
    )


def test_state_survives_json():
    rng, other = Generator(9), Generator()
    sample(rng)
    assert rng.get_state() == {"version": 1, "seed": 9, "offset": 1024, "children": 0}
    other.set_state(json.loads(json.dumps(rng.get_state())))
    assert_same_bits(sample(other), sample(rng))


@pytest.mark.parametrize("change", [{"version": 2}, {"seed": -1}, {"offset": 2}, {"offset": 1.5}, {"extra": 0}])
def test_a_bad_state_changes_nothing(change):
    rng = Generator(9)
    with pytest.raises(opreg.SpecError, match="state"):
        rng.set_state(Generator(1).get_state() | change)
    assert rng.get_state() == Generator(9).get_state()


@pytest.mark.parametrize(
    "make", [Generator, Key, opreg.manual_seed, Key(1).advance, Key(1).fold_in, lambda x: Key([1, x])]
)
@pytest.mark.parametrize("value", [-1, 2**64, 1.5, True, b"1"])
def test_bad_seeds(make, value):
    with pytest.raises(opreg.SpecError, match="integer from 0 to 2"):
        make(value)


def test_derived_streams_are_all_different():
    rng, key = Generator(1), Key(1)
    seeds = [child.seed for child in rng.spawn(3) + rng.spawn(3)]
    seeds += [key.fold_in(data).seed for data in (0, 1, 2, "0", "1", "")]
    seeds += [key.advance(1).fold_in(0).seed, key.fold_in(0).fold_in(1).seed, key.fold_in(1).fold_in(0).seed, 1]
    assert len(set(seeds)) == len(seeds)


def test_keys_are_immutable_values():
    key = Key(1)
    with pytest.raises(AttributeError):
        key.seed = 2
    assert {key, Key(1), key.advance(0), key.advance(2), key.advance(1).advance(1)} == {Key(1), Key(1).advance(2)}


def test_threads_share_out_the_calls():
    rng = Generator(4)
    with ThreadPoolExecutor(8) as pool:
        drawn = list(pool.map(lambda _: sample(rng).tobytes(), range(2000)))
    assert sorted(drawn) == sorted(sample(Key(4).advance(call)).tobytes() for call in range(2000))
