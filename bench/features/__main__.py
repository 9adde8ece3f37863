"""Times each feature on a CPU beside LightGBM, small and large, with the worst ratio first."""

import argparse
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from joblib import cpu_count

from bench.arguments import add_choice, positive, positive_number
from bench.features.calls import CALLS, COMMANDS
from bench.features.fitting import FITS
from bench.features.inputs import Inputs, Pair
from bench.markdown import print_table

FEATURES = FITS | CALLS | COMMANDS
_SIZES = {"small": (2000, 100), "large": (200_000, 30)}  # rows and rounds
_WARM_UP = (1000, 3)
_PATIENCE = 0.5  # seconds, after which a pair is not repeated


class Result(NamedTuple):
    ratio: float
    name: str
    rows: int
    ours: float
    theirs: float
    instead: str


def time_pair(pair: Pair, repeats: int) -> tuple[float, float]:
    """Medians. The two take turns, so that a busy spell of the machine falls on both."""
    times: list[list[float]] = [[], []]
    while len(times[0]) < repeats and sum(map(sum, times)) < _PATIENCE:
        for call, own in zip((pair.ours, pair.theirs), times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])


def measure(name: str, warm_up: Inputs, sizes: Sequence[Inputs], repeats: int) -> Iterator[Result]:
    # A command starts cold, as it does for users. Other calls are those of a longer session.
    with patch.dict(os.environ, GPUBOOST_EAGER_JIT=str(int(name not in COMMANDS))):
        if name not in COMMANDS:
            time_pair(FEATURES[name](warm_up), 1)
        for inputs in sizes:
            pair = FEATURES[name](inputs)
            ours, theirs = time_pair(pair, repeats)
            yield Result(ours / theirs, name, inputs.rows, ours, theirs, pair.instead)


def _rows(results: Sequence[Result]) -> Iterator[Sequence[str]]:
    yield "Feature", "Rows", "Our ms", "LightGBM's", "Ratio", "What LightGBM does instead"
    for own in sorted(results, reverse=True):
        times = (f"{1000 * seconds:,.1f}" for seconds in (own.ours, own.theirs))
        yield own.name, f"{own.rows:,}", *times, f"{own.ratio:.2f}", own.instead


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.features", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="only features whose names contain one of these")
    add_choice(parser, "--sizes", _SIZES)
    add("--scale", type=positive_number, default=1.0, help="multiplies the rows")
    add("--rounds", type=positive, help="by default 100 when small and 30 when large")
    add("--threads", type=positive, default=cpu_count(), help="by default every core")
    add("--repeats", type=positive, default=3, help="the most calls behind a median")
    options = parser.parse_args(arguments)
    for word in options.words:
        if not any(word in name for name in FEATURES):
            parser.error(f"no feature's name contains {word!r}; they are: {'; '.join(FEATURES)}")
    names = [name for name in FEATURES if any(word in name for word in options.words or [""])]

    results: list[Result] = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        for kind in (UserWarning, FutureWarning):  # LightGBM's, about aliases and `eval_set`
            warnings.simplefilter("ignore", kind)
        place = options.threads, Path(folder)
        sizes = [
            Inputs(max(round(rows * options.scale), 200), options.rounds or rounds, *place)
            for rows, rounds in map(_SIZES.__getitem__, options.sizes)
        ]
        warm_up = Inputs(*_WARM_UP, *place)
        for name in names:
            results += measure(name, warm_up, sizes, options.repeats)
            ratios = ", ".join(f"{own.ratio:.2f}" for own in results[-len(sizes) :])
            print(f"{name}: {ratios}", file=sys.stderr, flush=True)
    described = " and ".join(f"{own.rows:,} rows with {own.rounds} rounds" for own in sizes)
    print(f"Synthetic tables of {described}; 31 leaves, {options.threads} thread(s)\n")
    print_table(_rows(results))
    mean = statistics.geometric_mean(own.ratio for own in results)
    print(f"\nThe geometric mean of our time over LightGBM's is {mean:.2f}.")


if __name__ == "__main__":
    main()
