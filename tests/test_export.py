"""LightGBM, Treelite and shap agree with us on what we export, and the table tells the truth."""

import json
import pickle
from enum import Enum
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import treelite
from scipy import sparse

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from tests.loss_cases import CLASSIFICATIONS, REGRESSIONS, model_for, row_info, sample
from tests.support import split_statistics_of

QUICK = {"n_estimators": 4, "num_leaves": 8, "min_child_samples": 2, "device": "cpu"}
SUBSETS = QUICK | {"categorical_encoding": "subset"}
ZERO_BAND = float(np.float32(1e-35))
ODD_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308, -1e308, 2e-35, -2e-35, -1e-40]


def regressor(X, y, **params):
    return GPUBoostRegressor(**SUBSETS | params).fit(X, y).booster_


def in_lightgbm(booster, **options):
    return lightgbm.Booster(model_str=booster.to_lightgbm(**options))


def assert_close(found, expected, tolerance=1e-12):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def assert_reproduced(booster, X, *, transformed=False):
    """By LightGBM from X as it is, and by Treelite from any array."""
    theirs = in_lightgbm(booster, transformed=transformed)
    given = booster.transform(X) if transformed else X
    scores, answers = booster.predict(X, raw_score=True), booster.predict(X)
    answers = answers[:, 1] if answers.ndim > scores.ndim else answers
    assert_close(theirs.predict(given, raw_score=True), scores)
    assert_close(theirs.predict(given), answers)
    contributions = theirs.predict(given, pred_contrib=True)
    contributions = contributions.reshape(*scores.shape, -1)
    assert_close(contributions.sum(axis=-1), scores)
    if not transformed:
        assert_close(contributions, booster.shap_values(X), 1e-9)
    if isinstance(given, np.ndarray):
        Path("model.txt").write_text(booster.to_lightgbm(transformed=transformed), "utf-8")
        model = treelite.frontend.load_lightgbm_model("model.txt")
        for expected, is_raw in ((scores, True), (answers, False)):
            found = treelite.gtil.predict(model, given, pred_margin=is_raw, nthread=1)
            is_float32 = expected.ndim == 2 and not is_raw  # as Treelite's softmax is
            assert_close(found.reshape(expected.shape), expected, 1e-6 if is_float32 else 1e-12)


def assert_needs_transform(booster, X, *phrases):
    with pytest.raises(ValueError, match=r"to_lightgbm\(transformed=True\)") as caught:
        booster.to_lightgbm()
    assert all(phrase in str(caught.value) for phrase in phrases), caught.value
    assert_reproduced(booster, X, transformed=True)
    return caught.value


def probes(booster, X, odd_values=ODD_VALUES):
    """X, and its rows with a column on or just beside each threshold, or at odd values."""
    nodes = pd.DataFrame(booster.trees_to_table()).dropna(subset="threshold")
    parts, rng = [X], np.random.default_rng(0)
    for name, own in nodes.groupby("feature").threshold:
        with np.errstate(over="ignore"):
            near = np.concatenate([own, np.nextafter(own, np.inf), np.nextafter(own, -np.inf)])
        values = np.append(np.unique(near), odd_values).repeat(12)
        parts.append(X[rng.integers(len(X), size=len(values))])
        parts[-1][:, booster.feature_names().index(name)] = values
    return np.concatenate(parts)


def with_codes_and_gaps(loss):
    """The last column is categorical, with codes that are not 0, 1, 2..., over several words."""
    X, y = sample(loss)
    X[:, 3] = np.floor(X[:, 3] * 4 + 6) * 37 % 101
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    others = X[:80].copy()
    others[:, 3] = np.resize([-1, -37, 1, 100, 101, 5000, 2**31 + 37, 1e300, np.inf, -np.inf], 80)
    return X, y, np.concatenate([X, others])


