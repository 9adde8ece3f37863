"""Seeded combinations of data and parameters, for comparing devices."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bench.synthetic import Shape, generate
from bench.tables import Table
from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor

# The learning rate lets GOSS start in the second round.
GOSS = {"data_sample_strategy": "goss", "learning_rate": 0.6}
_RATES = ("poisson", "gamma", "tweedie")
_OF_NUMBERS = ("squared_error", "absolute_error", "huber", "quantile", *_RATES, "lambdarank")


@dataclass(frozen=True)
class Mix:
    shape: Shape
    parameters: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    missing_share: float = 0.0
    weight_spread: float = 0.0
    """The deviation of the weights' logarithms. A wide one takes more limbs; 0 gives no weights."""
    dtype: str = "float32"
    column_major: bool = False
    levels: tuple[int, ...] = ()
    """For each, a categorical column of so many levels is put in front."""
    one_hot: int = 0
    """So many one-hot columns are appended. They clash in one row of 10,000."""
    rare_values: bool = False
    """Appends a column in which a few rows have values of their own, for no sample to find."""
    sparse_format: str | None = None
    """'csr' or 'csc'."""
    offsets: bool = False
    """Whether a regression or a ranking has an init_score."""

    @property
    def all_parameters(self) -> dict[str, Any]:
        return self.parameters | {"categorical_features": list(range(len(self.levels))) or None}

    def estimator(self, **overrides: Any) -> Any:
        kind: Any = GPUBoostClassifier if self.shape.classes else GPUBoostRegressor
        return (GPUBoostRanker if self._is_ranking else kind)(**self.all_parameters | overrides)

    def row_info(self) -> dict[str, np.ndarray]:
        """Further arguments of `fit`. Queries differ in size, and their rows are scattered."""
        random, rows = np.random.default_rng([self.seed, 5]), self.shape.rows
        info = {"init_score": random.normal(0, 0.3, rows)} if self.offsets else {}
        if self._is_ranking:
            info["qid"] = (random.random(rows) ** 2 * (10 + rows // 50)).astype(np.int64)
        return info

    @property
    def _is_ranking(self) -> bool:
        return self.parameters.get("objective") == "lambdarank"

    def build(self) -> tuple[Table, np.ndarray | None]:
        """The table and its weights."""
        table = generate(self.shape, self.seed)
        random = np.random.default_rng([self.seed, 2])
        X = self._with_extra_columns(table).astype(
            self.dtype, order="F" if self.column_major else "C", copy=False
        )
        if self.missing_share and X.dtype.kind == "f":
            front = X[:, : len(self.levels) + self.shape.features]
            front[random.random(front.shape, np.float32) < self.missing_share] = np.nan
        weights = None
        if self.weight_spread:
            weights = random.lognormal(sigma=self.weight_spread, size=len(X))
            weights[self.shape.classes + 1 :: 11] = 0
        # Every class gets a row that has weight, however small the table.
        table.y[: self.shape.classes] = range(self.shape.classes)
        y = table.y
        if self._is_ranking or self.parameters.get("objective") in _RATES:
            y = np.ceil(5 * ((1 + y.argsort().argsort()) / len(y)) ** 2)
        return Table(X, y, table.classes), weights

    def _with_extra_columns(self, table: Table) -> np.ndarray:
        """Each follows the target, so that the trees split on it."""
        random, rows = np.random.default_rng([self.seed, 4]), self.shape.rows

        def codes(count: int) -> np.ndarray:
            ranks = (table.y + random.normal(size=rows)).argsort().argsort()
            return random.permutation(count)[ranks * count // rows, None]

        blocks = [*map(codes, self.levels), table.X]
        if self.one_hot:
            blocks.append(codes(self.one_hot) == np.arange(self.one_hot))
            clashing = np.arange(9_999, rows, 10_000)
            blocks[-1][clashing, random.integers(self.one_hot, size=len(clashing))] = True
        if self.rare_values:
            blocks.append(codes(3))
            blocks[-1][random.choice(rows, 20, replace=False), 0] = np.arange(3, 23)
        return np.concatenate(blocks, axis=1, dtype=np.float32) if len(blocks) > 1 else table.X


def soft_error(y: Any, scores: Any) -> tuple[Any, Any]:
    """A custom objective, in arithmetic that rounds alike in NumPy and in CuPy."""
    softness = 1 + abs(scores - y)
    return (scores - y) / softness, 1 / softness


def _with_options(mix: Mix) -> Mix:
    """Objectives take turns, so that few seeds reach them all. The rest is drawn."""
    random, classes, turn = np.random.default_rng([mix.seed, 6]), mix.shape.classes, mix.seed // 3
    numeric = len(mix.levels) + np.arange(mix.shape.features)
    options: dict[str, Any] = {}
    if classes:
        metrics = ["log_loss", "error"] + ["auc", "average_precision"] * (mix.shape.rows > 500)
        options["objective"] = "exponential" if classes == 2 and turn % 2 else "log_loss"
    else:
        options["objective"] = (*_OF_NUMBERS, soft_error)[turn % (len(_OF_NUMBERS) + 1)]
        is_ranking = options["objective"] == "lambdarank"
        metrics = ["ndcg", "ndcg@3"] if is_ranking else ["rmse", "mae", "quantile"]
        metrics += [name for name in _RATES if options["objective"] in _RATES]

    drawn: list[dict[str, Any]] = [
        {"grow_policy": "depthwise"},
        {"monotone_constraints": {int(own): int(random.integers(-1, 2)) for own in numeric}},
        {"interaction_constraints": random.integers(numeric[-1] + 1, size=(70, 3)).tolist()},
        {"max_delta_step": 0.7},
        {"colsample_bytree": 0.4},
        {"colsample_bynode": 0.6},
        {"validation_fraction": 0.3, "early_stopping_rounds": 2, "eval_metric": metrics},
    ]
    if classes:
        drawn.append({"class_weight": "balanced"})
    if "data_sample_strategy" not in mix.parameters:
        drawn += [{"subsample": 0.6}, {"subsample": 0.8, "boosting_type": "rf"}]
    drawn.append({"grow_policy": "symmetric"})
    for option in drawn:
        options |= option if random.random() < 0.3 else {}
    offsets = not classes and random.random() < 0.3
    if random.random() < 0.25:
        options.setdefault("boosting_type", "ordered")
    if mix.levels:
        options["categorical_encoding"] = ("subset", "ordered", "subset", "auto")[mix.seed % 4]
    return replace(mix, parameters=mix.parameters | options, offsets=offsets)


def random_mix(seed: int, most_rows: int, rounds: int) -> Mix:
    random = np.random.default_rng([seed, 3])

    def pick(*options: Any) -> Any:
        return options[random.integers(len(options))]

    rows = int(np.exp(random.uniform(np.log(50), np.log(most_rows))))
    parameters = {
        "n_estimators": rounds,
        "num_leaves": pick(2, 7, 31, 255),
        "max_depth": pick(-1, -1, 4),
        "max_bin": pick(2, 16, 255, 255),
        "min_child_samples": pick(1, 5, 20),
        "reg_lambda": pick(0.0, 1.0),
        "reg_alpha": pick(0.0, 0.0, 0.1),
        "random_state": seed,
    }
    mix = Mix(
        Shape(rows, features=pick(1, 3, 8, 13, 32, 33, 70), classes=(0, 2, 5)[seed % 3]),
        parameters | pick({}, GOSS),
        seed,
        missing_share=pick(0.0, 0.2),
        weight_spread=pick(0.0, 0.0, 0.5, 6.0),
        dtype=pick("float32", "float32", "float64", "float16", "int32"),
        column_major=pick(False, True),
        levels=pick((), (), (3, 40), (300,), (12, 2000)),
        one_hot=pick(0, 0, 20, 100),
    )
    mix = _with_options(mix)
    # CuPy's sparse matrices hold no integers, and SciPy's no float16.
    is_storable = mix.dtype in ("float32", "float64")
    return replace(mix, sparse_format=pick(None, "csr", "csc")) if is_storable else mix
