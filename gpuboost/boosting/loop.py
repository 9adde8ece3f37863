"""The boosting loop. It runs one model, or the folds of a cross-validation side by side."""

import math
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuboost.booster import Booster
from gpuboost.boosting.ensemble import Ensemble, Results
from gpuboost.callbacks import Callback, LogResults, TrainingState
from gpuboost.hints import check_value
from gpuboost.objectives.metrics import Result
from gpuboost.params import Params, Rate

_QUIET_SECONDS = 2.0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during training. `boosters` has the finished rounds of the model, or of each fold."""

    def __init__(self, boosters: Sequence[Booster] = ()) -> None:
        super().__init__()
        self.boosters = list(boosters)


class Outcome(NamedTuple):
    boosters: list[Booster]
    """Each ensemble's model, which ends at the best round under early stopping."""
    loss: float
    """What early stopping watched, in that round. Lower is better."""
    is_final: bool
    """False after a search, unless a callback ended it."""
    is_rescheduled: bool
    """Whether a callback set the learning rate."""


def run_rounds(
    params: Params,
    ensembles: Sequence[Ensemble],
    listeners: Sequence[Callback],
    *,
    searching: bool = False,
) -> Outcome:
    """In a search, the first model stands for all."""
    first, shown = ensembles[0].round_count, ensembles[:1] if searching else ensembles
    state = TrainingState(
        round=first,
        last_round=first + int(params.n_estimators),
        learning_rate=float(params.learning_rate),
        searching=searching,
        _boosters=[ensemble.booster for ensemble in shown],
    )
    bar = progress_bar(state) if shows_progress(params, listeners) else nullcontext(lambda: None)
    stopping = _EarlyStopping(params, ensembles)
    try:
        with bar as report:
            kept, is_rescheduled = _boost(params, ensembles, listeners, state, stopping, report)
        state._boosters = [partial(ensemble.booster, kept) for ensemble in shown]
        is_final = state.stopped or not searching
        for listener in listeners if is_final else ():
            listener.after_training(state)
        boosters = [own.booster(kept) for own in ensembles]
        return Outcome(boosters, stopping.best_loss, is_final, is_rescheduled)
    except KeyboardInterrupt:
        finished = min(ensemble.round_count for ensemble in ensembles)
        raise Interrupted([own.booster(finished) for own in shown if finished]) from None
    finally:
        state._boosters = []  # a callback may keep the state, but not the device's memory


def _boost(
    params: Params,
    ensembles: Sequence[Ensemble],
    listeners: Sequence[Callback],
    state: TrainingState,
    stopping: "_EarlyStopping",
    report: Callable[[], None],
) -> tuple[int, bool]:
    """Returns the number of rounds to keep, and whether a callback set the learning rate."""
    finished, is_due, is_rescheduled = state.round, False, False
    while finished < state.last_round and not (state.stopped or is_due):
        state.round = finished + 1
        for listener in listeners:
            listener.before_round(state)
        if state.learning_rate != float(params.learning_rate):
            is_rescheduled = True
            check_value("learning_rate", state.learning_rate, Rate)
            if params.boosting_type == "rf":
                raise ValueError("A callback set learning_rate, which a forest does not use.")
        results = _mean([own.add_round(float(state.learning_rate)) for own in ensembles])
        finished += 1
        state.results = {name: {r.name: r.value for r in own} for name, own in results.items()}
        report()
        is_due = stopping.is_due(results, finished)
        if is_due and not state.searching:
            state.stop()
        for listener in listeners:
            listener.after_round(state)
    return stopping.best_round or finished, is_rescheduled


def _mean(folds: Sequence[Results]) -> Results:
    if len(folds) == 1:
        return folds[0]
    return {
        name: [
            same[0]._replace(value=_mean_over_folds([own.value for own in same]))
            for same in zip(*(fold[name] for fold in folds), strict=True)
        ]
        for name in folds[0]
    }


def _mean_over_folds(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def mean_curves(boosters: Sequence[Booster], name: str) -> dict[str, list[float]]:
    """For each metric on that evaluation set."""
    folds = [own.evals_result[name] for own in boosters]
    return {
        metric: list(map(_mean_over_folds, zip(*(own[metric] for own in folds), strict=True)))
        for metric in folds[0]
    }


def _watched(results: Results) -> tuple[str, Result]:
    """The first metric of the last set."""
    name = next(reversed(results))
    return name, results[name][0]


class _EarlyStopping:
    def __init__(self, params: Params, ensembles: Sequence[Ensemble]) -> None:
        self._patience, self._tolerance = params.early_stopping_rounds, float(params.tol)
        self._earlier = ensembles[0].curves()
        self.best_loss, self.best_round = math.inf, 0

    def is_due(self, results: Results, round_number: int) -> bool:
        if self._patience is None:
            return False
        name, result = _watched(results)
        # A continued fit takes up the count where the earlier one left it.
        values, self._earlier = (
            [*self._earlier.get(name, {}).get(result.name, ()), result.value],
            {},
        )
        for number, value in enumerate(values, round_number - len(values) + 1):
            loss = -value if result.higher_is_better else value
            if loss < self.best_loss - self._tolerance or not (self.best_round or np.isnan(loss)):
                self.best_loss, self.best_round = loss, number
        return round_number - self.best_round >= self._patience


def shows_progress(params: Params, listeners: Sequence[Callback]) -> bool:
    # Logged lines show the progress themselves, and would run into the bar.
    is_quiet = params.verbose < 0 or any(isinstance(own, LogResults) for own in listeners)
    return not is_quiet and _is_watched()


def _is_watched() -> bool:
    """Not in a log, nor in the workers of a parallel search, which share one terminal."""
    if multiprocessing.current_process().name != "MainProcess":
        return False
    if any("ipykernel" in kind.__module__ for kind in type(sys.stderr).__mro__):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # None, a logger's stand-in, or a closed file
        return False


@contextmanager
def progress_bar(state: TrainingState) -> Iterator[Callable[[], None]]:
    """Yields a function that shows the state anew, once a fit has taken a while."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # or it would leave a thread behind

    def report() -> None:
        if state.results:
            metric, value = next(iter([*state.results.values()][-1].items()))
            bar.set_postfix_str(f"{metric} {value:.5g}", refresh=False)
        bar.update(state.round - bar.n)

    name, last = ("gpuboost search", None) if state.searching else ("gpuboost", state.last_round)
    with Bar(desc=name, initial=state.round, total=last, unit="round", delay=_QUIET_SECONDS) as bar:
        yield report