def shops(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    town, shop = rng.integers(0, 6, rows), rng.integers(0, 40, rows)
    X = pd.DataFrame(
        {
            "town": np.array(["Ås", "b c", 'q"', "x\ny", "7", ""], object)[town],
            "x": rng.normal(size=rows),
            "shop": shop * 5,
        }
    )
    X.loc[::9, "town"] = None
    return X.astype({"town": "category", "shop": "category"}), X.x + np.sin(shop) + town % 2 * 2


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("loss", [*REGRESSIONS, *CLASSIFICATIONS, "lambdarank"])
@pytest.mark.parametrize("grow_policy", ["leafwise", "symmetric"])
def test_every_loss_is_reproduced(loss, grow_policy):
    X, y, new = with_codes_and_gaps(loss)
    model = model_for(loss, **SUBSETS, grow_policy=grow_policy, categorical_features=[3])
    booster = model.fit(X, y, **row_info(loss, len(X))).booster_
    assert_reproduced(booster, probes(booster, new))
    assert_reproduced(booster, probes(booster, new), transformed=True)


def test_the_sample_sends_missing_values_both_ways_at_both_kinds_of_split():
    X, y, _ = with_codes_and_gaps("squared_error")
    nodes = pd.DataFrame(regressor(X, y, categorical_features=[3]).trees_to_table())
    splits = nodes[nodes.left >= 0]
    assert len(set(zip(splits.missing, splits.levels.isna(), strict=True))) == 4


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "logistic", "softmax"])
def test_a_random_forest_is_averaged(loss):
    X, y = sample(loss)
    booster = model_for(loss, **QUICK, boosting_type="rf", subsample=0.6).fit(X, y).booster_
    assert_reproduced(booster, probes(booster, X))


def test_a_custom_objective_gives_its_raw_scores():
    X, y = sample("squared_error")
    booster = regressor(X, y, objective=lambda y, scores: (scores - y, np.ones_like(y)))
    assert_reproduced(booster, X)


def test_an_offset_is_left_out():
    X, y = sample("poisson")
    model = GPUBoostRegressor(**QUICK, objective="poisson").fit(X, y, init_score=X[:, 0])
    found = in_lightgbm(model.booster_).predict(X, raw_score=True) + X[:, 0]
    assert_close(np.exp(found), model.predict(X, init_score=X[:, 0]))


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "softmax"])
def test_trees_of_one_leaf(loss):
    X, y = sample(loss)
    booster = model_for(loss, **QUICK | {"min_child_samples": len(X)}).fit(X, y).booster_
    assert (booster.trees_to_table()["depth"] == 0).all()
    assert_reproduced(booster, X)
    assert_reproduced(booster, X, transformed=True)


def test_a_deep_tree():
    X = np.arange(1.0, 61)[:, None]
    weights = 1.1 ** X[:, 0]
    model = GPUBoostRegressor(n_estimators=1, num_leaves=60, min_child_samples=1, device="cpu")
    booster = model.fit(X, (-1) ** X[:, 0], sample_weight=weights).booster_
    assert booster.trees_to_table()["depth"].max() > 40
    assert_reproduced(booster, probes(booster, X))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_gains_beyond_the_range_of_float32(scale):
    X, y = sample("squared_error")
    booster = regressor(X, y * scale)
    assert not 1e-45 < np.nanmax(booster.trees_to_table()["gain"]) < 1e39
    assert_reproduced(booster, X)


def test_infinite_values_and_thresholds():
    X = np.repeat([-np.inf, 1, 2, np.inf, np.nan], 20)[:, None]
    booster = regressor(X, np.repeat([5.0, 1, 2, 9, 90], 20))
    assert {-np.inf, np.finfo(float).max, np.inf} <= set(booster.trees_to_table()["threshold"])
    assert_reproduced(booster, probes(booster, X))
    assert_reproduced(booster, probes(booster, X), transformed=True)


def test_thresholds_just_outside_what_lightgbm_reads_as_zero():
    X = np.repeat([-3e-35, 0, 2 * ZERO_BAND], 20)[:, None]
    booster = regressor(X, np.repeat([5.0, 1, 9], 20))
    assert ZERO_BAND in booster.trees_to_table()["threshold"]
    assert_reproduced(booster, probes(booster, X, [5e-324, 1e-36, -ZERO_BAND, 0]))


@pytest.mark.parametrize("tiny", [1e-36, -1e-36, -2 * ZERO_BAND, 1e-320])
def test_thresholds_among_what_lightgbm_reads_as_zero_need_the_transform(tiny):
    X = np.repeat([-1, 0, tiny, 1, np.inf, np.nan], 20)[:, None]
    booster = regressor(X, np.repeat([5.0, 1, 9, 3, 20, 90], 20))
    assert_needs_transform(booster, probes(booster, X), "Column 0 is split at", "1e-35")
    assert booster.transformed_names() == ["interval of Column_0"]


