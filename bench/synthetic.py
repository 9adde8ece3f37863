"""Seeded synthetic tables with skew, repeats, correlated columns, interactions and noise."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from bench.tables import Table

_CHUNK_ROWS = 2**15
_TERMS = 24
_NOISE = 0.5
_GRADE_EDGES = (0.0, 1.2, 2.4, 3.0)


@dataclass(frozen=True)
class Shape:
    rows: int
    features: int
    classes: int
    levels: tuple[int, ...] = ()
    """How many each of the first columns has. They hold codes."""
    one_hot: int = 0
    """If not 0, the table is sparse, and spells out so many columns of levels."""
    query_rows: int = 0
    """If not 0, the table is a ranking, and a query has so many rows on average."""

    def __str__(self) -> str:
        task = f"{self.classes} classes" if self.classes else "regression"
        traits = ["ranking" if self.query_rows else task]
        traits += [f"{len(self.levels)} categorical"] * bool(self.levels)
        traits += ["one-hot"] * bool(self.one_hot)
        return f"synthetic {self.rows:,} x {self.features:,}, {', '.join(traits)}"


SHAPES = {
    "higgs": Shape(10_500_000, 28, classes=2),
    "epsilon": Shape(400_000, 2000, classes=2),
    "airline": Shape(92_000_000, 13, classes=2, levels=(12, 7, 29, 250, 250)),
    "year": Shape(464_000, 90, classes=0),
    "covertype": Shape(465_000, 54, classes=7),
    "one-hot": Shape(2_000_000, 5000, classes=2, one_hot=20),
    "ranking": Shape(1_000_000, 136, classes=0, query_rows=120),
    "tuning": Shape(20_000, 30, classes=2),
}
"""Each is named after the public table or the use that it stands for."""


def generate(shape: Shape, seed: int = 0) -> Table:
    """Float32 and row-major. Each chunk has its own generator, so threads change no value."""
    width = shape.one_hot or shape.features
    levels = (shape.features // width,) * width if shape.one_hot else shape.levels
    X = np.empty((shape.rows, width), np.float32)
    y = np.empty(shape.rows, np.int32 if shape.classes else np.float64)
    rule = np.random.default_rng([seed, 0])
    pairs = rule.integers(width, size=(_TERMS, 2))
    # A few strong terms and a long tail of weak ones, so that late trees still have work.
    strengths = rule.normal(size=(_TERMS, max(shape.classes, 1)))
    strengths /= np.sqrt(np.arange(1, _TERMS + 1))[:, None]
    effects = [rule.standard_normal(count, np.float32) for count in levels]

    def fill(start: int) -> None:
        random = np.random.default_rng([seed, 1, start])
        part = slice(start, start + _CHUNK_ROWS)
        latent = random.standard_normal((width, len(y[part])), np.float32)
        latent += 0.5 * random.standard_normal(latent.shape[1], np.float32)
        # Some levels are far commoner than others, and their order says nothing of their effects.
        draws = random.random((len(levels), latent.shape[1]))
        codes = (draws * draws * draws * np.array(levels)[:, None]).astype(np.int32)
        for column, own in enumerate(codes):
            latent[column] = effects[column][own]
        scores = sum(
            _term(index, *latent[pair])[:, None] * strengths[index]
            for index, pair in enumerate(pairs)
        ) + _NOISE * random.gumbel(size=(latent.shape[1], strengths.shape[1]))
        y[part] = scores.argmax(axis=1) if shape.classes else scores[:, 0]
        observed = _observe(latent)
        observed[: len(levels)] = codes
        X[part] = observed.T

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, range(0, shape.rows, _CHUNK_ROWS)))
    if shape.one_hot:
        return Table(_spelt_out(X, shape.features), y, shape.classes)
    table = Table(X, y, shape.classes, categorical=tuple(range(len(levels))))
    return as_ranking(table, shape.query_rows, seed) if shape.query_rows else table


def as_ranking(table: Table, query_rows: int, seed: int = 0) -> Table:
    """Queries of uneven lengths, and five grades of which the higher are rare."""
    rows = len(table.y)
    starts_query = np.random.default_rng([seed, 2]).random(rows) < 2 / query_rows
    grades = np.digitize((table.y - table.y.mean()) / table.y.std() * 1.5, _GRADE_EDGES)
    # Two gaps make a query, so that few queries are very short.
    return replace(table, y=grades, qid=np.cumsum(starts_query) // 2)


def train_and_test(shape: Shape, test_rows: int = 200_000) -> tuple[Table, Table]:
    """A training table of the shape, and further rows from the same rule."""
    table = generate(replace(shape, rows=shape.rows + min(shape.rows, test_rows)))
    return table.take(slice(shape.rows)), table.take(slice(shape.rows, None))


def _spelt_out(codes: np.ndarray, features: int) -> Any:
    rows, width = codes.shape
    columns = codes.astype(np.int32) + np.arange(width, dtype=np.int32) * (features // width)
    starts = np.arange(0, columns.size + 1, width)
    arrays = np.ones(columns.size, np.float32), columns.ravel(), starts
    return scipy.sparse.csr_matrix(arrays, shape=(rows, features))


def _term(index: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    match index % 4:
        case 0:
            return np.tanh(first)
        case 1:
            return np.tanh(first * second)
        case 2:
            return np.sin(2 * first)
        case _:
            return np.where(second > 0.5, np.sign(first), 0)


def _observe(latent: np.ndarray) -> np.ndarray:
    """Of every seven columns, two stay normal, two are skewed and three have many repeats."""
    latent[1::7] = np.exp(latent[1::7])
    latent[2::7] = latent[2::7] ** 3
    latent[3::7] = np.floor(4 * np.exp(latent[3::7]))
    latent[4::7] = np.maximum(latent[4::7], 0)
    latent[5::7] = np.round(latent[5::7])
    return latent
