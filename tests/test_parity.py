"""CUDA and NumPy give the same model and the same predictions, bit for bit."""

from dataclasses import fields
from typing import get_args, get_type_hints

import numpy as np
import pytest

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from tests.cases import (
    DTYPES,
    LAYOUTS,
    LOSSES,
    Case,
    assert_parity,
    assert_same_bits,
    estimator,
    fingerprint,
    random_case,
    table,
)
from tests.support import (
    MIN_GPU_WALKS,
    PLAIN_VALUES,
    emulated,
    paths_taken,
    recorded_limb_counts,
    split_statistics_of,
    trees_of,
    tuned,
)

# Single seeds bring what is rare: the coverage tests below say what would be lacking.
SEEDS = (*range(80), 300, 391, 562, 858, 1182, 1573)
CHECKED_SEEDS = (*range(100, 124), 148, 166, 191, 193, 233, 300, 391, 408)
CHECKED_SEEDS += (562, 1043, 1182, 1746)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_case(gpu, seed):
    assert_parity(random_case(seed))


@pytest.mark.parametrize("seed", CHECKED_SEEDS)
def test_random_case_has_no_race_and_no_stray_access(seed):
    with emulated(profile=("t4", "h100")[seed % 2], check=True, seed=seed):
        assert_parity(random_case(seed))


@pytest.mark.parametrize("seeds", [SEEDS, CHECKED_SEEDS], ids=["plain", "checked"])
def test_the_random_cases_cover_every_option(seeds):
    cases = [random_case(seed) for seed in seeds]
    with recorded_limb_counts() as limb_counts:
        models = [case.fit("cpu") for case in cases]
    assert limb_counts == {1, 2, 3}
    assert np.mean([len(trees_of(model)[-1]) > 1 for model in models]) > 0.75
    assert {case.loss for case in cases} == {*LOSSES, "lambdarank"}
    assert {case.layout for case in cases} == set(LAYOUTS)
    for has_option in (
        lambda case: case.weights is None,
        lambda case: case.weights is None or case.weights.all(),
        lambda case: np.isnan(case.X).any(),
        lambda case: "top_rate" in case.params,
        lambda case: case.on_device,
    ):
        assert {bool(has_option(case)) for case in cases} == {False, True}


def name_of(choice):
    return "custom" if callable(choice) else choice


def choices_of(case):
    """Its objective, its metrics, the parameters that it changes, and some of their mixes."""
    model = estimator(case.loss, **case.params)
    changed = {
        name
        for name, value in case.params.items()
        if isinstance(value, np.ndarray)
        or value not in (getattr(type(model), name), PLAIN_VALUES.get(name, "auto"))
    }
    choices = changed | case.row_info.keys() | ({"eval_set"} if case.evaluates else set())
    choices |= {f"objective {name_of(model.objective)}"}
    choices |= {f"metric {name_of(metric)}" for metric in model.eval_metric or ()}
    if model.objective in ("absolute_error", "huber", "quantile"):
        choices |= {f"refit with {name}" for name in changed}
    return choices


def every_choice():
    kinds = (GPUBoostRegressor, GPUBoostClassifier, GPUBoostRanker)
    parameters = {own.name for kind in kinds for own in fields(kind)}
    objectives = {
        name
        for kind in kinds
        for literal in get_args(get_type_hints(kind)["objective"])
        for name in get_args(literal)
        if isinstance(name, str)
    }
    metrics = "rmse mae huber quantile poisson gamma tweedie log_loss exponential error auc"
    metrics += " average_precision ndcg ndcg@3 custom"
    refits = ("subsample", "data_sample_strategy", "monotone_constraints", "boosting_type")
    return {
        *parameters - {"device", "n_jobs", "verbose", "importance_type"},
        *("init_score", "qid", "eval_set"),
        *(f"objective {name}" for name in (*objectives, "custom")),
        *(f"metric {name}" for name in metrics.split()),
        *(f"refit with {name}" for name in refits),
    }


@pytest.mark.parametrize("seeds", [SEEDS, CHECKED_SEEDS], ids=["plain", "checked"])
def test_the_random_cases_take_every_parameter_objective_and_metric(seeds):
    """A case whose trees never split would reach little of what it sets."""
    lacking = every_choice()
    for case in map(random_case, seeds):
        if lacking & choices_of(case) and len(trees_of(case.fit("cpu"))[-1]) > 3:
            lacking -= choices_of(case)
    assert not lacking


