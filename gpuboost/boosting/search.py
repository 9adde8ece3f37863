"""`n_estimators="auto"`: finds the rounds on held-out rows, and then trains on all."""

from collections.abc import Mapping, Sequence

from gpuboost.backends.peers import summed
from gpuboost.booster import Booster, Curves
from gpuboost.boosting.defaults import (
    candidates,
    hastened,
    may_hurry,
    search_folds,
    stopping_early,
    unhurried,
    with_values,
)
from gpuboost.boosting.encoding import Encoded, encode
from gpuboost.boosting.examples import HELD_OUT, Examples, hold_out, required_hold_out
from gpuboost.boosting.loop import Interrupted, Outcome, mean_curves, run_rounds
from gpuboost.boosting.preparation import Setup
from gpuboost.callbacks import Callback
from gpuboost.params import Params

_UNSEARCHED_ROUNDS = 50


def fit_until_stopped(given: Params, encoded: Encoded, listeners: Sequence[Callback]) -> Booster:
    """The user's last set says when to stop, so every training row counts in a single fit."""
    return _run(best_candidate(given, [encoded]), [encoded], listeners).boosters[0]


def fit_with_search(
    given: Params,
    setup: Setup,
    train: Examples,
    validation: Mapping[str, Examples],
    listeners: Sequence[Callback],
) -> Booster:
    params, curves = with_values(setup.params, n_estimators=_UNSEARCHED_ROUNDS), Curves()
    searched: list[Booster] = []
    if folds := _folds(setup, train):
        # The curve of rows that the user chose to hold out must be of the model's own rounds.
        hurries = may_hurry(given) and given.validation_fraction is None
        rivals = _candidates(given, setup, train)
        params, found = _race([*map(hastened, rivals)] if hurries else rivals, folds, listeners)
        if found.is_final:
            return found.boosters[0]
        searched = found.boosters[:1]
        params = with_values(params, n_estimators=found.boosters[0].chosen_params["n_estimators"])
        if hurries and not found.is_rescheduled:
            held_share = 1 - folds[0].train.targets.share.total / train.targets.share.total
            params = unhurried(params, given, setup.objective.output_count, held_share)
        elif given.learning_rate != "auto":
            params = with_values(params, learning_rate=given.learning_rate)
        if given.validation_fraction is not None:
            curves[HELD_OUT] = mean_curves(found.boosters, HELD_OUT)
        del folds  # before the last model takes its memory
    params = with_values(params, early_stopping_rounds=None)
    try:
        ensemble = encode(setup, train, validation).ensemble(params, curves)
        return run_rounds(params, [ensemble], listeners).boosters[0]
    except KeyboardInterrupt as interrupt:  # before its first round, only the search has a model
        raise Interrupted(getattr(interrupt, "boosters", None) or searched) from None


def best_candidate(given: Params, folds: Sequence[Encoded]) -> Params:
    """For a run that stops early on the folds' last set. Callbacks see only that run."""
    rivals = _candidates(given, folds[0].setup, folds[0].train)
    if len(rivals) == 1:
        return rivals[0]
    quick = [*map(hastened, rivals)] if may_hurry(given) else rivals
    last_only = [own._replace(validation=dict([*own.validation.items()][-1:])) for own in folds]
    return rivals[quick.index(_race(quick, last_only, [])[0])]


def _candidates(given: Params, setup: Setup, train: Examples) -> list[Params]:
    shape = train.targets.share.total, setup.binning.schema.feature_count
    return candidates(given, *shape, setup.objective.hessian_scale)


def _folds(setup: Setup, train: Examples) -> list[Encoded]:
    """Empty if no row can be spared."""
    backend, seed, fraction = setup.backend, setup.seed, setup.params.validation_fraction
    if fraction is None:
        queries, peers = train.targets.queries, train.targets.share.peers
        is_ordered = setup.params.boosting_type == "ordered"
        # Ordered boosting needs two queries to train on.
        if is_ordered and queries is not None and not summed(peers, int((queries >= 2).sum())):
            return []
        count, share = search_folds(train.targets.share.total)
        parts = [hold_out(backend, train, share, seed, turn) for turn in range(count)]
    else:
        parts = [required_hold_out(backend, train, float(fraction), seed)]
    return [encode(setup, own[0], {HELD_OUT: own[1]}) for own in parts if own]


def _race(
    rivals: Sequence[Params], folds: Sequence[Encoded], listeners: Sequence[Callback]
) -> tuple[Params, Outcome]:
    finished: list[tuple[Params, Outcome]] = []
    for params in rivals:
        try:
            outcome = _run(params, folds, listeners, searching=True)
        except KeyboardInterrupt:
            if not finished:
                raise
            raise Interrupted(finished[0][1].boosters[:1]) from None  # better than a rival's start
        if outcome.is_final:
            return params, outcome
        finished = sorted([*finished, (params, outcome)], key=lambda own: own[1].loss)
    return finished[0]


def _run(
    params: Params,
    folds: Sequence[Encoded],
    listeners: Sequence[Callback],
    *,
    searching: bool = False,
) -> Outcome:
    ensembles = [own.ensemble(params) for own in folds]
    limits = stopping_early(params, folds[0].train.targets.share.total)
    return run_rounds(limits, ensembles, listeners, searching=searching)
