"""The objectives, constraints and special columns of `train`, against the same fit in Python."""

import io

import numpy as np
import pandas as pd
import pytest

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from tests.cli_support import (  # noqa: F401
    QUICK,
    frame,
    in_own_folder,
    predict,
    saved,
    tiny_batches,
    train,
    write,
)

FEATURES = ["x", "shop", "town"]


def trained(table, flags):
    table.to_csv("t.csv", index=False)
    return train("t.csv", "--holdout=0.2", *flags.split()).succeeded().out


def is_saved(model):
    return saved().booster_.fingerprint() == model.booster_.fingerprint()


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        *(
            (f"--objective {name}", {"objective": name})
            for name in ("absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        ),
        ("--task regression --eval-metric quantile,mae --alpha 0.3", {}),
        (
            "--task regression --monotone-constraints x=-1,shop=1",
            {"monotone_constraints": [-1, 1, 0]},
        ),
        (
            "--task regression --monotone-constraints x=-1 --monotone-constraints shop=1",
            {"monotone_constraints": [-1, 1, 0]},
        ),
        (
            "--task regression --interaction-constraints x,town shop",
            {"interaction_constraints": [[0, 2], [1]]},
        ),
    ],
)
def test_a_regression_is_that_of_python_and_is_measured(flags, parameters):
    table = frame()[[*FEATURES, "y"]].assign(y=lambda own: own.y.round().clip(0) + 1)
    out = trained(table, flags)
    assert is_saved(GPUBoostRegressor(**QUICK, **parameters).fit(table[FEATURES], table.y))
    assert "(a constant: " in out


@pytest.mark.parametrize(
    ("labels", "words", "weights"),
    [
        ([0, 1], "1=5", {1: 5}),
        ([0, 1], "0.0=2 1=0.5", {0: 2, 1: 0.5}),
        ([False, True], "TRUE=5", {True: 5}),
        (["01", "02"], "02=5", {"02": 5}),
        (["a,b", "c=d"], "a,b=3 c=d=2", {"a,b": 3, "c=d": 2}),
        (["no", "yes"], "balanced", "balanced"),
    ],
)
def test_class_weights_find_labels_of_any_type(labels, words, weights):
    table = frame()[[*FEATURES, "y"]].assign(y=lambda own: np.take(labels, own.y > 1))
    trained(table, f"--class-weight {words}")
    assert is_saved(GPUBoostClassifier(**QUICK, class_weight=weights).fit(table[FEATURES], table.y))


def test_a_ranking_takes_its_queries_from_a_column():
    table = frame().assign(y=lambda own: own.y.round().clip(0), id=lambda own: own.id % 20)
    out = trained(table, "--query id --ignore w --eval-metric ndcg@3 --validation-fraction 0.3")
    model = GPUBoostRanker(**QUICK, validation_fraction=0.3)
    assert is_saved(model.fit(table[FEATURES], table.y, qid=table.id))
    assert "30% of the queries" in out and "40 rows" in out and out.count("ndcg@3") == 2


@pytest.mark.parametrize("offsets", [["w"], ["w", "id", "shop"]])
def test_offsets_count_in_training_and_in_prediction(offsets, tiny_batches):  # noqa: F811
    table = frame(40).assign(id=lambda own: own.id / 32, shop=lambda own: own.shop / 64)
    table["y"] = table.y.round().clip(0, 2).astype(int)
    kind, objective = (
        (GPUBoostRegressor, "poisson") if len(offsets) == 1 else (GPUBoostClassifier, "log_loss")
    )
    out = trained(table, f"--objective {objective} --offset {','.join(offsets)}")
    X, start = table.drop(columns=[*offsets, "y"]), table[offsets].to_numpy()
    model = kind(**QUICK, objective=objective).fit(X, table.y, init_score=start)
    assert is_saved(model) and "give predict --offset" in out

    text = predict("t.csv", "--offset", *offsets).succeeded().out
    scores = np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, ndmin=2)[:, -len(offsets) :]
    assert np.array_equal(scores.squeeze(), model.booster_.predict(X, init_score=start))
    predict("t.csv").refused("--offset", "--no-offset")
    assert predict("t.csv", "--no-offset").succeeded().out != text


def test_predict_refuses_a_change_of_unit_in_a_later_batch(tiny_batches):  # noqa: F811
    train(write("x,y\n$1,a\n2,b\n")).succeeded()
    predict(write("x\n" + "5%\n" * 50 + "5\n")).refused("line 52", "another unit", "line 2")


def test_the_report_ends_with_the_top_features():
    out = trained(frame(), "--importance-type split").split("top features")[1]
    shares = pd.Series(saved().feature_importances_, saved().feature_names_in_)
    ranked = shares[shares > 0].sort_values(ascending=False, kind="stable")
    words = [word for name, share in ranked.items() for word in (f"{share:.1%}", name)]
    assert out.split() == ["by", "split", *words]
