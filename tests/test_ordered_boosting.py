"""Ordered boosting judges splits by the scores of models that lack the row."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax

from bench import ordered as benchmark
from bench.internals import judging_scores
from gpuboost import Dataset, LearningRate, cv, load
from tests.cases import (
    GOSS,
    OPTIONS,
    Case,
    assert_parity,
    assert_same_bits,
    estimator,
    fingerprint,
    option_case,
    pseudo_huber,
    raw_scores,
    table,
)
from tests.references import BruteForce, lambdarank, rows_by_node
from tests.support import (
    emulated,
    initial_scores_of,
    is_leaf,
    ordering_rules,
    places_in_order,
    recorded_samples,
    trees_of,
    with_limit,
)

ORDERED = {"boosting_type": "ordered"}
RULES = ordering_rules()


def derivatives(case, rows, scores):
    """Of these rows, as (2, outputs, rows)."""
    y, objective = case.y[rows], case.params.get("objective")
    if case.loss == "lambdarank":
        pairs, queries = np.zeros((2, 1, len(y))), case.row_info["qid"][rows]
        for own in (queries == query for query in set(queries)):
            pairs[:, 0, own] = lambdarank(scores[0, own], y[own])
        return pairs
    if case.loss == "logistic":
        return np.array([expit(scores) - y, expit(scores) * expit(-scores)])
    if case.loss == "softmax":
        chances = softmax(scores, axis=0)
        return np.array([chances - np.eye(3)[:, y], 1.5 * chances * (1 - chances)])
    if objective == "poisson":
        return np.array([np.exp(scores) - y, np.exp(scores)])
    if callable(objective):
        return np.array(objective(y, scores))
    return np.array([scores - y, np.ones_like(scores)])


class ReferenceModel:
    """Fitted on some rows in plain floats, for given trees. It keeps the scores of every row."""

    def __init__(self, case, is_own, scores):
        self.case, self.is_own, self.scores = case, is_own, scores.copy()

    def add_round(self, trees, factors):
        """Returns each tree's nodes, as (value, weight, count)."""
        case, pairs = self.case, np.zeros((2, *self.scores.shape))
        pairs[..., self.is_own] = derivatives(case, self.is_own, self.scores[:, self.is_own])
        found = []
        for output, tree in enumerate(trees):
            nodes, inherited = [], {}
            for index, reached in enumerate(rows_by_node(tree, case.X)):
                rows = reached[self.is_own[reached] & (factors[reached] > 0)]
                gradient, weight = pairs[:, output, rows] @ factors[rows]
                if index and len(rows) < RULES.least_rows:
                    value = inherited[index]
                else:
                    value = case.params["learning_rate"] * self._step(gradient, weight)
                nodes.append((value, weight, len(rows)))
                if is_leaf(tree[index]):
                    self.scores[output, reached] += value
                else:
                    inherited |= dict.fromkeys(tree["left"][index] + np.arange(2), value)
            found.append(np.array(nodes))
        return found

    def _step(self, gradient, weight):
        params = self.case.params
        pull = -np.sign(gradient) * max(abs(gradient) - params.get("reg_alpha", 0), 0)
        bound = params.get("max_delta_step", np.inf)
        return np.clip(pull / (weight + params.get("reg_lambda", 0)), -bound, bound)


