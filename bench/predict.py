"""Times prediction on the CPU beside LightGBM's and CatBoost's, and measures its memory.

LightGBM predicts the very same trees, through `to_lightgbm()`. CatBoost cannot load them, so it
trains as many symmetric trees of the same depth, as LightGBM does for the frame with statistics.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from bench.arguments import positive
from bench.libraries import LIBRARIES
from bench.synthetic import Shape, generate
from gpuboost import GPUBoostClassifier

_FEATURES = 28
_LEVEL_COUNTS = (8, 40, 200, 1000)
_TREES: dict[str, dict[str, Any]] = {
    "shallow": {"grow_policy": "depthwise", "num_leaves": 64, "max_depth": 6},
    "deep": {"grow_policy": "leafwise", "num_leaves": 255, "max_depth": -1},
    "symmetric": {"grow_policy": "symmetric", "num_leaves": 64, "max_depth": 6},
}
_ROW_CALLS = 100


class Cases:
    """The tables and the models, each trained once."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        table = generate(Shape(max(options.rows, options.train_rows), _FEATURES, classes=2))
        self.array, self.y = table.X, table.y
        self.numbers = pd.DataFrame(table.X).add_prefix("x")
        self.text = self.numbers.copy()
        random = np.random.default_rng(0)
        for name, count in zip(self.numbers, _LEVEL_COUNTS, strict=False):
            # Shuffled quantiles, so that the levels tell something and their order does not.
            codes = self.numbers[name].to_numpy().argsort().argsort() * count // len(self.y)
            self.text[name] = np.char.add("level ", random.permutation(count).astype(str))[codes]
        names = self.numbers.columns[: len(_LEVEL_COUNTS)]
        self.categories = self.text.astype(dict.fromkeys(names, "category"))
        self.codes = self.array.copy()
        self.codes[:, : len(names)] = np.transpose(
            [self.categories[own].cat.codes for own in names]
        )
        self._models: dict[tuple[str, str | None, bool], GPUBoostClassifier] = {}

    def training(self, X: Any) -> tuple[Any, np.ndarray]:
        return X[: self.options.train_rows], self.y[: self.options.train_rows]

    def model(self, trees: str, encoding: Any = None, coded: bool = False) -> GPUBoostClassifier:
        """On the numbers, or with an encoding on the categories or their codes."""
        if (key := (trees, encoding, coded)) not in self._models:
            X = self.codes if coded else self.categories if encoding else self.numbers
            self._models[key] = GPUBoostClassifier(
                n_estimators=self.options.rounds,
                categorical_features=list(range(len(_LEVEL_COUNTS))) if coded else None,
                categorical_encoding=encoding or "auto",
                device="cpu",
                n_jobs=self.options.threads,
                **_TREES[trees],
            ).fit(*self.training(X))
        return self._models[key]

    def lightgbm(self, model: GPUBoostClassifier) -> Callable[[Any], Any]:
        if model.booster_.encoding.statistics:
            peer = lightgbm.LGBMClassifier(
                n_estimators=self.options.rounds, num_leaves=64, max_depth=6, verbose=-1
            )
            booster = peer.fit(*self.training(self.categories)).booster_
        else:
            booster = lightgbm.Booster(model_str=model.booster_.to_lightgbm())
        return partial(booster.predict, num_threads=self.options.threads)

    def catboost(self) -> Callable[[Any], Any]:
        import catboost

        peer = catboost.CatBoostClassifier(
            iterations=self.options.rounds, depth=6, verbose=False, allow_writing_files=False
        )
        peer.fit(*self.training(self.array))
        return partial(peer.predict_proba, thread_count=self.options.threads)

    def race(self, calls: Sequence[Callable[[Any], Any]], X: Any, count: int = 1) -> list[float]:
        """The least seconds for one call of each. They take turns, and the first turn compiles."""
        clock = time.process_time if self.options.cpu_time else time.perf_counter
        seconds = np.empty((1 + self.options.repeats, len(calls)))
        for turn, place in np.ndindex(seconds.shape):
            start = clock()
            for _ in range(count):
                calls[place](X)
            seconds[turn, place] = (clock() - start) / count
        return list(seconds[1:].min(axis=0))