def test_a_threshold_of_zero_is_exported_and_the_transform_keeps_tiny_values_apart():
    X = np.repeat([-1.0, 1.0], 20)[:, None]
    booster = regressor(X, X[:, 0])
    assert_reproduced(booster, np.array([[-1], [-1e-40], [0], [2e-35], [1], [np.nan]]))
    assert_reproduced(booster, probes(booster, X, [1e-36, ZERO_BAND]), transformed=True)


def test_float32_and_sparse_input():
    X, y = sample("squared_error")
    X = np.where(X < 0, 0, X).astype(np.float32)
    booster = regressor(sparse.csr_array(X), y)
    assert_close(in_lightgbm(booster).predict(X), booster.predict(X))
    assert_close(in_lightgbm(booster).predict(sparse.csr_matrix(X)), booster.predict(X))
    assert_reproduced(booster, sparse.csr_array(X), transformed=True)


def test_a_frame_with_its_levels_in_any_order_and_with_new_ones():
    X, y = shops()
    booster = regressor(X, y, num_leaves=20)
    assert set(booster.transformed_names()) == set(X)
    new = X.copy()
    for name, unseen in (("town", ["new"]), ("shop", [3, -5, 9999])):
        new[name] = new[name].cat.set_categories([*unseen, *new[name].cat.categories[::-1]])
        new.loc[: 10 * len(unseen) - 1, name] = unseen * 10
    assert_reproduced(booster, new)
    booster_of_file = lightgbm.Booster(model_str=in_lightgbm(booster).model_to_string())
    assert_close(booster_of_file.predict(new), booster.predict(new))


def test_numbered_levels_mean_the_same_in_a_frame_and_an_array():
    X, y = shops()
    X = X.drop(columns="town")
    booster = regressor(X, y)
    assert_reproduced(booster, X)
    assert_reproduced(booster, X.to_numpy(float))


@pytest.mark.parametrize("levels", [[False, True], [True, False], [True], [False], [1, 0], [1, 2]])
def test_booleans_are_matched_whatever_categories_a_frame_has(levels):
    X = pd.DataFrame({"c": pd.Categorical([False, True, None] * 30)})
    booster = regressor(X, np.tile([1.0, 5, 20], 30))
    assert_reproduced(booster, pd.DataFrame({"c": pd.Categorical([*levels, None], levels)}))


def test_text_with_a_dot_is_not_taken_for_an_enum():
    X = pd.DataFrame({"c": pd.Categorical(["St.Louis", "St.Paul", "York"] * 30)})
    assert_reproduced(regressor(X, np.tile([1.0, 5, 20], 30)), X)


def test_a_column_that_mixes_numbers_and_text():
    X = pd.DataFrame({"c": pd.Categorical(["a", 3, "3", 0, None] * 30)})
    assert_reproduced(regressor(X, np.tile([1.0, 5, 2, 9, 4], 30)), X)


@pytest.mark.parametrize(
    ("levels", "phrase"),
    [
        ([-1, 0, 1], "the level -1"),
        ([0, 1, 2.5], "the level 2.5"),
        ([1, 2, 10**9], "the level 1000000000"),
        (pd.date_range("2020-01-01", periods=3), "dates"),
        (pd.IntervalIndex.from_breaks([-np.inf, 0, 1.5, 2]), "an interval"),
        (pd.period_range("2020-01", periods=3, freq="M"), "a period"),
        (pd.period_range("2020-01", periods=3, freq="Q"), "a period"),
        (pd.period_range("2020-01", periods=3, freq="W"), "a period"),
        ([b"a", b"b", b"c"], "bytes"),
        (list(Enum("Colour", "RED green BLUE")), "an enum"),
    ],
)
def test_levels_that_lightgbm_would_misread_need_the_transform(levels, phrase):
    codes = np.arange(90) % 3
    X = pd.DataFrame({"c": pd.Categorical.from_codes(codes, levels), "x": np.arange(90) % 2.0})
    assert_needs_transform(regressor(X, codes**2.0), X, "Column 'c'", phrase)
    assert_reproduced(regressor(X, X.x), X)  # which never looks at them


def test_dates_need_the_transform():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=50)})
    booster = regressor(X, np.arange(50.0))
    assert_needs_transform(booster, X, "Column 'day' holds dates")
    assert booster.transform(X[:1]).tolist() == [[pd.Timestamp("2020-01-01").timestamp()]]


