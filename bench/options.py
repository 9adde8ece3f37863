"""Times each option against the plain fit, or counts what it asks of an emulated GPU."""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import gpuboost
from bench.arguments import positive
from bench.counts import RoundCounter, emulated
from bench.markdown import print_table
from bench.synthetic import Shape, generate
from bench.tables import Table
from gpuboost import (
    Callback,
    LearningRate,
)

_QUERY_ROWS = 50
_SHARES = (0.5, 0.75, 0.9, 0.97)
_HELD_OUT = {"validation_fraction": 0.1}
_TIMED_SIZES = {"rows": 1_000_000, "rounds": 100}
_COUNTED_SIZES = {"rows": 20_000, "rounds": 5}


@dataclass(frozen=True)
class Option:
    parameters: dict[str, Any] = field(default_factory=dict)
    task: str = "numbers"
    """'numbers', 'rates', 'classes', 'multiclass' or 'ranking'."""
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


def table_for(task: str, table: Table) -> Table:
    """Every task has the same features, and a target that rises with the table's."""
    if task == "rates":
        return replace(table, y=np.ceil(np.exp(table.y / 2)))
    if task == "classes":
        return replace(table, y=table.y > np.quantile(table.y, 0.7), classes=2)
    if task == "multiclass":
        return replace(table, y=np.digitize(table.y, np.quantile(table.y, _SHARES)), classes=5)
    if task == "ranking":
        qid = np.arange(len(table.y)) // _QUERY_ROWS
        return replace(table_for("multiclass", table), classes=0, qid=qid)
    return table


class _Fit:
    def __init__(self, option: Option, table: Table, settings: dict[str, Any]) -> None:
        table = table_for(option.task, table)
        self._option, self._X, self._y = option, table.X, table.y
        self._extras = {} if table.qid is None else {"qid": table.qid}
        kind = getattr(gpuboost, f"GPUBoost{table.estimator_kind}")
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


def counted_rows(
    options: dict[str, Option], table: Table, settings: dict[str, Any]
) -> Iterator[Sequence[str]]:
    """For each tree, from the start of the first round to the end of the last."""
    yield (
        *("Option", "Kernel launches", "CuPy operations", "Synchronisations"),
        *("Bytes to the host", "Growth steps", "Leaves"),
    )
    with emulated() as machine:
        for name, option in options.items():
            fit, counter = _Fit(option, table, settings), RoundCounter(machine.counters)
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
    print_table(rows)


if __name__ == "__main__":
    main()
