"""Columns are found by name, their types are remembered, and `categorical_features` picks them."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from tests.cases import assert_same_bits, device_sparse, estimator, fingerprint, memoriser
from tests.frames import LIBRARIES, mixed_columns
from tests.support import levels_of

COLUMNS, Y = mixed_columns()
TEXT_NAMES = [
    ["", " ", "a.b", "é😀"],
    ["columns", "column_names", "tocsr", "nnz"],
    ["shape", "to_cupy", "__dlpack_device__", "dtype"],
    ["^a$", "*", "^.*$", "cells"],
]
OTHER_NAMES = [
    [3, 2, 1, 0],
    [("a", 1), ("a", 2), ("b", 1), ("b", "")],
    [None, True, 2.5, pd.Timestamp("2024-01-01")],
    [np.nan, 1.0, 2.0, 3.0],
]


def fitted(frame=None, named="code"):
    frame = pd.DataFrame(COLUMNS) if frame is None else frame
    return memoriser(num_leaves=30, categorical_features=[named]).fit(frame, Y)


@pytest.mark.parametrize("names", TEXT_NAMES, ids=str)
@pytest.mark.parametrize("library", LIBRARIES)
def test_any_text_is_a_name(library, names):
    frame = LIBRARIES[library](dict(zip(names, COLUMNS.values(), strict=True)))
    model, expected = fitted(frame, names[3]), fitted()
    assert fingerprint(model) == fingerprint(expected)
    assert model.feature_names_in_.tolist() == names
    assert_same_bits(model.predict(frame), expected.predict(pd.DataFrame(COLUMNS)))


@pytest.mark.parametrize("names", OTHER_NAMES, ids=str)
def test_names_that_are_not_text(names):
    frame = pd.DataFrame(COLUMNS).set_axis(pd.Index(names), axis=1)
    model = fitted(frame, str(names[3]))
    assert fingerprint(model) == fingerprint(fitted())
    assert model.feature_names_in_.tolist() == list(map(str, names))
    assert_same_bits(model.predict(frame.iloc[:, ::-1]), model.predict(frame))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(np.eye(2), columns=["7", "7"]),
        pd.DataFrame(np.eye(2), columns=["7", 7]),
        pa.table([[0, 1], [1, 0]], names=["7", "7"]),
    ],
)
def test_a_repeated_name_is_refused(frame):
    with pytest.raises(ValueError, match=r"(?s)column.*'7'"):
        estimator().fit(frame, [0, 1])


@pytest.mark.parametrize("library", LIBRARIES)
def test_columns_are_matched_by_name(library):
    model, frame = fitted(), LIBRARIES[library]
    expected = model.predict(pd.DataFrame(COLUMNS))
    shuffled = {"extra": [[1]] * len(Y)} | dict(reversed(COLUMNS.items()))
    assert_same_bits(model.predict(frame(shuffled)), expected)

    others = {name: column for name, column in COLUMNS.items() if name != "city"}
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'city'\.$"):
        model.predict(frame(others))
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'city'\. It has 'City'"):
        model.predict(frame(others | {"City": COLUMNS["city"]}))


def test_without_names_on_either_side_columns_are_matched_by_position():
    frame = pd.DataFrame(COLUMNS)
    rows = frame.to_numpy(object)
    by_position = memoriser(num_leaves=30, categorical_features=[1, 3]).fit(rows, Y)
    expected = fitted().predict(frame)
    assert not hasattr(by_position, "feature_names_in_")
    for model, X in ((by_position, frame), (fitted(), rows), (fitted(), rows.tolist())):
        assert_same_bits(model.predict(X), expected)
    with pytest.raises(ValueError, match=r"X has 3 features, but .* 4"):
        by_position.predict(frame.iloc[:, :3])


KINDS = {
    "numbers": [1, 2],
    "text": ["1", "2"],
    "dates": [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2)],
    "dates with a time zone": [dt.datetime(2024, 1, day, tzinfo=dt.UTC) for day in (1, 2)],
    "durations": [dt.timedelta(1), dt.timedelta(2)],
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("trained", KINDS)
def test_a_changed_type_is_an_error_that_names_the_column(library, trained):
    model = memoriser().fit(pd.DataFrame({"x": KINDS[trained]}), [0, 1])
    for given in KINDS.keys() - {trained}:
        with pytest.raises(ValueError, match=f"Column 'x' held {trained} in training, but now"):
            model.predict(LIBRARIES[library]({"x": KINDS[given]}))
    if trained != "numbers":
        with pytest.raises(ValueError, match=f"Column 'x' held {trained} .* array of numbers"):
            model.predict(np.ones((2, 1)))


def test_dates_as_levels_are_iso_text():
    days = [dt.date(2024, 1, 1), dt.date(2024, 1, 2), None]
    model = memoriser(categorical_features=["x"]).fit(pl.DataFrame({"x": days}), [0, 4, 8])
    assert levels_of(model, 0) == ("2024-01-01", "2024-01-02")
    assert model.predict(pl.DataFrame({"x": [dt.date(2025, 1, 1)]})) == pytest.approx([8])


def test_codes_that_come_back_as_text_are_an_error():
    with pytest.raises(ValueError, match=r"Column 'code' held numbered categories.*'-?\d'"):
        fitted().predict(pl.DataFrame(COLUMNS).cast({"code": pl.String}))


def test_one_odd_cell_is_an_error_at_prediction():
    frame = pd.DataFrame(COLUMNS).astype({"size": object})
    frame.loc[300, "size"] = "n/a"
    with pytest.raises(ValueError, match=r"Column 'size' held numbers.*'n/a'"):
        fitted().predict(frame)


def coded_table(levels, dtype):
    """Column 1 has the levels. Column 0 tells nothing."""
    codes = np.random.default_rng(0).integers(len(levels), size=120)
    X = np.ones((len(codes), 2), dtype)
    X[:, 1] = np.array(levels, dtype)[codes]
    return X, codes * 7 % 11 * 1.0


CODES = {
    "int64": [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1],
    "uint64": [0, 2**53, 2**53 + 1, 2**64 - 2, 2**64 - 1],
    "int8": [-128, -2, -1],
    "float32": [-4, 0, 2**24, 2**100],
    "float64": [-(2**80), -1, 1, 2**53 - 1],
    "bool": [False, True],
}
HOST_FORMS = {
    "array": np.asarray,
    "objects": lambda X: X.astype(object),
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "polars": lambda X: pl.from_numpy(X, ["0", "1"]),
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_matrix,
}


@pytest.mark.parametrize("dtype", CODES)
def test_codes_are_exact_in_every_form(device, dtype):
    X, y = coded_table(CODES[dtype], dtype)
    expected = memoriser(categorical_features=[1]).fit(X, y)
    assert sorted(levels_of(expected, 1)) == CODES[dtype]
    np.testing.assert_allclose(expected.predict(X), y, atol=1e-2)
    forms = [form(X) for form in HOST_FORMS.values()]
    if device == "cuda":
        import cupy

        forms += [cupy.asarray(X), device_sparse(scipy.sparse.csc_array(X))]
    for form in (form for form in forms if form is not None):
        model = memoriser(categorical_features=[1], device=device, num_leaves=8).fit(form, y)
        assert fingerprint(model) == fingerprint(expected), type(form)
        assert levels_of(model, 1) == levels_of(expected, 1), type(form)
        assert expected.predict(form).tolist() == expected.predict(X).tolist(), type(form)


@pytest.mark.parametrize("form", [*HOST_FORMS, "cupy"])
def test_an_unseen_code_is_missing_in_any_dtype(emulator, form):
    import cupy

    X, y = coded_table([-3, 2**53, 5, np.nan], float)
    model = memoriser(categorical_features=[1]).fit(X, y)
    missing, five = model.predict([[1, np.nan], [1, 5]])
    assert missing != five
    convert = HOST_FORMS.get(form, cupy.asarray)
    for dtype, unseen in {
        "int64": [0, -4, 2**53 + 1, 2**63 - 1],
        "uint64": [0, 2**64 - 3],
        "uint8": [253],
        "float32": [0, 5.5, np.inf, -np.inf],
    }.items():
        rows = convert(np.array([[1, code] for code in [5, *unseen]], dtype))
        assert model.predict(rows).tolist() == [five, *[missing] * len(unseen)], dtype


@pytest.mark.parametrize(
    "chosen", [["code"], [3], (3, "code", "city"), {"code"}, np.array([3]), pd.Index(["code"])]
)
def test_ways_to_name_a_categorical_feature(chosen):
    model = fitted().set_params(categorical_features=chosen).fit(pd.DataFrame(COLUMNS), Y)
    assert fingerprint(model) == fingerprint(fitted()) != fingerprint(fitted(named="city"))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (["Code"], "'Code', which is neither the name nor the position"),
        ([4], "4, which is neither"),
        ([-1], "-1, which is neither"),
        ([False, False, False, True], "takes names or positions, but has False"),
        ([["code"]], r"takes names or positions, but has \['code'\]"),
        (["size"], "Column 'size' is in categorical_features, so it must hold whole numbers"),
    ],
)
def test_bad_categorical_features(chosen, message):
    with pytest.raises(ValueError, match=message):
        estimator(categorical_features=chosen).fit(pd.DataFrame(COLUMNS), Y)


def test_a_number_that_is_both_a_name_and_a_position_is_refused():
    with pytest.raises(ValueError, match="name of one column and the position of another"):
        fitted(pd.DataFrame(COLUMNS).set_axis([3, 2, 1, 0], axis=1), 0)


@pytest.mark.parametrize("form", HOST_FORMS)
@pytest.mark.parametrize("value", [0.5, np.inf])
def test_codes_must_be_whole(form, value):
    X, y = coded_table([1, value], float)
    with pytest.raises(ValueError, match=f"Column '?1'? is in categorical_features.*{value}"):
        estimator(categorical_features=[1]).fit(HOST_FORMS[form](X), y)


def test_numbers_that_numpy_turned_into_text_are_not_taken_for_levels():
    X = np.array([["a", 1.5], ["b", 2.5]])
    with pytest.raises(ValueError, match="Column 1 holds text, but is not in categorical_features"):
        estimator(categorical_features=[0]).fit(X, [0, 1])