@pytest.mark.parametrize("kind", ["regression", "quantile", "binary", "multiclass", "ranking"])
def test_statistics_need_the_transform(kind):
    (X, y), (new, _) = shops(), shops(seed=1)
    params, grades = QUICK | {"categorical_encoding": "ordered"}, np.digitize(y, [0, 2])
    if kind == "ranking":
        model = GPUBoostRanker(**params).fit(X, grades, qid=np.arange(len(X)) // 20)
    elif kind in ("binary", "multiclass"):
        labels = np.array(["no", "yes", "yes" if kind == "binary" else "very"])[grades]
        model = GPUBoostClassifier(**params).fit(X, labels)
    else:
        objective = "quantile" if kind == "quantile" else "squared_error"
        model = GPUBoostRegressor(**params, objective=objective).fit(X, y)
    assert split_statistics_of(model)
    new = new.astype({"town": object, "shop": int})
    new.loc[:20, "town"], new.loc[10:30, "shop"] = "new", 3
    booster = model.booster_
    error = assert_needs_transform(booster, new, "target statistics")

    _, *steps, last = map(str.strip, str(pickle.loads(pickle.dumps(error))).splitlines())
    names = {"model": model, "X": new, "lightgbm": lightgbm}
    exec("\n".join(steps), names)
    assert len(eval(last, names)) == len(new)

    means = {
        "quantile": ["mean target", "share above the quantile"],
        "binary": ["share of class yes"],
        "multiclass": ["share of class no", "share of class very", "share of class yes"],
    }.get(kind, ["mean target"])
    of_town = [name for name in booster.feature_names() if name.endswith(" by town")]
    assert of_town == [f"{amount} by town" for amount in ["rows", *means]]
    assert not hasattr(model, "transform")  # or scikit-learn would take it for a transformer


def test_the_transformed_columns_hold_what_their_names_say():
    X, y = shops()
    X["rows by town"] = np.arange(len(X)) % 2
    y = y + X["rows by town"]
    booster = regressor(X, y, categorical_encoding="ordered", n_estimators=12, num_leaves=30)
    found = pd.DataFrame(booster.transform(X), columns=booster.transformed_names())
    assert found.x.equals(X.x) and (found["rows by town"] == X["rows by town"]).all()
    by_town = y.groupby(X.town, dropna=False, observed=True)
    assert (found["rows by town_2"] == by_town.transform("size")).all()
    np.testing.assert_allclose(found["mean target by town"], by_town.transform("mean"), atol=0.05)
    assert booster.transform(X[:0]).shape == (0, found.shape[1])
    reordered = pl.from_pandas(X.astype({"shop": int}).iloc[:, ::-1])
    assert np.array_equal(booster.transform(reordered), found)
    with pytest.raises(ValueError, match="lacks the column"):
        booster.transform(X.drop(columns="x"))


def test_statistics_of_combinations_and_of_very_many_classes_have_names():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 12, (3000, 2)), columns=["a", "b"]).astype("category")
    cell = X.a.astype(int) * 12 + X.b.astype(int)
    booster = regressor(X, rng.normal(size=144)[cell], categorical_encoding="ordered")
    assert "mean target by a + b" in booster.transformed_names()
    assert_reproduced(booster, X, transformed=True)
    model = GPUBoostClassifier(n_estimators=1, num_leaves=2, categorical_encoding="ordered")
    names = model.fit(X[["a"]], cell // 4).booster_.feature_names()
    assert names[-1] == "share of common class 31 by a"


def test_a_transform_on_the_gpu_stays_there_with_the_same_bits(gpu):
    X, y, new = with_codes_and_gaps("squared_error")
    X[:, 0] = np.sign(X[:, 0])
    new = np.clip(new, -1e9, 1e9)
    new[::3, :2] = 1e-42
    new = new.astype(np.float32)
    for encoding in ("subset", "ordered"):
        booster = regressor(X, y, categorical_features=[3], categorical_encoding=encoding)
        assert "interval of Column_0" in booster.transformed_names()
        found = booster.transform(gpu.asarray(new))
        np.testing.assert_array_equal(found.get(), booster.transform(new))


def test_names_stay_text():
    names = {
        "a b": "a_b_3",
        "a\tb": "a_b_4",
        "a_b": "a_b",
        "a_b_2": "a_b_2",
        "x\nTree=0\r\nobjective=binary": "x_Tree_0__objective_binary",
        '"],{\\:}[': "________",
        "größe€日本": "größe€日本",
        "nul\0\u2028\xa0": "nul___",
        "": "_",
        "average_output": "average_output",
        "\npandas_categorical:[[1]]": "_pandas_categorical___1__",
        "long" * 200: "long" * 200,
    }
    X = np.random.default_rng(0).normal(size=(300, len(names)))
    booster = regressor(pd.DataFrame(X, columns=list(names)), X.sum(axis=1), num_leaves=40)
    assert_reproduced(booster, X)
    assert booster.transformed_names() == list(names)
    for transformed in (False, True):
        theirs = in_lightgbm(booster, transformed=transformed)
        assert theirs.feature_name() == theirs.dump_model()["feature_names"] == [*names.values()]


def test_lightgbm_sees_our_counts_weights_and_gains():
    X, y, _ = with_codes_and_gaps("logistic")
    booster = GPUBoostClassifier(**SUBSETS, categorical_features=[3]).fit(X, y).booster_
    theirs, ours = in_lightgbm(booster), pd.DataFrame(booster.trees_to_table())
    order = ["count", "weight"]
    nodes = theirs.trees_to_dataframe()
    np.testing.assert_allclose(nodes[order].sort_values(order), ours[order].sort_values(order))
    np.testing.assert_allclose(
        theirs.feature_importance("gain"), booster.feature_importances("gain"), rtol=1e-6
    )
    # The bias is the mean over the training rows only if each count is at its own node.
    bias = theirs.predict(X[:1], pred_contrib=True)[0, -1]
    assert bias == pytest.approx(booster.predict(X, raw_score=True).mean(), abs=1e-12)


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "softmax"])
def test_the_shap_package_explains_the_export(loss):
    import shap  # which takes seconds

    X, y, _ = with_codes_and_gaps(loss)
    booster = model_for(loss, **SUBSETS, categorical_features=[3]).fit(X, y).booster_
    explained = shap.TreeExplainer(in_lightgbm(booster))(X)
    found = explained.values.sum(axis=1) + explained.base_values
    assert_close(found, booster.predict(X, raw_score=True))


