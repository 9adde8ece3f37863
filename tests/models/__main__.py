"""Keeps files of the current format version: python -m tests.models"""

import json
import pickle

import numpy as np

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.formats.container import VERSION
from tests.cases import largest_gap
from tests.models import FOLDER, answers, frame


def trained_models():
    X = frame(600)
    ranks = X.drop(columns=["town", "code"]).rank(pct=True).fillna(1.5)
    y = (
        ranks.sum(axis=1)
        + 0.6 * X["town"].isin(["Oslo", "東京", ""])
        + 0.6 * (X["code"] % 3000 == 0)
    )
    labels = np.array(["low", "middle", "high"])[np.digitize(y, y.quantile([0.3, 0.7]))]
    params = {"n_estimators": 2, "num_leaves": 12, "learning_rate": 0.5, "device": "cpu"}
    regressor = GPUBoostRegressor(
        **params, categorical_features=("code",), random_state=np.random.RandomState(0)
    )
    classifier = GPUBoostClassifier(**params, categorical_features=["code"], max_bin=np.int16(63))
    binary = GPUBoostClassifier(**params, objective="exponential").fit(X, y > y.median())
    grades = np.floor(y - y.min())
    ranker = GPUBoostRanker(
        **params,
        monotone_constraints={"size": 1},
        interaction_constraints=[["size", "town"], np.array([2, 3])],
        validation_fraction=0.3,
        eval_metric=["ndcg@3", largest_gap],
    )
    forest = GPUBoostRegressor(
        **params | {"learning_rate": 0.1}, objective="poisson", boosting_type="rf", subsample=0.7
    )
    # The first fit measures nothing, so the curve begins with NaN.
    forest.fit(X, grades, eval_set=(X, grades), init_model=forest.fit(X, grades).booster_)
    # Only the two columns together tell the target, and only their statistic can find that.
    paired = y + 3 * (np.arange(len(X)) % 63 * 37 % 11 < 4)
    coded = params | {"categorical_features": ["code"], "categorical_encoding": "ordered"}
    thirds = np.digitize(paired, paired.quantile([0.3, 0.7]))
    return {
        "statistics": GPUBoostClassifier(**coded).fit(X, thirds),
        "symmetric": GPUBoostRegressor(**params, grow_policy="symmetric").fit(X, y),
        "ordered": GPUBoostRegressor(**coded, boosting_type="ordered").fit(X, paired),
        "regressor": regressor.fit(X, y),
        "classifier": classifier.fit(X, labels),
        "booster": binary.booster_,
        "ranker": ranker.fit(X, grades, qid=np.arange(len(X)) % 20),
        "forest": forest,
    }


if __name__ == "__main__":
    folder, models = FOLDER / f"v{VERSION}", trained_models()
    folder.mkdir()
    for name, model in models.items():
        model.save(folder / f"{name}.gpuboost")
    (folder / "classifier.pickle").write_bytes(pickle.dumps(models["classifier"]))
    expected = {name: answers(model) for name, model in models.items()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
