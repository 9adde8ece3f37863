"""One synthetic table in the forms that users have. Each is made when it is first needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from bench.synthetic import Shape, generate
from bench.tables import Table

FEATURES = 20
_LEVELS = (3, 12, 60, 2000)
_SCATTERED_COLUMNS, _SCATTERED_IN_A_ROW = 5000, 20


class Pair(NamedTuple):
    """The two calls to time."""

    ours: Callable[[], object]
    theirs: Callable[[], object]
    instead: str = ""
    """Where LightGBM lacks the feature, what it does in its place."""


@dataclass(frozen=True)
class Inputs:
    rows: int
    rounds: int
    threads: int
    folder: Path

    @property
    def ours(self) -> dict[str, Any]:
        return {"n_estimators": self.rounds, "n_jobs": self.threads, "device": "cpu", "verbose": -1}

    @property
    def theirs(self) -> dict[str, Any]:
        return {"n_estimators": self.rounds, "n_jobs": self.threads, "verbose": -1}

    @cached_property
    def numbers(self) -> Table:
        return generate(Shape(self.rows, FEATURES, classes=0))

    @cached_property
    def codes(self) -> Table:
        return generate(Shape(self.rows, FEATURES, classes=0, levels=_LEVELS))

    @cached_property
    def frame(self) -> Table:
        return replace(self.numbers, X=pd.DataFrame(self.numbers.X).add_prefix("x"))

    @cached_property
    def strings(self) -> Table:
        frame = pd.DataFrame(self.codes.X).add_prefix("x")
        for name in frame.columns[: len(_LEVELS)]:
            frame[name] = "level " + frame[name].astype(int).astype(str)
        return Table(frame, self.codes.y, 0)

    @cached_property
    def missing(self) -> Table:
        is_missing = np.random.default_rng(0).random(self.numbers.X.shape) < 0.2
        return replace(self.numbers, X=np.where(is_missing, np.nan, self.numbers.X))

    @cached_property
    def one_hot(self) -> Table:
        return generate(Shape(self.rows, 400, classes=0, one_hot=10))

    @cached_property
    def scattered(self) -> Table:
        """Real values in evenly drawn columns, which leaves little to bundle."""
        random = np.random.default_rng(0)
        share = _SCATTERED_IN_A_ROW / _SCATTERED_COLUMNS
        X = scipy.sparse.random(self.rows, _SCATTERED_COLUMNS, share, "csr", random_state=random)
        return Table(X, X @ random.normal(size=_SCATTERED_COLUMNS), 0)

    def file(self, form: str, suffix: str) -> Path:
        """`form` is "frame" or "strings". The target is the column `y`."""
        path = self.folder / f"{form}-{self.rows}.{suffix}"
        if not path.exists():
            table = getattr(self, form)
            getattr(table.X.assign(y=table.y), f"to_{suffix}")(path, index=False)
        return path


Feature = Callable[[Inputs], Pair]


def with_categories(X: Any) -> Any:
    """LightGBM refuses text, so its users pay for this."""
    if not isinstance(X, pd.DataFrame):
        return X
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
