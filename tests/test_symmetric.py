"""Symmetric trees: each level's question against brute force, and prediction by tables."""

import pickle
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import gpuboost
from tests.cases import (
    GOSS,
    Case,
    assert_parity,
    assert_same_bits,
    estimator,
    fingerprint,
    random_case,
    raw_scores,
    table,
)
from tests.references import BruteForce, Node, Split, depth_of, rows_by_node, staged_scores
from tests.support import (
    emulated,
    has_leaf_tables,
    is_leaf,
    predicting_by,
    split_statistics_of,
    subsets_of,
    trees_of,
    tuned,
)
from tests.test_mutations import mutated
from tests.test_splits import exact_table

SYMMETRIC = {"grow_policy": "symmetric", "num_leaves": 32, "min_child_samples": 5}
RULES = [
    {"reg_lambda": 25.0},
    {"reg_alpha": 8000.0},
    {"min_split_gain": 3e6},
    {"min_child_samples": 27},
    {"min_child_weight": 25.5},
    {"max_depth": 3},
    {"max_delta_step": 1500.0},
    {"monotone_constraints": (1, 0, 0, 0)},
    {"monotone_constraints": (-1, 1, -1, 1)},
    {"monotone_constraints": (1, 1, 0, 0), "reg_alpha": 4000.0, "reg_lambda": 9.0},
    {"categorical_features": (0, 3)},
]


def symmetric(loss="squared_error", **params):
    return estimator(loss, **SYMMETRIC | params)


def questions_of(model):
    """For each tree, its distinct questions in the order of the nodes."""
    fields = ["feature", "threshold", "missing_left"]
    return [
        list(
            dict.fromkeys(
                (*node[fields].item(), frozenset(subset))
                for node, subset in zip(tree, subsets, strict=True)
                if not is_leaf(node)
            )
        )
        for tree, subsets in zip(trees_of(model), subsets_of(model), strict=True)
    ]


def even_table(rows, features):
    """Every feature matters everywhere, so that few nodes skip a level."""
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(rows, features)).astype(float)
    return X, X @ np.linspace(1, 2, features) + rng.normal(0, 0.1, rows)


# The choice of a level's question


@dataclass
class LevelByLevel(BruteForce):
    """Tries every question on the raw rows of every leaf."""

    categorical_features: tuple = ()

    def grow(self):
        bounds = (-self.max_delta_step, self.max_delta_step)
        nodes = leaves = [self._leaf(np.arange(len(self.X)), bounds)]
        for _ in range(min(self.max_depth, int(np.log2(self.num_leaves)))):
            trials = (self._try(leaves, *question) for question in self._questions())
            splits, direction = max(trials, key=lambda own: sum(s.gain for s in own[0].values()))
            following = []
            for place, leaf in enumerate(leaves):
                if place not in splits:
                    following.append(leaf)
                    continue
                leaf.best, leaf.left = splits[place], len(nodes)
                sides, halves = (leaf.best.left, leaf.best.right), [leaf.bounds] * 2
                if direction:
                    middle = sum(self._solve(rows, leaf.bounds)[0] for rows in sides) / 2
                    halves = [(leaf.bounds[0], middle), (middle, leaf.bounds[1])][::direction]
                children = [self._leaf(*own) for own in zip(sides, halves, strict=True)]
                nodes, following = nodes + children, following + children
            leaves = following
        return nodes

    def _leaf(self, rows, bounds):
        return Node(rows, 0, self._solve(rows, bounds)[0], bounds, None)

    def _questions(self):
        """In the order that breaks ties: the feature, the rows that go left, and the direction."""
        for feature, values in enumerate(self.X.T):
            missing, is_level = np.isnan(values), feature in self.categorical_features
            yield feature, missing if is_level else ~missing, 0
            direction = self.monotone_constraints[feature] if self.monotone_constraints else 0
            for value in np.unique(values[~missing]):
                goes_left = values == value if is_level else values <= value
                yield feature, goes_left, direction
                yield feature, goes_left | missing, direction

    def _try(self, leaves, feature, goes_left, direction):
        takers = {}
        for place, leaf in enumerate(leaves):
            sides = leaf.rows[goes_left[leaf.rows]], leaf.rows[~goes_left[leaf.rows]]
            if all(self._may_be_leaf(rows, 1) for rows in sides):
                first, second, whole = (
                    self._solve(own, leaf.bounds) for own in (*sides, leaf.rows)
                )
                gain = first[1] + second[1] - whole[1]
                is_gain = gain > self.min_split_gain + 1e-12 * abs(whole[1])
                if is_gain and (second[0] - first[0]) * direction >= 0:
                    takers[place] = gain, sides
        rows = np.array([row for place in takers for row in leaves[place].rows], int)
        missing = rows[np.isnan(self.X[rows, feature])]
        side = goes_left[missing[0]] if len(missing) else 2 * goes_left[rows].sum() >= len(rows)
        splits = {place: Split(gain, feature, side, *own) for place, (gain, own) in takers.items()}
        return splits, direction


