import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opreg
from opreg import COO, CSR
from tests.helpers import host, on
from tests.row_records import logits

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")
SIZES = st.integers(1, 5)
SEEDS = st.integers(0, 2**32)
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)


def moved(array, move):
    return replace(array, **{name: move(getattr(array, name)) for name in (*array.structure, "values")})


def run(device, op, *arrays, **options):
    return moved(op(*(moved(array, lambda part: on(device, part)) for array in arrays), **options), host)


def coordinates(array):
    if isinstance(array, COO):
        return tuple(array.indices)
    sparse = array.shape[: len(array.shape) - array.values.ndim + array.cols.ndim]
    lengths = np.diff(array.crows.reshape(-1, sparse[-2] + 1)).ravel()
    return *np.unravel_index(np.repeat(np.arange(len(lengths)), lengths), sparse[:-1]), array.cols.ravel()


def densify(array, absent=0.0):
    where, dense, stored = coordinates(array), np.zeros(array.shape), np.zeros(array.shape, bool)
    np.add.at(dense, where, array.values.reshape(-1, *array.shape[len(where) :]))
    stored[where] = True
    return np.where(stored, dense, absent)


def dense_softmax(array, axis):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(scipy.special.softmax(densify(array, -np.inf), axis))


def random_coo(shape, dense, seed, tidy):
    """Unless `tidy`, in no order and with duplicates."""
    rng = np.random.default_rng(seed)
    keys = rng.integers(math.prod(shape), size=rng.integers(2 * math.prod(shape)))
    keys = np.unique(keys) if tidy else keys
    return COO(np.array(np.unravel_index(keys, shape)), logits((len(keys), *dense), seed=seed), (*shape, *dense))


def as_csr(array, flat_crows, dtype):
    shape = array.shape[: len(array.indices)]
    rows = np.ravel_multi_index(array.indices[:-1], shape[:-1])
    order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=math.prod(shape[:-1]))
    crows = np.insert(counts.reshape(shape[:-1]).cumsum(-1), 0, 0, axis=-1).astype(dtype)
    return CSR(
        crows.ravel() if flat_crows else crows, array.indices[-1, order].astype(dtype), array.values[order], array.shape
    )


def check_against_dense(device, array, axis):
    output = run(device, opreg.softmax, array, axis=axis)
    assert (type(output), output.shape, output.values.dtype) == (type(array), array.shape, "float32")
    np.testing.assert_allclose(densify(output), dense_softmax(array, axis), rtol=1e-5)
    assert len(set(zip(*coordinates(output), strict=True))) == len(coordinates(output)[0])
    grad = replace(output, values=logits(output.values.shape, seed=9))
    p, g = densify(output), densify(grad)
    result = run(device, opreg.softmax_grad, grad, output, axis=axis)
    np.testing.assert_allclose(densify(result), p * (g - (p * g).sum(axis, keepdims=True)), atol=2e-6)


@pytest.mark.parametrize(("rank", "dense"), [(1, ()), (2, ()), (3, (8,))], ids=str)
@with_fixtures
@given(data=st.data(), seed=SEEDS, tidy=st.booleans())
def test_coo_along_any_axis(device, rank, dense, data, seed, tidy):
    array = random_coo(data.draw(st.tuples(*[SIZES] * rank)), dense, seed, tidy)
    check_against_dense(device, array, data.draw(st.integers(-len(array.shape), len(array.shape) - 1)))


@pytest.mark.parametrize(("rank", "dense", "dtype"), [(2, (), "int32"), (3, (), "int64"), (3, (8,), "int64")], ids=str)
@with_fixtures
@given(data=st.data(), seed=SEEDS, tidy=st.booleans(), flat=st.booleans())
def test_csr_along_any_axis(device, rank, dense, dtype, data, seed, tidy, flat):
    array = as_csr(random_coo(data.draw(st.tuples(*[SIZES] * rank)), dense, seed, tidy), flat, dtype)
    check_against_dense(device, array, data.draw(st.integers(-len(array.shape), len(array.shape) - 1)))


