"""Times `Dataset` beside LightGBM's on synthetic tables, and how its cost grows with their size."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import gpuboost
from bench.arguments import positive
from bench.cost import cost_of
from bench.synthetic import Shape, generate

CONTAINERS = ("numpy", "pandas", "polars")


def _numbers(library: str, container: str, shape: Shape, threads: int) -> Callable[[], Any]:
    table = generate(shape)
    X: Any = table.X
    if container != "numpy":
        X = __import__(container).DataFrame({f"x{j}": X[:, j].copy() for j in range(X.shape[1])})
    if library == "gpuboost":
        return partial(gpuboost.Dataset, X, table.y, device="cpu", n_jobs=threads)
    import lightgbm

    return lightgbm.Dataset(X, table.y, params={"num_threads": threads, "verbose": -1}).construct


def _text(rows: int, levels: int, threads: int) -> Callable[[], Any]:
    import pandas

    random = np.random.default_rng(0)
    names = np.array([f"level {number}" for number in range(levels)], object)
    X = pandas.DataFrame({"text": names[random.integers(levels, size=rows)]})
    return partial(gpuboost.Dataset, X, random.normal(size=rows), device="cpu", n_jobs=threads)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.preparation",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--rows", type=positive, default=5_000_000, help="of the largest table")
    parser.add_argument("--threads", type=positive, default=1, help="for both libraries")
    options = parser.parse_args(arguments)
    rows, tenth, threads = options.rows, -(-options.rows // 10), options.threads

    shape = Shape(rows, 30, classes=2)
    print(f"{shape}, float32, {threads} thread(s)")
    for container in CONTAINERS:
        ours, theirs = (
            cost_of(_numbers, library, container, shape, threads)
            for library in ("gpuboost", "lightgbm")
        )
        per_cell = ours.added_bytes / (rows * shape.features)
        print(f"{container:7} gpuboost {ours} ({per_cell:.2f} a cell)   lightgbm {theirs}")
    for smaller in (Shape(tenth, 30, classes=2), Shape(tenth, 300, classes=2)):
        print(f"{smaller}: {cost_of(_numbers, 'gpuboost', 'numpy', smaller, threads)}")
    for levels in (-(-rows // 50), -(-rows // 5)):
        print(f"{rows:,} rows of text, {levels:,} levels: {cost_of(_text, rows, levels, threads)}")


if __name__ == "__main__":
    main()
