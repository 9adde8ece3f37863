"""Seeded training problems, and the comparison of the two backends on them."""

import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from tests.support import tuned

LOSSES = ("squared_error", "logistic", "softmax")
OBJECTIVES = ("absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", "custom")
OBJECTIVES += ("lambdarank", "lambdarank")
DTYPES = (
    *("float16", "float32", "float64", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
FEATURE_COUNTS = (1, 2, 4, 5, 9, 20, 33, 70)
# How to store a table, and the view of that storage which shows the table again.
LAYOUTS = {
    "rows": (lambda X: X, lambda stored: stored),
    "columns": (lambda X: X.T, lambda stored: stored.T),
    "strided": (lambda X: X.repeat(2, 0).repeat(3, 1), lambda stored: stored[1::2, 2::3]),
    "reversed": (lambda X: X[::-1, ::-1], lambda stored: stored[::-1, ::-1]),
}
# A learning rate above 1/2 starts the sampling in the second round.
GOSS = {"data_sample_strategy": "goss", "learning_rate": 0.6}


def table(loss="squared_error", rows=600, features=5, seed=0, classes=3):
    """Normal features and a noisy target, which depends on the first, middle and last of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    y = X[:, 0] + np.sin(2 * X[:, -1]) + X[:, features // 2] * X[:, 0] + rng.normal(0, 0.3, rows)
    if loss != "squared_error":
        y = y.argsort().argsort() * (2 if loss == "logistic" else classes) // rows
    return X, y


def estimator(loss="squared_error", **params):
    """A small model, on the CPU unless `params` say otherwise."""
    kinds = {"squared_error": GPUBoostRegressor, "lambdarank": GPUBoostRanker}
    kind = kinds.get(loss, GPUBoostClassifier)
    return kind(**{"n_estimators": 3, "num_leaves": 8, "device": "cpu"} | params)


def memoriser(**params):
    """One tree that gives each value of a small table a leaf, and so predicts its target."""
    exact = {"n_estimators": 1, "learning_rate": 1, "num_leaves": 300, "min_child_samples": 1}
    return estimator(**exact | params)


def pseudo_huber(y, scores):
    """With arithmetic that gives the same bits in NumPy and CuPy."""
    softness = 1 + abs(scores - y)
    return (scores - y) / softness, 1 / softness


def largest_gap(y, predictions, sample_weight=None):
    return abs(y - predictions).max()


# For each option, a loss and the parameters that switch it on.
OPTIONS = {
    **{name: ("squared_error", {"objective": name}) for name in OBJECTIVES[:6]},
    "custom": ("squared_error", {"objective": pseudo_huber}),
    "exponential": ("logistic", {"objective": "exponential"}),
    "class_weight": ("softmax", {"class_weight": "balanced"}),
    "lambdarank": ("lambdarank", {}),
    "depthwise": ("squared_error", {"grow_policy": "depthwise"}),
    "symmetric": ("squared_error", {"grow_policy": "symmetric"}),
    "monotone": ("squared_error", {"monotone_constraints": {0: 1}}),
    "interaction": ("squared_error", {"interaction_constraints": [[0, 2], [1, 3]]}),
    "max_delta_step": ("squared_error", {"max_delta_step": 3.0}),
    "subsample": ("squared_error", {"subsample": 0.7}),
    "sampled refit": ("squared_error", {"objective": "huber"} | GOSS),
    "colsample_bytree": ("squared_error", {"colsample_bytree": 0.5}),
    "colsample_bynode": ("squared_error", {"colsample_bynode": 0.5}),
    "rf": ("logistic", {"boosting_type": "rf", "subsample": 0.7}),
    **{
        name: (
            loss,
            {"eval_metric": metrics, "validation_fraction": 0.4, "early_stopping_rounds": 9},
        )
        for name, loss, metrics in (
            ("number metrics", "squared_error", ["rmse", "quantile", largest_gap]),
            ("class metrics", "softmax", ["log_loss", "error", "auc", "average_precision"]),
            ("ndcg", "lambdarank", ["ndcg@5"]),
        )
    },
}


def option_case(name, rows, **params):
    """One of `OPTIONS`, on a table that suits it."""
    loss, own = OPTIONS[name]
    X, y = table(loss, rows, features=4)
    if own.get("objective") in ("poisson", "gamma", "tweedie"):
        y = y - y.min() + 1
    row_info = {"qid": np.arange(rows) // 10} if loss == "lambdarank" else {}
    return Case(X, y, loss=loss, params=own | params, row_info=row_info)


def fingerprint(model):
    return model.booster_.fingerprint()


def raw_scores(model, X):
    return model.booster_.predict(X, raw_score=True, device="cpu")


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.tobytes() == expected.tobytes()


def device_sparse(matrix):
    """A SciPy matrix as CuPy's. None where CuPy lacks the dtype, or lacks cuSPARSE."""
    import cupyx.scipy.sparse

    with suppress(ImportError):
        if matrix.dtype in (bool, np.float32, np.float64):
            return getattr(cupyx.scipy.sparse, f"{matrix.format}_matrix")(matrix)
    return None


@dataclass
class Case:
    X: Any = None
    y: Any = None
    weights: Any = None
    loss: str = "squared_error"
    params: dict = field(default_factory=dict)
    tuning: dict = field(default_factory=dict)
    row_info: dict = field(default_factory=dict)
    evaluates: bool = False
    layout: str = "rows"
    on_device: bool = False
    sparse_format: str | None = None

    def matrix(self, xp):
        if self.sparse_format:
            matrix = scipy.sparse.csr_array(self.X).asformat(self.sparse_format)
            matrix = matrix if xp is np else device_sparse(matrix)
            if matrix is not None:
                return matrix
        store, view = LAYOUTS[self.layout]
        return view(xp.asarray(np.ascontiguousarray(store(self.X))))

    def dataset(self, device):
        fixed = {name: own for name, own in self.params.items() if hasattr(Dataset, name)}
        return Dataset(
            self.matrix(np), self.y, self.weights, device=device, **fixed, **self.row_info
        )

    def fit(self, device, xp=np):
        return estimator(self.loss, **self.params, device=device).fit(**self.arguments(xp))

    def arguments(self, xp=np):
        weights = None if self.weights is None else xp.asarray(self.weights)
        X, y = self.matrix(xp), xp.asarray(self.y)
        extras = {name: xp.asarray(values) for name, values in self.row_info.items()}
        if self.evaluates:
            # Other rows too, with values that the training rows lack.
            other = replace(self, X=np.roll(self.X, 1, axis=1)).matrix(xp)
            extras |= {f"eval_{name}": [values] * 2 for name, values in extras.items()}
            extras |= {"eval_set": [(other, y), (X, y)], "eval_sample_weight": [None, weights]}
        return {"X": X, "y": y, "sample_weight": weights, **extras}


def assert_parity(case):
    """Trains and predicts on both backends, and returns the model. Only CUDA's is tuned."""
    import cupy

    # The reference is dense and unbundled, so that it shares no storage with what it checks.
    plain = replace(case, sparse_format=None, params=case.params | {"enable_bundle": False})
    expected = plain.fit("cpu")
    if case.sparse_format or case.params.get("enable_bundle"):
        with tuned(always_bundle=True):
            assert fingerprint(case.fit("cpu")) == fingerprint(expected)
    with tuned(**case.tuning):
        model = case.fit("cuda", cupy if case.on_device else np)
        assert model.device_.startswith("cuda:")
        assert fingerprint(model) == fingerprint(expected)
        assert model.evals_result_ == expected.evals_result_
        for method in ("predict", "predict_proba", "decision_function", "apply"):
            if hasattr(model, method):
                found = getattr(model, method)(case.matrix(cupy)).get()
                assert_same_bits(found, getattr(expected, method)(plain.matrix(np)))
    return model


def pick(rng, *options):
    return options[rng.integers(len(options))]


def _choose_table(case, rng):
    case.loss = pick(rng, *LOSSES)
    rows = int(rng.integers(*pick(rng, (30, 200), (200, 1500), (2000, 5000))))
    features = pick(rng, *(count for count in FEATURE_COUNTS if rows * count < 25_000))
    classes = pick(rng, 3, 4, 7) if rows * features < 10_000 else 3
    case.X, case.y = table(case.loss, rows, features, rng, classes)


def _choose_outliers(case, rng):
    if case.loss == "squared_error":
        case.y[rng.integers(len(case.y), size=3)] *= pick(rng, 1, 1, 1e5, 1e10)
        case.y *= pick(rng, 1, 1, 1e-30, 1e30)


def _choose_columns(case, rng):
    for column in case.X.T:
        kind = rng.integers(8)
        if kind == 0:
            column[:] = column.round()
        elif kind == 1:
            column[column < 0.8] = 0
        elif kind == 2 and case.X.shape[1] > 2:
            column[:] = pick(rng, 1.0, case.X[:, 0])


def _choose_dtype(case, rng):
    dtype = np.dtype(pick(rng, *DTYPES) if rng.random() < 0.5 else pick(rng, "f4", "f8"))
    if dtype.kind == "b":
        case.X = case.X > 0
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        shares = np.clip(case.X / 8 + 0.5, 0, 0.999)
        case.X = limits.min + shares * (float(limits.max) - limits.min)
    case.X = case.X.astype(dtype)


def _choose_special_values(case, rng):
    if case.X.dtype.kind != "f":
        return
    tiny = np.finfo(case.X.dtype).smallest_subnormal
    for value in (np.nan, np.nan, np.inf, -np.inf, -0.0, tiny, -tiny):
        shares = rng.choice([0, 0.02, 0.3 if np.isnan(value) else 0], case.X.shape[1])
        if rng.random() < 0.4:
            case.X[rng.random(case.X.shape) < shares] = value


def _choose_scarce_columns(case, rng):
    """One-hot blocks, which may clash here and there, and columns that are mostly zero."""
    rows, blocks = len(case.y), []
    if rng.random() < 0.6:
        return
    for _ in range(rng.integers(1, 4)):
        width = pick(rng, 3, 12, 40)
        block = rng.integers(width, size=(rows, 1)) == np.arange(width)
        block |= rng.random(block.shape) < pick(rng, 0, 0, 0.02)
        follows_target = block.argmax(axis=1) % 3 == 0
        case.y[follows_target] = np.sort(case.y[follows_target])[::-1].repeat(2)[
            : follows_target.sum()
        ]
        blocks.append(np.where(block, case.X[:, :1] if rng.random() < 0.4 else True, False))
    case.X = np.hstack([case.X[:, :5], *blocks]).astype(case.X.dtype)
    case.X = case.X[:, rng.permutation(case.X.shape[1])] if rng.random() < 0.3 else case.X
    case.params["enable_bundle"] = pick(rng, True, True, False)


def _choose_categories(case, rng):
    if rng.random() < 0.6 or case.X.dtype.kind == "b":
        return
    rows, features = case.X.shape
    chosen = rng.permutation(features)[: rng.integers(1, 4)]
    for feature in chosen:
        count = min(pick(rng, 2, 4, 5, 30, 100, 400), 120 if case.X.itemsize == 1 else 400)
        ranks = (case.y.argsort().argsort() / rows + rng.normal(0, 0.2, rows)) % 1
        codes = rng.permutation(count)[(ranks ** pick(rng, 1, 3) * count).astype(int) % count]
        case.X[:, feature] = codes - pick(rng, 0, 0 if case.X.dtype.kind == "u" else 2)
        if case.X.dtype.kind == "f":
            case.X[ranks < pick(rng, 0, 0.1), feature] = np.nan
    case.params["categorical_features"] = chosen.tolist()


def level_columns(y, rng, count):
    """Codes of `count` levels that follow y, a pair that does so only together, and noise."""
    rows = len(y)
    ranks = np.clip(y.argsort().argsort() / rows + rng.normal(0, 0.1, rows), 0, 0.999)
    telling = rng.permutation(count)[(ranks * count).astype(int)]
    left = rng.integers(11, size=rows)
    right = (left + rng.permutation(11)[(ranks * 11).astype(int)]) % 11
    return np.c_[telling, left, right, rng.integers(count, size=rows)]


def _choose_many_levels(case, rng):
    if rng.random() < 0.8 or case.X.dtype.kind == "b":
        return
    count = pick(rng, 40, 120 if case.X.itemsize == 1 else 300)
    codes = level_columns(case.y, rng, count)[:, pick(rng, [0, 3], [1, 2], [0, 1, 2, 3])]
    codes, first = codes.astype(case.X.dtype), case.X.shape[1]
    if codes.dtype.kind == "f":
        codes[rng.random(codes.shape) < pick(rng, 0, 0.05)] = np.nan
    case.X = np.hstack([case.X, codes])
    earlier = case.params.get("categorical_features", [])
    case.params["categorical_features"] = [*earlier, *range(first, case.X.shape[1])]


def _choose_encoding(case, rng):
    if "categorical_features" in case.params:
        case.params["categorical_encoding"] = pick(rng, "auto", "auto", "subset", "ordered")


def _choose_sparse(case, rng):
    if case.X.dtype != np.float16:  # which SciPy lacks
        case.sparse_format = pick(rng, None, None, None, "csr", "csc")


def _choose_weights(case, rng):
    rows = len(case.y)
    spread = pick(rng, None, None, 0.3, 3, 8)
    if spread:
        case.weights = rng.lognormal(0, spread, rows)
        case.weights[rng.random(rows) < pick(rng, 0, 0.2)] = 0


def _choose_tree_params(case, rng):
    case.params |= {
        "n_estimators": pick(rng, 2, 3, 4),
        "learning_rate": pick(rng, 0.1, 0.6, 1.0),
        "num_leaves": pick(rng, 2, 3, 7, 16, 40),
        "max_depth": pick(rng, -1, -1, -1, 2, 4),
        "max_bin": pick(rng, 2, 15, 63, 255, 255),
        "min_child_samples": pick(rng, 1, 3, 10),
        "min_child_weight": pick(rng, 0, 1e-3, 1.0),
        "min_split_gain": pick(rng, 0, 0, 0.2),
        "reg_alpha": pick(rng, 0, 0, 0.3),
        "reg_lambda": pick(rng, 0, 2.0),
        "max_delta_step": pick(rng, "auto", "auto", 0, 0.7),
    }


def _choose_sampling(case, rng):
    if rng.random() < 0.4:
        top_rate, other_rate = pick(rng, (0.2, 0.1), (0.05, 0.5), (0.5, 0.5))
        seed = int(rng.integers(2**64, dtype=np.uint64))
        case.params |= GOSS | {"top_rate": top_rate, "other_rate": other_rate, "random_state": seed}


def _choose_placement(case, rng):
    case.layout, case.on_device = pick(rng, *LAYOUTS), pick(rng, False, True)


def _choose_tuning(case, rng):
    case.tuning |= {
        "batch_size": pick(rng, None, 1, 2, 5),
        "histogram_slots": pick(rng, None, None, 2, 3, 7),
        "tree_count": pick(rng, None, 1, 2),
        "column_copy": pick(rng, True, False),
        "graphs": pick(rng, True, False),
        "multiprocessors": pick(rng, None, 1, 3),
        "chunk_bytes": pick(rng, None, 4096),
        "always_bundle": True,
        "sample_rows": pick(rng, None, 64),
        "moves_gradients": pick(rng, False, True),
        "stores_gradients": pick(rng, False, False, True),
        "stages_rows": pick(rng, True, True, False),
        "tile_width": pick(rng, 32, 32, 4),
    }


def _choose_objective(case, rng):
    if rng.random() < 0.45:
        return
    rows = len(case.y)
    if case.loss != "squared_error":
        case.params["class_weight"] = pick(rng, None, "balanced", {1: 7.5})
        if case.loss == "logistic":
            case.params["objective"] = pick(rng, "log_loss", "exponential")
        return
    ranks = case.y.argsort().argsort() / rows
    name = pick(rng, *OBJECTIVES)
    case.params["objective"] = pseudo_huber if name == "custom" else name
    if name in ("huber", "quantile"):
        case.params["alpha"] = pick(rng, 0.05, 0.5, 0.9)
        case.y = case.y.round() if rng.random() < 0.3 else case.y
    elif name in ("poisson", "gamma", "tweedie"):
        case.y = np.floor(np.exp(4 * ranks - 1) * pick(rng, 1, 1e8)) + (name == "gamma")
    elif name == "custom":
        case.y = ranks
    elif name == "lambdarank":
        case.loss, case.y = name, pick(rng, np.floor(5 * ranks**2), 2000 * ranks)
        case.row_info["qid"] = (rng.random(rows) ** 3 * pick(rng, 8, 60)).astype(int) * 7 - 3
    if name == "tweedie":
        case.params["tweedie_variance_power"] = pick(rng, 1.1, 1.7)


def _choose_constraints(case, rng):
    features = case.X.shape[1]
    case.params["grow_policy"] = pick(rng, "leafwise", "leafwise", "depthwise")
    if rng.random() < 0.3:
        directions = rng.integers(-1, 2, features)
        directions[case.params.get("categorical_features", [])] = 0
        case.params["monotone_constraints"] = directions
    if rng.random() < 0.25:
        groups = [rng.integers(features, size=pick(rng, 1, 2, 9)) for _ in range(pick(rng, 2, 70))]
        case.params["interaction_constraints"] = groups


def _choose_symmetry(case, rng):
    if rng.random() < 0.2:
        case.params["grow_policy"] = "symmetric"


def _choose_bagging(case, rng):
    case.params["colsample_bytree"] = pick(rng, 1, 1, 1, 0.1, 0.45, 0.9)
    case.params["colsample_bynode"] = pick(rng, 1, 1, 1, 0.05, 0.6)
    if "data_sample_strategy" not in case.params and rng.random() < 0.5:
        case.params["subsample"] = pick(rng, 1e-9, 0.3, 0.8, 0.8)
        if rng.random() < 0.4:
            case.params |= {"boosting_type": "rf", "learning_rate": 0.1}


def _choose_ordering(case, rng):
    if rng.random() > 0.75:
        case.params.setdefault("boosting_type", "ordered")


def _choose_offsets(case, rng):
    is_forest = case.params.get("boosting_type") == "rf"
    if rng.random() < 0.2 and not (is_forest and case.loss in LOSSES[1:]):
        kept = case.y if case.weights is None else case.y[case.weights > 0]
        columns = (len(set(kept)),) if case.loss == "softmax" else ()
        case.row_info["init_score"] = rng.normal(0, 0.5, (len(case.y), *columns))


def _choose_evaluation(case, rng):
    if rng.random() < 0.6:
        return
    case.evaluates = pick(rng, True, True, False)
    if not case.evaluates or rng.random() < 0.3:
        case.params["validation_fraction"] = 0.35
    case.params["early_stopping_rounds"] = pick(rng, None, 1)
    if case.loss == "lambdarank":
        metrics = ["ndcg", "ndcg@3", largest_gap]
    elif case.loss == "squared_error":
        metrics = ["rmse", "mae", "huber", "quantile", largest_gap]
        if case.params.get("objective") in ("poisson", "gamma", "tweedie"):
            metrics += ["poisson", "tweedie", case.params["objective"]]
    else:
        metrics = ["log_loss", "error", "auc", "average_precision"]
        metrics += ["exponential", largest_gap] if case.loss == "logistic" else []
    metrics = list(dict.fromkeys(metrics))
    case.params["eval_metric"] = [metrics[place] for place in rng.permutation(len(metrics))]
    if case.params["early_stopping_rounds"]:
        case.params["tol"] = pick(rng, 0, 0.01)


def _choose_search(case, rng):
    """Seldom, on small tables and with little patience, since a search takes many rounds."""
    params = case.params
    is_measurable = "eval_metric" in params or not callable(params.get("objective"))
    is_small = len(case.y) < 400 and case.X.shape[1] < 20
    if (
        rng.random() < 0.75
        or not (is_small and is_measurable)
        or params.get("boosting_type") == "rf"
    ):
        return
    params |= {"n_estimators": "auto", "learning_rate": 1.0, "early_stopping_rounds": 1}
    params["num_leaves"] = min(params["num_leaves"], 7)
    for name in ("min_child_samples", "reg_lambda", "subsample", "colsample_bynode"):
        if rng.random() < 0.5:
            params[name] = "auto"


# To cover a new option, add a step. Each has its own random stream, so the others draw as before.
STEPS = (
    _choose_table,
    _choose_outliers,
    _choose_columns,
    _choose_dtype,
    _choose_special_values,
    _choose_scarce_columns,
    _choose_categories,
    _choose_many_levels,
    _choose_encoding,
    _choose_sparse,
    _choose_weights,
    _choose_tree_params,
    _choose_sampling,
    _choose_objective,
    _choose_constraints,
    _choose_symmetry,
    _choose_bagging,
    _choose_ordering,
    _choose_offsets,
    _choose_evaluation,
    _choose_search,
    _choose_placement,
    _choose_tuning,
)


def random_case(seed):
    case = Case()
    for step in STEPS:
        step(case, np.random.default_rng([seed, zlib.crc32(step.__name__.encode())]))
    return case