@with_fixtures
@given(shape=st.tuples(SIZES, SIZES), seed=SEEDS, axis=st.integers(0, 1), tidy=st.booleans())
def test_it_agrees_with_torch_forward_and_backward(device, shape, seed, axis, tidy):
    array = random_coo(shape, (), seed, tidy)
    theirs = (
        torch.sparse_coo_tensor(array.indices, array.values, shape, check_invariants=True).coalesce().requires_grad_()
    )
    expected, output = torch.sparse.softmax(theirs, axis), run(device, opreg.softmax_coo, array, axis=axis)
    np.testing.assert_allclose(densify(output), expected.detach().to_dense(), rtol=1e-5)
    grad = replace(output, values=logits(output.values.shape, seed=9))
    expected.backward(torch.sparse_coo_tensor(grad.indices, grad.values, shape, check_invariants=True))
    result = run(device, opreg.softmax_coo_grad, grad, output, axis=axis)
    np.testing.assert_allclose(densify(result), theirs.grad.to_dense(), atol=2e-6)


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_arrays_of_many_tiles(device, layout, axis):
    array = random_coo((7, 90, 110), (), 3, tidy=axis != 1)
    check_against_dense(device, as_csr(array, False, "int64") if layout == "csr" else array, axis)


def test_a_batch_of_equally_full_matrices_may_be_strided(device):
    crows, cols, values = np.array([[0, 2, 3], [0, 0, 3]]), np.array([[0, 1, 1], [0, 1, 2]]), logits((3, 2))
    array = CSR(on(device, crows), on(device, cols.T.copy()).T, on(device, values).T, (2, 2, 3))
    result = moved(opreg.softmax_csr(array), host)
    assert result.values.shape == (2, 3)
    np.testing.assert_allclose(densify(result), dense_softmax(CSR(crows, cols, values.T, (2, 2, 3)), -1), rtol=1e-6)


def test_duplicates_are_summed_first(device):
    result = opreg.softmax(COO([[0, 0, 0], [0, 1, 0]], [1, 2, 1], (1, 2)), device=device)
    assert (result.indices, result.values.tolist()) == ([[0, 0], [0, 1]], [0.5, 0.5])


def test_a_sum_of_small_integers_does_not_wrap():
    assert opreg.softmax(COO(np.array([[0, 0, 1]]), np.int8([100, 100, 0]), (2,))).values.tolist() == [1, 0]


def test_each_sparse_row_has_its_own_maximum(device):
    result = opreg.softmax(CSR([0, 2, 2, 4], [0, 1, 0, 1], [1, -1, -np.inf, 50], (3, 2)), device=device)
    np.testing.assert_allclose(host(result.values), [0.8808, 0.1192, 0, 1], atol=1e-4)


def test_with_no_duplicates_the_entries_keep_their_order_and_their_indices(device):
    indices = on(device, np.array([[1, 0, 1], [1, 0, 0]]))
    result = opreg.softmax(COO(indices, on(device, np.float32([0, 9, 0])), (2, 2)))
    assert result.indices is indices
    assert (result.values.tolist(), result.distinct) == ([0.5, 1, 0.5], True)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3), (0, 2, 2), (2, 0, 2)], ids=str)
@pytest.mark.parametrize("axis", [0, -1])
def test_arrays_with_no_entries(device, shape, axis):
    none, values = np.zeros(0, int), np.zeros(0, "float32")
    crows = np.zeros((*shape[:-2], shape[-2] + 1), int)
    for array in CSR(crows, none, values, shape), COO(none.reshape(len(shape), 0), values, shape):
        result = run(device, opreg.softmax, array, axis=axis)
        assert (result.shape, result.values.shape) == (shape, (0,))


def test_a_huge_shape_takes_no_memory(device):
    array = COO(np.array([[2**31, 5, 2**31], [0, 2**29, 1]]), np.zeros(3, "float32"), (2**32, 2**30))
    assert run(device, opreg.softmax, array).values.tolist() == [0.5, 1, 0.5]


