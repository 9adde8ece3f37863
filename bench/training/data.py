"""Each table is read or generated once, and kept in a file that every library's process loads."""

import pickle
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_svmlight_file

from bench.synthetic import Shape, train_and_test
from bench.tables import Table

_TEST_ROWS = range(20_000, 200_000)


class Split(NamedTuple):
    label: str
    train: Table
    test: Table


def find_file(folder: Path | None, table: str) -> Path | None:
    paths = [folder / f"{table}{suffix}" for suffix in _READERS] if folder else []
    return next((path for path in paths if path.exists()), None)


def store(path: Path, shape: Shape, source: Path | None = None) -> None:
    """Without a `source`, the table is synthetic. With one, it has at most the shape's rows."""
    test_rows = min(max(shape.rows // 5, _TEST_ROWS.start), shape.rows)
    if shape.query_rows:  # its loss is a mean over queries, which are few
        test_rows *= 10
    test_rows = min(test_rows, _TEST_ROWS.stop)
    if source is None:
        split = Split(str(shape), *train_and_test(shape, test_rows))
    else:
        split = _divide(source, read_file(source, shape), shape.rows, test_rows)
    with path.open("wb") as file:
        pickle.dump(split, file, protocol=5)


def load(path: Path) -> Split:
    with path.open("rb") as file:
        split: Split = pickle.load(file)
    return split


def read_file(path: Path, shape: Shape) -> Table:
    """The shape tells the task."""
    X, y, categorical, qid = _READERS[path.suffix](path)
    if shape.classes:
        labels, y = np.unique(y, return_inverse=True)
        return Table(X, y, len(labels), categorical)
    if not shape.query_rows:
        return Table(X, y.astype(np.float64), 0, categorical)
    if len(qid) != len(y):
        raise ValueError(f"{path} is for a ranking, so each row needs a qid.")
    numbers = np.unique(qid, return_inverse=True)[1]
    table = Table(X, y.astype(np.int64), 0, categorical, numbers)
    return table.take(np.argsort(numbers, kind="stable"))


def _divide(source: Path, table: Table, most_rows: int, test_rows: int) -> Split:
    count = len(table.y)
    test_rows = min(test_rows, max(count // 5, 1))
    # Files are often sorted. Queries stay together, so they are taken in their order.
    order = np.random.default_rng(0).permutation(count) if table.qid is None else np.arange(count)
    train, test = table.take(order[:-test_rows][:most_rows]), table.take(order[-test_rows:])
    return Split(f"{source.name}, {len(train.y):,} x {train.X.shape[1]:,}", train, test)


def _read_parquet(path: Path) -> tuple[Any, ...]:
    frame = import_module("pandas").read_parquet(path)
    if "target" not in frame:
        raise ValueError(f"{path} has no column named 'target'.")
    y, qid = frame.pop("target").to_numpy(), frame.pop("qid").to_numpy() if "qid" in frame else ()
    labels = frame.select_dtypes(exclude=["number", "bool"]).columns
    for name in labels:  # a missing value becomes one more level, as CatBoost needs
        frame[name] = frame[name].factorize(use_na_sentinel=False)[0]
    categorical = tuple(map(frame.columns.get_loc, labels))
    return np.ascontiguousarray(frame.to_numpy(np.float32, na_value=np.nan)), y, categorical, qid


def _read_svmlight(path: Path) -> tuple[Any, ...]:
    X, y, qid = load_svmlight_file(str(path), dtype=np.float32, query_id=True)
    return X, y, (), qid


_READERS = {".parquet": _read_parquet, ".svm": _read_svmlight}