def prefix_models(case, order, scores):
    """Pairs of a model and the rows that it judges."""
    places = places_in_order(case.row_info.get("qid", np.arange(len(case.y))), order)
    pairs, share = [], 0.5
    while len(places) * share >= RULES.smallest_prefix:
        pairs.append((places < share, (share <= places) & (places < 2 * share)))
        share /= 2
    pairs.append(pairs[-1][::-1])
    return [(ReferenceModel(case, fitted, scores), judged) for fitted, judged in pairs]


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("squared_error", {}),
        ("squared_error", {"reg_lambda": 3.0, "reg_alpha": 0.5, "max_delta_step": 0.8}),
        ("squared_error", {"subsample": 0.6}),
        ("squared_error", GOSS | {"top_rate": 0.3, "other_rate": 0.3}),
        ("squared_error", {"objective": pseudo_huber}),
        ("squared_error", {"objective": "poisson", "max_delta_step": 2.0}),
        ("logistic", {"max_delta_step": 2.0}),
        ("softmax", {"max_delta_step": 2.0}),
        ("lambdarank", {}),
    ],
)
def test_against_a_reference_in_plain_floats(loss, params):
    X, y = table(loss, rows=400, features=3)
    X, y = X.round(1), np.abs(y) if params.get("objective") == "poisson" else y
    weights = np.tile([0.5, 1, 1, 3], 100)
    offsets = np.random.default_rng(1).normal(0, 0.2, (400, 3 if loss == "softmax" else 1))
    row_info = {"init_score": offsets}
    if loss == "lambdarank":
        row_info["qid"] = np.arange(400) // 4
    params = ORDERED | {"n_estimators": 6, "learning_rate": 0.3, "min_child_weight": 0} | params
    case = Case(X, y, weights, loss, params | {"num_leaves": 5}, row_info=row_info)
    with judging_scores() as judging, recorded_samples() as samples:
        model = case.fit("cpu")

    start, trees = (initial_scores_of(model) + offsets).T, iter(trees_of(model))
    full = ReferenceModel(case, np.ones(400, bool), start)
    orders = [prefix_models(case, order, start) for order in range(RULES.order_count)]
    for number, sample in enumerate(samples):
        scores = sum(own.scores * judged for own, judged in orders[number % len(orders)])
        np.testing.assert_allclose(judging[number], scores, atol=1e-8)
        grown, factors = [next(trees) for _ in start], sample * weights
        pairs = (derivatives(case, slice(None), scores) * factors)[..., sample > 0]
        for output, (tree, nodes) in enumerate(
            zip(grown, full.add_round(grown, factors), strict=True)
        ):
            found = np.transpose([tree[name] for name in ("value", "weight", "count")])
            np.testing.assert_allclose(found, nodes, atol=1e-8)
            limits = {k: v for k, v in params.items() if k.startswith(("reg_", "max_"))}
            root = BruteForce(X[sample > 0], *pairs[:, output], 1, 20, **limits).grow()[0]
            assert tree["gain"][0] == pytest.approx(root.best.gain, rel=1e-3)
        for own, _ in (pair for order in orders for pair in order):
            own.add_round(grown, factors)


@pytest.mark.parametrize("params", [{}, {"subsample": 0.6}])
def test_refitted_leaves_are_the_medians_of_the_full_models_residuals(params):
    X, y = table()
    with recorded_samples() as samples:
        model = estimator(objective="absolute_error", n_estimators=6, **ORDERED, **params).fit(X, y)
    scores = np.full(len(y), initial_scores_of(model))
    for tree, sample in zip(trees_of(model), samples, strict=True):
        for node, rows in zip(tree, rows_by_node(tree, X), strict=True):
            if is_leaf(node):
                median = np.median((y - scores)[rows[sample[rows] > 0]])
                assert node["value"] == pytest.approx(0.1 * median)
                scores[rows] += node["value"]


@pytest.mark.parametrize(
    "option", ["max_delta_step", "absolute_error", "poisson", "custom", "exponential", "lambdarank"]
)
def test_a_target_never_reaches_its_own_judging_score_through_leaf_values(option):
    """One yes-or-no column fixes the trees, and an earlier model fixes the first scores."""
    case = option_case(option, rows=300, n_estimators=9)
    case.X = case.X[:, :1] > 0
    start = case.fit("cpu")

    def judged(y, boosting_type):
        model = estimator(case.loss, **case.params, boosting_type=boosting_type)
        with judging_scores() as scores:
            model.fit(case.X, y, init_model=start, **case.row_info)
        assert all(len(tree) == 3 for tree in trees_of(model))
        return np.array(scores)

    units = case.row_info.get("qid", np.arange(300))
    places, leaks = places_in_order(units, 0), []
    for row in places.argsort()[[0, 40, 100, -1]]:  # in the last prefix, and in longer ones
        own = units == units[row]
        changed = np.where(own, case.y.max() + case.y.min() - case.y, case.y)
        changed[row] = case.y.max() if case.y[row] < case.y.mean() else case.y.min()
        before, after = judged(case.y, "ordered"), judged(changed, "ordered")
        assert_same_bits(after[..., own], before[..., own])
        assert (after != before).any()
        leaks.append((judged(changed, "gbdt") != judged(case.y, "gbdt"))[..., own].any())
    assert any(leaks)


def test_less_prediction_shift_than_plain_boosting_at_no_more_error():
    sizes = {"n_estimators": 30, "num_leaves": 8, "max_bin": 31}
    plain, ordered = (
        np.array([benchmark.measure(200, 2.0, seed, **sizes, **own) for seed in range(20)]).T
        for own in ({}, ORDERED)
    )
    plain, ordered = benchmark.Outcome(*plain), benchmark.Outcome(*ordered)
    assert (ordered.judging_shift < plain.judging_shift).all()
    assert ordered.judging_shift.mean() < 0.8 * plain.judging_shift.mean()
    assert np.count_nonzero(ordered.model_shift < plain.model_shift) >= 17
    assert ordered.best_error.mean() < 1.02 * plain.best_error.mean()