@cache
def reference(shape, weighted, **rules):
    X, y, weights = exact_table(shape, weighted)
    return LevelByLevel(X, -y * weights, weights, **rules).grow()


def assert_grows_the_reference(device, shape, weighted, rules):
    X, y, weights = exact_table(shape, weighted)
    model = estimator(device=device, n_estimators=1, learning_rate=0.5, **rules)
    (tree,) = trees_of(model.fit(X, y, sample_weight=weights))
    expected_nodes, reached = reference(shape, weighted, **rules), model.apply(X).ravel()
    assert len(tree) == len(expected_nodes)
    for place, (node, expected) in enumerate(zip(tree, expected_nodes, strict=True)):
        assert node["count"] == len(expected.rows)
        assert node["value"] == pytest.approx(0.5 * expected.step, rel=1e-12)
        assert is_leaf(node) == (expected.left is None)
        if is_leaf(node):
            np.testing.assert_array_equal(np.flatnonzero(reached == place), expected.rows)
        else:
            assert node["left"] == expected.left
            assert node["feature"] == expected.best.feature
            assert node["missing_left"] == expected.best.missing_left
            assert node["gain"] == pytest.approx(expected.best.gain, rel=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rule", [{}, *RULES], ids="+".join)
def test_questions_are_those_of_brute_force(device, rule, weighted):
    assert_grows_the_reference(device, "smooth", weighted, SYMMETRIC | rule)


@pytest.mark.parametrize("shape", ["xor", "steep"])
def test_questions_are_those_of_brute_force_on_other_shapes(device, shape):
    assert_grows_the_reference(device, shape, False, SYMMETRIC | {"num_leaves": 128})


@pytest.mark.parametrize("rule", RULES, ids="+".join)
def test_each_rule_binds_on_this_table(rule):
    free, bound = (reference("smooth", True, **own) for own in (SYMMETRIC, SYMMETRIC | rule))
    assert len(bound) > 5
    assert [len(node.rows) for node in bound] != [len(node.rows) for node in free]


def one_tree(device, X, y, **params):
    exact = {"n_estimators": 1, "learning_rate": 1, "min_child_samples": 1, "device": device}
    return symmetric(**exact | params).fit(np.array(X, float), y)


def test_a_node_that_skips_a_level_takes_the_next(device):
    X = [[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 0, 1]]
    model = one_tree(device, X, [0, 8, 100, 102], num_leaves=8)
    (tree,) = trees_of(model)
    assert tree["feature"][~is_leaf(tree)].tolist() == [0, 1, 2]
    assert depth_of(tree) == 2
    assert model.predict(X) == pytest.approx([0, 8, 100, 102], abs=1e-2)


def test_the_sum_of_gains_decides_and_not_the_largest(device):
    X = np.indices((2, 2, 2)).reshape(3, -1).T
    y = 100 * X[:, 0] + 5 * X[:, 1] * X[:, 0] + 4 * X[:, 2]
    (questions,) = questions_of(one_tree(device, X, y, num_leaves=4))
    assert [question[0] for question in questions] == [0, 2]


def test_equal_sums_go_to_the_lower_feature_and_then_the_lower_threshold(device):
    model = one_tree(device, np.tile([[1], [2], [3]], 70), [0, 3, 0], num_leaves=2)
    assert questions_of(model)[0][0][:2] == (0, 1.5)


@pytest.mark.parametrize("larger", [0, 1])
def test_a_missing_value_that_training_never_saw_follows_the_levels_larger_side(device, larger):
    X = np.repeat([[0, larger], [0, 1 - larger], [1, larger], [1, 1 - larger]], [5, 1, 1, 2], 0)
    model = one_tree(device, X, X @ [100, 8], num_leaves=4)
    expected = model.predict([[0, larger], [1, larger]])
    assert_same_bits(model.predict([[0, np.nan], [1, np.nan]]), expected)


def test_missing_against_the_rest_keeps_unseen_values_with_the_rest(device):
    model = one_tree(device, np.c_[[1, 2, 3, np.nan]], [8, 8, 8, 0], monotone_constraints=[-1])
    assert model.predict([[-np.inf], [np.inf], [np.nan]]) == pytest.approx([8, 8, 0], abs=1e-3)


# Shape, limits and constraints


@pytest.mark.parametrize(
    ("num_leaves", "max_depth", "levels"),
    [(2, -1, 1), (3, -1, 1), (31, -1, 4), (32, None, 5), (64, 3, 3), (8, 6, 3), (2**17, 2, 2)],
)
def test_the_levels_follow_from_num_leaves_and_max_depth(device, num_leaves, max_depth, levels):
    model = one_tree(device, *even_table(600, 6), num_leaves=num_leaves, max_depth=max_depth)
    (tree,), (questions,) = trees_of(model), questions_of(model)
    assert (len(questions), depth_of(tree), is_leaf(tree).sum()) == (levels, levels, 2**levels)


def test_few_rows_can_use_every_level(device):
    model = one_tree(device, np.c_[range(7)], 3.0 ** np.arange(7), num_leaves=64)
    assert len(questions_of(model)[0]) == 6


@pytest.mark.parametrize("params", [{"num_leaves": 2048}, {"num_leaves": 2**17, "max_depth": 11}])
def test_more_than_ten_levels_are_refused(device, params):
    with pytest.raises(ValueError, match=r"can have 10 levels.*ask for 11\. Set max_depth"):
        symmetric(device=device, **params).fit(*table())


def test_a_target_without_signal_gives_a_single_leaf(device):
    X, _ = table()
    model = symmetric(device=device).fit(X, np.ones(len(X)))
    assert [len(tree) for tree in trees_of(model)] == [1, 1, 1]
    with predicting_by("table"):
        assert (model.predict(X) == 1).all()


def test_the_limits_hold_for_each_node(device):
    X, y = table("softmax", rows=1500)
    limits = {"min_child_samples": 30, "min_child_weight": 9.0, "min_split_gain": 1.5}
    model = symmetric("softmax", device=device, num_leaves=64, **limits).fit(X, y)
    for tree, questions in zip(trees_of(model), questions_of(model), strict=True):
        assert 3 < len(questions) <= 6
        assert tree["count"].tolist() == [len(rows) for rows in rows_by_node(tree, X)]
        assert tree["count"].min() >= 30
        assert tree["weight"].min() >= 9
        assert tree["gain"][~is_leaf(tree)].min() > 1.5


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("direction", [-1, 1])
def test_predictions_are_monotone(device, direction, objective):
    X, y = table(rows=800)
    X[::5, -1] = np.nan
    params = {"monotone_constraints": {4: direction}, "objective": objective, "n_estimators": 6}
    model = symmetric(device=device, learning_rate=0.7, **params).fit(X, y)
    grid = np.repeat(X[:60], 40, axis=0)
    grid[:, -1] = np.tile(np.linspace(-4, 4, 40), 60)
    steps = np.diff(raw_scores(model, grid).reshape(60, 40)) * direction
    assert steps.min() == 0 < steps.max()


def test_the_questions_of_a_tree_come_from_one_group(device):
    groups = [{0, 1}, {1, 2, 3}, {4, 5}]
    params = {"interaction_constraints": list(map(list, groups)), "learning_rate": 1}
    model = symmetric(device=device, n_estimators=6, **params).fit(*even_table(400, 7))
    asked = [{question[0] for question in own} for own in questions_of(model)]
    assert all(own == {6} or any(own <= group for group in groups) for own in asked)
    assert set().union(*asked) == set(range(7))
    assert max(map(len, asked)) == 3


def test_each_level_draws_its_own_features(device):
    params = {"colsample_bynode": 0.01, "num_leaves": 8, "n_estimators": 20}
    model = symmetric(device=device, **params).fit(*table(features=20))
    asked = [[question[0] for question in own] for own in questions_of(model)]
    assert max(map(len, asked)) == max(len(set(own)) for own in asked) == 3
    assert len({own[0] for own in asked}) > 8


# Prediction by tables


@cache
def mixed_table():
    """With missing values, and with more levels than a byte has."""
    X, y = table("softmax", rows=1500, features=4)
    rng = np.random.default_rng(1)
    X[:, 1] = np.where(rng.random(len(y)) < 0.5, 297 + y, rng.integers(300, size=len(y)))
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


def mixed_model(**params):
    params = {"categorical_features": [1], "categorical_encoding": "subset"} | params
    return symmetric("softmax", **params).fit(*mixed_table())


def awkward_rows(model):
    """Also on each threshold and just above it, at infinity, and with an unknown level."""
    X = mixed_table()[0][:400].copy()
    cuts = [own[:2] for tree in questions_of(model) for own in tree if own[0] != 1]
    for row, (feature, threshold) in enumerate(cuts):
        X[2 * row : 2 * row + 2, feature] = threshold, np.nextafter(threshold, np.inf)
    X[-3:] = [np.inf, 999, -np.inf, -0.0], [-np.inf, -1, np.inf, 0.0], [np.nan] * 4
    return X


def answers(booster, X, way):
    with predicting_by(way):
        found = [booster.predict(X), booster.apply(X), *booster.staged_predict(X)]
    return [own if isinstance(own, np.ndarray) else own.get() for own in found]


def assert_tables_answer_as_the_walk(booster, X, xp=np):
    for found, expected in zip(
        answers(booster, xp.asarray(X), "table"), answers(booster, X, "walk"), strict=True
    ):
        assert_same_bits(found, expected)


FORESTS = {
    "symmetric": {},
    "ten levels": {"num_leaves": 1024, "min_child_samples": 1, "n_estimators": 1},
    "averaged": {"boosting_type": "rf", "subsample": 0.6},
    "some single leaves": {"min_split_gain": 60.0, "learning_rate": 1},
    "small leaf-wise": {"grow_policy": "leafwise", "num_leaves": 7},
}


@pytest.mark.parametrize("forest", FORESTS)
def test_tables_answer_as_the_walk(gpu, forest):
    model = mixed_model(**FORESTS[forest])
    assert has_leaf_tables(model)
    for xp in (np, gpu):
        assert_tables_answer_as_the_walk(model.booster_, awkward_rows(model), xp)
    assert_tables_answer_as_the_walk(model.booster_, awkward_rows(model)[:1])


def test_tables_answer_as_the_walk_on_statistics(gpu):
    model = mixed_model(categorical_encoding="ordered")
    assert has_leaf_tables(model) and split_statistics_of(model)
    for xp in (np, gpu):
        assert_tables_answer_as_the_walk(model.booster_, awkward_rows(mixed_model()), xp)


def test_subsets_of_one_feature_are_different_questions(gpu):
    rng = np.random.default_rng(0)
    X = rng.integers(60, size=(3000, 1))
    params = {"categorical_features": [0], "categorical_encoding": "subset", "num_leaves": 6}
    model = estimator(**params).fit(X, rng.normal(size=60)[X[:, 0]])
    assert has_leaf_tables(model)
    assert sum(len(question[-1]) > 2 for question in questions_of(model)[0]) > 2
    for xp in (np, gpu):
        assert_tables_answer_as_the_walk(model.booster_, np.c_[-1:61], xp)


def test_tables_answer_as_the_reference():
    X, y = table(rows=3000)
    model = symmetric(n_estimators=30).fit(X, y)
    with predicting_by("table"):
        assert_same_bits(raw_scores(model, X), staged_scores(model, X)[-1][:, 0])


@pytest.mark.parametrize(("policy", "is_looked_up"), [("symmetric", True), ("depthwise", False)])
def test_the_gpu_looks_up_symmetric_trees_only(policy, is_looked_up):
    X, y = table()
    model = estimator(grow_policy=policy, max_depth=3).fit(X, y)
    assert has_leaf_tables(model)
    with emulated(), mutated("predict.cu", "predict_scores", "+ index]", "]"):
        import cupy

        is_spoilt = (model.predict(cupy.asarray(X)).get() != model.predict(X)).any()
    assert is_spoilt == is_looked_up


def test_tables_survive_a_file_a_pickle_and_a_cut(tmp_path):
    model = mixed_model()
    booster, X = model.booster_, awkward_rows(model)
    expected = answers(booster, X, "walk")
    answers(booster, X, "table")
    booster.save(tmp_path / "model")
    for copy in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(booster))):
        assert copy.fingerprint() == booster.fingerprint()
        assert copy.forest.leaf_tables is not None
        for found, own in zip(answers(copy, X, "table"), expected, strict=True):
            assert_same_bits(found, own)
    assert_same_bits(answers(booster.first_rounds(2), X, "table")[0], expected[3])


