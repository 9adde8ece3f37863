"""What the plots draw, and scikit-learn's tools for inspection."""

import io
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn.exceptions import NotFittedError
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance

import gpuboost
from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.plotting import (
    plot_importance,
    plot_learning_curves,
    plot_observed_rate,
    plot_shap_summary,
    plot_tree,
)

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
SMALL = {"n_estimators": 6, "num_leaves": 6, "learning_rate": 0.3, "device": "cpu"}
SUBSETS = {**SMALL, "categorical_encoding": "subset"}


def table(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=rows),
            "size": rng.normal(size=rows),
            "town": rng.choice(["Ayr", "Bath", "Cork", "Deal"], rows),
        }
    )
    y = 2 * X["size"] + X["town"].map({"Ayr": -1.5, "Bath": 0, "Cork": 0.2, "Deal": 1.5})
    X.loc[::10, "size"] = np.nan
    return X, y.to_numpy() + rng.normal(size=rows)


X, Y = table()
X_VAL, Y_VAL = table(200, seed=1)
TWO = np.where(Y > 0, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(Y, [-1, 1])]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def regressor():
    return GPUBoostRegressor(**SUBSETS).fit(X, Y)


@pytest.fixture(scope="module")
def binary():
    return GPUBoostClassifier(**SUBSETS).fit(X, TWO, eval_set=[(X, TWO)])


@pytest.fixture(scope="module")
def multiclass():
    return GPUBoostClassifier(**SUBSETS).fit(X, THREE)


def lines(ax):
    return {own.get_label(): own.get_xydata() for own in ax.lines}


def legend(ax):
    return [own.get_text() for own in ax.get_legend().get_texts()]


def row_names(ax):
    return [own.get_text() for own in ax.get_yticklabels()]


def boxes(ax):
    return {int(own.get_gid().split()[1]): own for own in ax.texts if own.get_gid()}


def swarms(ax):
    return [own for own in ax.collections if isinstance(own, PathCollection)]


def dots_of(ax, name):
    dots = np.concatenate([own.get_offsets() for own in swarms(ax)])
    return np.sort(dots[np.round(dots[:, 1]) == row_names(ax).index(name), 0])


def heights(ax):
    return np.array([own.get_height() for own in ax.patches])


def rendered(ax):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    return canvas.get_renderer()


def assert_apart_and_inside(ax, texts):
    renderer, page = rendered(ax), ax.figure.bbox
    extents = [own.get_window_extent(renderer) for own in texts]
    assert all(page.contains(*own.min) and page.contains(*own.max) for own in extents)
    lows, highs = np.array(extents).transpose(1, 0, 2)
    reaches = (lows[:, None] < highs).all(axis=2)
    assert np.array_equal(reaches & reaches.T, np.eye(len(texts)))


# All plots

PLOTS = {
    "curves": lambda model, X, y, **options: plot_learning_curves(model, **options),
    "importance": lambda model, X, y, **options: plot_importance(model, **options),
    "tree": lambda model, X, y, **options: plot_tree(model, **options),
    "shap": lambda model, X, y, **options: plot_shap_summary(model, X, **options),
    "rate": plot_observed_rate,
}