def encodings_in(case):
    """What the model does with categories, and what the statistics that it splits on are beside."""
    if "categorical_features" not in case.params:
        return set()
    model = case.fit("cpu")
    kinds, split = model.categorical_encodings_, split_statistics_of(model)
    combined = {column for own in kinds if isinstance(own, tuple) for column in own}
    found = {"dropped" for own, kind in kinds.items() if kind == "none" and own not in combined}
    found |= {
        f"{model.categorical_encoding}: {kinds[own[0]] if len(own) == 1 else 'combination'}"
        for own in split
    }
    beside = {case.loss, model.grow_policy, model.boosting_type, *choices_of(case)}
    beside |= {"weights"} if case.weights is not None else set()
    return found | (beside if split else set())


ENCODINGS = {
    *("dropped", "auto: ordered", "auto: both", "auto: combination"),
    *("ordered: ordered", "ordered: combination"),
    *(*LOSSES, "lambdarank", "symmetric", "ordered", "weights", "eval_set", "validation_fraction"),
}


@pytest.mark.parametrize("seeds", [SEEDS, CHECKED_SEEDS], ids=["plain", "checked"])
def test_the_random_cases_have_statistics_combinations_and_dropped_columns(seeds):
    # What a search's trees split on would depend on the values that 'auto' stands for.
    cases = [own for own in map(random_case, seeds) if own.params["n_estimators"] != "auto"]
    assert not ENCODINGS.difference(*map(encodings_in, cases))


SEARCHES = {"grow_policy symmetric", "boosting_type ordered", "categorical_encoding ordered"}


def searches_in(case):
    if case.params["n_estimators"] != "auto":
        return set()
    names = "grow_policy", "boosting_type", "categorical_encoding"
    return {f"{name} {case.params.get(name)}" for name in names}


def test_a_few_random_cases_search_for_their_rounds():
    found = [own for own in map(searches_in, map(random_case, SEEDS)) if own]
    assert len(found) < 10
    assert set().union(*found) >= SEARCHES
    assert any(map(searches_in, map(random_case, CHECKED_SEEDS)))


@pytest.mark.parametrize("seeds", [SEEDS, CHECKED_SEEDS], ids=["plain", "checked"])
def test_the_random_cases_split_on_every_kind_of_storage(emulator, seeds):
    lacking = {"subsets", "many levels", "bundles", "spills", "entries"}
    for case in map(random_case, seeds):
        with tuned(**case.tuning):
            lacking -= paths_taken(case.dataset("cuda"), case.fit("cpu"))
        if not lacking:
            break
    assert not lacking


@pytest.mark.parametrize("seed", SEEDS[:30])
def test_tuning_does_not_change_numpys_model(seed):
    case = random_case(seed)
    expected = fingerprint(case.fit("cpu"))
    with tuned(**case.tuning):
        assert fingerprint(case.fit("cpu")) == expected


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("outlier", "limb_count"), [(1, 1), (1e5, 2), (1e10, 3)])
def test_each_limb_count(gpu, outlier, limb_count, weighted):
    X, y = table(rows=3000)
    y = np.where(y > np.median(y), 1.0, -1.0)
    y[:2] = outlier, -outlier
    weights = np.tile([1.0, 1.0, 1.5], 1000) if weighted else None
    with recorded_limb_counts() as limb_counts:
        assert_parity(Case(X, y, weights, params={"n_estimators": 1}))
    assert max(limb_counts) == limb_count


def extremes_of(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([least, least // 2 + 1, most // 4 * 3, most], dtype)
    limits = np.finfo(dtype)
    tiny = limits.smallest_subnormal
    positive = np.array([tiny, 2 * tiny, limits.smallest_normal, 1, limits.max, np.inf], dtype)
    return np.concatenate([-positive, positive, np.array([0, np.nan], dtype)])


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_extremes_of_each_dtype_are_told_apart(gpu, dtype, on_device):
    X = extremes_of(dtype)[:, None]
    y = np.arange(len(X), dtype=float)
    params = {"n_estimators": 1, "learning_rate": 1, "num_leaves": 16, "min_child_samples": 1}
    model = assert_parity(Case(X, y, params=params, on_device=on_device))
    np.testing.assert_allclose(model.predict(X), y, atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_large_host_batch_is_predicted_on_the_gpu_in_chunks(emulator, loss):
    model = estimator(loss, n_estimators=32).fit(*table(loss))
    X, _ = table(rows=MIN_GPU_WALKS // 32 + 1, seed=1)
    X[::7, 0] = np.nan
    with tuned(chunk_bytes=4096):
        found = model.booster_.predict(X, device="cuda")
    assert emulator.counters.launches["predict_scores"] > 1
    assert_same_bits(found, model.booster_.predict(X, device="cpu"))


def test_the_fingerprint_tells_models_apart():
    X, y = table()
    models = [
        estimator().fit(X, y),
        estimator().fit(X, y + 1),
        estimator().fit(X * 2, y),
        estimator(learning_rate=np.nextafter(0.1, 1)).fit(X, y),
    ]
    assert len(set(map(fingerprint, models))) == len(models)
