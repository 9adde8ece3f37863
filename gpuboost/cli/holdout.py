"""Chooses rows to hold out, and has the library measure a model and a constant on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpuboost.booster import Curves
from gpuboost.cli.fitting import fit, with_metrics
from gpuboost.cli.reading.roles import Rows
from gpuboost.estimators import Estimator
from gpuboost.params import finds_rounds
from gpuboost.randomness import seed_from

Metrics = dict[str, tuple[float, float]]
"""By name, the value for the model and for the best constant, which may be NaN."""

_OF_THE_METRICS = ("objective", "alpha", "tweedie_variance_power", "eval_metric")


def held_share(estimator: Estimator, rows: Rows, share: float) -> np.ndarray:
    """A mask with that share of each class, or of the queries, though never all of it."""
    places, sizes, _ = _draw(estimator, rows)
    return np.asarray(places < np.minimum(np.rint(share * sizes), sizes - 1))


def held_folds(estimator: Estimator, rows: Rows, count: int) -> list[np.ndarray]:
    """A mask for each fold. The only row of a class is in none."""
    _, sizes, turns = _draw(estimator, rows)
    masks = [(turns % count == fold) & (sizes > 1) for fold in range(count)]
    if not all(mask.any() for mask in masks):
        raise ValueError(f"The table is too small for --folds {count}.")
    return masks


def _draw(estimator: Estimator, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shuffles the rows or the queries within each class. Gives each row its place in its class,
    the size of that, and its place among all. A row of weight 0 has a class of size 0."""
    kept = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    units = np.arange(len(kept)) if rows.queries is None else _codes(pa.array(rows.queries[kept]))
    strata = np.zeros(units.max(initial=-1) + 1, np.int64)
    if estimator.takes_labels:
        strata = _codes(rows.target.take(kept).combine_chunks())
    # The legacy generator is the one whose stream NumPy promises to keep.
    random = np.random.RandomState(divmod(seed_from(estimator.random_state), 2**32))
    turns = np.lexsort((random.permutation(len(strata)), strata)).argsort()
    sizes = np.bincount(strata)
    places = turns - (sizes.cumsum() - sizes)[strata]
    drawn = np.zeros((3, len(rows)), np.int64)
    drawn[:, kept] = places[units], sizes[strata][units], turns[units]
    return drawn[0], drawn[1], drawn[2]


def _codes(values: pa.Array) -> np.ndarray:
    return np.asarray(values.dictionary_encode().indices)


def measure_on(
    is_held: np.ndarray, estimator: Estimator, rows: Rows, watched: Sequence[Rows], callbacks: Any
) -> Metrics:
    """Repeats the fit without those rows. They never choose the rounds: the last set does, which is
    the `watched` one if there is one."""
    # Rows of weight 0 leave no trace in a model, and this spares a copy of the table.
    seen = replace(
        rows, weights=np.where(is_held, 0, 1.0 if rows.weights is None else rows.weights)
    )
    if finds_rounds(estimator) and not (watched or estimator.validation_fraction):
        watched = [seen]  # only with the training rows last does a fit search by itself
    sets = [rows.filter(is_held), *watched]
    model = fit(with_metrics(estimator), seen, sets, callbacks=callbacks)
    return metrics_of(model, seen, sets)["valid_0"]


def metrics_of(model: Estimator, rows: Rows, sets: Sequence[Rows]) -> dict[str, Metrics]:
    """By evaluation set, after the last round that the model kept."""
    constant = _constant_curves(model, rows, sets)
    if model.validation_fraction and getattr(model, "class_weight", None):
        # Unlike an evaluation set, the validation share carries the class weights.
        constant |= _constant_curves(model, rows, [], "class_weight")
    return {
        name: {
            metric: (
                curve[model.best_iteration_ - 1],
                constant.get(name, {}).get(metric, [np.nan])[0],
            )
            for metric, curve in curves.items()
        }
        for name, curves in model.evals_result_.items()
    }


def _constant_curves(model: Estimator, rows: Rows, sets: Sequence[Rows], *also: str) -> Curves:
    """Those of a model with nothing to split on. With the same seed, it holds out the same rows."""
    names = (*_OF_THE_METRICS, "validation_fraction", "random_state", "n_jobs", *also)
    kept = {name: value for name, value in model.get_params().items() if name in names}
    constant = type(model)(**kept, n_estimators=1, learning_rate=1e-300, device="cpu", verbose=-1)
    rows, *sets = (
        replace(own, features=pa.table({"zero": np.zeros(len(own))})) for own in (rows, *sets)
    )
    try:
        return fit(constant, rows, sets).evals_result_
    except ValueError:  # the table may lack a class of the model that training continued
        return {}
