"""Times a whole fit() from host arrays, and scores the model."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from bench.libraries import LIBRARIES, Device, Settings
from bench.tables import Table

_RANKED = 10


class Times(NamedTuple):
    whole: float
    boosting: float
    """The rounds, with the first taken as an average one: some libraries finish binning in it."""

    @property
    def binning(self) -> float:
        """With all else that a fit does once."""
        return self.whole - self.boosting


def timed_fit(
    library: str, train: Table, settings: Settings, device: Device, callbacks: Sequence[Any] = ()
) -> tuple[Any, Times]:
    """`callbacks` are for gpuboost. Some libraries fall back to the CPU, which is an error."""
    own, ends = LIBRARIES[library], []
    model, arguments = own.prepare(
        train, settings, device, lambda: ends.append(time.perf_counter())
    )
    if callbacks:
        arguments["callbacks"] += callbacks
    start = time.perf_counter()
    model.fit(train.X, train.y, **arguments)
    end = time.perf_counter()
    used = own.device_used(model)
    if used != device:
        raise RuntimeError(f"{library} was asked to train on {device}, but used {used}.")
    rounds = settings.n_estimators
    boosting = (end - ends[0]) * rounds / max(rounds - 1, 1)
    return model, Times(end - start, min(boosting, end - start))


def loss_name(table: Table) -> str:
    return "log loss" if table.classes else "RMSE" if table.qid is None else f"1 - NDCG@{_RANKED}"


def loss_on(test: Table, model: Any) -> float:
    if test.classes:
        return float(log_loss(test.y, model.predict_proba(test.X), labels=range(test.classes)))
    if test.qid is None:
        return float(root_mean_squared_error(test.y, model.predict(test.X)))
    found, best = (_discounted_gains(test, scores) for scores in (model.predict(test.X), test.y))
    return float(1 - np.mean(found[best > 0] / best[best > 0]))


def _discounted_gains(test: Table, scores: np.ndarray) -> np.ndarray:
    assert test.qid is not None
    sizes = test.query_sizes
    starts = sizes.cumsum() - sizes
    ranks = np.arange(len(scores)) - np.repeat(starts, sizes)
    gains = 2.0 ** test.y[np.lexsort((-scores, test.qid))] - 1
    return np.add.reduceat(gains * (ranks < _RANKED) / np.log2(ranks + 2), starts)
