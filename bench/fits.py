"""Times a whole fit() from host arrays, and scores the model."""

import time
from typing import Any

from sklearn.metrics import log_loss, root_mean_squared_error

from bench.libraries import LIBRARIES, Device, Settings
from bench.tables import Table


def timed_fit(
    library: str, train: Table, settings: Settings, device: Device, **extras: Any
) -> tuple[Any, float]:
    """Returns the model and the seconds. Some libraries fall back to the CPU, which is an error."""
    model = LIBRARIES[library].estimator(train, settings, device)
    start = time.perf_counter()
    model.fit(train.X, train.y, **extras, **({} if train.qid is None else {"qid": train.qid}))
    seconds = time.perf_counter() - start
    used = LIBRARIES[library].device_used(model)
    if used != device:
        raise RuntimeError(f"{library} was asked to train on {device}, but used {used}.")
    return model, seconds


def loss_name(table: Table) -> str:
    return "log loss" if table.classes else "RMSE"


def loss_on(test: Table, model: Any) -> float:
    if not test.classes:
        return float(root_mean_squared_error(test.y, model.predict(test.X)))
    return float(log_loss(test.y, model.predict_proba(test.X), labels=range(test.classes)))
