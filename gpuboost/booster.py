"""The trained model."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, TypeAlias

import numpy as np

from gpuboost.backends.memory import module_on
from gpuboost.backends.protocol import Array, Backend
from gpuboost.backends.selection import backend_beside, backend_for_prediction
from gpuboost.backends.tour import tour_of
from gpuboost.data.arrays import as_columns, open_data
from gpuboost.data.frames import Frame
from gpuboost.data.schema import Schema
from gpuboost.data.statistics import Encoding
from gpuboost.data.tables import BaseTable
from gpuboost.data.targets import bounded_numbers
from gpuboost.errors import prefixed_errors
from gpuboost.formats.lightgbm_inputs import own_inputs
from gpuboost.formats.lightgbm_text import lightgbm_text
from gpuboost.formats.model_file import FilePath, SavedModel, from_bytes, to_bytes, write_model
from gpuboost.formats.node_table import node_table
from gpuboost.formats.questions import feature_names
from gpuboost.formats.transformed import Transformed
from gpuboost.hints import Range, check_value
from gpuboost.layout import LEAF, Link
from gpuboost.params import DeviceName, ImportanceType
from gpuboost.tracing import phase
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


class Batch:
    """Rows to predict, encoded for one booster."""

    def __init__(
        self, booster: Booster, X: Any, device: str, n_jobs: int | None, name: str = "the model"
    ) -> None:
        check_value("device", device, DeviceName)
        data = open_data(X, min_rows=0, has_categories=bool(booster.schema.kinds))
        self._table = booster.table_of(data, name)
        self._booster, self._device, self._n_jobs = booster, device, n_jobs

    def predict(self, raw_score: bool, init_score: Any) -> Array:
        booster, start = self._booster, self._start(init_score)
        link = Link.IDENTITY if raw_score else booster.link
        if not booster.averaged:
            return _squeezed(self._walk(booster.forest, self._table, link, start))
        sums = self._walk(booster.forest, self._table, Link.IDENTITY, self._zeros())
        return self._answer(link, sums, start, booster.round_count)

    def stages(self, raw_score: bool, init_score: Any) -> Iterator[Array]:
        return self._stages(raw_score, self._start(init_score))

    def _stages(self, raw_score: bool, start: Array | None) -> Iterator[Array]:
        """Apart, so that a wrong argument is refused by the call and not by the first step."""
        booster = self._booster
        link, used = Link.IDENTITY if raw_score else booster.link, booster.forest.used_features
        sums = self._zeros() if booster.averaged else start
        for number in range(booster.round_count):
            forest = booster.forest.rounds(number, number + 1)
            table = self._table.select(np.searchsorted(used, forest.used_features))
            sums = self._walk(forest, table, Link.IDENTITY, sums)
            yield self._answer(link, sums, start, number + 1)

    def leaves(self) -> Array:
        forest, table = self._booster.forest, self._table
        backend = self._backend(forest)
        with backend.session(), phase("predict"):
            return backend.predict_leaves(forest, table.beside(backend), table.card is None)

    def shap_values(self, init_score: Any) -> Array:
        booster, table, start = self._booster, self._table, self._start(init_score)
        forest, scale = booster.forest, 1 / booster.round_count if booster.averaged else 1.0
        tour = tour_of(forest)
        credits = booster.encoding.credits(
            booster.schema.feature_count, forest.used_features, scale
        )
        backend = backend_for_prediction(self._device, table, tour.walks, self._n_jobs)
        with backend.session(), phase("shap"):
            values = backend.shap_values(tour, credits, table.beside(backend), table.card is None)
        with module_on(table.card) as xp:
            base = xp.asarray(forest.initial_scores) if start is None else start
            values[:, :, -1] = base + xp.asarray(scale * tour.expected_sums)
        return values[:, 0] if forest.output_count == 1 else values

    def _backend(self, forest: Forest) -> Backend:
        return backend_for_prediction(
            self._device, self._table, len(forest.tree_sizes), self._n_jobs
        )

    def _walk(self, forest: Forest, table: BaseTable, link: Link, start: Array | None) -> Array:
        backend = self._backend(forest)
        with backend.session(), phase("predict"):
            return backend.predict(forest, table.beside(backend), link, start, table.card is None)

    def _zeros(self) -> Array:
        with module_on(self._table.card) as xp:
            return xp.zeros((self._table.shape[0], self._booster.forest.output_count), np.float64)

    def _start(self, init_score: Any) -> Array | None:
        if init_score is None:
            return None
        initial_scores, start = self._booster.forest.initial_scores, self._zeros()
        columns = as_columns(init_score, "init_score", len(start))
        if len(columns) != len(initial_scores):
            raise ValueError(
                f"init_score must have {len(initial_scores)} column(s), one for each raw score."
            )
        backend = backend_beside(start)
        with backend.session():
            for output, own in enumerate(columns):
                offsets = bounded_numbers(backend, own, "init_score")
                start[:, output] = offsets + initial_scores[output]
        return start

    def _answer(self, link: Link, sums: Array, start: Array | None, round_count: int) -> Array:
        backend = backend_beside(sums)
        with backend.session():
            if not self._booster.averaged:
                return _squeezed(backend.apply_link(link, sums.copy()))
            base = backend.asarray(self._booster.forest.initial_scores) if start is None else start
            return _squeezed(backend.apply_link(link, base + sums / round_count))


def _squeezed(answers: Array) -> Array:
    return answers.reshape(len(answers)) if answers.shape[1] == 1 else answers
