"""`n_estimators="auto"`: finds the rounds on held-out rows, and then trains on all."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuboost.booster import Booster
from gpuboost.boosting.defaults import search_folds, stopping_early, with_values
from gpuboost.boosting.encoding import encode
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.boosting.examples import HELD_OUT, Examples, hold_out, required_hold_out
from gpuboost.boosting.loop import Outcome, mean_curves, run_rounds
from gpuboost.boosting.preparation import Setup
from gpuboost.callbacks import Callback

_UNSEARCHED_ROUNDS = 50


def fit_with_search(
    setup: Setup,
    train: Examples,
    validation: Mapping[str, Examples],
    listeners: Sequence[Callback],
) -> Booster:
    params = setup.params
    if params.validation_fraction is None and _ends_with_other_rows(validation, train):
        ensemble = Ensemble(*encode(setup, train, validation))
        return run_rounds(stopping_early(params), [ensemble], listeners).boosters[0]

    found = _search(setup, train, listeners)
    if found and found.is_final:
        return found.boosters[0]
    rounds, curves = _UNSEARCHED_ROUNDS, {}
    if found:
        # The best round may be one of a continued model's, and those all stay.
        rounds = max(int(found.boosters[0].chosen_params["n_estimators"]), 0)
        curves = {HELD_OUT: mean_curves(found.boosters, HELD_OUT)}
    params = with_values(params, n_estimators=rounds, early_stopping_rounds=None)
    ensemble = Ensemble(*encode(replace(setup, params=params), train, validation), curves)
    return run_rounds(params, [ensemble], listeners).boosters[0]


def _search(setup: Setup, train: Examples, listeners: Sequence[Callback]) -> Outcome | None:
    """None if no row can be spared."""
    backend, seed, fraction = setup.backend, setup.seed, setup.params.validation_fraction
    if fraction is None:
        count, share = search_folds(train.bins.row_count)
        folds = [hold_out(backend, train, share, seed, turn) for turn in range(count)]
    else:
        folds = [required_hold_out(backend, train, float(fraction), seed)]
    ensembles = [Ensemble(*encode(setup, own[0], {HELD_OUT: own[1]})) for own in folds if own]
    if not ensembles:
        return None
    return run_rounds(stopping_early(setup.params), ensembles, listeners, searching=True)


def _ends_with_other_rows(validation: Mapping[str, Examples], train: Examples) -> bool:
    """Users also pass the training rows as a set, to watch them. Those never say when to stop."""
    if not validation:
        return False
    last = list(validation.values())[-1]
    pairs = (last.targets.values, train.targets.values), (last.bins.columns, train.bins.columns)
    return not all(own.shape == other.shape and (own == other).all() for own, other in pairs)