def test_matplotlib_is_optional_and_its_absence_names_the_extra():
    script = (
        "import sys, gpuboost; print('matplotlib' in sys.modules);"
        "sys.modules['matplotlib'] = None; import gpuboost.plotting"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "False\n"
    assert "gpuboost[plot]" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_a_plot_draws_on_the_given_axes_and_changes_nothing_else(plot, binary):
    settings, figure = matplotlib.rcParams.copy(), Figure()
    own, other = figure.subplots(2)
    assert plot(binary.booster_, X, TWO, ax=own) is own
    rendered(own)
    assert own.has_data()
    assert not other.has_data()
    assert figure.axes == [own, other]
    assert figure.gca() is other
    assert pyplot.get_fignums() == []
    assert matplotlib.rcParams == settings


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_what_is_no_fitted_model_or_no_axes_is_refused(plot, binary):
    with pytest.raises(NotFittedError):
        plot(GPUBoostClassifier(), X, TWO)
    with pytest.raises(TypeError, match="estimator or Booster, got a str"):
        plot("model.gpuboost", X, TWO)
    with pytest.raises(TypeError, match="one matplotlib Axes, got a ndarray"):
        plot(binary, X, TWO, ax=Figure().subplots(2))
    assert pyplot.get_fignums() == []


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("curves", {"metric": "auc"}, "measured, 'log_loss', got 'auc'"),
        ("importance", {"kind": "weight"}, "kind must be 'gain'"),
        ("importance", {"max_features": 0}, "max_features must be"),
        ("importance", {"name_length": 2}, "name_length must be"),
        ("tree", {"tree": 6}, "at least 0 and at most 5, got 6"),
        ("tree", {"max_leaves": 1}, "max_leaves must be"),
        ("shap", {"label": 1}, "classes 'no', 'yes', got 1"),
        ("shap", {"max_rows": 0}, "max_rows must be"),
        ("rate", {"buckets": 0}, "buckets must be"),
        ("rate", {"sample_weight": -np.ones(400)}, "sample_weight is negative"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_figure(plot, options, message, binary):
    with pytest.raises(ValueError, match=message):
        PLOTS[plot](binary, X, TWO, **options)
    assert pyplot.get_fignums() == []


@pytest.mark.parametrize(
    ("plot", "expected"),
    [
        ("curves", [r"_$\metric$"]),
        ("importance", [r"_$\size$", r"a\nb \$"]),
        ("tree", [r"_$\size$", r"class _$\yes$", "'_$Deal_$'|'_$Ayr_$'"]),
        ("shap", [r"_$\size$", r"class _$\yes$", "_$Deal_$"]),
        ("rate", [r"class _$\yes$"]),
    ],
)
def test_users_text_stays_text(plot, expected):
    odd = X.assign(town="_$" + X["town"] + "_$")
    odd.columns, y = ["a\nb \\$", r"_$\size$", "town"], np.where(Y > 0, r"_$\yes$", "$no")
    model = GPUBoostClassifier(**SUBSETS, eval_metric=lambda y, p: (r"_$\metric$", p.min(), False))
    ax = PLOTS[plot](model.fit(odd, y, eval_set=[(odd, y)]), odd, y)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(drawing := io.StringIO(), format="svg")
    shown = "\n".join(re.findall(r"<text.*?>(.*?)</text>", drawing.getvalue()))
    for choices in expected:
        assert any(own in shown for own in choices.split("|"))


# Learning curves


@pytest.mark.parametrize("metric", ["log_loss", "error", "auc", "average_precision"])
def test_the_best_round_is_the_one_that_early_stopping_chose(metric):
    options = {"n_estimators": 60, "early_stopping_rounds": 4, "eval_metric": metric, "tol": 0.0}
    model = GPUBoostClassifier(**SMALL | options)
    model.fit(X, Y > 0, eval_set=[(X, Y > 0), (X_VAL, Y_VAL > 0)])
    drawn, best = lines(plot_learning_curves(model)), model.best_iteration_
    for name in ("valid_0", "valid_1"):
        curve = model.evals_result_[name][metric]
        assert drawn[name].tolist() == [[*own] for own in enumerate(curve, 1)]
    assert drawn["best round"].tolist() == [[best, curve[best - 1]]]
    assert drawn["rounds kept"][0, 0] == best


def test_without_early_stopping_the_best_round_follows_the_metrics_direction():
    def own_score(y, predictions):
        return -np.abs(y - predictions).mean()

    metrics = ["rmse", own_score, lambda y, p: ("gain", own_score(y, p), True)]
    model = GPUBoostRegressor(**SMALL, eval_metric=metrics).fit(X, Y, eval_set=[(X, Y)])
    for options in ({}, {"metric": "own_score"}, {"metric": "gain", "higher_is_better": True}):
        drawn = lines(plot_learning_curves(model, **options))
        assert drawn["best round"][0, 0] == 6
        assert "rounds kept" not in drawn
    grades, qid = np.digitize(Y, [-1, 1]), np.arange(400) // 20
    ranker = GPUBoostRanker(**SMALL).fit(X, grades, qid=qid, eval_set=[(X, grades)], eval_qid=[qid])
    best = max(ranker.evals_result_["valid_0"]["ndcg@10"])
    assert lines(plot_learning_curves(ranker))["best round"][0, 1] == best


def test_a_continued_fit_has_its_curve_from_where_it_was_measured(regressor):
    model = GPUBoostRegressor(**SUBSETS).fit(X, Y, eval_set=[(X, Y)], init_model=regressor)
    drawn = lines(plot_learning_curves(model))
    assert np.isnan(drawn["valid_0"][0, 1])
    assert drawn["best round"][0, 0] == 12


def test_cross_validation_shows_the_mean_and_each_fold():
    options = {"n_estimators": 60, "early_stopping_rounds": 3}
    result = gpuboost.cv(SMALL | options, gpuboost.Dataset(X, Y), folds=3)
    ax = plot_learning_curves(result)
    mean, *folds = (own.get_ydata() for own in ax.lines[:4])
    assert np.array_equal(mean, result.curves["squared_error"])
    assert np.array_equal(folds, result.fold_curves["squared_error"])
    assert lines(ax)["best round"][0, 0] == result.best_iteration
    assert legend(ax)[:2] == ["mean of 3 folds", "each fold"]


def test_a_fit_without_curves_is_told_how_to_get_them(regressor):
    with pytest.raises(ValueError, match=r"eval_set=.*validation_fraction=0.1.*gpuboost.cv"):
        plot_learning_curves(regressor)
    options = {"n_estimators": "auto", "validation_fraction": 0.1, "grow_policy": "leafwise"}
    model = GPUBoostRegressor(**SMALL | options).fit(X, Y)
    assert lines(plot_learning_curves(model))["best round"][0, 0] == model.best_iteration_


# Importance


def test_importance_is_the_estimators_own_in_descending_order():
    model = GPUBoostRegressor(**SMALL, importance_type="split").fit(X, Y)
    gains = model.booster_.feature_importances("gain")
    for ax, shares in (
        (plot_importance(model), model.feature_importances_),
        (plot_importance(model, "gain"), gains / gains.sum()),
        (plot_importance(model.booster_), gains / gains.sum()),
    ):
        expected = pd.Series(shares, X.columns).sort_values(ascending=False, kind="stable")
        assert row_names(ax) == expected.index.tolist()
        assert [own.get_width() for own in ax.patches] == pytest.approx(expected.tolist())
        assert ax.yaxis_inverted()


def test_200_long_names_stay_distinct_and_readable():
    names = [f"{'sensor on the wall ' * 3}{own} {'mean of the day ' * 3}" for own in range(200)]
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 200)), columns=names)
    model = GPUBoostRegressor(**SMALL).fit(wide, wide.iloc[:, 7])
    ax = plot_importance(model)
    assert len(ax.patches) == 20
    assert "Not shown: 180 of 200 columns" in ax.get_xlabel()
    assert row_names(plot_importance(model, max_features=1, name_length=200)) == [names[7]]
    ax = plot_importance(model, max_features=None)
    assert len(set(row_names(ax))) == 200
    assert row_names(ax)[0].endswith("[7]")
    assert_apart_and_inside(ax, ax.get_yticklabels())


