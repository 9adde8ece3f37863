"""A sparse matrix gives the model of its dense twin, and is never made dense."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Dataset
from tests.cases import (
    DTYPES,
    assert_same_bits,
    device_sparse,
    estimator,
    fingerprint,
    memoriser,
)
from tests.support import BIN_SAMPLE_ROWS, entry_count_of, tuned, used_features_of

PARAMS = {"n_estimators": 2, "num_leaves": 16, "min_child_samples": 2, "max_bin": 15}


def scarce_table(rows=300):
    """From empty to full columns, with empty rows at both ends and between."""
    rng = np.random.default_rng(0)
    X = np.rint(rng.normal(size=(rows, 8)) * 20)
    X *= rng.random(X.shape) < [0, 0.02, 0.1, 0.3, 0, 0.6, 1, 0]
    X[:3] = X[100:150] = X[-3:] = 0
    return X, np.sign(X) @ [0, 9, 5, 2, 0, 1, 1, 0] + X[:, 6] / 20


def assert_equals_dense(matrix, X, y, device, **params):
    expected = estimator(**PARAMS | params, enable_bundle=False).fit(X, y)
    model = estimator(**PARAMS | params, device=device).fit(matrix, y)
    assert fingerprint(model) == fingerprint(expected)
    assert model.predict(matrix).tolist() == expected.predict(X).tolist()
    return model


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(device, form, family):
    X, y = scarce_table()
    model = assert_equals_dense(getattr(scipy.sparse, f"{form}_{family}")(X), X, y, device)
    assert used_features_of(model).tolist() == [1, 2, 3, 5, 6]


@pytest.mark.parametrize("dtype", [*(own for own in DTYPES if own != "float16"), "longdouble"])
def test_every_dtype(device, dtype):
    X, y = scarce_table()
    X = (np.abs(X) if dtype.startswith("u") else X).astype(dtype)
    assert_equals_dense(scipy.sparse.csr_array(X), X, y, device)


def test_blocks(device):
    X, y = scarce_table()
    assert_equals_dense(scipy.sparse.bsr_array(X, blocksize=(3, 2)), X, y, device)


def test_complex_and_one_dimensional_matrices_are_refused():
    with pytest.raises(ValueError, match="real numbers"):
        estimator().fit(scipy.sparse.csr_array(np.eye(2) * 1j), [0, 1])
    with pytest.raises(ValueError, match="two dimensions"):
        estimator().fit(scipy.sparse.coo_array(np.ones(2)), [0, 1])


def untidy(X, form, index_type):
    """Each cell in two halves, in no order, beside explicit zeros and pairs that cancel."""
    rng = np.random.default_rng(1)
    X = X if form == "csr" else X.T
    major, minor = np.nonzero((X != 0) | (rng.random(X.shape) < 0.1))
    halves, offsets = X[major, minor] / 2, rng.integers(2, size=len(major))
    order = np.lexsort((rng.random(2 * len(major)), np.tile(major, 2)))
    matrix = getattr(scipy.sparse, f"{form}_array")(
        (
            np.r_[halves + offsets, halves - offsets][order],
            np.tile(minor, 2)[order].astype(index_type),
            2 * np.searchsorted(major, np.arange(len(X) + 1)).astype(index_type),
        ),
        shape=X.shape if form == "csr" else X.T.shape,
    )
    assert matrix.indices.dtype == index_type
    return matrix


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("place", ["cpu", "cuda from the host", "cuda from the device"])
def test_unsorted_and_repeated_indices_zeros_and_nan(gpu, place, form, index_type):
    X, y = scarce_table()
    X[5::7, 2], X[6::7, 3], X[20, 4] = np.nan, np.inf, np.nan
    matrix, original = untidy(X, form, index_type), untidy(X, form, index_type)
    if place.endswith("device") and (matrix := device_sparse(matrix)) is None:
        pytest.skip("cuSPARSE is not installed")
    with tuned(chunk_bytes=256):
        assert_equals_dense(matrix, X, y + np.isnan(X[:, 2]), place.split()[0])
    for part in ("data", "indices", "indptr"):
        assert_same_bits(gpu.asnumpy(getattr(matrix, part)), getattr(original, part))


@pytest.mark.parametrize("stored", [[], [0.0], [-0.0], [np.nan]], ids=str)
def test_a_matrix_with_nothing_in_it(device, stored):
    places = np.full((2, len(stored)), 2)
    matrix = scipy.sparse.coo_array((stored, tuple(places)), shape=(9, 4)).tocsr()
    model = assert_equals_dense(matrix, matrix.toarray(), np.arange(9), device)
    assert model.predict(matrix[:0]).shape == (0,)


def test_a_cupy_matrix_with_no_rows_or_no_entries_is_predicted(gpu):
    model = estimator().fit(*scarce_table())
    for rows in (0, 3):
        if (matrix := device_sparse(scipy.sparse.csr_array((rows, 8)))) is None:
            pytest.skip("cuSPARSE is not installed")
        assert_same_bits(model.predict(matrix).get(), model.predict(np.zeros((rows, 8))))


def test_an_implicit_zero_is_a_zero_and_not_missing(device):
    matrix = scipy.sparse.csr_array([[-1], [0], [1], [np.nan]])
    for named in (None, [0]):
        model = memoriser(device=device, categorical_features=named).fit(matrix, [0, 9, 3, 6])
        assert model.predict([[-1], [0], [1], [np.nan]]) == pytest.approx([0, 9, 3, 6], abs=1e-2)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_levels_are_found_in_the_stored_cells_alone(device, dtype, monkeypatch):
    X, y = scarce_table()
    X, y = np.tile(X[3:100], 9), y[3:100]  # more features than dense input takes in one group
    X[:, 6], X[5, 0] = np.abs(X[:, 6]) + 1, 77  # no zero at all, and a level without weight
    X = X.astype(dtype)
    if dtype == np.float32:
        X[7, 6] = X[:, 4] = np.nan
    params = PARAMS | {"categorical_features": list(range(X.shape[1]))}
    weights = np.arange(len(y)) != 5
    expected = estimator(**params).fit(X, y, weights)

    monkeypatch.setattr("gpuboost.data.inference._PART_CELLS", 500)
    monkeypatch.delattr("gpuboost.data.sparse.SparseTable._read")
    model = estimator(device=device, **params).fit(scipy.sparse.csr_array(X), y, weights)
    assert model.booster_.schema == expected.booster_.schema
    assert fingerprint(model) == fingerprint(expected)


def test_a_million_mostly_empty_columns(device):
    X, y = scarce_table()
    places = np.array([1, 2, 70_000, 2**19, 2**19 + 1, 2**20 - 3, 2**20 - 1, 2**20 - 2])
    narrow = scipy.sparse.coo_array(X)
    wide = scipy.sparse.csr_array((narrow.data, (narrow.row, places[narrow.col])), (len(X), 2**20))
    model, expected = estimator(**PARAMS, device=device).fit(wide, y), estimator(**PARAMS).fit(X, y)
    assert used_features_of(model).tolist() == places[used_features_of(expected)].tolist()
    assert_same_bits(model.predict(wide), expected.predict(X))


CORRUPTIONS = {
    "index too large": lambda matrix: matrix.indices.put(5, 10**6),
    "negative index": lambda matrix: matrix.indices.put(5, -1),
    "falling pointers": lambda matrix: matrix.indptr.put(3, matrix.nnz),
    "pointer past the end": lambda matrix: matrix.indptr.put(-1, 10**6),
    "pointers that end at 0": lambda matrix: matrix.indptr.put(-1, 0),
    "first pointer": lambda matrix: matrix.indptr.put(0, -1),
    "short data": lambda matrix: setattr(matrix, "data", matrix.data[:5]),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("on_device", [False, True])
def test_corrupt_index_arrays_are_refused(emulator, on_device, form, corruption):
    X, y = scarce_table()
    model, matrix = estimator().fit(X, y), scipy.sparse.csr_array(X).asformat(form)
    CORRUPTIONS[corruption](matrix)
    matrix = device_sparse(matrix) if on_device else matrix
    for use in (model.predict, lambda matrix: model.fit(matrix, y)):
        with pytest.raises(ValueError, match="indices out of range"):
            use(matrix)


@pytest.mark.parametrize("index", [-1, 10**6])
def test_corrupt_coordinates_are_refused(index):
    X, y = scarce_table()
    matrix = scipy.sparse.coo_array(X)
    matrix.col[5] = index
    with pytest.raises(ValueError, match="indices out of range"):
        estimator().fit(matrix, y)


def test_edges_from_a_sample(device):
    rng, rows = np.random.default_rng(0), BIN_SAMPLE_ROWS * 5 // 4
    X = rng.normal(size=(rows, 3)) * (rng.random((rows, 3)) < [0.002, 0.05, 0.3])
    X[::1000, 1] = np.nan
    y = np.nan_to_num(X) @ [30, 5, 1]
    params = {"n_estimators": 1, "max_bin": 255, "num_leaves": 8}
    model = assert_equals_dense(scipy.sparse.csc_array(X), X, y, device, **params)
    assert used_features_of(model).tolist() == [0, 1, 2]


def text_like(rows=10_000, columns=10_000, per_row=5):
    rng = np.random.default_rng(0)
    places = np.arange(rows).repeat(per_row), rng.integers(columns, size=rows * per_row)
    matrix = scipy.sparse.csr_array((rng.random(rows * per_row), places), (rows, columns))
    return matrix, matrix[:, :100].sum(axis=1)


@pytest.mark.parametrize("named", [None, [0]])
def test_the_host_never_holds_the_matrix_dense(named):
    matrix, y = text_like()
    matrix.data = np.ceil(matrix.data * 9)
    tracemalloc.start()
    model = memoriser(num_leaves=4, categorical_features=named).fit(matrix, y)
    model.predict(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.nnz < peak < np.prod(matrix.shape) / 2


def test_the_card_never_holds_the_matrix_dense(emulator):
    """Nor a count for each pair of a block and an entry, as CuPy's `bincount` would."""
    matrix, y = text_like(200_000, 2000, per_row=1)
    matrix.data[:] = 1
    on_device = device_sparse(matrix)
    dataset = Dataset(on_device, y, device="cuda", enable_bundle=False)
    assert entry_count_of(dataset) == matrix.nnz
    memoriser(num_leaves=2, device="cuda").fit(dataset).predict(on_device)
    assert emulator.devices[0].peak_bytes < 200 * matrix.nnz
