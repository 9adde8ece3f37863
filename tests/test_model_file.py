"""What is saved or pickled comes back as it was."""

import copy
import datetime
import enum
import json
import pickle
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from gpuboost import Booster, GPUBoostClassifier, GPUBoostRegressor, load
from gpuboost.formats.values import UnsavedFunction, decode, encode
from tests.cases import (
    LOSSES,
    assert_same_bits,
    estimator,
    fingerprint,
    largest_gap,
    level_columns,
    pseudo_huber,
    random_case,
    table,
)
from tests.models import frame, parts
from tests.support import MIN_GPU_WALKS, split_statistics_of, statistics_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuboost"


def reloaded(model, path):
    model.save(path)
    return load(path)


def objects(*values):
    return np.fromiter(values, object)


def classifier_of(labels):
    X, y = table("softmax", rows=90, classes=len(labels))
    return estimator("softmax", min_child_samples=5).fit(X, labels[y]), X


class Colour(enum.IntFlag):
    RED = 1
    BLUE = 2


Pair = namedtuple("Pair", "first second")


@dataclass(kw_only=True, eq=False, repr=False)
class OwnRegressor(GPUBoostRegressor):
    extra: object = len


@pytest.mark.parametrize("loss", LOSSES)
def test_estimators_and_boosters_come_back(loss, path):
    X, y = table(loss)
    model = estimator(loss).fit(X, y)
    loaded = reloaded(model, str(path))
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_params() == model.get_params()
    assert (loaded.device_, fingerprint(loaded)) == ("cpu", fingerprint(model))
    assert_same_bits(loaded.predict(X), model.predict(X))
    booster = reloaded(model.booster_, path)
    assert type(booster) is Booster
    assert_same_bits(booster.predict(X), model.booster_.predict(X))


@pytest.mark.parametrize("seed", range(20))
def test_whatever_is_trained_passes_the_checks(seed, path):
    case = random_case(seed)
    model = case.fit("cpu")
    loaded = reloaded(model, path)
    assert type(loaded) is type(model)
    assert repr(loaded.evals_result_) == repr(model.evals_result_)
    assert_same_bits(loaded.predict(case.X), model.predict(case.X))
    assert fingerprint(loaded) == fingerprint(model)
    assert loaded.booster_.schema == model.booster_.schema
    assert loaded.booster_.encoding == model.booster_.encoding
    assert loaded.chosen_params_ == model.chosen_params_


def table_of_levels(loss="squared_error"):
    """And rows with a missing level, an unseen one, and a combination that no row had."""
    _, y = table(loss, rows=1500)
    X = level_columns(y, np.random.default_rng(0), 200).astype(float)
    X[::50, 0] = np.nan
    return X, y, np.r_[X[:60], X[:20] + np.tile(np.eye(4), (5, 1)) / 2, X[:40, [0, 2, 1, 3]]]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("encoding", ["auto", "ordered"])
def test_statistics_come_back(loss, encoding, path):
    X, y, rows = table_of_levels(loss)
    model = estimator(loss, categorical_features=range(4), categorical_encoding=encoding).fit(X, y)
    assert split_statistics_of(model) >= {(0,), (1, 2)}
    for twin in (reloaded(model, path), pickle.loads(pickle.dumps(model))):
        assert statistics_of(twin) == statistics_of(model)
        assert twin.categorical_encodings_ == model.categorical_encodings_
        assert_same_bits(twin.booster_.predict(rows), model.booster_.predict(rows))
        assert_same_bits(twin.feature_importances_, model.feature_importances_)


def test_a_searched_model_comes_back_with_auto_and_with_what_it_chose(path):
    model = GPUBoostRegressor(learning_rate=0.5, num_leaves=3, device="cpu").fit(*table(rows=60))
    loaded = reloaded(model, path)
    assert (loaded.n_estimators, loaded.subsample) == ("auto", "auto")
    assert loaded.chosen_params_ == model.chosen_params_
    assert loaded.evals_result_ == model.evals_result_
    assert fingerprint(loaded) == fingerprint(model) == fingerprint(loaded.fit(*table(rows=60)))


