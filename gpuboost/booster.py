"""The trained model."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Array
from gpuboost.backends.selection import backend_for_prediction
from gpuboost.data.arrays import as_matrix
from gpuboost.layout import Loss
from gpuboost.params import DeviceName, check_value
from gpuboost.tracing import phase
from gpuboost.tree import Forest


@dataclass(frozen=True, eq=False)
class Booster:
    """Trees and their initial scores. It holds host memory only, wherever it was trained."""

    forest: Forest = field(repr=False)
    loss: Loss
    feature_count: int

    def fingerprint(self) -> str:
        """The SHA-256 of the trees, which is the same on every device."""
        digest = hashlib.sha256(f"{self.loss.name} {self.feature_count}".encode())
        counts = [self.forest.output_count, len(self.forest.tree_sizes)]
        digest.update(np.array([*counts, *self.forest.tree_sizes], "<i8").tobytes())
        digest.update(self.forest.initial_scores.astype("<f8").tobytes())
        digest.update(self.forest.nodes.tobytes())
        return digest.hexdigest()

    def predict(
        self, X: Any, *, raw_score: bool = False, device: str = "auto", n_jobs: int | None = None
    ) -> Array:
        """Predictions for a regression, class probabilities otherwise, or the raw scores.

        Input on a GPU is answered there, as a CuPy array. Host input is answered as a NumPy array.
        A large host batch is computed on the GPU that `device` allows, if that works here.
        """
        check_value("device", device, DeviceName)
        X = as_matrix(X, min_rows=0)
        if X.shape[1] != self.feature_count:
            raise ValueError(
                f"X has {X.shape[1]} features, but the model was trained on {self.feature_count}."
            )
        probabilities = self.loss != Loss.SQUARED_ERROR and not raw_score
        backend = backend_for_prediction(device, X, len(self.forest.tree_sizes), n_jobs)
        with backend.session(), phase("predict"):
            result = backend.predict(self.forest, X, probabilities)
        return result.reshape(len(X)) if result.shape[1] == 1 else result