def test_a_model_without_splits_has_a_tree_but_no_importance():
    model = GPUBoostRegressor(**SMALL).fit(X, np.ones(400))
    assert [own.get_text() for own in boxes(plot_tree(model)).values()] == ["+0"]
    for plot in ("importance", "shap"):
        with pytest.raises(ValueError, match="No column affects"):
            PLOTS[plot](model, X, None)


# Trees


def leaf_by_reading(ax, row):
    """Follows the drawn words and lines, as a reader would."""
    by_place = {tuple(own.xy): (node, own.get_text()) for node, own in boxes(ax).items()}
    (branches,) = (own.get_segments() for own in ax.collections)
    place = min(by_place)
    while ends := [own for own in branches if own[0, 1] == place[1]]:
        text = by_place[place][1].replace("\n", " ")
        name, relation, operand, also = re.fullmatch(
            r"(\w+) (<=|in|is) (.*?)( or missing)?", text
        ).groups()
        if pd.isna(row[name]):
            is_yes = bool(also) or operand == "missing"
        elif relation == "is":
            is_yes = operand == "not missing"
        else:
            is_yes = row[name] <= float(operand) if relation == "<=" else repr(row[name]) in operand
        words = [own for own in ax.texts if own.get_text() == ("yes" if is_yes else "no")]
        (place,) = (
            tuple(end[2])
            for end in ends
            if any(np.abs(end[1] - own.xy).max() <= 5 for own in words)
        )
    return by_place[place]