def test_a_model_without_splits(path):
    X, _ = table()
    assert (reloaded(estimator().fit(X, np.full(len(X), 7.0)), path).predict(X) == 7).all()


def test_equal_models_give_equal_bytes(path):
    saved = set()
    # 0 and 8 collide in a set's table, so they keep the order in which they came.
    for chosen in (set(order) for order in ([0, 8], [8, 0])):
        X, y = table(features=9)
        estimator(categorical_features=chosen).fit(X.round(), y).save(path)
        saved.add(path.read_bytes())
        load(path).save(path)
        saved.add(path.read_bytes())
    assert len(saved) == 1


def test_any_name_and_level_survives(path):
    text = ["", "\0", "a\0", '"\\', '\\"' + "[" * 99, "\ud83d", "\ud83d" + "\ude00", "😀", "7"]
    levels = objects(*text, 7, 0, 2**53 + 1, -(10**5000), 0.1, np.inf, -np.inf)
    codes = np.arange(20 * len(levels)) % len(levels)
    X = pd.DataFrame(np.tile(levels[codes, None], len(text)), dtype=object)
    X.columns = pd.Index(text, dtype=object)
    model = estimator(categorical_features=text, num_leaves=16, min_child_samples=1)
    loaded = reloaded(model.fit(X, codes), path)
    assert loaded.feature_names_in_.tolist() == loaded.categorical_features == text
    assert set(loaded.booster_.schema.levels[0].values) == set(levels)
    assert_same_bits(loaded.predict(X), model.predict(X))


LABELS = [
    np.array([False, True]),
    np.array([-128, 127], np.int8),
    np.array([0, 2**64 - 1], np.uint64),
    *(np.array([-1, 2, 2048], dtype) for dtype in (np.float16, np.float32, np.float64)),
    np.array([1, 2**63 - 1], np.longdouble),
    np.array(["", "a\0b", "\ud800😀"], "U9"),
    np.array([b"\xff\0a", b"b"], "S5"),
    np.array(["no", "yes\0"], np.dtypes.StringDType()),
    np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    np.array([1, 10**18 + 1], "M8[ns]"),
    np.array([1, 2], "m8[15m]"),
    objects("no", "yes\0"),
    objects(b"a", b"a\0"),
    objects(False, 2, 3.0, 10**30, np.int8(5)),
    objects(np.str_("a"), np.str_("bc")),
    objects((1, "a"), (2, "b")),
    objects(Decimal("1.10"), Fraction(7, 3)),
    objects(datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
    objects(*(datetime.datetime(2020, 1, day, 0, 0, 0, 1, datetime.UTC) for day in (1, 2))),
    objects(datetime.time(1), datetime.time(2, 3)),
    objects(datetime.timedelta(-1, 2, 3), datetime.timedelta(10**8, 0, 1)),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda own: f"{own.dtype}-{type(own[0]).__name__}")
def test_classes_keep_their_values_and_types(labels, path):
    model, X = classifier_of(labels)
    loaded = reloaded(model, path)
    assert loaded.classes_.dtype == labels.dtype
    assert list(map(repr, loaded.classes_)) == list(map(repr, model.classes_))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "labels", [objects(*Colour), objects(*pd.interval_range(0, 2)), objects(Pair(0, 1), Pair(1, 0))]
)
def test_classes_that_need_code_are_refused_but_pickle(labels, path):
    model, _ = classifier_of(labels)
    with pytest.raises(ValueError, match=rf"classes_: .*{type(labels[0]).__name__}.*pickle"):
        model.save(path)
    assert not path.exists()
    assert list(map(repr, pickle.loads(pickle.dumps(model)).classes_)) == list(map(repr, labels))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learning_rate", np.float32(0.1)),
        ("learning_rate", Fraction(1, 3)),
        ("reg_lambda", 1),
        ("reg_lambda", 1.0),
        ("num_leaves", np.uint8(9)),
        ("enable_bundle", np.False_),
        ("device", np.str_("cpu")),
        ("random_state", 2**64 - 1),
        ("categorical_features", ("code", 1)),
        ("categorical_features", frozenset(["code"])),
        ("categorical_features", np.array([2], np.int16)),
        ("categorical_features", np.array(["code"])),
        ("categorical_features", np.array([], object)),
        ("monotone_constraints", {"size": 1, np.int8(3): np.int64(-1)}),
        ("monotone_constraints", np.array([1, 0, 0, -1, 0, 0], np.int8)),
        ("interaction_constraints", [np.array([0, 1]), ("code", 3), np.array(["day"]), {4}]),
        ("interaction_constraints", objects(np.array([0, 1]), ["code"])),
        ("interaction_constraints", frozenset([("size", "day")])),
    ],
)
def test_parameters_keep_their_types(name, value, path):
    model = estimator(**{name: value}).fit(frame(60), np.arange(60))
    assert repr(getattr(reloaded(model, path), name)) == repr(value)


