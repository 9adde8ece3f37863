"""The trained model."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, TypeAlias

import numpy as np

from gpuboost.backends.protocol import Array
from gpuboost.batch import Batch
from gpuboost.data.arrays import open_data
from gpuboost.data.frames import Frame
from gpuboost.data.schema import Schema
from gpuboost.data.statistics import Encoding
from gpuboost.data.tables import BaseTable
from gpuboost.errors import prefixed_errors
from gpuboost.formats.lightgbm_inputs import own_inputs
from gpuboost.formats.lightgbm_text import lightgbm_text
from gpuboost.formats.model_file import FilePath, SavedModel, from_bytes, to_bytes, write_model
from gpuboost.formats.node_table import node_table
from gpuboost.formats.questions import feature_names
from gpuboost.formats.transformed import Transformed
from gpuboost.hints import Range, check_value
from gpuboost.layout import LEAF, Link
from gpuboost.params import ImportanceType
from gpuboost.tree import Forest

Curves: TypeAlias = dict[str, dict[str, list[float]]]
"""By evaluation set and metric, a value for each round."""


@dataclass(frozen=True, eq=False, repr=False)
class Booster:
    """Trees and the columns that they take. It holds host memory only, wherever it was trained.

    Input on a GPU is answered there, as a CuPy array, and host input as a NumPy array. A large host
    batch is computed on the GPU that `device` allows, if that works here.
    """

    forest: Forest
    link: Link
    schema: Schema
    classes: np.ndarray | None = None
    averaged: bool = False
    """Whether the rounds are averaged, as in a random forest, and not summed."""
    evals_result: Curves = field(default_factory=dict)
    """After early stopping it goes on past the last round that was kept."""
    had_offsets: bool = False
    """Whether it was trained beside an `init_score`."""
    encoding: Encoding = field(default_factory=Encoding)
    chosen_params: dict[str, Any] = field(default_factory=dict)
    """The value that each parameter which can be 'auto' had in training."""

    @property
    def round_count(self) -> int:
        return self.forest.round_count

    def __repr__(self) -> str:
        return f"<Booster of {self.round_count} rounds on {self.schema.feature_count} columns>"

    def fingerprint(self) -> str:
        """The SHA-256 of the trees and statistics, which is the same on every device."""
        kind = f"{self.link.name} {self.averaged} {self.schema.feature_count}"
        digest = hashlib.sha256(kind.encode())
        counts = [self.forest.output_count, len(self.forest.tree_sizes)]
        digest.update(np.array([*counts, *self.forest.tree_sizes], "<i8").tobytes())
        digest.update(self.forest.initial_scores.astype("<f8").tobytes())
        digest.update(self.forest.nodes.tobytes())
        digest.update(self.forest.subset_levels.astype("<i4").tobytes())
        for own in self.encoding.statistics:
            digest.update(np.array([*own.columns, len(own.keys)], "<i8").tobytes())
            digest.update(own.keys.astype("<i8").tobytes() + own.values.astype("<f8").tobytes())
        return digest.hexdigest()

    def first_rounds(self, count: int) -> "Booster":
        """The model as it was after so many rounds."""
        check_value("count", count, Annotated[int, Range(1, self.round_count)])
        curves = {
            name: {metric: curve[:count] for metric, curve in own.items()}
            for name, own in self.evals_result.items()
        }
        return replace(self, forest=self.forest.rounds(0, int(count)), evals_result=curves)

    def feature_importances(self, kind: ImportanceType = "gain") -> np.ndarray:
        """For each column, over its splits: the total gain, their number, or the total hessian.

        A split on a statistic counts for its column, or in equal shares for those it combines."""
        check_value("kind", kind, ImportanceType)
        splits = self.forest.nodes[self.forest.nodes["feature"] != LEAF]
        amounts = {"gain": splits["gain"], "split": None, "cover": splits["weight"]}[kind]
        count = self.schema.feature_count + self.encoding.feature_count
        return self.encoding.credit_columns(np.bincount(splits["feature"], amounts, count))

    def categorical_encodings(self) -> dict[Any, str]:
        """What the trees could use of each categorical column, and of each combination, which is a
        tuple of columns: 'subset', 'ordered', 'both' or 'none'."""
        labels, encoding = self.schema.names or range(self.schema.feature_count), self.encoding
        ordered = [own.columns for own in encoding.statistics]
        found: dict[Any, str] = {}
        for own in sorted(self.schema.levels):
            kinds = ("none", "ordered") if own in encoding.without_subsets else ("subset", "both")
            found[labels[own]] = kinds[(own,) in ordered]
        combined = [tuple(labels[c] for c in own) for own in ordered if len(own) > 1]
        return found | dict.fromkeys(combined, "ordered")

    def table_of(self, data: Frame | BaseTable, name: str) -> BaseTable:
        """The features that the trees use, as the numbers that they compare."""
        return self.encoding.encode(self.schema, data, self.forest.used_features, name)

    def predict(
        self,
        X: Any,
        *,
        raw_score: bool = False,
        init_score: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> Array:
        """Predictions, class probabilities for a classifier, or the raw scores.

        `init_score` is added to the raw scores, as it was in training.
        """
        return Batch(self, X, device, n_jobs).predict(raw_score, init_score)

    def staged_predict(
        self,
        X: Any,
        *,
        raw_score: bool = False,
        init_score: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> Iterator[Array]:
        """What `predict` would give after each round."""
        return Batch(self, X, device, n_jobs).stages(raw_score, init_score)

    def shap_values(
        self, X: Any, *, init_score: Any = None, device: str = "auto", n_jobs: int | None = None
    ) -> Array:
        """Exact path-dependent TreeSHAP, as a dense (rows, features + 1), or as (rows, classes,
        features + 1) for three classes or more. A row sums to its raw score.

        The last value is the bias: the trees' mean over their training rows, plus the initial score
        and `init_score`. A statistic counts for its column, or equally for those it combines.
        """
        return Batch(self, X, device, n_jobs).shap_values(init_score)

    def apply(self, X: Any, *, device: str = "auto", n_jobs: int | None = None) -> Array:
        """(rows, trees): the node at which each row ends. Trees are by round, then by class."""
        return Batch(self, X, device, n_jobs).leaves()

    def save(self, path: FilePath) -> None:
        """Writes a file for `gpuboost.load`. If that fails, an existing file stays as it was."""
        with prefixed_errors("Cannot save the model"):
            write_model(SavedModel(**vars(self)), path)

    def to_lightgbm(self, *, transformed: bool = False) -> str:
        """Text for `lightgbm.Booster(model_str=...)`, Treelite and others that read that format.

        The exported trees take the columns of X, or if `transformed`, those of `transform(X)`.
        Only the second can express every model.
        """
        check_value("transformed", transformed, bool)
        if transformed:
            own = Transformed(self.forest, self.schema)
            forest, inputs = own.forest(), own.inputs(self.feature_names())
        else:
            forest, inputs = self.forest, own_inputs(self.forest, self.schema)
        return lightgbm_text(forest, self.link, self.averaged, inputs)

    def transform(self, X: Any) -> Array:
        """The float64 matrix that the trees of `to_lightgbm(transformed=True)` take."""
        data = open_data(X, min_rows=0, has_categories=bool(self.schema.kinds))
        return Transformed(self.forest, self.schema).matrix(self.table_of(data, "the model"))

    def transformed_names(self) -> list[str]:
        """The names of the columns of `transform(X)`."""
        return Transformed(self.forest, self.schema).names(self.feature_names())

    def feature_names(self) -> list[str]:
        """Of all that the trees could split on: the columns of X, and then the statistics."""
        return feature_names(self.schema, self.encoding, self.classes)

    def trees_to_table(self) -> dict[str, np.ndarray]:
        """A row for each node, as columns that `pandas.DataFrame` or `pyarrow.table` takes."""
        return node_table(self.forest, self.schema, self.feature_names())

    def __getstate__(self) -> tuple[bytes, np.ndarray | None]:
        """The model file's bytes, so that a pickle does not depend on this release's classes.

        Labels go beside them, since a pickle can hold some that a file cannot.
        """
        numbers = None if self.classes is None else np.arange(len(self.classes))
        return to_bytes(SavedModel(**vars(replace(self, classes=numbers)))), self.classes

    def __setstate__(self, state: tuple[bytes, np.ndarray | None]) -> None:
        with prefixed_errors("Cannot load the pickled model"):
            saved = from_bytes(state[0])
        vars(self).update(saved.booster_fields, classes=state[1])
