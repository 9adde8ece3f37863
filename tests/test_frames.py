"""One logical table gives one model, whichever library and types hold it."""

import datetime as dt
import tracemalloc
import uuid

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpuboost import Dataset
from tests.cases import assert_same_bits, estimator, fingerprint, memoriser
from tests.frames import COLUMNS, LIBRARIES, ROWS, draw, mixed_columns
from tests.support import BIN_SAMPLE_ROWS, edges_of, levels_of

NUMERIC = [name for name, (_, number, _) in COLUMNS.items() if number]
FRACTIONAL = ("halves", "reals", "decimals")
WEIGHTS = np.arange(ROWS) % 5 > 0  # so that rows are read by index too


@pytest.mark.parametrize("nulls", [False, True])
@pytest.mark.parametrize("column", NUMERIC)
def test_numbers_and_times_give_the_model_of_their_float64(column, nulls):
    values, number, forms = COLUMNS[column]
    cells, y = draw(values, nulls)
    X = np.array([[np.nan if cell is None else number(cell)] for cell in cells])
    expected = memoriser().fit(X, y, WEIGHTS)
    np.testing.assert_allclose(expected.predict(X), y, atol=1e-2)
    first = memoriser().fit(forms["pandas object"](cells), y, WEIGHTS)
    for name, form in forms.items():
        frame = form(cells)
        assert fingerprint(memoriser().fit(frame, y, WEIGHTS)) == fingerprint(expected), name
        assert first.predict(frame).tolist() == expected.predict(X).tolist(), name
        assert first.predict(form([None])) == expected.predict([[np.nan]]), name
        assert first.predict(form([])).shape == (0,), name
        assert frame.equals(form(cells)), f"{name} was changed"


@pytest.mark.parametrize("column", [name for name in COLUMNS if name not in FRACTIONAL])
def test_levels_are_matched_by_value(column):
    values, number, forms = COLUMNS[column]
    cells, y = draw(values)
    named = ["x"] if number or column == "ids" else None
    first = None
    for name, form in forms.items():
        frame = form(cells)
        model = memoriser(categorical_features=named).fit(frame, y, WEIGHTS)
        first = first or model
        assert levels_of(model, 0) == levels_of(first, 0), name
        assert len(levels_of(model, 0)) == len(set(values[:-1])), name
        assert fingerprint(model) == fingerprint(first), name
        np.testing.assert_allclose(first.predict(frame), y, atol=1e-2, err_msg=name)
        if values[-1] not in cells:
            assert first.predict(form(values[-1:])) == first.predict(form([None])), name
        assert first.predict(form([])).shape == (0,), name
        assert frame.equals(form(cells)), f"{name} was changed"


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_gives_the_model_of_its_array_on_both_backends(device, library):
    columns, y = mixed_columns()
    city = np.unique(columns["city"], return_inverse=True)[1]
    X = np.c_[columns["size"], city, columns["day"].astype(np.int64) / 1000, columns["code"]]
    expected = estimator("logistic", categorical_features=[1, 3]).fit(X, y > 1)
    frame = LIBRARIES[library](columns)
    model = estimator("logistic", categorical_features=["code"], device=device).fit(frame, y > 1)
    assert fingerprint(model) == fingerprint(expected)
    assert_same_bits(model.predict_proba(frame), expected.predict_proba(X))
    assert model.feature_names_in_.tolist() == list(columns)