def test_the_benchmark_prints_a_row_for_each_table(capsys):
    benchmark.main(["--rows", "100", "--noise", "1", "2", "--seeds", "2", "--rounds", "3"])
    assert [line.count("|") for line in capsys.readouterr().out.splitlines()] == [9] * 6


@pytest.mark.parametrize("option", [name for name in OPTIONS if name != "rf"])
def test_every_option_gives_the_same_bits_with_no_race(option):
    case = option_case(option, rows=450, n_estimators=2, num_leaves=4, max_bin=15, **ORDERED)
    with emulated(check=True):
        model = assert_parity(case)
    plain = replace(case, params=case.params | {"boosting_type": "gbdt"}).fit("cpu")
    assert fingerprint(model) != fingerprint(plain)


@pytest.mark.parametrize("loss", ["squared_error", "softmax"])
def test_more_nodes_than_a_block_gathers_in_shared_memory(loss):
    params = {"n_estimators": 2, "num_leaves": 90, "min_child_samples": 1, "max_bin": 15}
    case = Case(*table(loss, 450, 3), loss=loss, params=params | ORDERED, tuning={"tree_count": 2})
    with emulated(check=True):
        assert len(trees_of(assert_parity(case))[0]) > 100


def test_an_outlier_costs_other_leaves_no_digits(device):
    X, y = np.repeat([[0.0], [1.0]], 100, axis=0), np.repeat([1e-20, 1e20], 100)
    y[100::2] *= -1
    y[100] *= 2
    start = estimator(n_estimators=1).fit(X, np.zeros(200))
    model = estimator(device=device, n_estimators=1, learning_rate=1, **ORDERED)
    predictions = model.fit(X, y, init_model=start).predict(X[[0, -1]])
    np.testing.assert_allclose(predictions, [1e-20, -1e18], rtol=1e-12)


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 63, 64, 65])
@pytest.mark.parametrize("objective", ["squared_error", "quantile"])
def test_tiny_tables(emulator, objective, rows):
    X = np.arange(rows, dtype=float)[:, None]
    for seed in range(3):
        params = {"objective": objective, "min_child_samples": 1, "random_state": seed}
        model = assert_parity(Case(X, X[:, 0], params=params | ORDERED | {"num_leaves": 2}))
        assert len(set(model.predict(X))) >= min(rows, 2)


@pytest.mark.parametrize("seed", range(4))
def test_two_queries_judge_each_other(seed):
    X, y = table("lambdarank", rows=200)
    model = estimator("lambdarank", n_estimators=5, random_state=seed, **ORDERED)
    with judging_scores() as scores:
        model.fit(X, y, qid=np.arange(200) % 2)
    assert np.all(scores[1:])


def test_what_cannot_work_is_refused_by_name():
    X, y = table("lambdarank", rows=200)
    with pytest.raises(ValueError, match=r"boosting_type='ordered'.*only one"):
        estimator("lambdarank", **ORDERED).fit(X, y, qid=np.zeros(200))
    with with_limit("MAX_ROWS", 500), pytest.raises(ValueError, match=r"'ordered'.*limit is 500"):
        estimator(**ORDERED).fit(X, y)


@pytest.mark.parametrize("bound", ["auto", 0])
@pytest.mark.parametrize("objective", ["log_loss", "poisson", "gamma"])
def test_small_prefixes_do_not_diverge(objective, bound):
    X, y = table(rows=500)
    y = np.exp(y) if objective == "gamma" else (y > 2) * (1 if objective == "log_loss" else 30)
    model = estimator(
        "logistic" if objective == "log_loss" else "squared_error",
        **ORDERED | {"objective": objective, "n_estimators": 60, "max_delta_step": bound},
    )
    with judging_scores() as scores:
        model.fit(X, y)
    assert np.abs(scores).max() < 15 and np.abs(raw_scores(model, X)).max() < 15


def test_an_objective_without_hessians_takes_gradient_steps():
    X, y = table()
    flat = estimator(objective=lambda y, scores: (scores - y, 0 * y), **ORDERED).fit(X, y)
    unit = estimator(objective=lambda y, scores: (scores - y, 0 * y + 1), **ORDERED).fit(X, y)
    assert_same_bits(flat.predict(X), unit.predict(X))


def test_a_users_function_always_gets_the_whole_table_in_order():
    X, y = table()

    def objective(targets, scores):
        assert_same_bits(targets, y)
        return scores - y, np.ones(len(y))

    estimator(objective=objective, **ORDERED).fit(X, y)


