"""Times each option against the plain fit, or counts what it asks of an emulated GPU."""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from bench.arguments import positive
from bench.synthetic import Shape, generate
from bench.tables import Table
from gpuboost import (
    Callback,
    GPUBoostClassifier,
    GPUBoostRanker,
    GPUBoostRegressor,
    LearningRate,
    TrainingState,
)

_QUERY_ROWS = 50
_HELD_OUT = {"validation_fraction": 0.1}
_TIMED_SIZES = {"rows": 1_000_000, "rounds": 100}
_COUNTED_SIZES = {"rows": 20_000, "rounds": 5}


@dataclass(frozen=True)
class Option:
    parameters: dict[str, Any] = field(default_factory=dict)
    task: str = "numbers"
    """'numbers', 'rates', 'classes' or 'ranking'."""
    callbacks: Sequence[Callback] = ()


def _soft_error(y: Any, scores: Any) -> tuple[Any, Any]:
    softness = 1 + abs(scores - y)
    return (scores - y) / softness, 1 / softness


def _largest_error(y: Any, predictions: Any) -> Any:
    return abs(y - predictions).max()


def options_for(features: int) -> dict[str, Option]:
    columns = list(range(features))
    return {
        "plain": Option(),
        **{name: Option({"objective": name}) for name in ("absolute_error", "huber", "quantile")},
        **{name: Option({"objective": name}, "rates") for name in ("poisson", "gamma", "tweedie")},
        "custom_objective": Option({"objective": _soft_error}),
        "log_loss": Option(task="classes"),
        "exponential": Option({"objective": "exponential"}, "classes"),
        "class_weight": Option({"class_weight": "balanced"}, "classes"),
        "lambdarank": Option(task="ranking"),
        "depthwise": Option({"grow_policy": "depthwise"}),
        "monotone_constraints": Option({"monotone_constraints": dict.fromkeys(columns[::4], 1)}),
        "interaction_constraints": Option(
            {"interaction_constraints": [columns[::2], columns[1::2]]}
        ),
        "max_delta_step": Option({"max_delta_step": 1.0}),
        "subsample": Option({"subsample": 0.5}),
        # The learning rate lets GOSS start in the second round.
        "goss": Option({"data_sample_strategy": "goss", "learning_rate": 0.6}),
        "colsample_bytree": Option({"colsample_bytree": 0.5}),
        "colsample_bynode": Option({"colsample_bynode": 0.5}),
        "ordered": Option({"boosting_type": "ordered"}),
        "rf": Option({"boosting_type": "rf", "subsample": 0.5}),
        "early_stopping": Option(_HELD_OUT | {"early_stopping_rounds": 10**7}),
        "auc": Option(_HELD_OUT | {"eval_metric": "auc"}, "classes"),
        "ndcg": Option(_HELD_OUT | {"eval_metric": "ndcg"}, "ranking"),
        "custom_metric": Option(_HELD_OUT | {"eval_metric": _largest_error}),
        "schedule": Option(callbacks=[LearningRate(lambda number: 0.1 * 0.99**number)]),
    }


class _Fit:
    """Every task has the same features, and a target that rises with the table's."""

    def __init__(self, option: Option, table: Table, settings: dict[str, Any]) -> None:
        self._option, self._X, self._y = option, table.X, table.y
        self._extras: dict[str, Any] = {}
        kind: Any = GPUBoostRegressor
        if option.task == "rates":
            self._y = np.ceil(np.exp(table.y / 2))
        elif option.task == "classes":
            kind, self._y = GPUBoostClassifier, table.y > np.quantile(table.y, 0.7)
        elif option.task == "ranking":
            edges = np.quantile(table.y, [0.5, 0.75, 0.9, 0.97])
            kind, self._y = GPUBoostRanker, np.digitize(table.y, edges)
            self._extras["qid"] = np.arange(len(table.y)) // _QUERY_ROWS
        self.model = kind(**settings | option.parameters, verbose=-1)

    def run(self, *callbacks: Callback) -> float:
        """Returns the seconds."""
        start = time.perf_counter()
        listeners = [*self._option.callbacks, *callbacks]
        self.model.fit(self._X, self._y, callbacks=listeners, **self._extras)
        return time.perf_counter() - start

    @property
    def leaves_per_tree(self) -> float:
        booster = self.model.booster_
        return 1 + float(booster.feature_importances("split").sum()) / int(booster.round_count)


