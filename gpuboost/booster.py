"""The trained model."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Array
from gpuboost.backends.selection import backend_for_prediction
from gpuboost.data.arrays import open_data
from gpuboost.data.schema import Schema
from gpuboost.formats.model_file import (
    FilePath,
    SavedModel,
    from_bytes,
    prefixed_errors,
    to_bytes,
    write_model,
)
from gpuboost.layout import Loss
from gpuboost.params import DeviceName, check_value
from gpuboost.tracing import phase
from gpuboost.tree import Forest


@dataclass(frozen=True, eq=False)
class Booster:
    """Trees and the columns that they take. It holds host memory only, wherever it was trained."""

    forest: Forest = field(repr=False)
    loss: Loss
    schema: Schema = field(repr=False)

    def fingerprint(self) -> str:
        """The SHA-256 of the trees, which is the same on every device."""
        digest = hashlib.sha256(f"{self.loss.name} {self.schema.feature_count}".encode())
        counts = [self.forest.output_count, len(self.forest.tree_sizes)]
        digest.update(np.array([*counts, *self.forest.tree_sizes], "<i8").tobytes())
        digest.update(self.forest.initial_scores.astype("<f8").tobytes())
        digest.update(self.forest.nodes.tobytes())
        digest.update(self.forest.subset_levels.astype("<i4").tobytes())
        return digest.hexdigest()

    def save(self, path: FilePath) -> None:
        """Writes a file for `gpuboost.load`. If that fails, an existing file stays as it was."""
        with prefixed_errors("Cannot save the model"):
            write_model(SavedModel(self.forest, self.loss, self.schema), path)

    def __getstate__(self) -> bytes:
        """The model file's bytes, so that a pickle does not depend on this release's classes."""
        return to_bytes(SavedModel(self.forest, self.loss, self.schema))

    def __setstate__(self, payload: bytes) -> None:
        with prefixed_errors("Cannot load the pickled model"):
            saved = from_bytes(payload)
        vars(self).update(forest=saved.forest, loss=saved.loss, schema=saved.schema)

    def predict(
        self, X: Any, *, raw_score: bool = False, device: str = "auto", n_jobs: int | None = None
    ) -> Array:
        """Predictions for a regression, class probabilities otherwise, or the raw scores.

        Input on a GPU is answered there, as a CuPy array. Host input is answered as a NumPy array.
        A large host batch is computed on the GPU that `device` allows, if that works here.
        """
        return self._predict(X, raw_score, device, n_jobs, "the model")

    def _predict(
        self, X: Any, raw_score: bool, device: str, n_jobs: int | None, model_name: str
    ) -> Array:
        check_value("device", device, DeviceName)
        data = open_data(X, min_rows=0, has_categories=bool(self.schema.kinds))
        table = self.schema.encode(data, self.forest.used_features, model_name)
        probabilities = self.loss != Loss.SQUARED_ERROR and not raw_score
        backend = backend_for_prediction(device, table, len(self.forest.tree_sizes), n_jobs)
        with backend.session(), phase("predict"):
            on_host = table.card is None
            result = backend.predict(self.forest, table.beside(backend), probabilities, on_host)
        return result.reshape(len(result)) if result.shape[1] == 1 else result
