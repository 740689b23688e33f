import warnings

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import torch
from jax.experimental.sparse import BCOO, BCSR

import opreg
from tests.helpers import host, on
from tests.row_records import logits

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* in beta", "ignore:Sparse invariant checks")
MATRIX = np.where(logits((6, 9), seed=1) > 0, logits((6, 9)), 0) * np.float32([1, 1, 0, 1, 1, 1])[:, None]
BATCH = np.stack([MATRIX, MATRIX[::-1, ::-1]])
each_axis = pytest.mark.parametrize("axis", [-1, -2])


def assert_softmax(dense_result, dense, axis):
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(scipy.special.softmax(np.where(dense != 0, dense, -np.inf), axis))
    np.testing.assert_allclose(host(dense_result), expected, rtol=2e-6)


@each_axis
@pytest.mark.parametrize(
    "kind", [f"{layout}_{form}" for layout in ("csr", "csc", "coo") for form in ("array", "matrix")]
)
def test_scipy(kind, axis):
    x = getattr(scipy.sparse, kind)(MATRIX)
    result = opreg.softmax(x, axis)
    assert (type(result), result.dtype) == (type(x), "float32")
    assert_softmax(result.toarray(), MATRIX, axis)
    shares = result.toarray()
    expected = shares * (MATRIX - (shares * MATRIX).sum(axis, keepdims=True))
    np.testing.assert_allclose(opreg.softmax_grad(x, result, axis).toarray(), expected, atol=1e-6)


def test_scipy_in_one_and_three_dimensions_and_with_integers():
    assert_softmax(opreg.softmax(scipy.sparse.csr_array(MATRIX[0])).toarray(), MATRIX[0], 0)
    assert_softmax(opreg.softmax(scipy.sparse.coo_array(BATCH), 1).toarray(), BATCH, 1)
    assert opreg.softmax(scipy.sparse.csr_array([[0, 3, 3]])).toarray().tolist() == [[0, 0.5, 0.5]]


def test_a_scipy_result_shares_its_pattern_but_cannot_damage_it():
    x = scipy.sparse.csr_array(np.float32([[-np.inf, 0, 1], [2, 0, 0]]))
    result = opreg.softmax(x)
    assert np.shares_memory(result.indices, x.indices)
    with pytest.raises(ValueError, match="read-only"):
        result.eliminate_zeros()
    assert x.indices.tolist() == [0, 2, 0]


@pytest.mark.parametrize(("cols", "expected"), [([2, 0, 1], [1 / 3] * 3), ([2, 0, 2], [0.268941, 0, 0.731059])])
def test_untidy_scipy_input_is_left_as_it_was(cols, expected):
    x = scipy.sparse.csr_array((np.ones(3, "float32"), cols, [0, 3]), shape=(1, 3))
    result = opreg.softmax(x)
    result.sum_duplicates()
    np.testing.assert_allclose(result.toarray(), [expected], rtol=1e-5)
    assert (x.indices.tolist(), x.data.tolist()) == (cols, [1, 1, 1])


@pytest.mark.gpu
@each_axis
@pytest.mark.parametrize("kind", ["csr_matrix", "csc_matrix", "coo_matrix"])
def test_cupyx(kind, axis):
    import cupyx.scipy.sparse

    x = getattr(cupyx.scipy.sparse, kind)(getattr(scipy.sparse, kind)(MATRIX))
    result = opreg.softmax(x, axis)
    assert type(result) is type(x)
    assert_softmax(result.get().toarray(), MATRIX, axis)
    assert kind == "coo_matrix" or result.indices.data.ptr == x.indices.data.ptr


