"""Seeded combinations of data and parameters, for comparing devices."""

from dataclasses import dataclass, field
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

    def build(self) -> tuple[Table, np.ndarray | None]:
        """The table and its weights."""
        table = generate(self.shape, self.seed)
        random = np.random.default_rng([self.seed, 2])
        X = table.X.astype(self.dtype, order="F" if self.column_major else "C", copy=False)
        if self.missing_share and X.dtype.kind == "f":
            X[random.random(X.shape, np.float32) < self.missing_share] = np.nan
        weights = None
        if self.weight_spread:
            weights = random.lognormal(sigma=self.weight_spread, size=len(X))
            weights[self.shape.classes + 1 :: 11] = 0
        # Every class gets a row that has weight, however small the table.
        table.y[: self.shape.classes] = range(self.shape.classes)
        return Table(X, table.y, table.classes), weights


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
    return Mix(
        Shape(rows, features=pick(1, 3, 8, 13, 32, 33, 70), classes=(0, 2, 5)[seed % 3]),
        parameters | pick({}, GOSS),
        seed,
        missing_share=pick(0.0, 0.2),
        weight_spread=pick(0.0, 0.0, 0.5, 6.0),
        dtype=pick("float32", "float32", "float64", "float16", "int32"),
        column_major=pick(False, True),
    )
