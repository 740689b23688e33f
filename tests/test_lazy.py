import pickle
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from tests.helpers import assert_same_bits, compiled, python
from tests.records import RECORDS
from tests.row_records import ROW_RECORDS, logits

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

LIKE = da.empty(0)
ROWS = logits((12, 50))


@st.composite
def chunkings(draw, shape):
    """Uneven, and with empty chunks."""
    cuts = [sorted(draw(st.lists(st.integers(0, length), max_size=3))) for length in shape]
    return tuple(tuple(np.diff([0, *places, length]).tolist()) for places, length in zip(cuts, shape, strict=True))


def assert_lazy(result, expected):
    assert isinstance(result, da.Array)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert_same_bits(result.compute(), expected)
    if result.ndim and result.size:
        assert result.blocks[(-1,) * result.ndim].compute().shape == tuple(sizes[-1] for sizes in result.chunks)


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_samplers_give_the_eager_bits(record):
    tensors = record.tensors((6, 40))
    lazy = {name: da.from_array(x, (2 + index, 40)) for index, (name, x) in enumerate(tensors.items())}
    assert_lazy(opreg.dispatch(record.op, **lazy, rng=1), opreg.dispatch(record.op, **tensors, rng=1))


@settings(max_examples=15)
@given(chunkings((12, 50)), chunkings((12, 50)), st.booleans())
def test_values_do_not_depend_on_the_chunking(first, second, mixed):
    std = np.abs(ROWS)
    result = opreg.normal(da.from_array(ROWS, first), std if mixed else da.from_array(std, second), rng=1)
    assert_lazy(result, opreg.normal(ROWS, std, rng=1))


@pytest.mark.parametrize("record", ROW_RECORDS.values(), ids=ROW_RECORDS)
def test_row_ops_give_the_eager_bits(record):
    expected = opreg.dispatch(record.op, **record.call_with(ROWS))
    for chunks in (6, 50), (8, 7):
        assert_lazy(opreg.dispatch(record.op, **record.call_with(da.from_array(ROWS, chunks))), expected)


def test_a_sampler_whose_size_leaves_out_the_classes():
    def gradient(rows):
        return opreg.dispatch("dirichlet_alpha_grad", rows, abs(rows), rng=1)

    assert_lazy(gradient(da.from_array(ROWS, (6, 20))), gradient(ROWS))


@pytest.mark.parametrize("width", [6, 300])
def test_a_softmax_along_any_axis_rounds_the_same_in_every_chunking(width):
    rows = logits((width, 40), "float64")
    expected = opreg.softmax(np.ascontiguousarray(rows.T)).T
    for chunks in (width, 40), (100, 2):
        assert_lazy(opreg.softmax(da.from_array(rows, chunks), axis=0), expected)


def test_settings_and_keys_follow_their_rows():
    def tokens(rows):
        heat, key = np.linspace(0, 2, 12, dtype="f4"), opreg.Key(np.arange(12)).advance(2)
        return opreg.sample_logits(rows, temperature=heat, top_k=[*range(1, 13)], rng=key)

    assert_lazy(tokens(da.from_array(ROWS, (5, 20))), tokens(ROWS))


def test_a_keys_seeds_may_be_lazy():
    def draw(seeds):
        return opreg.normal(size=(12, 50), rng=opreg.Key(seeds).fold_in("noise"))

    assert_lazy(draw(da.arange(12, chunks=6)), draw(np.arange(12)))


@pytest.mark.parametrize(
    "call",
    [
        lambda **like: opreg.normal(size=(12, 50), rng=1, **like),
        lambda **like: opreg.normal(size=(40, 2**40), region=np.s_[3:15, -50:], rng=1, **like),
        lambda **like: opreg.normal([[0.1]] * 12, size=(12, 50), rng=opreg.Key([*range(12)]), **like),
        lambda **like: opreg.normal(rng=1, **like),
        lambda **like: opreg.normal(size=(0, 3), rng=1, **like),
        lambda **like: opreg.multinomial(logits=ROWS[0], size=12, num_samples=50, rng=1, **like),
        lambda **like: opreg.permutation(50, rng=1, **like),
        lambda **like: opreg.permutation(10**10, region=slice(7, 57), rng=opreg.Key(np.arange(12)), **like),
    ],
)
def test_like_makes_any_call_lazy(call):
    like = da.empty((12, 50), chunks=(5, 20))
    result = call(like=like)
    assert_lazy(result, call())
    assert result.shape != like.shape or result.chunks[0] == like.chunks[0]


