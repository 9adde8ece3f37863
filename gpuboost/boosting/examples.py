"""Binned rows with their targets: those to train on, and those to evaluate on."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.protocol import Array, Backend, Bins
from gpuboost.data.cells import take_rows
from gpuboost.data.tables import BaseTable
from gpuboost.data.targets import Targets
from gpuboost.randomness import Purpose, hash_counter, stream_key
from gpuboost.sorting import grouped

HELD_OUT = "validation"
"""The name of an evaluation set that was split off the training rows."""


@dataclass(frozen=True)
class Examples:
    bins: Bins
    targets: Targets
    tie_breaks: Array | None = None
    """For a ranking: a hash of each row's features."""
    earlier_sums: Array | None = None
    """(outputs, rows): the sums of the trees of the model that training continues from."""
    levels: BaseTable | None = None
    """Of an evaluation set: its categorical columns, since bins take unseen levels for missing."""

    def take(self, backend: Backend, places: Array) -> "Examples":
        parts = (self.tie_breaks, self.earlier_sums)
        return Examples(
            take_rows(backend, self.bins, places),
            self.targets.take(places),
            *(None if array is None else array[..., places] for array in parts),
        )


def hold_out(
    backend: Backend, examples: Examples, fraction: float, seed: int, turn: int = 0
) -> tuple[Examples, Examples] | None:
    """Splits off that share of the rows, of each class, or of the queries: at least one, so that a
    metric sees rare classes too, but never the last. Each `turn` takes the next ones.

    None if there is nothing to spare."""
    xp, targets = backend.xp, examples.targets
    count = len(targets.values) if targets.queries is None else int(targets.queries.max()) + 1
    draws = hash_counter(stream_key(seed, Purpose.HOLD_OUT), xp.arange(count, dtype=np.uint64))
    strata = xp.zeros(count, np.int64)
    if targets.class_count:
        strata = targets.values.astype(np.int64)
    elif targets.queries is None and 2 * backend.count_true(targets.values != 0) < count:
        strata = (targets.values != 0).astype(np.int64)  # as precious as a rare class
    order = grouped(xp, xp.argsort(draws), strata)
    strata = strata[order]
    firsts = xp.searchsorted(strata, strata)
    sizes = xp.searchsorted(strata, strata, "right") - firsts
    is_held = xp.empty(count, bool)
    wanted = xp.minimum(xp.maximum(xp.rint(sizes * fraction), 1).astype(np.int64), sizes - 1)
    is_held[order] = (xp.arange(count) - firsts - turn * wanted) % sizes < wanted
    if targets.queries is not None:
        is_held = is_held[targets.queries]
    held = xp.flatnonzero(is_held)
    if len(held) == 0:
        return None
    return examples.take(backend, xp.flatnonzero(~is_held)), examples.take(backend, held)


def required_hold_out(
    backend: Backend, examples: Examples, fraction: float, seed: int
) -> tuple[Examples, Examples]:
    parts, targets = hold_out(backend, examples, fraction, seed), examples.targets
    if parts is None:
        raise ValueError(
            "Nothing can be held out for validation: there is only one "
            f"{'row' if targets.queries is None else 'query'}"
            f"{' of each class' if targets.class_count else ''}. Pass an eval_set instead."
        )
    return parts
