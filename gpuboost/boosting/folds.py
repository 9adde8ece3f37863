"""Cross-validation on one binned table."""

import numbers
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Backend, answer_width
from gpuboost.booster import Booster
from gpuboost.boosting.defaults import stopping_early
from gpuboost.boosting.encoding import encode
from gpuboost.boosting.examples import HELD_OUT
from gpuboost.boosting.fit import in_session
from gpuboost.boosting.loop import mean_curves, run_rounds
from gpuboost.boosting.preparation import prepare, reported
from gpuboost.boosting.search import best_candidate
from gpuboost.callbacks import as_callbacks
from gpuboost.data.arrays import as_vector
from gpuboost.data.targets import Targets
from gpuboost.dataset import Dataset
from gpuboost.errors import prefixed_errors
from gpuboost.hints import Range, check_value
from gpuboost.params import Params, finds_rounds
from gpuboost.randomness import seed_from


@dataclass(frozen=True, eq=False, repr=False)
class CVResult:
    curves: dict[str, np.ndarray]
    """For each metric, its mean over the folds in each round."""
    fold_curves: dict[str, np.ndarray]
    """For each metric, (folds, rounds)."""
    best_iteration: int
    """The rounds that early stopping chose, or else all."""
    predictions: np.ndarray
    """For each row of the dataset, what `Booster.predict` gives where the row was held out. It is
    the mean if that was in several folds, and NaN if in none or if the row has no weight."""
    boosters: list[Booster]

    def __repr__(self) -> str:
        best = self.best_iteration
        results = ", ".join(f"{name} {own[best - 1]:.5g}" for name, own in self.curves.items())
        return f"<CVResult of {len(self.boosters)} folds after {best} rounds: {results}>"


def cross_validate(
    params: Params, data: Dataset, folds: Any, groups: Any, callbacks: Any
) -> CVResult:
    if params.validation_fraction is not None:
        raise ValueError("validation_fraction has no effect in cv, which holds out the folds.")
    backend = data.choose_backend(params)
    work = partial(_cross_validate, backend, params, data, folds, groups, callbacks)
    return in_session(backend, "cv", work)


def _cross_validate(
    backend: Backend, params: Params, data: Dataset, folds: Any, groups: Any, callbacks: Any
) -> CVResult:
    listeners = as_callbacks(callbacks)
    setup, examples, _ = prepare(backend, params, data, [], seed_from(params.random_state), None)
    targets, link = examples.targets, setup.objective.link
    kept = np.arange(data.shape[0]) if targets.rows is None else to_host(targets.rows)
    splits = _split(data, targets, kept, folds, groups, setup.seed)
    encoded = []
    for number, places in enumerate(splits):
        with prefixed_errors(label := f"Fold {number}"):
            train, test = (examples.take(backend, backend.asarray(own)) for own in places)
            encoded.append(encode(setup, train, {HELD_OUT: test})._replace(label=label))
    with reported("boosting", backend, params):
        chosen = best_candidate(params, encoded)
        ensembles = [own.ensemble(chosen) for own in encoded]
        limits = stopping_early(chosen, len(kept)) if finds_rounds(params) else chosen
        boosters = run_rounds(limits, ensembles, listeners).boosters
    best = boosters[0].round_count

    width = answer_width(link, setup.objective.output_count)
    sums, counts = np.zeros((data.shape[0], width)), np.zeros((data.shape[0], 1))
    for ensemble, (_, held) in zip(ensembles, splits, strict=True):
        answers = to_host(backend.apply_link(link, ensemble.scores_after(best, HELD_OUT).T))
        sums[kept[held]] += answers
        counts[kept[held]] += 1
    predictions = sums / np.where(counts > 0, counts, np.nan)
    fold_curves = {
        metric: np.array([own.evals_result[HELD_OUT][metric] for own in boosters])
        for metric in boosters[0].evals_result[HELD_OUT]
    }
    curves = {name: np.array(own) for name, own in mean_curves(boosters, HELD_OUT).items()}
    return CVResult(
        curves, fold_curves, best, predictions[:, 0] if width == 1 else predictions, boosters
    )


def _split(
    data: Dataset, targets: Targets, kept: np.ndarray, folds: Any, groups: Any, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each fold, the places among the `kept` rows to train on and to hold out."""
    place_of = np.full(data.shape[0], -1)
    place_of[kept] = np.arange(len(kept))
    units = np.arange(len(kept)) if targets.queries is None else to_host(targets.queries)
    splits = []
    for number, sides in enumerate(_rows_of_folds(data, targets, kept, folds, groups, seed)):
        if not (isinstance(sides, Collection) and len(sides) == 2):
            raise ValueError(f"Fold {number} is not a pair of training rows and held-out rows.")
        with prefixed_errors(f"Fold {number}"):
            train, test = (_places(place_of, rows) for rows in sides)
        if np.isin(units[test], units[train]).any():
            thing = "row" if targets.queries is None else "query"
            raise ValueError(f"Fold {number} has a {thing} on both of its sides.")
        splits.append((train, test))
    if not splits:
        raise ValueError("folds yields no fold.")
    return splits


def _rows_of_folds(
    data: Dataset, targets: Targets, kept: np.ndarray, folds: Any, groups: Any, seed: int
) -> Iterable[Any]:
    """A splitter sees every row, so it makes the folds that it would make in scikit-learn."""
    is_number, is_splitter = isinstance(folds, numbers.Integral), hasattr(folds, "split")
    if isinstance(folds, str | bytes) or not (
        is_number or is_splitter or isinstance(folds, Iterable)
    ):
        raise TypeError(f"folds must be a number, a splitter or pairs of rows, got {folds!r}.")
    if not (is_number or is_splitter):
        if groups is not None:
            raise ValueError("groups has no effect where folds lists the rows.")
        return folds
    X, y = np.empty((data.shape[0], 0)), to_host(data.info.y)
    if targets.class_count:
        y = np.unique(y, return_inverse=True)[1]  # scikit-learn refuses some types of label
    groups = data.info.qid if groups is None else as_vector(groups, "groups", len(X), labels=True)
    groups = to_host(groups)
    if is_splitter:
        return folds.split(X, y, groups)
    check_value("folds", folds, Annotated[int, Range(2)])
    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold  # slow to import

    kind = GroupKFold if groups is not None else StratifiedKFold if targets.class_count else KFold
    splitter = kind(folds, shuffle=True, random_state=seed % 2**32)
    pairs = splitter.split(X[kept], y[kept], None if groups is None else groups[kept])
    return [(kept[train], kept[test]) for train, test in pairs]


def _places(place_of: np.ndarray, given: Any) -> np.ndarray:
    rows, count = np.asarray(to_host(given)), len(place_of)
    if rows.dtype == bool and rows.shape == (count,):
        rows = np.flatnonzero(rows)
    are_indices = rows.dtype.kind in "iu" and ((rows >= 0) & (rows < count)).all()
    if rows.ndim != 1 or (len(rows) and not are_indices):
        raise ValueError(f"a side must be row numbers from 0 to {count - 1}, or {count} booleans")
    places = np.sort(place_of[rows.astype(np.int64)])
    if not (places >= 0).any():
        raise ValueError("one of its sides has no rows with weight")
    return places[places >= 0]