def test_a_draw_larger_than_memory_gets_dasks_usual_chunks():
    result = opreg.normal(da.zeros((10**6, 1), dtype="f4", chunks=10**4), size=(10**6, 10**6), like=LIKE, rng=1)
    assert np.prod(result.chunksize) * 4 <= 128 << 20
    with dask.config.set({"array.chunk-size": "64KiB"}):
        corner = opreg.normal(size=(2000, 2000), like=LIKE, rng=1)[-2:, -50:]
    assert_same_bits(corner.compute(), opreg.normal(size=(2000, 2000), region=np.s_[-2:, -50:], rng=1))


def test_joining_rows_keeps_chunks_small():
    result = opreg.softmax(da.zeros((10**4, 10**6), dtype="f4", chunks=(5000, 5000)))
    assert result.chunks[1] == (10**6,)
    assert np.prod(result.chunksize) * 4 <= 128 << 20


def test_shuffle_keeps_the_chunks_and_gives_its_order():
    rows = da.from_array(ROWS, (5, 20))
    with dask.config.set({"array.chunk-size": "400B"}):
        results = opreg.shuffle(rows, return_indices=True, rng=opreg.Generator(1))
    for result, expected in zip(results, opreg.shuffle(ROWS, return_indices=True, rng=1), strict=True):
        assert_lazy(result, expected)
    assert results[0].chunks == rows.chunks


def test_a_segment_op_is_one_task_or_an_error():
    ptr, values = np.array([0, 5, 12]), ROWS[:, 0].copy()
    assert_lazy(opreg.segment_softmax(da.from_array(values, -1), ptr=ptr), opreg.segment_softmax(values, ptr=ptr))
    with pytest.raises(opreg.SpecError, match=r"segment_softmax: values: .* has 3 chunks; pass array.rechunk\(-1\)"):
        opreg.segment_softmax(da.from_array(values, 4), ptr=ptr)


def test_a_plugins_sampler_needs_no_code_for_dask(registry):
    compiled(lambda x, a, b, c: x + 1.0)
    assert_lazy(opreg.dispatch([*registry.ops][-1], da.arange(40.0, chunks=20), rng=1), np.arange(1.0, 41))


def test_chunks_run_on_one_thread_each_and_on_the_backend_that_was_chosen(registry, threads):
    from opreg.samplers import Sampler

    @opreg.register_op
    class Threads(Sampler):
        name, kernel_dtypes = "threads", (opreg.dtypes.FLOAT32,)
        x: Annotated[opreg.Operand, opreg.Input()]

    registry.register_backend(opreg.Backend("other", "cpu"))

    @opreg.register_kernel("threads", backend="other", dtypes=["float32"], regions=True)
    def count(ctx, x, out):
        out.array()[...] = opreg.get_num_threads()

    threads(3)
    with opreg.use_backend("other"):
        results = [opreg.dispatch("threads", da.zeros(2, dtype="f4", chunks=chunks)) for chunks in (1, 2)]
    assert [result.compute().tolist() for result in results] == [[1, 1], [3, 3]]


def test_a_kernel_that_draws_no_regions_is_refused_at_the_call(registry):
    registry.register_backend(opreg.Backend("other", "cpu"))
    opreg.register_kernel("normal", backend="other", dtypes=["float32"])(lambda ctx, mean, std, out: None)
    with pytest.raises(opreg.SpecError, match="whole draws only"):
        opreg.normal(size=8, like=LIKE, backend="other")