@each_axis
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
@pytest.mark.parametrize("dense", [MATRIX, BATCH], ids=["matrix", "batch"])
def test_torch(device, dense, layout, axis):
    x = torch.from_numpy(dense).to_sparse(layout=layout).to(device)
    result = opreg.softmax(x, axis)
    assert (result.layout, result.device) == (layout, x.device)
    assert_softmax(result.cpu().to_dense().numpy(), dense, axis)
    indices = {torch.sparse_coo: "indices", torch.sparse_csr: "col_indices", torch.sparse_csc: "row_indices"}[layout]
    assert getattr(result, indices)().data_ptr() == getattr(x, indices)().data_ptr()
    shares = result.cpu().to_dense()
    expected = shares * (x.cpu().to_dense() - (shares * x.cpu().to_dense()).sum(axis, keepdim=True))
    torch.testing.assert_close(opreg.softmax_grad(x, result, axis).cpu().to_dense(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_torch_duplicates_on_a_side_stream(device, dtype):
    with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
        x = torch.sparse_coo_tensor([[0, 0, 0], [1, 0, 1]], [1, 2, 1], (1, 2), dtype=dtype, device=device)
        result = opreg.softmax(x)
        assert (result.is_coalesced(), result.values().tolist(), result.dtype) == (True, [0.5, 0.5], dtype)


@each_axis
@pytest.mark.parametrize("kind", [BCOO, BCSR])
@pytest.mark.parametrize("form", ["plain", "padded", "batched"])
def test_jax(device, kind, form, axis):
    dense = np.stack([MATRIX, MATRIX * (MATRIX > 1)]) if form == "batched" else MATRIX
    with (
        jax.default_device(jax.devices("gpu" if device == "cuda" else "cpu")[0]),
        warnings.catch_warnings(action="ignore"),
    ):
        x = kind.fromdense(jax.numpy.asarray(dense), n_batch=dense.ndim - 2, nse=40 if form == "padded" else None)
        result = opreg.softmax(x, axis)
        assert (type(result), result.n_batch, result.nse) == (kind, x.n_batch, x.nse)
        assert_softmax(np.asarray(result.todense()), dense, axis)


@pytest.mark.parametrize("padding", [0, 1])
def test_jax_duplicates(padding):
    data, indices = jax.numpy.float32([1, 2, 1, 9]), jax.numpy.int32([[0, 0], [0, 1], [0, 0], [1, 2]])
    x = BCOO((data[: 3 + padding], indices[: 3 + padding]), shape=(1, 2))
    assert opreg.softmax(x).todense().tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("convert", [torch.as_tensor, jax.numpy.asarray], ids=["torch", "jax"])
def test_a_grouping_and_summed_parts_are_in_the_callers_framework(convert):
    values, index = convert(np.zeros(3, "float32")), convert(np.int32([1, 0, 1]))
    assert opreg.segment_softmax(values, index=opreg.Grouping(index)).tolist() == [0.5, 1, 0.5]
    result = opreg.softmax(opreg.COO(index[None], values, (2,)))
    assert (type(result.indices), type(result.values), result.indices.tolist()) == (type(index), type(values), [[0, 1]])


@pytest.mark.parametrize(
    "make", [lambda: scipy.sparse.lil_array(MATRIX), lambda: torch.from_numpy(MATRIX).to_sparse_bsr((3, 3))]
)
def test_other_formats_are_refused(make):
    with pytest.raises(opreg.SpecError, match=r"softmax: x: expected a CSR, CSC or COO .* convert it"):
        opreg.softmax(make())


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["ptr", "index", "grouping", "csr"])
def test_unchecked_calls_can_be_captured_and_so_do_not_wait(route):
    values, ptr, index = (torch.as_tensor(on("cuda", np.array(part))) for part in ([0.0] * 3, [0, 2, 3], [0, 0, 1]))
    grouping, array = opreg.Grouping(index), opreg.CSR(ptr, ptr[[0, 1, 0]], values, (2, 3), distinct=True)
    call = {
        "ptr": lambda: opreg.segment_softmax(values, ptr=ptr, check=False),
        "index": lambda: opreg.segment_softmax(values, index=index, num_segments=2, check=False),
        "grouping": lambda: opreg.segment_softmax(values, index=grouping),
        "csr": lambda: opreg.softmax(array, check=False).values,
    }[route]
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    values[0] = -np.inf
    graph.replay()
    assert result.tolist() == [0, 1, 1]