def test_following_the_table_gives_our_leaves_and_scores():
    X, y = shops()
    X["x"] = X.x.mask(np.arange(len(X)) % 7 == 0)
    model = GPUBoostClassifier(**SUBSETS).fit(X, np.digitize(y, [0, 2]))
    table = model.booster_.trees_to_table()
    assert pa.table(table).num_rows == len(pl.DataFrame(table)) == len(table["node"])
    leaves, sums = np.full((len(X), 12), -1), np.zeros((len(X), 3))
    reached = {(tree, 0): (np.ones(len(X), bool), -1, 0) for tree in range(12)}
    for node in pd.DataFrame(table).itertuples(index=False):
        rows, parent, depth = reached[node.tree, node.node]
        assert (node.count, node.parent, node.depth) == (rows.sum(), parent, depth)
        assert divmod(node.tree, 3) == (node.round, node.output)
        if node.left < 0:
            leaves[rows, node.tree] = node.node
            sums[rows, node.output] += node.value
            continue
        cells = X[node.feature]
        yes = (
            cells <= node.threshold if node.feature == "x" else cells.isin(json.loads(node.levels))
        )
        yes = np.where(cells.isna(), node.missing == "left", yes)
        reached[node.tree, node.left] = rows & yes, node.node, depth + 1
        reached[node.tree, node.right] = rows & ~yes, node.node, depth + 1
    assert np.array_equal(leaves, model.booster_.apply(X))
    assert np.ptp(model.decision_function(X) - sums, axis=0).max() < 1e-12


@pytest.mark.parametrize(
    ("values", "questions"),
    [
        ([1, 2], ["c <= 1.5"]),
        ([1, np.nan], ["c is not missing"]),
        ([1, np.inf], ["c < inf"]),
        (["it's", "z"], ['c in {"it\'s"}', "c in {'z'}"]),
        (["a", None], ["c in {'a'}", "c is missing"]),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), ["c <= 2020-01-01 12:00:00"]),
        (pd.to_datetime(["2020-01-01", "2020-01-02"], utc=True), ["c <= 2020-01-01 12:00:00 UTC"]),
        (pd.to_timedelta([-1, -2], "h"), ["c <= -1:30:00"]),
    ],
)
def test_a_question_is_in_the_columns_own_terms(values, questions):
    X = pd.DataFrame({"c": pd.Series(values).repeat(30)})
    assert regressor(X, np.repeat([0.0, 1], 30)).trees_to_table()["question"][0] in questions
