"""Seeded synthetic tables with skew, repeats, correlated columns, interactions and noise."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from bench.tables import Table

_CHUNK_ROWS = 2**15
_TERMS = 24
_NOISE = 0.5


@dataclass(frozen=True)
class Shape:
    rows: int
    features: int
    classes: int

    def __str__(self) -> str:
        task = f"{self.classes} classes" if self.classes else "regression"
        return f"synthetic {self.rows:,} x {self.features:,}, {task}"


HIGGS_LIKE = Shape(10_500_000, 28, classes=2)
YEAR_LIKE = Shape(464_000, 90, classes=0)
COVERTYPE_LIKE = Shape(465_000, 54, classes=7)


def generate(shape: Shape, seed: int = 0) -> Table:
    """Float32 and row-major. Each chunk has its own generator, so threads change no value."""
    X = np.empty((shape.rows, shape.features), np.float32)
    y = np.empty(shape.rows, np.int32 if shape.classes else np.float64)
    rule = np.random.default_rng([seed, 0])
    pairs = rule.integers(shape.features, size=(_TERMS, 2))
    # A few strong terms and a long tail of weak ones, so that late trees still have work.
    strengths = rule.normal(size=(_TERMS, max(shape.classes, 1)))
    strengths /= np.sqrt(np.arange(1, _TERMS + 1))[:, None]

    def fill(start: int) -> None:
        random = np.random.default_rng([seed, 1, start])
        part = slice(start, start + _CHUNK_ROWS)
        latent = random.standard_normal((shape.features, len(y[part])), np.float32)
        latent += 0.5 * random.standard_normal(latent.shape[1], np.float32)
        scores = sum(
            _term(index, *latent[pair])[:, None] * strengths[index]
            for index, pair in enumerate(pairs)
        ) + _NOISE * random.gumbel(size=(latent.shape[1], strengths.shape[1]))
        y[part] = scores.argmax(axis=1) if shape.classes else scores[:, 0]
        X[part] = _observe(latent).T

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, range(0, shape.rows, _CHUNK_ROWS)))
    return Table(X, y, shape.classes)


def train_and_test(shape: Shape) -> tuple[Table, Table]:
    """A training table of the shape, and further rows from the same rule."""
    table = generate(replace(shape, rows=shape.rows + min(shape.rows, 200_000)))
    return table.take(slice(shape.rows)), table.take(slice(shape.rows, None))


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