@pytest.mark.parametrize("policy", ["leafwise", "symmetric"])
def test_reading_a_tree_leads_to_the_leaf_that_the_model_finds(policy):
    options = {"grow_policy": policy, "num_leaves": 16, "min_child_samples": 5}
    model = GPUBoostClassifier(**SUBSETS | options).fit(X, THREE)
    rows = X[:40].assign(town=X["town"][:40].mask(np.arange(40) % 7 == 0))
    ax, leaves = plot_tree(model, 5, digits=17), model.apply(rows)[:, 5]
    read = [leaf_by_reading(ax, row) for _, row in rows.iterrows()]
    assert [node for node, _ in read] == leaves.tolist()
    first, second = (model.booster_.first_rounds(n).predict(rows, raw_score=True) for n in (1, 2))
    assert [float(text) for _, text in read] == pytest.approx((second - first)[:, 2], rel=1e-3)
    assert ax.get_title("left").endswith("for class top")
    assert any(own.get_text().startswith("town in {'") for own in boxes(ax).values())


def test_statistics_are_named_in_words_and_long_lists_of_levels_are_cut():
    model = GPUBoostClassifier(**SMALL, categorical_encoding="ordered").fit(X[["town"]], TWO)
    asked = [own.get_text() for own in boxes(plot_tree(model)).values() if " " in own.get_text()]
    assert {re.sub(r"[\d.]+$", "", own) for own in asked} == {
        "rows by town <= ",
        "share of class yes by town <= ",
    }
    codes = pd.DataFrame({"code": [f"{own % 8}{'x' * 99}" for own in range(1600)]})
    model = GPUBoostRegressor(**SUBSETS).fit(codes, np.arange(1600) % 2)
    root = boxes(plot_tree(model, max_levels=1))[0].get_text()
    assert re.match(r"code in \{'\dx{14}…x{14}' and 3 more\}", root)


def test_a_large_tree_neither_overlaps_nor_is_clipped_and_can_be_folded():
    options = {"n_estimators": 1, "num_leaves": 63, "min_child_samples": 2}
    model = GPUBoostRegressor(**SMALL | options).fit(X.add_suffix(" of the household" * 5), Y)
    ax = plot_tree(model)
    assert len(boxes(ax)) == 125
    assert_apart_and_inside(ax, ax.texts)
    assert min(own.get_fontsize() for own in boxes(ax).values()) > 8

    ax = plot_tree(model, max_leaves=8, ax=Figure(figsize=(4, 3), dpi=200).subplots())
    texts = [own.get_text() for own in boxes(ax).values()]
    folded = [int(own.split()[1]) for own in texts if own.endswith(" leaves")]
    assert len(texts) == 15
    assert sum(folded) + 8 - len(folded) == 63
    assert_apart_and_inside(ax, ax.texts)


# SHAP


def test_the_dots_are_the_shap_values_with_the_strongest_column_first(regressor):
    ax, values = plot_shap_summary(regressor, X), regressor.shap_values(X)
    assert row_names(ax) == ["size", "town", "noise"]
    for place, name in enumerate(X):
        assert np.array_equal(dots_of(ax, name), np.sort(values[:, place]))
    known, missing = swarms(ax)[:2]
    assert np.array_equal(missing.get_offsets()[:, 0], values[::10, 1])
    assert np.array_equal(np.argsort(known.get_array()), np.argsort(X["size"].dropna()))
    assert [own.get_text() for own in ax.texts] == ["Ayr", "Deal"]
    assert legend(ax) == ["a level of a category", "missing or unseen"]


