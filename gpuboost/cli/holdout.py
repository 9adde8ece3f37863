"""Measures a model on rows that it has not seen, beside the best constant."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import clone

from gpuboost.cli.tasks import Estimator
from gpuboost.estimators import GPUBoostClassifier
from gpuboost.randomness import seed_from


@dataclass(frozen=True)
class Metric:
    name: str
    of_model: float
    of_constant: float


def choose_held_rows(
    estimator: Estimator, y: np.ndarray, weights: np.ndarray, share: float
) -> np.ndarray:
    """A mask with that share of each class, though never all of it, nor a row of weight 0."""
    rows = np.flatnonzero(weights)
    # The legacy generator is the one whose stream NumPy promises to keep.
    seed = seed_from(estimator.random_state)
    rows = np.random.RandomState(divmod(seed, 2**32)).permutation(rows)
    is_held = np.zeros(len(y), bool)
    groups = [rows]
    if isinstance(estimator, GPUBoostClassifier):
        codes = pa.array(y[rows]).dictionary_encode().indices.to_numpy()
        groups = np.split(rows[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()[:-1])
    for group in groups:
        is_held[group[: min(round(share * len(group)), len(group) - 1)]] = True
    return is_held


def measure(
    estimator: Estimator, X: pa.Table, y: np.ndarray, weights: np.ndarray, is_held: np.ndarray
) -> list[Metric]:
    """Fits a copy of the estimator to the rows that are not held."""
    # Rows of weight 0 leave no trace in a model, and this spares a copy of the table.
    seen_weights = np.where(is_held, 0, weights)
    model = clone(estimator).fit(X, y, sample_weight=seen_weights)
    held_X, held_y = X.filter(is_held), y[is_held]

    def mean(losses: np.ndarray) -> float:
        return float(np.average(losses, weights=weights[is_held]))

    if not isinstance(model, GPUBoostClassifier):
        guesses = model.predict(held_X), np.average(y, weights=seen_weights)
        return [
            Metric("RMSE", *(mean((guess - held_y) ** 2) ** 0.5 for guess in guesses)),
            Metric("MAE", *(mean(abs(guess - held_y)) for guess in guesses)),
        ]

    codes = pc.index_in(pa.array(y), pa.array(model.classes_)).fill_null(0).to_numpy()
    shares, truth = np.bincount(codes, seen_weights) / seen_weights.sum(), codes[is_held]
    probabilities = model.predict_proba(held_X)
    of_truth = probabilities[np.arange(len(truth)), truth], shares[truth]
    choices = probabilities.argmax(axis=1), shares.argmax()
    smallest = np.finfo(np.float64).eps
    return [
        Metric("log loss", *(mean(-np.log(np.maximum(own, smallest))) for own in of_truth)),
        Metric("accuracy", *(mean(choice == truth) for choice in choices)),
    ]
