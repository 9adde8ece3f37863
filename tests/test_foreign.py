"""Other libraries' names are refused with ours."""

import re
from pathlib import Path

import pytest

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, train
from tests.cases import estimator, table

PAGE = (Path(__file__).parents[1] / "docs/migrating.md").read_text(encoding="utf-8")
NAMES, OBJECTIVES = (
    [
        (ours, theirs)
        for ours, rest in re.findall(r"^\| `(\w+)`(.*)", part, re.MULTILINE)
        for theirs in dict.fromkeys(re.findall(r"`([\w:]+)`", rest.removeprefix(", in `fit`")))
    ]
    for part in PAGE.partition("## Where")[0].split("| `objective` | LightGBM")
)


def test_every_name_in_the_manual_is_answered_with_ours():
    assert len(NAMES) > 60
    for ours, theirs in NAMES:
        with pytest.raises(
            TypeError, match=f"no parameter '{theirs}'. gpuboost calls it {ours}\\."
        ):
            GPUBoostRegressor(**{theirs: 1})


def test_every_objective_in_the_manual_is_answered_with_ours():
    assert len(OBJECTIVES) > 20
    for ours, theirs in OBJECTIVES:
        with pytest.raises(ValueError, match=f"gpuboost calls it '{ours}'"):
            estimator(objective=theirs).fit(*table())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: GPUBoostClassifier().set_params(eta=1), "calls it learning_rate"),
        (lambda X, y: GPUBoostRanker().fit(X, y, group=[1]), "calls it qid. It takes each row"),
        (lambda X, y: estimator().fit(X, y, eval_metric="mae"), "parameter of the estimators"),
        (lambda X, y: estimator(eval_set=[]), "argument of fit"),
        (lambda X, y: estimator(max_dpeth=2), "Did you mean max_depth"),
        (lambda X, y: estimator(subsample_freq=1), "works by itself"),
        (lambda X, y: estimator(client=None), "current Dask client"),
        (lambda X, y: estimator(tree_learner="data"), "estimators in gpuboost.dask"),
        (lambda X, y: estimator(one_hot_max_size=4), "Leave it out. categorical_encoding"),
        (lambda X, y: estimator(boosting_type="Ordered").fit(X, y), "calls it 'ordered'"),
        (lambda X, y: estimator(grow_policy="SymmetricTree").fit(X, y), "calls it 'symmetric'"),
        (lambda X, y: estimator(device="gpu").fit(X, y), "calls it 'cuda'"),
        (lambda X, y: estimator(eval_metric="l1").fit(X, y, eval_set=[(X, y)]), "'absolute_error'"),
        (lambda X, y: estimator().predict(X, pred_contrib=True), "^predict has no .*shap_values"),
        (lambda X, y: GPUBoostClassifier().predict_proba(X, pred_leaf=True), "Call apply"),
        (lambda X, y: Dataset(X, label=y), "Dataset has no parameter 'label'. gpuboost calls it y"),
        (lambda X, y: train({"lambda": 1}, Dataset(X, y)), "calls it reg_lambda"),
        (lambda X, y: train({}, Dataset(X, y), num_boost_round=1), "calls it n_estimators"),
    ],
)
def test_each_entry_point_gives_advice(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*table())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("to_lightgbm", r"Call booster_.to_lightgbm\(\)"),
        ("save_model", r"Use save\(path\)"),
        ("feature_names_in_", "only after a fit on a data frame"),
        ("nonsense", "has no attribute 'nonsense'$"),
    ],
)
def test_a_missing_attribute_says_where_to_look(name, message):
    with pytest.raises(AttributeError, match=message):
        getattr(estimator().fit(*table()), name)