def test_a_label_picks_the_class_that_is_explained(binary, multiclass):
    for model, label, values in (
        (binary, None, binary.shap_values(X)),
        (binary, "no", -binary.shap_values(X)),
        (multiclass, "low", multiclass.shap_values(X)[:, 0]),
        (multiclass, "top", multiclass.shap_values(X)[:, 2]),
    ):
        ax = plot_shap_summary(model, X, label=label)
        assert np.array_equal(dots_of(ax, "size"), np.sort(values[:, 1]))
        assert ax.get_xlabel().endswith(f"class {label or 'yes'}")


def test_several_classes_give_a_map_of_mean_effects(multiclass):
    ax = plot_shap_summary(multiclass, X, max_features=2)
    means = np.abs(multiclass.shap_values(X)).mean(axis=0)
    assert row_names(ax) == ["size", "town"]
    assert [own.get_text() for own in ax.get_xticklabels()] == ["low", "mid", "top"]
    assert np.allclose(ax.collections[0].get_array(), means[:, [1, 2]].T)


@pytest.mark.parametrize(
    "form", [np.asarray, scipy.sparse.coo_array, pl.DataFrame, np.ndarray.tolist]
)
def test_a_sample_keeps_each_rows_colour_with_its_effect(form):
    x = np.random.default_rng(0).normal(size=(300, 2))
    model = GPUBoostRegressor(**SMALL).fit(x, x[:, 1] > 0)
    ax = plot_shap_summary(model, form(x), max_rows=50, max_features=1)
    (swarm,) = swarms(ax)
    effects = swarm.get_offsets()[np.argsort(swarm.get_array()), 0]
    assert len(effects) == 50
    assert (np.diff(effects > 0).sum(), effects[-1] > 0) == (1, True)


def test_a_sample_of_a_frame_keeps_its_levels_with_their_rows(regressor):
    ax, values = plot_shap_summary(regressor, X, max_rows=60), regressor.shap_values(X)
    rows = [np.isin(values[:, place], dots_of(ax, name)) for place, name in enumerate(X)]
    assert np.isin(dots_of(ax, "town"), values[np.all(rows, axis=0), 2]).sum() == 60
    assert [own.get_text() for own in ax.texts] == ["Ayr", "Deal"]


def test_statistics_unseen_levels_and_reordered_columns_are_summarised():
    model = GPUBoostRegressor(**SMALL, categorical_encoding="ordered").fit(X, Y)
    rows = X.replace({"town": {"Bath": "York"}})
    ax = plot_shap_summary(model, rows[["town", "size", "noise"]])
    assert np.array_equal(dots_of(ax, "town"), np.sort(model.shap_values(rows)[:, 2]))
    assert len(swarms(ax)[3].get_offsets()) == (X["town"] == "Bath").sum()


# Observed rates


def test_buckets_have_their_rates_and_wilsons_intervals():
    model = GPUBoostClassifier(**SMALL).fit(X, TWO, init_score=np.zeros(400))
    offsets = np.random.default_rng(0).normal(size=400)  # which leave no ties
    scores = model.predict_proba(X, init_score=offsets)[:, 1]
    ax, order = plot_observed_rate(model, X, TWO, init_score=offsets, buckets=8), scores.argsort()
    hits = (TWO == "yes")[order].reshape(8, 50)
    assert heights(ax) == pytest.approx(hits.mean(axis=1))
    assert lines(ax)["predicted"][:, 1] == pytest.approx(scores[order].reshape(8, 50).mean(axis=1))
    (intervals,) = (own for own in ax.collections if isinstance(own, LineCollection))
    expected = [binomtest(own, 50).proportion_ci(method="wilson") for own in hits.sum(axis=1)]
    assert np.allclose(np.array(intervals.get_segments())[:, :, 1], expected, atol=1e-6)


def test_weights_count_as_repeated_rows(binary):
    weights = np.random.default_rng(0).integers(0, 4, 400)
    rows = np.arange(400).repeat(weights)
    weighted = plot_observed_rate(binary, X, TWO, sample_weight=weights)
    repeated = plot_observed_rate(binary, X.iloc[rows], TWO[rows])
    assert heights(weighted) == pytest.approx(heights(repeated))
    for name in ("predicted", "all rows"):
        assert np.allclose(lines(weighted)[name], lines(repeated)[name])
    assert heights(weighted) != pytest.approx(heights(plot_observed_rate(binary, X, TWO)))


