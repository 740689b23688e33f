import gzip
import os
import pickle
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opreg
from opreg.inputs import blocks, handles, open_input, raw

VALUES = np.random.default_rng(0).normal(size=(5, 6, 7)).astype(np.float32)
BANNER = "%%MatrixMarket matrix coordinate real general\n"
ENTRIES = "2 3 2\n1 1 1.5\n2 3 2.5\n"


def save(folder, form, array):
    """The path to open."""
    if form == "npy":
        np.save(folder / "a.npy", array)
        return folder / "a.npy"
    if form == "safetensors":
        pytest.importorskip("safetensors.numpy").save_file({"other": np.ones(3), "x": array}, folder / "a.safetensors")
        return folder / "a.safetensors:x"
    if form == "zarr":
        group = pytest.importorskip("zarr").open_group(folder / "a.zarr", mode="w")
        group.create_array("x", shape=array.shape, dtype=array.dtype, chunks=(4,) * array.ndim)[...] = array
        return folder / "a.zarr:x"
    (np.savez if form == "npz" else np.savez_compressed)(folder / "a.npz", label=np.array("text"), x=array)
    return folder / "a.npz:x"


def dense(csr):
    return scipy.sparse.csr_array((csr.values, csr.cols, csr.crows), csr.shape).toarray()


def matrix_market(folder, text):
    (folder / "m.mtx").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_input(folder / "m.mtx")


@pytest.mark.parametrize("form", ["npy", "npz", "compressed", "safetensors", "zarr"])
@pytest.mark.parametrize("array", [VALUES, VALUES > 0, np.array(7, np.uint16), np.ones((0, 3))], ids=lambda a: a.dtype)
def test_an_array_comes_back_through_a_pickled_handle(tmp_path, form, array):
    source = pickle.loads(pickle.dumps(open_input(save(tmp_path, form, array))))
    assert (source.dtype.numpy, source.shape) == (array.dtype, array.shape)
    np.testing.assert_array_equal(source.read(), array, strict=True)


@pytest.mark.parametrize("form", ["npy", "npz", "compressed"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    bounds=st.lists(st.tuples(*[st.none() | st.integers(-8, 8)] * 2), max_size=3),
    long_row=st.sampled_from([0, 30, 200]),
)
def test_regions_match_numpy_in_any_order_of_axes_and_bytes(tmp_path, monkeypatch, form, bounds, long_row):
    monkeypatch.setattr(raw, "LONG_ROW_BYTES", long_row)
    monkeypatch.setattr(raw, "BUFFER_BYTES", 400)
    region = tuple(slice(*pair) for pair in bounds)
    for array in VALUES, np.asfortranarray(VALUES.astype(">f4")):
        part = open_input(save(tmp_path, form, array)).read(region)
        np.testing.assert_array_equal(part, VALUES[region], strict=True)
        assert part.flags.c_contiguous


@pytest.mark.parametrize("form", ["npy", "compressed", "zarr"])
@pytest.mark.parametrize("slab", [12, 100, 400])
def test_blocks_are_the_elements_in_order(tmp_path, monkeypatch, form, slab):
    monkeypatch.setattr(handles, "SLAB_BYTES", slab)
    monkeypatch.setattr(handles, "BLOCK_ELEMENTS", 10)
    for source in open_input(save(tmp_path, form, VALUES)), np.asfortranarray(VALUES):
        pieces = list(blocks(source))
        assert max(map(len, pieces)) <= 10
        assert np.concatenate(pieces).tolist() == VALUES.ravel().tolist()


@pytest.mark.parametrize("shape", [(4, 1 << 24), (1 << 22, 16)])
def test_a_column_of_a_large_file_takes_little_memory(tmp_path, shape):
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.uint8, shape)[-1, 3] = 9
    tracemalloc.start()
    column = open_input(tmp_path / "large.npy").read(np.s_[:, 3:4])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (column.sum(), column[-1, 0]) == (9, 9)
    assert peak < 16 << 20