def test_a_generator_advances_once_when_the_graph_is_built():
    rng, eager = opreg.Generator(5), opreg.Generator(5)
    for _ in range(2):
        result = opreg.normal(size=(12, 50), like=da.empty((12, 50), chunks=6), rng=rng)
        assert_lazy(pickle.loads(pickle.dumps(result)), opreg.normal(size=(12, 50), rng=eager))
        assert rng.offset == eager.offset


NAMES = """
import dask.array as da, numpy as np, opreg
x = da.zeros(8, chunks=4)
calls = [
    opreg.normal(x, rng=1), opreg.normal(x, rng=2), opreg.normal(x, rng=opreg.Key(1).advance(1)),
    opreg.normal(x, 2, rng=1), opreg.normal(x, np.ones(8), rng=1), opreg.normal(x, np.arange(8.0), rng=1),
    opreg.normal(x + 1, rng=1), opreg.normal(x.rechunk(2), rng=1), opreg.normal(x, dtype="float32", rng=1),
    opreg.normal(x, size=16, region=slice(8), rng=1), opreg.normal(x, size=16, region=slice(8, 16), rng=1),
    opreg.segment_softmax(x.rechunk(8), ptr=[0, 8]), opreg.segment_softmax(x.rechunk(8), ptr=[0, 3, 8]),
]
names = [call.name for call in calls]
"""


def test_names_are_the_same_in_every_process_and_differ_with_the_values():
    exec(NAMES, scope := {})
    assert python(NAMES + "print(*names)").split() == scope["names"]
    assert len(set(scope["names"])) == len(scope["names"])


def test_a_numpy_argument_is_taken_as_it_was_at_the_call():
    std = np.abs(ROWS)
    result, expected = opreg.normal(da.from_array(ROWS, 6), std, rng=1), opreg.normal(ROWS, std, rng=1)
    std[:] = 0
    assert_lazy(result, expected)


@pytest.mark.parametrize("call", [lambda x: opreg.normal(x, np.abs(ROWS)), lambda x: opreg.multinomial(logits=x)])
def test_an_error_gives_its_position_in_the_whole_array(call):
    rows = ROWS.copy()
    rows[7, 31] = np.nan
    with pytest.raises(opreg.DomainError) as eager:
        call(rows)
    result = call(da.from_array(rows, (5, 20)))
    with pytest.raises(opreg.DomainError) as lazy:
        result.compute()
    assert (str(lazy.value), lazy.value.position) == (str(eager.value), eager.value.position)
    assert lazy.value.position[0] == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mean": da.arange(4.0)[da.arange(4) > 1]}, "mean: its chunk sizes are unknown.*compute_chunk_sizes"),
        ({"mean": da.ma.masked_array(da.ones(4))}, "mean: .* got numpy.MaskedArray"),
        ({"std": -1}, "std must be"),
        ({"size": 5}, "does not broadcast"),
        ({"out": np.empty(4)}, "out: .* lazy"),
        ({"mean": 0, "out": da.ones(4)}, "out: .* lazy"),
        ({"backend": "cuda"}, "runs on cuda"),
        ({"rng": "seed"}, "rng: expected"),
        ({"rng": opreg.Key([1, 2])}, "must match the leading axes"),
        ({"rng": opreg.Key(np.ones(4))}, "must hold integers"),
        ({"rng": None, "size": 4, "region": slice(4)}, "must share a key"),
    ],
)
def test_a_bad_call_fails_at_once_and_leaves_the_generator(arguments, message):
    rng = opreg.Generator(1)
    with pytest.raises(opreg.OpregError, match=f"^normal: .*{message}"):
        opreg.normal(**{"mean": da.ones(4, chunks=2), "rng": rng, **arguments})
    assert rng.offset == 0


def test_another_frameworks_tensor_is_refused():
    with pytest.raises(opreg.SpecError, match=r"std: .* got torch.Tensor"):
        opreg.normal(da.ones(4), pytest.importorskip("torch").ones(4, requires_grad=True))