def timed_rows(
    options: dict[str, Option], table: Table, settings: dict[str, Any], repeats: int
) -> Iterator[Sequence[str]]:
    """A whole fit from host arrays. The first option is the one that the others are held to."""
    yield "Option", "Seconds", "Times the plain fit", "Leaves"
    for option in options.values():  # so that compiling and loading its kernels is not in its time
        _Fit(option, table.take(slice(20_000)), settings | {"n_estimators": 2}).run()
    fits = [_Fit(option, table, settings) for option in options.values()]
    # In turn, so that a busy spell of the machine does not fall on one option alone.
    times = [[fit.run() for fit in fits] for _ in range(repeats)]
    medians = [statistics.median(own) for own in zip(*times, strict=True)]
    for name, fit, seconds in zip(options, fits, medians, strict=True):
        yield name, f"{seconds:.3f}", f"{seconds / medians[0]:.2f}", f"{fit.leaves_per_tree:.1f}"


class _CountRounds(Callback):
    def __init__(self, counters: Any) -> None:
        self._counters = counters
        self.counts: Any = None

    def before_round(self, state: TrainingState) -> None:
        if state.round == 1:
            self._counters.reset()

    def after_round(self, state: TrainingState) -> None:
        if state.round == state.last_round:
            self.counts = self._counters.snapshot()


def counted_rows(
    options: dict[str, Option], table: Table, settings: dict[str, Any]
) -> Iterator[Sequence[str]]:
    """For each tree, from the start of the first round to the end of the last."""
    yield (
        *("Option", "Kernel launches", "CuPy operations", "Synchronisations"),
        *("Bytes to the host", "Growth steps", "Leaves"),
    )
    with import_module("tests.support").emulated() as machine:
        for name, option in options.items():
            fit, counter = _Fit(option, table, settings), _CountRounds(machine.counters)
            fit.run(counter)
            counts = counter.counts
            totals = (
                *(counts.launches.total(), counts.array_operations, counts.synchronisations),
                *(counts.bytes_moved("device_to_host"), counts.launches["plan_round"]),
            )
            means = [total / settings["n_estimators"] for total in totals]
            yield name, *(f"{mean:,.1f}" for mean in (*means, fit.leaves_per_tree))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.options", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OPTION", help="by default all")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--device", help="cpu, which is the default, cuda or cuda:N")
    where.add_argument("--counts", action="store_true", help="count on the emulator; no times")
    for name, timed in _TIMED_SIZES.items():
        defaults = f"by default {timed:,}, or {_COUNTED_SIZES[name]:,} with --counts"
        parser.add_argument(f"--{name}", type=positive, help=defaults)
    parser.add_argument("--features", type=positive, default=28, help="by default 28")
    parser.add_argument("--leaves", type=positive, default=63, help="by default 63")
    parser.add_argument("--threads", type=positive, help="by default every core")
    parser.add_argument("--repeats", type=positive, default=1, help="fits behind each median")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    given = parser.parse_args(arguments)
    known = options_for(given.features)
    if unknown := [name for name in given.names if name not in known]:
        parser.error(f"there is no option {unknown[0]}; choose from {', '.join(known)}")
    if given.device == "auto":
        parser.error("name the device, so that the times say where they were taken")
    options = {name: known[name] for name in ("plain", *(given.names or known))}
    sizes = _COUNTED_SIZES if given.counts else _TIMED_SIZES
    shape = Shape(given.rows or sizes["rows"], given.features, classes=0)
    rounds, device = given.rounds or sizes["rounds"], given.device or "cpu"
    settings = {"n_estimators": rounds, "num_leaves": given.leaves, "n_jobs": given.threads}

    if given.counts:
        rows = counted_rows(options, generate(shape), settings | {"device": "cuda"})
    else:
        rows = timed_rows(options, generate(shape), settings | {"device": device}, given.repeats)
    place = "for each tree, on an emulated T4" if given.counts else f"a whole fit on {device}"
    size = f"{shape.rows:,} x {shape.features:,}"
    print(f"synthetic {size}; {rounds} rounds, {given.leaves} leaves; {place}\n")
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