def test_bfloat16_from_torch(tmp_path):
    torch = pytest.importorskip("torch")
    weights = torch.from_numpy(VALUES).bfloat16()
    pytest.importorskip("safetensors.torch").save_file({"layer.0/w": weights}, tmp_path / "w.safetensors")
    for name in "w.safetensors", "w.safetensors:layer.0/w":
        part = open_input(tmp_path / name).read(np.s_[1:3, 2:])
        assert part.dtype == ml_dtypes.bfloat16
        assert part.astype(np.float32).tolist() == weights[1:3, 2:].tolist()


def test_a_member_must_be_named_among_several(tmp_path):
    np.savez(tmp_path / "a.npz", depth=VALUES, width=VALUES)
    with pytest.raises(opreg.SpecError, match=r"2 arrays \('depth', 'width'\); name one, as in 'a.npz:depth'"):
        open_input(tmp_path / "a.npz")
    with pytest.raises(opreg.SpecError, match="no array 'dept'; did you mean 'depth'"):
        open_input(tmp_path / "a.npz:dept")


@pytest.mark.parametrize("form", ["npy", "npz", "compressed", "safetensors"])
def test_every_truncation_is_refused_on_opening(tmp_path, form):
    name = save(tmp_path, form, VALUES[0, 0])
    path = open_input(name).path
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(opreg.SpecError, match=path.name):
            open_input(name)


@pytest.mark.parametrize("form", ["npz", "compressed"])
def test_a_flipped_byte_in_an_archive_is_never_a_wrong_value(tmp_path, form):
    name = save(tmp_path, form, VALUES[0, 0])
    whole, refused = (tmp_path / "a.npz").read_bytes(), 0
    for place in range(len(whole)):
        (tmp_path / "a.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(open_input(name).read(), VALUES[0, 0], strict=True)
        except opreg.SpecError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}], object), "pickled Python objects"),
        (np.array(["a"]), "not a type of number"),
        (np.ones(2, ml_dtypes.bfloat16), "use .safetensors"),
    ],
)
@pytest.mark.parametrize("form", ["npy", "npz"])
def test_only_numbers_are_read(tmp_path, form, array, message):
    with pytest.raises(opreg.SpecError, match=message):
        open_input(save(tmp_path, form, array))


def test_a_zarr_array_with_a_pickle_codec_is_refused(tmp_path):
    zarr, codec = pytest.importorskip("zarr"), pytest.importorskip("numcodecs").Pickle()
    zarr.create_array(tmp_path / "plain.zarr", data=VALUES, zarr_format=2)
    np.testing.assert_array_equal(open_input(tmp_path / "plain.zarr").read(), VALUES, strict=True)
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, zarr_format=2, compressors=codec)
    with pytest.raises(opreg.SpecError, match=r"not a Zarr store of numbers .*pickle"):
        open_input(tmp_path / "a.zarr")


@pytest.mark.parametrize("shape", [(10**15,), (-2, -1), (1,)])
def test_a_lying_header_is_refused(tmp_path, shape):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.write(bytes(8))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "a.npy")
    for name in "a.npy", "a.npz":
        with pytest.raises(opreg.SpecError, match="but it has 8"):
            open_input(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.npy", "No such file"),
        ("gone.mtx", "No such file"),
        ("a.csv", "ends in .npy"),
        (".", "not a regular file"),
    ],
)
def test_paths_that_are_no_array(tmp_path, name, message):
    with pytest.raises(opreg.SpecError, match=message):
        open_input(tmp_path / name)


