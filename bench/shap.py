"""Times SHAP values on the CPU beside LightGBM's pred_contrib, on the same trees and threads."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import lightgbm
import numpy as np

from bench.arguments import new_parser, positive
from bench.synthetic import SHAPES, train_and_test
from gpuboost import GPUBoostClassifier

_COUNTS = [3, 10, 17, 24]  # columns of whole numbers
_TREES: dict[str, dict[str, Any]] = {
    "2 leaves": {"num_leaves": 2},
    "depth 3": {"num_leaves": 8, "max_depth": 3},
    "31 leaves": {"num_leaves": 31},
    "31 leaves, categories": {"categorical_features": _COUNTS, "categorical_encoding": "subset"},
    "symmetric, depth 6": {"num_leaves": 64, "grow_policy": "symmetric"},
    "255 leaves": {"num_leaves": 255},
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("shap", __doc__)
    parser.add_argument("--train-rows", type=positive, default=50_000, help="training rows")
    parser.add_argument("--rounds", type=positive, default=100, help="boosting rounds")
    parser.add_argument(
        "--rows", type=positive, nargs="+", default=[1, 10, 1000], help="rows to explain"
    )
    parser.add_argument("--threads", type=positive, default=1, help="for both libraries")
    parser.add_argument("--seconds", type=float, default=0.5, help="of calls behind each median")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args(arguments)
    clock = time.process_time if options.cpu_time else time.perf_counter
    timed = partial(_median_seconds, clock, options.seconds)

    shape = replace(SHAPES["higgs"], rows=options.train_rows)
    train, test = train_and_test(shape)
    print(f"{shape}; {options.rounds} rounds, {options.threads} thread(s)")
    print(f"LightGBM {lightgbm.__version__}. The error is a share of the largest score.\n")
    print("| Trees | Rows | LightGBM, ms | `jit`, ms | Speed-up | NumPy, ms | Speed-up | Error |")
    print("|---|---|---|---|---|---|---|---|")
    for name, trees in _TREES.items():
        model = GPUBoostClassifier(n_estimators=options.rounds, device="cpu")
        model.set_params(n_jobs=options.threads, **trees).fit(train.X, train.y)
        peer = lightgbm.Booster(model_str=model.booster_.to_lightgbm())
        for rows in options.rows:
            X = np.resize(test.X, (rows, shape.features))
            theirs = partial(peer.predict, X, pred_contrib=True, num_threads=options.threads)
            expected, errors = np.asarray(theirs()), []
            peer_seconds = timed(theirs)
            cells = [name, f"{rows:,}", f"{1000 * peer_seconds:,.2f}"]
            for without_jit in "01":
                with patch.dict(os.environ, GPUBOOST_DISABLE_JIT=without_jit):
                    # The first call compiles the loop, and prepares the trees.
                    errors.append(np.abs(model.shap_values(X) - expected).max())
                    seconds = timed(partial(model.shap_values, X))
                cells += [f"{1000 * seconds:,.2f}", f"{peer_seconds / seconds:.1f}×"]
            error = max(errors) / np.abs(expected.sum(axis=1)).max()
            print(f"| {' | '.join(cells)} | {error:.0e} |", flush=True)


def _median_seconds(clock: Callable[[], float], budget: float, call: Callable[[], object]) -> float:
    times: list[float] = []
    while not times or sum(times) < budget:
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times)


if __name__ == "__main__":
    main()