@pytest.mark.parametrize("policy", ["symmetric", "leafwise"])
def test_training_goes_on_with_either_policy(device, policy):
    X, y = table()
    with predicting_by("table"):
        first = symmetric(device=device).fit(X, y)
        model = symmetric(device=device, grow_policy=policy).fit(X, y, init_model=first)
        assert has_leaf_tables(model) == (policy == "symmetric")
        assert_same_bits(raw_scores(model, X), staged_scores(model, X)[-1][:, 0])
        assert_same_bits(model.booster_.first_rounds(3).predict(X), first.predict(X))
    if policy == "symmetric":
        assert fingerprint(model) == fingerprint(symmetric(n_estimators=6).fit(X, y))


# CUDA


def symmetric_case(seed):
    case = random_case(seed)
    case.params |= {"grow_policy": "symmetric", "num_leaves": 32, "max_depth": -1}
    return case


@pytest.mark.parametrize("seed", range(200, 224))
def test_random_case(gpu, seed):
    assert_parity(symmetric_case(seed))


@pytest.mark.parametrize("seed", range(224, 236))
def test_random_case_has_no_race_and_no_stray_access(seed):
    with emulated(profile=("t4", "h100")[seed % 2], check=True, seed=seed):
        assert_parity(symmetric_case(seed))