def test_divergence_is_reported(device):
    model = estimator(device=device, n_estimators=9, learning_rate=1e60, **ORDERED)
    with pytest.raises(ValueError, match="diverged in round 3"):
        model.fit(*table())


@pytest.mark.parametrize("params", [{}, {"objective": "huber"}, GOSS, {"reg_lambda": 30.0}])
def test_monotone_constraints_hold_exactly(params):
    X, y = table(rows=400, features=3)
    sizes = {"n_estimators": 25, "num_leaves": 16, "min_child_samples": 3}
    model = estimator(monotone_constraints=[1, 0, -1], **sizes | ORDERED | params).fit(X, y)
    for feature, direction in ((0, 1), (2, -1)):
        grid = X[:40].repeat(100, axis=0)
        grid[:, feature] = np.tile(np.linspace(-3, 3, 100), 40)
        rises = direction * np.diff(model.predict(grid).reshape(40, 100))
        assert rises.min() >= 0 and rises.max() > 0


def test_the_first_tree_is_plain_boostings():
    X, y = table()
    plain, ordered = (trees_of(estimator(**own).fit(X, y))[0] for own in ({}, ORDERED))
    for name in plain.dtype.names:
        np.testing.assert_allclose(ordered[name], plain[name], atol=1e-5)


@pytest.mark.parametrize(("first", "then"), [({}, ORDERED), (ORDERED, {}), (ORDERED, ORDERED)])
def test_every_model_continues_from_the_earlier_models_scores(first, then):
    X, y = table()
    start = estimator(**first).fit(X, y)
    with judging_scores() as scores:
        model = estimator(**then).fit(X, y, init_model=start)
    assert_same_bits(scores[0][0], start.predict(X))
    assert len(trees_of(model)) == 6 and model.score(X, y) > start.score(X, y)


def test_a_schedule_sets_the_steps_of_the_prefix_models_too(device):
    X, y = table()
    model = estimator(device=device, **ORDERED).fit(X, y, callbacks=[LearningRate(lambda _: 0.5)])
    assert fingerprint(model) == fingerprint(estimator(learning_rate=0.5, **ORDERED).fit(X, y))


def test_each_fold_is_an_ordered_fit_of_its_rows(device):
    X, y = table()
    X, (kept, held) = X.round().clip(-1, 1), np.split(np.arange(600), [400])
    data, model = Dataset(X, y, device=device), estimator(device=device, **ORDERED)
    booster = cv(model, data, [(kept, held), (held, kept)]).boosters[0]
    assert_same_bits(booster.predict(X), model.fit(X[kept], y[kept]).predict(X))


def test_the_saved_model_is_an_ordinary_forest(tmp_path):
    X, y = table("softmax")
    model = estimator("softmax", **ORDERED).fit(X, y)
    model.save(tmp_path / "model.gpuboost")
    loaded = load(tmp_path / "model.gpuboost")
    assert (loaded.boosting_type, fingerprint(loaded)) == ("ordered", fingerprint(model))
    assert_same_bits(loaded.predict_proba(X), model.predict_proba(X))


def cost_of(rows, **params):
    """The most memory that a fit holds, and the counts of its third round."""
    seen = []
    with emulated() as machine:
        model = estimator(device="cuda", num_leaves=2, max_bin=7, **params)
        X, y = table(rows=rows, features=1)
        model.fit(X, y, callbacks=[lambda _: seen.append(machine.counters.snapshot())])
        assert machine.devices[0].held_bytes == 0
        return machine.devices[0].peak_bytes, seen[2] - seen[1]


def test_memory_is_linear_in_the_rows():
    small, large = (
        (cost_of(rows, **ORDERED)[0] - cost_of(rows)[0]) / rows for rows in (4000, 64_000)
    )
    assert 0 < large < min(1.1 * small, 400)


@pytest.mark.parametrize("params", [{}, GOSS, {"objective": "huber"}])
def test_more_prefixes_take_no_more_launches_or_waits_and_move_no_rows(params):
    (_, few), (_, many) = (cost_of(rows, **ORDERED, **params) for rows in (500, 32_000))
    assert many.launches["sum_groups"] == 1
    assert many.array_operations == few.array_operations
    assert many.synchronisations == few.synchronisations
    assert many.synchronisations <= cost_of(500, **params)[1].synchronisations + 2
    moved_few, moved_many = (sum(own.nbytes for own in one.transfers) for one in (few, many))
    assert moved_many < 3 * moved_few