ZEROS = [0.0] * 3
BROKEN = {
    "falls": (CSR([0, 2, 1, 3], [0, 1, 2], ZEROS, (3, 3)), "crows must not fall, got 2 and then 1 at position 2"),
    "overruns": (CSR([0, 9], [0, 1, 2], ZEROS, (1, 3)), "crows must end at the number of entries, 3, got 9"),
    "runs on": (
        CSR([0, 1, 1, 3], [0, 0, 1], ZEROS, (2, 1, 3)),
        "crows must start at 0, got 1 at position 0 of matrix 1",
    ),
    "batch overruns": (CSR([[0, 2], [0, 2]], [0, 1, 2], ZEROS, (2, 1, 3)), "must count the 3 entries.* sum to 4"),
    "uneven": (CSR([[0, 2], [0, 0]], [[0], [1]], [[0.0], [0.0]], (2, 1, 3)), "number of entries, 1, got 2"),
    "column": (CSR([0, 3], [0, 1, 3], ZEROS, (1, 3)), "cols must be 0 or more and under 3, got 3 for entry 2"),
    "coordinate": (COO([[0, 0, 0], [0, -1, 2]], ZEROS, (1, 3)), "indices .* got -1 for entry 1 on axis 1"),
}


@pytest.mark.parametrize("case", BROKEN)
@pytest.mark.parametrize("axis", [-1, -2])
def test_broken_structure_is_named_or_marked(device, case, axis):
    array, message = BROKEN[case]
    with pytest.raises(opreg.DomainError, match=f"^softmax_{array.layout}: .*{message}"):
        opreg.softmax(array, axis, device=device)
    assert np.isnan(host(opreg.softmax(array, axis, device=device, check=False).values)).any()


SOUND = CSR([0, 3], [0, 1, 2], ZEROS, (1, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: opreg.softmax(replace(SOUND, cols=[0, 1])),
            r"cols has entries in shape \(2,\), but values has shape \(3,\)",
        ),
        (lambda: opreg.softmax(replace(SOUND, shape=(2, 3))), r"crows: expected shape \(3,\)"),
        (lambda: opreg.softmax(replace(SOUND, shape=(3,))), "expected 2 or more sparse sizes"),
        (lambda: opreg.softmax(replace(SOUND, shape=None)), "shape: expected a whole number"),
        (lambda: opreg.softmax(SOUND, 2), "axis: expected -2 to 1"),
        (lambda: opreg.softmax(COO([[0]], [0.0], (2, 2))), "indices: expected a row for each sparse axis"),
        (lambda: opreg.softmax(COO([[0], [0]], [0.0], (2**32, 2**32))), "multiply to less than 2"),
        (lambda: opreg.softmax_coo(SOUND), "expected a COO array, got CSR; call softmax"),
        (lambda: opreg.softmax_csr(np.zeros((2, 2))), "pass a CSR array"),
        (lambda: opreg.gumbel_softmax(SOUND), "logits: expected a dense tensor"),
        (lambda: opreg.softmax(SOUND, shape=(1, 3)), "shape: comes with the sparse array"),
        (
            lambda: opreg.softmax_grad(replace(SOUND, cols=[0, 2, 1]), SOUND),
            "grad: expected the layout, shape and stored",
        ),
        (lambda: opreg.dispatch("softmax_coo", [0.0, 0.0], indices=[[1, 1]], shape=[2]), "not in row-major order"),
    ],
)
def test_arguments_that_do_not_fit(call, message):
    with pytest.raises(opreg.SpecError, match=message):
        call()


def test_the_gradient_may_be_just_values_and_out_takes_the_values():
    output, out = replace(SOUND, values=[0.5, 0.25, 0.25]), np.zeros(3, "float32")
    assert opreg.softmax_csr_grad([4, 0, 0], output, out=out).values is out
    assert out.tolist() == [1, -0.5, -0.5]


def test_a_plugin_kernel_is_chosen_by_layout(registry):
    @opreg.register_kernel("softmax_csr", backend="cpu", dtypes="float32", override=True)
    def columns(ctx, values, crows, cols, out):
        out.array()[:] = cols.array() + ctx.args.shape[1]

    assert opreg.softmax(SOUND).values.tolist() == [3, 4, 5]
