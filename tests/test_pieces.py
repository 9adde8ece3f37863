"""Rows that come in pieces, on workers or one after another, get the bins of the whole table."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from gpuboost import Dataset, GPUBoostRegressor
from tests.cards import on_cards
from tests.cases import fingerprint
from tests.support import (
    Part,
    Pieces,
    Share,
    bin_sample,
    binning_of,
    emulated,
    row_bins_of,
    sample_groups,
    tuned,
)
from tests.threads import deal, on_threads

ROWS = 700


def mixed_array(seed=0):
    """Continuous, missing, rare, coded and one-hot columns."""
    rng = np.random.default_rng(seed)
    X = np.zeros((ROWS, 14))
    X[:, :3] = rng.normal(size=(ROWS, 3))
    X[rng.random(ROWS) < 0.2, 1] = np.nan
    X[:, 2] *= rng.random(ROWS) < 0.3
    X[:, 3] = np.arange(ROWS) // 30  # few values in a stretch, and too many in all
    X[:, 4] = np.arange(ROWS) // 2 + 1
    X[-1, 5] = 7
    X[np.arange(ROWS), rng.integers(7, 14, ROWS)] = 1
    X[rng.integers(ROWS, size=9), 8] = -2
    return X


def mixed_frame():
    rng, X = np.random.default_rng(0), mixed_array()
    frame = pd.DataFrame(X).add_prefix("c")
    late = np.arange(ROWS) > ROWS - 20
    return frame.assign(
        town=np.where(late, "Hull", rng.choice(["York", "Leeds"], ROWS)),
        note=np.where(late, "new", None),
        day=pd.Series(pd.date_range("2024", periods=ROWS)).where(late),
        count=np.where(late, np.nan, rng.integers(5, size=ROWS)),
    )


def as_stored(piece):
    """With the dtypes that a reader would infer from only these rows."""
    if not isinstance(piece, pd.DataFrame):
        return piece
    piece = piece.assign(town=piece.town.astype("category"), c4=piece.c4.astype("f4"))
    if piece["count"].notna().all():
        piece = piece.astype({"count": int})
    return piece.assign(**{name: np.nan for name in ("note", "day") if piece[name].isna().all()})


TABLES = {
    "array": lambda: (mixed_array(), [4]),
    "sparse": lambda: (sparse.csr_array(mixed_array()), [4]),
    "frame": lambda: (mixed_frame(), ["c4"]),
}


def rows_of(X, rows):
    return as_stored(X.iloc[rows] if hasattr(X, "iloc") else X[rows])


def stretches(rows):
    return np.split(rows, [0, 3, len(rows) // 2])


@pytest.fixture
def small_samples():
    with bin_sample(150), sample_groups(600), tuned(always_bundle=True, sample_rows=100):
        yield


def assert_same_bins(found, whole, rows=slice(None)):
    np.testing.assert_equal(binning_of(found), binning_of(whole))
    np.testing.assert_equal(row_bins_of(found), row_bins_of(whole)[rows])


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("kind", TABLES)
def test_batches_get_the_bins_of_the_whole_table(kind, device):
    X, categorical = TABLES[kind]()
    y, weights = np.zeros(ROWS), np.arange(ROWS) % 7 * (np.arange(ROWS) > 2)
    params = {"max_bin": 16, "categorical_features": categorical, "device": device}
    batches = [
        {"X": rows_of(X, rows), "y": y[rows], "sample_weight": weights[rows], "qid": rows // 9}
        for rows in stretches(np.arange(ROWS))
    ]
    whole = Dataset(X, y, weights, qid=np.arange(ROWS) // 9, **params)
    assert_same_bins(Dataset.from_batches(batches, **params), whole)


@pytest.mark.usefixtures("small_samples")
def test_parquet_of_several_tiles_gets_the_bins_of_the_whole_table(tmp_path, device):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 35))).add_prefix("w")
    X, rows = mixed_frame().join(wide), np.arange(ROWS)
    for number, own in enumerate(stretches(rows)):
        rows_of(X, own).assign(y=own, q=own // 9).to_parquet(tmp_path / f"{number}.parquet")
    params = {"max_bin": 16, "categorical_features": ["c4"], "device": device}
    found = Dataset.from_parquet(tmp_path, "y", qid="q", **params)
    assert_same_bins(found, Dataset(X, rows, qid=rows // 9, **params))


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize(("size", "seed", "device"), [(3, 0, "cpu"), (5, 1, "cpu"), (3, 2, "cuda")])
@pytest.mark.parametrize("kind", TABLES)
def test_workers_get_the_bins_of_one_process(kind, size, seed, device):
    X, categorical = TABLES[kind]()
    params = {"max_bin": 16, "categorical_features": categorical}
    owners = deal(ROWS, size - 1, seed) + 1  # so the first worker has no rows

    def work(peers):
        rows = np.flatnonzero(owners == peers.rank)
        pieces = Pieces.of([rows_of(X, own) for own in stretches(rows)])
        part, card = Part(pieces, Share(ROWS, peers, rows)), f"cuda:{peers.rank}"
        data = Dataset(part, rows, qid=rows, device="cpu" if device == "cpu" else card, **params)
        return data, rows

    with emulated(devices=size):
        whole = Dataset(X, np.arange(ROWS), qid=np.arange(ROWS), device=device, **params)
        for found, rows in (on_threads if device == "cpu" else on_cards)(size, work):
            assert_same_bins(found, whole, rows)


def test_batches_may_be_on_a_gpu(gpu):
    X, y = mixed_array(), np.arange(ROWS) % 5
    params = {"max_bin": 16, "categorical_features": [4], "device": "cuda"}
    batches = [(gpu.asarray(X[own]), gpu.asarray(y[own])) for own in stretches(np.arange(ROWS))]
    model = GPUBoostRegressor(n_estimators=1, num_leaves=4, **params)
    with bin_sample(150):
        found = fingerprint(model.fit(Dataset.from_batches(batches, **params)))
        assert found == fingerprint(model.set_params(device="cpu").fit(X, y))
    with pytest.raises(ValueError, match="all be on the host, or all on one GPU"):
        Dataset.from_batches([*batches, (X, y)], **params)


def test_pieces_serve_as_an_evaluation_set_and_continue_a_model():
    X = mixed_frame()
    y, pieces = X.c0 + X.c4 % 3, Pieces.of([rows_of(X, own) for own in stretches(np.arange(ROWS))])
    model = GPUBoostRegressor(
        n_estimators=2, categorical_features=["c4"], categorical_encoding="ordered", device="cpu"
    )
    start = clone(model).fit(X[::2], y[::2])
    whole, found = (
        clone(model).fit(own, y, eval_set=[(own, y)], init_model=start) for own in (X, pieces)
    )
    assert fingerprint(found) == fingerprint(whole)
    assert found.evals_result_ == whole.evals_result_


ONE = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
HUGE = pd.DataFrame({"a": [2**60, 2**60]})


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (ONE, ONE.assign(a=["x", "y"]), "'a' holds numbers in some pieces of X, and categories in"),
        (ONE, ONE.rename(columns={"b": "c"}), "only some have 'b', 'c'"),
        (ONE, ONE[["b", "a"]], "order differs"),
        (np.eye(2), np.ones((2, 3)), "an array with 2 column.*an array with 3"),
        (np.eye(2), sparse.eye_array(2), "another a sparse matrix"),
        (HUGE, HUGE + 1, "the same float64"),
        (HUGE.to_numpy(), HUGE.to_numpy() + 1, "the same float64"),
    ],
)
def test_pieces_that_make_no_table_are_refused(first, second, message):
    def work(peers):
        share = Share(4, peers, 2 * peers.rank + np.arange(2))
        Dataset(Part((first, second)[peers.rank], share), [0, 1], device="cpu")

    with pytest.raises(ValueError, match=message):
        on_threads(2, work)
    with pytest.raises(ValueError, match=message):
        Dataset.from_batches([(first, [0, 1]), (second, [0, 1])], device="cpu")
