"""Cross-validation on one binned table."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Backend, answer_width
from gpuboost.booster import Booster
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.boosting.loop import mean_over_folds, run_rounds
from gpuboost.boosting.preparation import prepare, reported
from gpuboost.data.targets import Targets
from gpuboost.dataset import Dataset
from gpuboost.errors import prefixed_errors
from gpuboost.params import Params
from gpuboost.randomness import seed_from
from gpuboost.tracing import phase

_SET = "validation"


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
    with backend.session(), phase("cv"):
        return _cross_validate(backend, params, data, folds, groups, callbacks)


def _cross_validate(
    backend: Backend, params: Params, data: Dataset, folds: Any, groups: Any, callbacks: Any
) -> CVResult:
    setup, examples, _ = prepare(backend, params, data, [], seed_from(params.random_state), None)
    targets, link = examples.targets, setup.objective.link
    kept = np.arange(data.shape[0]) if targets.rows is None else to_host(targets.rows)
    splits = _split(data, targets, kept, folds, groups, setup.seed)
    ensembles = []
    for number, places in enumerate(splits):
        with prefixed_errors(f"Fold {number}"):
            train, test = (examples.take(backend, backend.asarray(own)) for own in places)
            ensembles.append(Ensemble(setup, train, {_SET: test}))
    with reported("boosting", backend, params):
        best = run_rounds(params, ensembles, callbacks)

    width = answer_width(link, setup.objective.output_count)
    sums, counts = np.zeros((data.shape[0], width)), np.zeros((data.shape[0], 1))
    for ensemble, (_, held) in zip(ensembles, splits, strict=True):
        answers = to_host(backend.apply_link(link, ensemble.scores_after(best, _SET).T))
        sums[kept[held]] += answers
        counts[kept[held]] += 1
    predictions = sums / np.where(counts > 0, counts, np.nan)
    boosters = [ensemble.booster(best) for ensemble in ensembles]
    fold_curves = {
        metric: np.array([own.evals_result[_SET][metric] for own in boosters])
        for metric in boosters[0].evals_result[_SET]
    }
    curves = {
        name: np.array(list(map(mean_over_folds, own.T))) for name, own in fold_curves.items()
    }
    return CVResult(
        curves, fold_curves, best, predictions[:, 0] if width == 1 else predictions, boosters
    )


def _split(
    data: Dataset, targets: Targets, kept: np.ndarray, folds: Any, groups: Any, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each fold, the places among the `kept` rows to train on and to hold out."""
    row_count = data.shape[0]
    y, queries = np.zeros(row_count), None
    y[kept] = to_host(targets.values)
    if targets.queries is not None:
        queries = np.zeros(row_count, np.int64)
        queries[kept] = to_host(targets.queries)
    groups = queries if groups is None else to_host(groups)
    if isinstance(folds, numbers.Integral):
        kind = (
            GroupKFold if groups is not None else StratifiedKFold if targets.class_count else KFold
        )
        folds = kind(folds, shuffle=True, random_state=seed % 2**32)

    place_of = np.full(row_count, -1)
    place_of[kept] = np.arange(len(kept))
    splits = []
    for number, sides in enumerate(check_cv(folds).split(np.empty((row_count, 0)), y, groups)):
        train, test = (np.sort(place_of[np.asarray(rows)]) for rows in sides)
        train, test = train[train >= 0], test[test >= 0]
        if len(train) == 0 or len(test) == 0:
            raise ValueError(f"Fold {number} has no rows with weight on one of its sides.")
        units = np.arange(len(kept)) if queries is None else queries[kept]
        if np.isin(units[test], units[train]).any():
            thing = "row" if queries is None else "query"
            raise ValueError(f"Fold {number} has a {thing} on both of its sides.")
        splits.append((train, test))
    if not splits:
        raise ValueError("folds yields no fold.")
    return splits