@pytest.mark.parametrize("chosen", [pd.Index(["code"]), pd.Series([2]), range(2, 3)])
def test_other_collections_come_back_as_lists(chosen, path):
    model = estimator(categorical_features=chosen).fit(frame(60), np.arange(60))
    assert reloaded(model, path).categorical_features == list(chosen)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("monotone_constraints", pd.Series({"day": -1, "size": 1}), {"day": -1, "size": 1}),
        ("monotone_constraints", pd.Series([-1, 1], index=[3, 0]), {3: -1, 0: 1}),
        ("interaction_constraints", np.array([[0, 1], [1, 3]]), [[0, 1], [1, 3]]),
        ("interaction_constraints", [pd.Index(["size", "day"])], [["size", "day"]]),
        ("interaction_constraints", objects(pd.Index(["size"]), range(2)), [["size"], [0, 1]]),
    ],
)
def test_constraints_in_other_collections_mean_the_same(name, given, expected, path):
    X, y = frame(200), np.random.default_rng(0).normal(size=200)
    model = estimator(**{name: given}).fit(X, y)
    loaded = reloaded(model, path)
    found = getattr(loaded, name)
    assert (found if isinstance(found, dict) else list(map(list, found))) == expected
    assert fingerprint(loaded.fit(X, y)) == fingerprint(model) != fingerprint(estimator().fit(X, y))


@pytest.mark.parametrize("labels", [np.array([3, 9], np.uint8), np.array(["no", "yes"])])
def test_class_weights_keep_their_numpy_keys(labels, path):
    X, y = table("logistic")
    weights = dict(zip(labels, np.array([1, 5], np.float32), strict=True))
    model = estimator("logistic", class_weight=weights).fit(X, labels[y])
    loaded = reloaded(model, path)
    assert repr(loaded.class_weight) == repr(weights)
    assert fingerprint(loaded.fit(X, labels[y])) == fingerprint(model)


@pytest.mark.parametrize("collection", [list, tuple, set, lambda own: objects(*own)])
def test_functions_leave_their_names_and_train_again_once_given_back(collection, path):
    X, y = table()
    functions = {"objective": pseudo_huber, "eval_metric": collection([partial(largest_gap)])}
    model = estimator(**functions, validation_fraction=0.2).fit(X, y)
    loaded = reloaded(model, path)
    assert loaded.objective == UnsavedFunction("pseudo_huber")
    assert list(loaded.eval_metric) == [UnsavedFunction("largest_gap")]
    assert_same_bits(loaded.predict(X), model.predict(X))
    payload = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == payload
    for name, function in (("objective", "pseudo_huber"), ("eval_metric", "largest_gap")):
        with pytest.raises(ValueError, match=f"{function} was not saved"):
            loaded.fit(X, y)
        loaded.set_params(**{name: functions[name]})
    assert fingerprint(loaded.fit(X, y)) == fingerprint(model)