def test_many_chunks_and_rows_that_are_gathered_by_index():
    rows = BIN_SAMPLE_ROWS * 5 // 4
    columns, y = mixed_columns(rows)
    weights = np.random.default_rng(1).random(rows) < 0.9
    table = pa.table(columns)
    table = table.set_column(0, "size", pa.array(columns["size"], from_pandas=True))
    chunked = pa.Table.from_batches(table.to_batches(9973))
    frames = [
        chunked,
        pl.from_arrow(chunked, rechunk=False),
        chunked.to_pandas(types_mapper=pd.ArrowDtype),
        table.to_pandas().convert_dtypes().set_axis(np.arange(rows)[::-1]),
    ]
    kept = pd.DataFrame({name: column[weights] for name, column in columns.items()})
    params = {"n_estimators": 1, "num_leaves": 20}
    expected = fingerprint(estimator(**params).fit(kept, y[weights]))
    for frame in frames:
        assert fingerprint(estimator(**params).fit(frame, y, weights)) == expected


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        lambda X: pd.DataFrame(X).astype("Float64"),
        lambda X: pl.from_numpy(X),
        lambda X: pa.table(list(X.T), names=list(map(str, range(X.shape[1])))),
    ],
    ids=["pandas", "nullable", "polars", "arrow"],
)
def test_a_numeric_frame_is_not_copied_whole(form):
    X = np.random.default_rng(0).integers(9, size=(40_000, 60)).astype(float)
    frame = form(X)
    tracemalloc.start()
    Dataset(frame, X[:, 0], device="cpu", n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert X.size < peak < X.nbytes / 2


@pytest.mark.parametrize(
    "nulls",
    [
        pd.DataFrame({"x": [None] * 6}),
        pd.DataFrame({"x": [pd.NA, pd.NaT, np.nan] * 2}),
        pd.DataFrame({"x": pd.Categorical([None] * 6, ["unused"])}),
        pd.DataFrame({"x": pd.array([None] * 6, "str")}),
        pl.DataFrame({"x": [None] * 6}),
        pl.DataFrame({"x": [None] * 6}, {"x": pl.Categorical}),
        pa.table({"x": pa.nulls(6)}),
        pa.table({"x": pa.nulls(6, pa.string()).dictionary_encode("encode")}),
        pa.table({"x": pa.nulls(6, pa.timestamp("s"))}),
    ],
)
def test_a_column_of_nulls_has_whatever_type(device, nulls):
    y = np.arange(6.0)
    assert memoriser(device=device).fit(nulls, y).predict(nulls).tolist() == [2.5] * 6
    for cells in ([1.0, 2.0, None], ["a", "b", None], [dt.date.min, dt.date.max, None]):
        model = memoriser().fit(pl.DataFrame({"x": cells}), [0, 0, 9])
        assert model.predict(nulls) == pytest.approx([9] * 6)


@pytest.mark.parametrize("unit", ["h", "s", "ms", "10ms", "us", "ns", "ps"])
@pytest.mark.parametrize("kind", ["<M8", ">M8", "<m8"])
def test_arrays_of_times_are_seconds_and_keep_their_last_tick(kind, unit):
    tick = np.timedelta64(1, unit) / np.timedelta64(1, "s")
    X = (
        np.array([[0], [1], ["NaT"]], object)
        .astype(f"{kind[1:]}[{unit}]")
        .astype(f"{kind}[{unit}]")
    )
    assert edges_of(Dataset(X, [0, 1, 2], device="cpu"), 0) == pytest.approx([tick / 2], abs=0)
    model = memoriser().fit(X, [0, 4, 8])
    assert model.predict(np.ma.array(X, mask=[1, 0, 0])) == pytest.approx([8, 4, 8])


def test_pandas_objects_keep_their_nanoseconds():
    spans = pd.DataFrame({"x": pd.to_timedelta([1, 2, 3], "ns")})
    model = memoriser().fit(spans.astype(object), [0, 4, 8])
    assert model.predict(spans) == pytest.approx([0, 4, 8])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"odd": [1j, 2j]}), "complex"),
        (pd.DataFrame({"odd": [[1], [2]]}), "cannot be compared"),
        (pd.DataFrame({"odd": [uuid.UUID(int=1), None]}), "UUID"),
        (pd.DataFrame({"odd": pd.Series([10**400, 1], dtype=object)}), "too large"),
        (pd.DataFrame({"odd": [1.5, "n/a"]}), "mixes values such as .*'n/a'"),
        (pl.DataFrame({"odd": [[1], [2]]}), "List"),
        (pa.table({"odd": [{"a": 1}, {"a": 2}]}), "Struct"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(frame, message):
    with pytest.raises(ValueError, match=f"Column 'odd'.*{message}"):
        estimator().fit(frame, [0, 1])


def test_a_mixed_column_can_be_declared_categorical():
    frame = pd.DataFrame({"x": [7, "7", 7.0, None]})
    model = memoriser(categorical_features=["x"]).fit(frame, [0, 4, 0, 8])
    assert levels_of(model, 0) == (7, "7")
    assert model.predict(frame) == pytest.approx([0, 4, 0, 8])


@pytest.mark.filterwarnings("error")
def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match=r"lazy.*Collect"):
        estimator().fit(pl.LazyFrame({"x": [1, 2]}), [0, 1])


VECTORS = {
    "pandas": lambda values: pd.Series(values, np.arange(len(values))[::-1]),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "pandas on arrow": lambda values: pd.Series(values).convert_dtypes(dtype_backend="pyarrow"),
    "category": lambda values: pd.Series(values, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "chunks": lambda values: pa.chunked_array([pa.array(values)[:9], pa.array(values)[9:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
}


@pytest.mark.parametrize("labels", [[0.5, 2.5], [3, 7], [False, True], ["no", "yes"]], ids=str)
@pytest.mark.parametrize("form", VECTORS)
def test_targets_and_weights_as_series(form, labels):
    columns, signal = mixed_columns(100)
    X, y, weights = pd.DataFrame(columns), np.array(labels)[1 * (signal > 1)], np.arange(100) % 3
    loss, vector = "squared_error" if y.dtype == float else "logistic", VECTORS[form]
    expected = estimator(loss, min_child_samples=2).fit(X, y, weights)
    model = estimator(loss, min_child_samples=2).fit(X, vector(y.tolist()), vector(weights))
    assert fingerprint(model) == fingerprint(expected)
    assert model.predict(X).tolist() == expected.predict(X).tolist()
    with pytest.raises(ValueError, match=r"y contains NaN.*row 99"):
        model.fit(X, vector([*y.tolist()[:-1], None]))
    with pytest.raises(ValueError, match=r"sample_weight contains NaN.*row 99"):
        model.fit(X, y, vector([*weights.tolist()[:-1], None]))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_names_of_a_wide_frame_are_not_listed_again_for_each_column(make, monkeypatch):
    listings = []
    frame = make({f"x{place}": [0.0, 1.0] for place in range(100)})
    for owner in (nw.DataFrame, type(nw.from_native(frame)._compliant_frame)):
        names = owner.columns.fget
        counted = property(lambda self, names=names: listings.append(1) or names(self))
        monkeypatch.setattr(owner, "columns", counted)
    estimator().fit(frame, [0, 1])
    assert (make is not pd.DataFrame) <= len(listings) < 10  # pandas is read without narwhals