def batches(cases: Cases) -> Iterator[Sequence[str]]:
    yield "Trees", "Input", "Peer", "gpuboost, ns a row", "Peer, ns a row", "Speed-up"
    runs: list[tuple[str, Any, str, Any, str]]
    runs = [(trees, None, "array", cases.array, "LightGBM") for trees in _TREES]
    runs.append(("shallow", "subset", "frame with categories", cases.categories, "LightGBM"))
    if LIBRARIES["catboost"].is_installed:
        runs.append(("symmetric", None, "array", cases.array, "CatBoost"))
        # CatBoost would spend most of its time transposing the other.
        runs.append(("symmetric", None, "array by column", cases.array.copy("F"), "CatBoost"))
    for trees, encoding, kind, X, name in runs:
        model = cases.model(trees, encoding)
        peer = cases.catboost() if name == "CatBoost" else cases.lightgbm(model)
        ours, theirs = cases.race([model.predict_proba, peer], X[: cases.options.rows])
        per_row = (f"{1e9 * own / cases.options.rows:,.0f}" for own in (ours, theirs))
        yield trees, kind, name, *per_row, f"{theirs / ours:.2f}"


def single_rows(cases: Cases) -> Iterator[Sequence[str]]:
    ways = "predict", "predict_proba", "Booster.predict", "LightGBM"
    yield "Trees", "One row of", *(f"{way}, µs" for way in ways)
    for trees, encoding, kind, X in (
        *((trees, None, "an array", cases.array) for trees in _TREES),
        ("shallow", "subset", "an array with categories", cases.codes),
        ("shallow", None, "a frame", cases.numbers),
        ("shallow", "subset", "a frame with categories", cases.categories),
        ("shallow", "ordered", "a frame with statistics", cases.categories),
    ):
        model = cases.model(trees, encoding, coded=X is cases.codes)
        calls = model.predict, model.predict_proba, model.booster_.predict, cases.lightgbm(model)
        yield trees, kind, *(f"{1e6 * own:,.1f}" for own in cases.race(calls, X[:1], _ROW_CALLS))


def memory(cases: Cases) -> Iterator[Sequence[str]]:
    """The peak of what Python and NumPy allocate, less the answer."""
    counts = cases.options.memory_rows // 4, cases.options.memory_rows
    yield "Input", "Call", *(f"MiB for {count:,} rows" for count in counts)
    for kind, encoding, X, way in (
        ("array", None, cases.array, "predict_proba"),
        ("array", None, cases.array, "predict"),
        ("frame", None, cases.numbers, "predict_proba"),
        ("frame with text", "subset", cases.text, "predict_proba"),
        ("frame with text and statistics", "ordered", cases.text, "predict_proba"),
    ):
        call = getattr(cases.model("shallow", encoding), way)
        call(X[:1000])
        peaks = [_peak_bytes(call, X.take(np.arange(own) % len(X), axis=0)) for own in counts]
        yield kind, way, *(f"{own / 2**20:,.1f}" for own in peaks)


def _peak_bytes(call: Callable[[Any], np.ndarray], X: Any) -> int:
    tracemalloc.start()
    try:
        answer = call(X)
        return tracemalloc.get_traced_memory()[1] - answer.nbytes
    finally:
        tracemalloc.stop()


_PARTS = {"batch": batches, "row": single_rows, "memory": memory}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.predict", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(_PARTS), default=list(_PARTS))
    parser.add_argument("--rows", type=positive, default=200_000, help="in a timed batch")
    parser.add_argument("--train-rows", type=positive, default=100_000)
    parser.add_argument("--memory-rows", type=positive, default=10_000_000)
    parser.add_argument("--rounds", type=positive, default=200)
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--repeats", type=positive, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine and one thread")
    cases = Cases(parser.parse_args(arguments))
    for part in cases.options.parts:
        for number, cells in enumerate(_PARTS[part](cases)):
            print(f"| {' | '.join(cells)} |", flush=True)
            if number == 0:
                print("|---" * len(cells) + "|")
        print()


if __name__ == "__main__":
    main()