def test_equal_scores_share_a_bucket():
    model = GPUBoostClassifier(**SMALL | {"n_estimators": 1, "num_leaves": 2}).fit(X, TWO)
    rates = pd.Series(TWO == "yes").groupby(model.predict_proba(X)[:, 1]).mean()
    assert heights(plot_observed_rate(model, X, TWO)) == pytest.approx(rates.tolist())


def test_of_several_classes_the_rate_is_of_one_or_of_the_most_probable(multiclass):
    answers = multiclass.predict_proba(X)
    for label, rate, predicted in (
        ("low", np.mean(THREE == "low"), answers[:, 0]),
        (None, multiclass.score(X, THREE), answers.max(axis=1)),
    ):
        ax = plot_observed_rate(multiclass, X, THREE, label=label, buckets=1)
        assert heights(ax) == pytest.approx([rate])
        assert lines(ax)["predicted"][0, 1] == pytest.approx(predicted.mean())


def test_rates_need_a_classifier_and_its_labels(regressor, binary):
    for model, rows, y, message in (
        (regressor, X, Y, "needs a classifier"),
        (binary, X, THREE, "label 'low', which is not among the classes"),
        (binary, X, TWO[:5], "one value for each of the 400 rows"),
        (binary, X[:0], TWO[:0], "X has no rows"),
    ):
        with pytest.raises(ValueError, match=message):
            plot_observed_rate(model, rows, y)


def test_rows_on_a_gpu_give_the_same_plots(gpu):
    x, y, weights = X[["noise", "size"]].to_numpy()[:100], Y[:100] > 0, np.arange(100.0) % 3
    model = GPUBoostClassifier(**SMALL).fit(x, y).booster_
    there = gpu.asarray(x)
    rates = plot_observed_rate(model, there, gpu.asarray(y), sample_weight=gpu.asarray(weights))
    expected = plot_observed_rate(model, x, y, sample_weight=weights)
    assert np.array_equal(heights(rates), heights(expected))
    one, other = (swarms(plot_shap_summary(model, own, max_rows=30))[0] for own in (there, x))
    assert np.allclose(one.get_offsets()[:, 0], other.get_offsets()[:, 0])
    assert np.array_equal(one.get_array(), other.get_array())


# scikit-learn's inspection


@pytest.mark.parametrize("dtype", ["str", "category", "object"])
@pytest.mark.parametrize("encoding", ["subset", "ordered"])
def test_partial_dependence_is_the_mean_prediction(dtype, encoding):
    frame = X.astype({"town": dtype})
    model = GPUBoostRegressor(**SMALL, categorical_encoding=encoding).fit(frame, Y)
    for name in ("town", "noise"):
        options = {"categorical_features": ["town"], "grid_resolution": 4}
        found = partial_dependence(model, frame, [name], **options)
        means = [model.predict(X.assign(**{name: own})).mean() for own in found.grid_values[0]]
        assert found.average[0] == pytest.approx(means)


def test_partial_dependence_is_displayed_for_classes(binary, multiclass):
    rows, options = X.dropna(), {"categorical_features": ["town"], "grid_resolution": 4}
    for model, target, column in ((binary, None, 1), (multiclass, "top", 2)):
        display = PartialDependenceDisplay.from_estimator(
            model, rows, ["size", "town", ("size", "noise")], target=target, **options
        )
        towns = sorted(set(X["town"]))
        means = [model.predict_proba(rows.assign(town=own))[:, column].mean() for own in towns]
        assert heights(display.axes_[0, 1]) == pytest.approx(means)
        rising = display.lines_[0, 0].get_ydata()
        assert rising[-1] > rising[0] + 0.2


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_permutation_importance_finds_the_columns_that_matter(dtype, regressor, multiclass):
    for model, y in ((regressor, Y), (multiclass, THREE)):
        found = permutation_importance(model, X.astype({"town": dtype}), y, random_state=0)
        noise, size, town = found.importances_mean
        assert size > town > noise + 0.05
