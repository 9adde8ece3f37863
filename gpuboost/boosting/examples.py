"""Binned rows with their targets: those to train on, and those to evaluate on."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.protocol import Array, Backend, Bins
from gpuboost.data.cells import take_rows
from gpuboost.data.targets import Targets
from gpuboost.randomness import Purpose, hash_counter, stream_key
from gpuboost.sorting import grouped


@dataclass(frozen=True)
class Examples:
    bins: Bins
    targets: Targets
    tie_breaks: Array | None = None
    """For a ranking: a hash of each row's features."""
    earlier_sums: Array | None = None
    """(outputs, rows): `Booster.sum_trees` of the model that training continues from."""

    def take(self, backend: Backend, places: Array) -> "Examples":
        parts = (self.tie_breaks, self.earlier_sums)
        return Examples(
            take_rows(backend, self.bins, places),
            self.targets.take(places),
            *(None if array is None else array[..., places] for array in parts),
        )


def hold_out(
    backend: Backend, examples: Examples, fraction: float, seed: int
) -> tuple[Examples, Examples]:
    """Splits off that share of each class, or of the queries. Each class keeps a training row."""
    xp, targets = backend.xp, examples.targets
    count = len(targets.values) if targets.queries is None else int(targets.queries.max()) + 1
    draws = hash_counter(stream_key(seed, Purpose.HOLD_OUT), xp.arange(count, dtype=np.uint64))
    strata = targets.values.astype(np.int64) if targets.class_count else xp.zeros(count, np.int64)
    order = grouped(xp, xp.argsort(draws), strata)
    strata = strata[order]
    firsts = xp.searchsorted(strata, strata)
    sizes = xp.searchsorted(strata, strata, "right") - firsts
    is_held = xp.empty(count, bool)
    is_held[order] = xp.arange(count) - firsts < xp.minimum(xp.rint(sizes * fraction), sizes - 1)
    if targets.queries is not None:
        is_held = is_held[targets.queries]
    held = xp.flatnonzero(is_held)
    if len(held) == 0:
        things = "rows" if targets.queries is None else "queries"
        raise ValueError(f"A validation_fraction of {fraction} holds out none of {count} {things}.")
    return examples.take(backend, xp.flatnonzero(~is_held)), examples.take(backend, held)