def test_a_file_that_changes_under_its_handle_is_refused(tmp_path):
    source = open_input(save(tmp_path, "npy", VALUES))
    save(tmp_path, "npy", VALUES.astype(np.float64))
    with pytest.raises(opreg.SpecError, match="has changed since"):
        source.read()


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("field", ["real", "integer", "pattern"])
def test_matrix_market_matches_scipy(tmp_path, field, symmetry):
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(7, 7)) * 9 * (rng.random((7, 7)) < 0.4)
    matrix = matrix.astype(int) if field == "integer" else matrix
    matrix = {"general": matrix[:5], "symmetric": matrix + matrix.T, "skew-symmetric": matrix - matrix.T}[symmetry]
    scipy.io.mmwrite(tmp_path / "m.mtx", scipy.sparse.coo_array(matrix), field=field, symmetry=symmetry)
    expected = scipy.io.mmread(tmp_path / "m.mtx", spmatrix=False).tocsr()
    source = pickle.loads(pickle.dumps(open_input(tmp_path / "m.mtx")))
    assert source.max_entries >= expected.nnz == source.parts["values"].shape[0]
    read = source.read()
    assert [read.crows.tolist(), read.cols.tolist()] == [expected.indptr.tolist(), expected.indices.tolist()]
    assert (read.values.tolist(), read.values.dtype) == (expected.data.tolist(), source.dtype.numpy)
    if field != "pattern":
        scipy.io.mmwrite(tmp_path / "d.mtx", matrix, field=field, symmetry=symmetry)
        np.testing.assert_array_equal(open_input(tmp_path / "d.mtx").read(np.s_[1:, :4]), matrix[1:, :4], strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + BANNER + ENTRIES,
        (BANNER + ENTRIES).replace("\n", "\r\n"),
        (BANNER + ENTRIES).replace("\n", "\r"),
        "\n" + BANNER.upper()[1:] + "\n% a comment\n\n" + ENTRIES.replace(" ", " \t") + "\n\n",
        BANNER.encode() + b"% caf\xe9\n" + ENTRIES.encode(),
        BANNER + ENTRIES[:-1] + " ",
        BANNER + "2 3 2 % sizes\n2.0e0 3.0e0 +2.5\n% between\n1 1 15e-1",
        BANNER + "2 3 3\n2 3 2\n1 1 1.5\n2 3 0.5\n",
    ],
)
def test_matrix_market_as_people_save_it(tmp_path, text):
    assert dense(matrix_market(tmp_path, text).read()).tolist() == [[1.5, 0, 0], [0, 0, 2.5]]


def test_matrix_market_compressed_empty_and_with_stored_zeros(tmp_path):
    (tmp_path / "m.mtx.gz").write_bytes(gzip.compress((BANNER + "2 3 1\n2 2 0\n").encode()))
    read = open_input(tmp_path / "m.mtx.gz").read()
    assert (read.crows.tolist(), read.cols.tolist(), read.values.tolist()) == ([0, 0, 1], [1], [0.0])
    assert matrix_market(tmp_path, BANNER + "2 3 0\n").read().crows.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a first line like"),
        (ENTRIES, "expected a first line like"),
        (BANNER, "rows, columns and entries"),
        (BANNER.replace("real", "complex") + ENTRIES, "got 'complex'"),
        (BANNER + ENTRIES.replace("1.5", "1,5"), "'1,5'"),
        (BANNER + ENTRIES.replace("1.5", "1.5D+02"), r"'1.5D\+02'"),
        (BANNER.replace("real", "integer") + ENTRIES, "'1.5'"),
        (BANNER.replace("real", "pattern") + ENTRIES, "a line of row, column, with"),
        (BANNER + ENTRIES[:-5], "a line of row, column, value"),
        (BANNER + "2 3 99999999999999\n1 1 1\n", "cut short: the header gives 99999999999999 entries"),
        (BANNER + ENTRIES + "1 2 3\n", "gives 2 entries, but there are 3"),
        (BANNER + "2 3 1\n0 1 1\n", "entry 1 is in row 0, but rows are whole numbers from 1 to 2"),
        (BANNER + "2 3 1\n1 2.5 1\n", "in column 2.5"),
        (BANNER + "99999999999 3 0\n", "at most 2\\^31 - 1 rows"),
        (BANNER.replace("general", "symmetric") + ENTRIES, "2 rows and 3 columns"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n", r"both \(2, 1\) and \(1, 2\)"),
    ],
)
def test_matrix_market_faults_are_named(tmp_path, text, message):
    with pytest.raises(opreg.SpecError, match=f"m.mtx: .*{message}"):
        matrix_market(tmp_path, text).read()


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_scipy_archives(tmp_path, form):
    matrix = scipy.sparse.random_array((5, 8), density=0.4, format=form, dtype=np.float32, rng=1)
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix)
    np.testing.assert_array_equal(dense(open_input(tmp_path / "m.npz").read()), matrix.toarray(), strict=True)
    np.savez(tmp_path / "m.npz", **{**np.load(tmp_path / "m.npz"), "shape": np.array([4, 4])})
    with pytest.raises(opreg.SpecError, match=r"offsets that rise|rows are whole numbers"):
        open_input(tmp_path / "m.npz").read()
