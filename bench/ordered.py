"""Measures ordered against plain boosting on the CPU: prediction shift, test error and time."""

import argparse
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from bench import internals
from bench.arguments import positive
from gpuboost import GPUBoostClassifier, GPUBoostRegressor

_FEATURES, _TEST_ROWS = 8, 2000
_TARGETS = ("numbers", "classes")


class Outcome(NamedTuple):
    """A shift is the share of a training row's own noise that has entered its prediction. A fresh
    row's is 0. An error is the RMSE on fresh rows against their expected target."""

    judging_shift: float
    """Of the scores that the last tree was grown from."""
    model_shift: float
    best_error: float
    last_error: float
    seconds: float


def _signal(X: np.ndarray) -> np.ndarray:
    """Its deviation is about 1.6."""
    return np.asarray(X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 0] * X[:, 2])


def measure(
    rows: int, noise: float, seed: int, classify: bool = False, **parameters: Any
) -> Outcome:
    """The target is the signal plus normal noise, or whether that is positive."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows + _TEST_ROWS, _FEATURES))
    expected = _signal(X)
    y = expected + random.normal(0, noise, len(X))
    if classify:
        y, expected = y > 0, ndtr(expected / noise)

    def error(_: np.ndarray, predictions: np.ndarray) -> float:
        return float(np.sqrt(np.mean((predictions - expected[rows:]) ** 2)))

    def shift(scores: np.ndarray) -> float:
        predictions = expit(scores) if classify else scores
        return float(np.polyfit((y - expected)[:rows], predictions - expected[:rows], 1)[0])

    kind: Any = GPUBoostClassifier if classify else GPUBoostRegressor
    model = kind(
        device="cpu", n_jobs=1, verbose=-1, random_state=seed, eval_metric=error, **parameters
    )
    with internals.judging_scores() as judging:
        start = time.process_time()
        model.fit(X[:rows], y[:rows], eval_set=[(X[rows:], y[rows:])])
        seconds = time.process_time() - start
    curve = model.evals_result_["valid_0"]["error"]
    final = model.booster_.predict(X[:rows], raw_score=True)
    return Outcome(shift(judging[-1][0]), shift(final), min(curve), curve[-1], seconds)


def _cells(plain: np.ndarray, ordered: np.ndarray) -> list[str]:
    """From the outcomes by seed. The errors are compared in pairs, with a standard error."""
    before, after = Outcome(*plain.mean(axis=0)), Outcome(*ordered.mean(axis=0))
    changes = 100 * (ordered / plain - 1)
    change = Outcome(*changes.mean(axis=0))
    spread = Outcome(*changes.std(axis=0) / np.sqrt(max(len(changes) - 1, 1)))
    return [
        f"{before.judging_shift:.2f} → {after.judging_shift:.2f}",
        f"{before.model_shift:.2f} → {after.model_shift:.2f}",
        f"{change.best_error:+.1f}% ± {spread.best_error:.1f}",
        f"{change.last_error:+.1f}% ± {spread.last_error:.1f}",
        f"{after.seconds / before.seconds:.1f}×",
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", choices=_TARGETS, nargs="+", default=_TARGETS)
    parser.add_argument("--rows", type=positive, nargs="+", default=[300, 1000, 10_000])
    parser.add_argument("--noise", type=float, nargs="+", default=[0.5, 2.0], help="its deviation")
    parser.add_argument("--seeds", type=positive, default=12)
    parser.add_argument("--rounds", type=positive, default=100)
    parser.add_argument("--leaves", type=positive, default=31)
    options = parser.parse_args(arguments)
    sizes = {"n_estimators": options.rounds, "num_leaves": options.leaves}

    headings = "Judging shift | Model's shift | Best error | Last error | CPU time"
    print(f"| Target | Rows | Noise | {headings} |\n{'|---' * 8}|")
    for target, rows, noise in itertools.product(options.targets, options.rows, options.noise):
        classify, seeds = target == "classes", range(options.seeds)
        plain, ordered = (
            np.array([measure(rows, noise, seed, classify, **own) for seed in seeds])
            for own in (sizes, sizes | {"boosting_type": "ordered"})
        )
        cells = " | ".join(_cells(plain, ordered))
        print(f"| {target} | {rows:,} | {noise:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
