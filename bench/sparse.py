"""Times whole fits on synthetic one-hot and sparse tables, with bundling and without."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from bench.arguments import positive
from bench.cost import cost_of
from bench.synthetic import Shape, generate
from gpuboost import GPUBoostRegressor


def _categories(form: str, rows: int, sources: int, levels: int) -> tuple[Any, np.ndarray]:
    """`sources` columns of unevenly common levels, as "codes", "csr" or "dense"."""
    random = np.random.default_rng(0)
    codes = (random.random((rows, sources)) ** 2 * levels).astype(np.int32)
    columns = codes + np.arange(sources, dtype=np.int32) * levels
    y = random.normal(size=sources * levels)[columns].sum(axis=1) + random.normal(size=rows)
    if form == "codes":
        return codes, y
    X = _compressed(np.ones(columns.size, np.float32), columns, sources * levels)
    return X if form == "csr" else X.toarray(), y


def _scattered(rows: int, features: int, per_row: int) -> tuple[Any, np.ndarray]:
    """Real values in evenly drawn columns, which leaves nothing worth bundling."""
    random = np.random.default_rng(0)
    stretch = features // per_row
    columns = random.integers(stretch, size=(rows, per_row)) + np.arange(per_row) * stretch
    X = _compressed(random.random(columns.size), columns, features)
    return X, X @ random.normal(size=features)


def _dense(rows: int, features: int) -> tuple[Any, np.ndarray]:
    table = generate(Shape(rows, features, classes=0))
    return table.X, table.y


def _compressed(values: np.ndarray, columns: np.ndarray, feature_count: int) -> Any:
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    arrays = values, columns.ravel(), starts
    return scipy.sparse.csr_array(arrays, shape=(len(columns), feature_count))


def _fit(make: Any, sizes: tuple[Any, ...], params: dict[str, Any]) -> Callable[[], str]:
    X, y = make(*sizes)
    return lambda: GPUBoostRegressor(**params).fit(X, y).booster_.fingerprint()[:8]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.sparse",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--rows", type=positive, default=1_000_000, help="of the tallest table")
    parser.add_argument("--rounds", type=positive, default=20, help="boosting rounds")
    parser.add_argument("--threads", type=positive, default=1, help="CPU threads")
    parser.add_argument("--device", default="cpu", help="memory is reported for the host alone")
    options = parser.parse_args(arguments)
    rows, tenth = options.rows, -(-options.rows // 10)
    common = {"n_estimators": options.rounds, "n_jobs": options.threads, "device": options.device}
    both_ways: list[dict[str, Any]] = [{"enable_bundle": True}, {"enable_bundle": False}]
    as_categories = [{"categorical_features": range(10), "categorical_encoding": "subset"}]
    wide = max(tenth, 50)

    for name, make, sizes, variants in (
        (f"dense one-hot, {tenth:,} x 2,000", _categories, ("dense", tenth, 20, 100), both_ways),
        (f"CSR one-hot, {rows:,} x 5,000", _categories, ("csr", rows, 10, 500), both_ways),
        ("its 10 source columns", _categories, ("codes", rows, 10, 500), as_categories),
        (f"CSR, {tenth:,} x {wide:,}, 50 a row", _scattered, (tenth, wide, 50), both_ways),
        (f"nothing to bundle, {tenth:,} x 100", _dense, (tenth, 100), both_ways),
    ):
        print(name)
        for variant in variants:
            cost = cost_of(_fit, make, sizes, common | variant)
            peak = f"{cost.peak_bytes / 2**20:5.0f} MiB in all"
            print(f"  {cost}, {peak}, model {cost.result}, {variant}", flush=True)


if __name__ == "__main__":
    main()