def test_curves_keep_their_order_their_gaps_and_the_rounds_after_the_best(path):
    X, y = table()
    metrics = [lambda y, predictions: ("z", np.inf, False), "rmse", "mae"]
    model = estimator(eval_metric=metrics, early_stopping_rounds=2)
    model.fit(X, y, eval_set=[(X, y)] * 11, init_model=estimator().fit(X, y))
    curve = model.evals_result_["valid_10"]["rmse"]
    assert np.isnan(curve[0]) and len(curve) > model.best_iteration_
    for twin in (reloaded(model, path).booster_, pickle.loads(pickle.dumps(model.booster_))):
        assert repr(twin.evals_result) == repr(model.evals_result_)


def test_a_dictionary_keeps_the_types_of_its_keys():
    weights = {1: 0.5, "1": 2, (True, None): np.float32(3)}
    assert repr(decode(json.loads(json.dumps(encode(weights))))) == repr(weights)


def test_a_random_state_goes_on_where_it_was(path):
    model = estimator(random_state=np.random.RandomState(3)).fit(*table())
    model.random_state.normal()  # which leaves a second draw in store
    assert_same_bits(
        reloaded(model, path).random_state.normal(size=3), model.random_state.normal(size=3)
    )


def test_what_would_not_load_is_not_saved(path):
    with pytest.raises(NotFittedError):
        estimator().save(path)
    model = estimator("logistic").fit(*table("logistic"))
    for change, cause in [
        ({"num_leaves": 0}, "num_leaves must be"),
        ({"categorical_features": [Colour.RED]}, "categorical_features: .* without code"),
        ({"random_state": np.random.RandomState(np.random.PCG64())}, "random_state: .*MT19937"),
        ({"booster_": replace(model.booster_, classes=np.arange(3))}, "array of 2 classes"),
    ]:
        changed = copy.copy(model)
        vars(changed).update(change)
        with pytest.raises(ValueError, match=f"Cannot save the model: .*{cause}"):
            changed.save(path)
    assert not path.exists()


def test_a_subclass_is_its_base_in_a_file_and_itself_in_a_pickle(path):
    model = OwnRegressor(n_estimators=2, device="cpu").fit(*table())
    loaded, unpickled = reloaded(model, path), pickle.loads(pickle.dumps(model))
    assert (type(loaded), loaded.n_estimators) == (GPUBoostRegressor, 2)
    assert (type(unpickled), unpickled.extra) == (OwnRegressor, len)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])
def test_a_pickle_keeps_attributes_and_later_parameters(duplicate):
    model = estimator("softmax")
    assert vars(duplicate(model)) == vars(model)
    X, y = table("softmax")
    model.fit(X, y).set_params(num_leaves="not yet checked").note = {"by": "me"}
    twin = duplicate(model)
    assert (twin.num_leaves, twin.note) == ("not yet checked", {"by": "me"})
    assert_same_bits(twin.predict_proba(X), model.predict_proba(X))


def test_a_pickle_holds_the_checked_bytes_of_the_file(path):
    model = estimator().fit(frame(60), np.arange(60))
    model.booster_.save(path)
    payload, pickled = path.read_bytes(), pickle.dumps(model)
    assert payload in pickled
    assert b"gpuboost.tree" not in pickled and b"gpuboost.data" not in pickled
    with pytest.raises(ValueError, match="checksum"):
        pickle.loads(pickled.replace(b'"town"', b'"down"'))


PREDICT_WITHOUT_CUPY = """
import sys
sys.modules["cupy"] = None
import gpuboost, numpy
model = gpuboost.load(sys.argv[1])
assert (model.device, model.device_) == ("cuda", "cuda:0")
numpy.save(sys.argv[2], model.predict_proba(numpy.load(sys.argv[2])))
"""


def test_a_model_from_a_gpu_predicts_on_one_and_without_cupy(emulator, path):
    import cupy

    X, y = table("logistic")
    X[:, 0] = (3 * X[:, 0]).round()
    model = GPUBoostClassifier(n_estimators=2, num_leaves=4, categorical_features=[0])
    loaded = reloaded(model.set_params(device="cuda").fit(X, y), path)
    expected = model.booster_.predict(X, device="cpu")
    assert_same_bits(loaded.predict_proba(cupy.asarray(X)).get(), expected)

    repeats, batch = MIN_GPU_WALKS // len(X), path.with_suffix(".npy")
    np.save(batch, X.repeat(repeats, axis=0))
    subprocess.run(
        [sys.executable, "-W", "error", "-c", PREDICT_WITHOUT_CUPY, path, batch], check=True
    )
    assert_same_bits(np.load(batch), expected.repeat(repeats, axis=0))


