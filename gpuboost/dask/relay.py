"""Runs the callbacks of a fit on the client, while the workers wait.

The first worker reports to the client, and passes the answer on to the others. The client asks and
the worker replies, because only that direction is sure to be open.
"""

import asyncio
import pickle
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from distributed.comm import Comm

from gpuboost.backends.peers import Peers
from gpuboost.booster import Booster
from gpuboost.boosting.loop import progress_bar, shows_progress
from gpuboost.callbacks import Callback, Checkpoint, LogResults, TrainingState, as_callbacks
from gpuboost.dask.job import Job
from gpuboost.dask.seat import Seat
from gpuboost.hints import check_value
from gpuboost.params import Params, Rate

Periods = dict[str, set[int]]
"""For each method of a `Callback`, the periods of the rounds in which the client wants it."""

_HOOKS = "before_round", "after_round", "after_training"
_LISTEN_SECONDS = 1.0  # between reports of progress, each of which takes the scheduler's time
_EARLY_SECONDS = 0.02
_LAST_ROUND_SECONDS = 10.0
_SEND_BOOSTER, _INTERRUPT = "booster", "interrupt"


def periods_of(listeners: Sequence[Callback]) -> Periods:
    periods: Periods = {hook: set() for hook in _HOOKS}
    for own in listeners:
        if type(own) is LogResults or type(own) is Checkpoint:  # which are idle in other rounds
            periods["after_round"].add(own.period)
            periods["after_training"].add(1)
            continue
        for hook in _HOOKS:
            if getattr(getattr(own, hook), "__func__", None) is not getattr(Callback, hook):
                periods[hook].add(1)
    return periods


class Relay(Callback):
    """The only callback on a worker."""

    def __init__(self, seat: Seat, peers: Peers, periods: Periods) -> None:
        self._seat, self._peers, self._periods = seat, peers, periods
        self._reports: asyncio.Queue[Any] = asyncio.Queue()
        self._answers: asyncio.Queue[Any] = asyncio.Queue()
        self._latest: TrainingState | None = None
        self._is_interrupted = False
        seat.services |= {"listen": self._listen, _INTERRUPT: self._interrupt}

    def before_round(self, state: TrainingState) -> None:
        self._visit("before_round", state)

    def after_round(self, state: TrainingState) -> None:
        self._latest = replace(state, _boosters=[])
        self._visit("after_round", state)

    def after_training(self, state: TrainingState) -> None:
        self._visit("after_training", state)

    def _visit(self, hook: str, state: TrainingState) -> None:
        self._seat.check()
        if self._is_interrupted:
            raise KeyboardInterrupt
        if all(state.round % period for period in self._periods[hook]):
            return
        changes = np.zeros(2, np.float64)
        if self._peers.rank == 0:
            changes[:] = self._consult(hook, state)
        self._peers.sum(changes.view(np.int64))
        state.learning_rate, state.stopped = float(changes[0]), bool(changes[1])

    def _consult(self, hook: str, state: TrainingState) -> tuple[float, bool]:
        report: Any = hook, replace(state, _boosters=[])
        while (answer := self._seat.run(self._ask(pickle.dumps(report)))) == _SEND_BOOSTER:
            try:
                report = state.booster()
            except ValueError as error:
                report = error
        if answer == _INTERRUPT:
            raise KeyboardInterrupt
        return answer

    async def _ask(self, report: bytes) -> Any:
        self._reports.put_nowait(report)
        return await self._answers.get()

    async def _listen(self, _: Comm, answer: Any) -> bytes:
        if answer is not None:
            self._answers.put_nowait(answer)
        try:
            async with asyncio.timeout(_LISTEN_SECONDS):
                return await self._reports.get()
        except TimeoutError:
            return pickle.dumps((None, self._latest))

    async def _interrupt(self, _: Comm) -> bool:
        """Says whether there is a round to keep."""
        self._is_interrupted = True
        self._answers.put_nowait(_INTERRUPT)
        return self._latest is not None


class Audience:
    """The client's side."""

    def __init__(self, params: Params, callbacks: Any) -> None:
        self._listeners = as_callbacks(callbacks)
        self._shows_progress = shows_progress(params, self._listeners)
        self.periods = periods_of(self._listeners)

    def attend(self, job: Job, outcome: futures.Future) -> None:
        """Until the fit has ended."""
        answer = None
        with _Progress() as progress:
            while (self._listeners or self._shows_progress) and not outcome.done():
                report, answer = _listen(job, outcome, answer), None
                if report is None:
                    continue
                hook, state = report
                if self._shows_progress and state and hook != "before_round":
                    progress.show(state)
                if hook:
                    answer = self._call(hook, state, lambda: _booster(job, outcome))

    def _call(
        self, hook: str, state: TrainingState, booster: Callable[[], Booster]
    ) -> tuple[float, bool]:
        state._boosters, rate = [booster], state.learning_rate
        try:
            for own in self._listeners:
                getattr(own, hook)(state)
        finally:
            state._boosters = []
        if state.learning_rate != rate:
            check_value("learning_rate", state.learning_rate, Rate)
        return float(state.learning_rate), bool(state.stopped)


def interrupt(job: Job, outcome: futures.Future) -> bool:
    """Asks the first worker to end the fit after its round. Says whether its model has come."""
    with suppress(TimeoutError):
        if job.call_first(_INTERRUPT).result(_LAST_ROUND_SECONDS):
            futures.wait([outcome], _LAST_ROUND_SECONDS)
    return outcome.done() and outcome.exception() is None


def _listen(job: Job, outcome: futures.Future, answer: Any) -> Any:
    """None before the first worker has begun, and after it has ended."""
    reply = job.call_first("listen", answer=answer)
    job.wait(reply, outcome)
    if not reply.done() or reply.result() is None:
        futures.wait([outcome], _EARLY_SECONDS)
        return None
    return pickle.loads(reply.result())


def _booster(job: Job, outcome: futures.Future) -> Booster:
    report = _listen(job, outcome, _SEND_BOOSTER)
    while not isinstance(report, Booster | ValueError):
        report = _listen(job, outcome, None)
    if isinstance(report, ValueError):
        raise report
    return report


class _Progress(ExitStack):
    """A bar for each model of the fit."""

    _shown: TrainingState | None = None

    def show(self, state: TrainingState) -> None:
        shown = self._shown
        if shown is None or shown.searching != state.searching or shown.round > state.round:
            self.close()
            self._shown = shown = replace(state)
            self._report = self.enter_context(progress_bar(shown))
        shown.round, shown.results = state.round, state.results
        self._report()
