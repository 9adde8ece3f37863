"""Seeded combinations of data and parameters, for comparing devices."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bench.synthetic import Shape, generate
from bench.tables import Table

# The learning rate lets GOSS start in the second round.
GOSS = {"data_sample_strategy": "goss", "learning_rate": 0.6}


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

    @property
    def all_parameters(self) -> dict[str, Any]:
        return self.parameters | {"categorical_features": list(range(len(self.levels))) or None}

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
        return Table(X, table.y, table.classes), weights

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
    # CuPy's sparse matrices hold no integers, and SciPy's no float16.
    is_storable = mix.dtype in ("float32", "float64")
    return replace(mix, sparse_format=pick(None, "csr", "csc")) if is_storable else mix
