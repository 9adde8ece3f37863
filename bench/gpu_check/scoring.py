"""Prediction and SHAP on the GPU beside XGBoost's, from host and from device arrays."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from bench.fits import timed_fit
from bench.jobs import Job, Record
from bench.libraries import LIBRARIES, Device, Settings
from bench.synthetic import Shape, generate

_SHALLOW = Settings(n_estimators=200, num_leaves=63, max_depth=6, reg_lambda=1.0)
_DEEP = replace(_SHALLOW, num_leaves=255, max_depth=-1)
_TRAINING = Shape(500_000, 28, classes=2)
_ROWS = {"predict": 4_000_000, "shap": 20_000}
_MOST_REPEATS = 5
_SECONDS_FOR_REPEATS = 0.5


def jobs(dry_run: bool) -> list[Job]:
    training, rows, cases, repeats = _TRAINING, _ROWS, [_SHALLOW, _DEEP], _MOST_REPEATS
    if dry_run:
        training, rows, repeats = Shape(300, 8, classes=2), dict.fromkeys(rows, 40), 1
        cases = [replace(own, n_estimators=2, n_jobs=1) for own in cases]
    listed = []
    for name in _CALLS:
        is_peer = name != "gpuboost"
        # The emulator runs only gpuboost's kernels.
        device: Device = "cpu" if dry_run and is_peer else "cuda"
        listed.append(
            Job(
                name,
                partial(time_scoring, name, training, rows, cases, device, repeats),
                required=not is_peer,
                skip_reason=None if LIBRARIES[name].is_installed else f"{name} is not installed",
            )
        )
    return listed


def _xgboost_shap(model: Any, X: Any) -> Any:
    return model.get_booster().predict(import_module("xgboost").DMatrix(X), pred_contribs=True)


_CALLS: dict[str, dict[str, Callable[[Any, Any], Any]]] = {
    "gpuboost": {
        "predict": lambda model, X: model.decision_function(X),
        "shap": lambda model, X: model.shap_values(X),
    },
    "xgboost": {
        "predict": lambda model, X: model.get_booster().inplace_predict(X, predict_type="margin"),
        "shap": _xgboost_shap,
    },
}


def time_scoring(
    library: str,
    training: Shape,
    rows: dict[str, int],
    cases: Sequence[Settings],
    device: Device,
    repeats: int,
) -> Iterator[Record]:
    cupy = import_module("cupy")
    table = generate(replace(training, rows=max(training.rows, *rows.values())))
    inputs = {"host": table.X} | ({"device": cupy.asarray(table.X)} if device == "cuda" else {})
    for settings in cases:
        model, _ = timed_fit(library, table.take(slice(training.rows)), settings, device)
        for task, call in _CALLS[library].items():
            for place, X in inputs.items():
                # The first call loads the kernels and uploads the model, so it is shown apart.
                times: list[float] = []
                while len(times) <= repeats and sum(times[1:]) < _SECONDS_FOR_REPEATS:
                    start = time.perf_counter()
                    call(model, X[: rows[task]])
                    cupy.cuda.runtime.deviceSynchronize()
                    times.append(time.perf_counter() - start)
                median = statistics.median(times[1:])
                yield {
                    "case": f"{task}, {settings.num_leaves} leaves, {rows[task]:,} {place} rows",
                    "device": device,
                    "timing": {
                        "median_seconds": median,
                        "rows_per_second": rows[task] / median,
                        "first_seconds": times[0],
                    },
                    "details": {
                        "training": str(training),
                        "version": LIBRARIES[library].version,
                        "parameters": LIBRARIES[library].parameters(settings, device),
                    },
                }