@pytest.mark.parametrize("params", [{}, {"boosting_type": "rf", "subsample": 0.8}])
def test_the_arrays_mean_what_the_docs_say(params, path):
    X, y = table(rows=200)
    X[:, 0], X[::7, ::2] = (2 * X[:, 0]).round(), np.nan
    model = estimator(categorical_features=[0], min_child_samples=5, **params).fit(X, y)
    model.save(path)
    header, own = parts.split(path.read_bytes())
    levels, ends = header["schema"]["typed"][0]["levels"], own["subset_size"].cumsum()

    def leaf_value(root, row):
        node = root
        while own["feature"][node] != -1:
            value = row[own["feature"][node]]
            subset = own["subset_levels"][ends[node] - own["subset_size"][node] : ends[node]]
            if np.isnan(value):
                goes_left = own["missing_left"][node]
            elif own["has_subset"][node]:
                goes_left = levels.index(value) in subset
            else:
                goes_left = value <= own["threshold"][node]
            node = root + own["left"][node] + (not goes_left)
        return own["value"][node]

    roots = own["tree_sizes"].cumsum() - own["tree_sizes"]
    leaves = [np.array([leaf_value(root, row) for row in X]) for root in roots]
    (initial,) = own["initial_scores"]
    scores = initial + sum(leaves) / len(roots) if header["averaged"] else sum(leaves, initial)
    assert_same_bits(scores, model.predict(X))


def test_the_statistics_mean_what_the_docs_say(path):
    X, y, rows = table_of_levels()
    model = estimator(categorical_features=range(4), categorical_encoding="ordered").fit(X, y)
    model.save(path)
    header, own = parts.split(path.read_bytes())
    levels = [typed["levels"] for typed in header["schema"]["typed"]]

    def features_of(row):
        features, keys, values = list(row), own["statistic_keys"], own["statistic_values"]
        for statistic in header["encoding"]["statistics"]:
            key, count = 0, statistic["keys"]
            for column in statistic["columns"]:
                value, known = row[column], levels[column]
                digit = 1 if np.isnan(value) else known.index(value) + 2 if value in known else 0
                key = key * (len(known) + 2) + digit
            place = [*keys[:count], key].index(key)
            for _ in range(statistic["features"]):
                features.append(values[place])
                values = values[count + 1 :]
            keys = keys[count:]
        return features

    def score_of(features):
        (score,) = own["initial_scores"]
        for root in own["tree_sizes"].cumsum() - own["tree_sizes"]:
            node = root
            while own["feature"][node] != -1:
                node = (
                    root
                    + own["left"][node]
                    + (features[own["feature"][node]] > own["threshold"][node])
                )
            score += own["value"][node]
        return score

    assert header["encoding"]["without_subsets"] == [0, 1, 2, 3]
    assert_same_bits(np.array([score_of(features_of(row)) for row in rows]), model.predict(rows))


LINKS = {
    "log": ("squared_error", "poisson", np.exp),
    "logit": ("logistic", "log_loss", lambda scores: 1 / (1 + np.exp(-scores))),
    "half_logit": ("logistic", "exponential", lambda scores: 1 / (1 + np.exp(-2 * scores))),
}


@pytest.mark.parametrize("link", LINKS)
def test_the_links_mean_what_the_docs_say(link, path):
    loss, objective, formula = LINKS[link]
    X, y = table("logistic")
    booster = reloaded(estimator(loss, objective=objective).fit(X, y).booster_, path)
    assert parts.split(path.read_bytes())[0]["link"] == link
    answers = booster.predict(X).reshape(len(X), -1)[:, -1]
    np.testing.assert_allclose(answers, formula(booster.predict(X, raw_score=True)), rtol=1e-12)