def test_the_widest_level_has_no_race_and_no_stray_access():
    params = {"num_leaves": 1024, "min_child_samples": 1, "n_estimators": 1}
    X = np.indices([2] * 10).reshape(10, -1).T.astype(float)
    with emulated(check=True):
        model = assert_parity(Case(X, X @ np.linspace(1, 2, 10), params=SYMMETRIC | params))
    assert is_leaf(trees_of(model)[0]).sum() == 1024


def test_batches_of_classes_with_samples_and_many_levels(gpu):
    params = SYMMETRIC | GOSS | {"categorical_features": [1], "colsample_bytree": 0.8}
    assert_parity(Case(*mixed_table(), loss="softmax", params=params, tuning={"tree_count": 2}))


def test_blocks_of_features_and_threads_do_not_change_numpys_model(gpu):
    X, y = table(rows=300, features=1100)
    X[::4, -1] = np.nan
    assert_parity(Case(X, y, params=SYMMETRIC | {"n_estimators": 1, "num_leaves": 8, "n_jobs": 2}))


def test_a_tree_takes_one_launch_of_the_round_for_each_level(emulator):
    with tuned(batch_size=1, histogram_slots=2):
        symmetric(device="cuda", num_leaves=8).fit(*table())
    assert emulator.counters.launches["plan_level"] == 3 * 3


def test_a_level_that_does_not_fit_in_memory_is_explained():
    X, y = table(features=20)
    with emulated(memory_bytes=24 * 2**20):
        symmetric(device="cuda", num_leaves=16, n_estimators=1).fit(X, y)
        with pytest.raises(MemoryError, match=r"Training needs [\d.]+ MiB more"):
            symmetric(device="cuda", num_leaves=1024).fit(X, y)
