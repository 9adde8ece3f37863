"""Binned rows with their targets: those to train on, and those to evaluate on."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.order_statistics import keys_at
from gpuboost.backends.peers import summed
from gpuboost.backends.protocol import Array, Backend, Bins
from gpuboost.backends.sums import added_up
from gpuboost.data.cells import take_rows
from gpuboost.data.tables import BaseTable
from gpuboost.data.targets import Targets
from gpuboost.randomness import Purpose, hash_counter, stream_key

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
    share, queries = targets.share, targets.queries
    members = share.numbers_in(xp) if queries is None else xp.unique(queries)
    draws = hash_counter(stream_key(seed, Purpose.HOLD_OUT), members.astype(np.uint64))
    strata, stratum_count = _strata(backend, targets, len(members))
    bounds = to_host(xp.searchsorted(xp.sort(strata), xp.arange(stratum_count + 1)))
    sizes = np.maximum(added_up(share.peers, np.diff(bounds)), 1)
    wanted = np.minimum(np.maximum(np.rint(sizes * fraction), 1).astype(np.int64), sizes - 1)
    if not wanted.any():
        return None
    ranks = np.stack([turn * wanted, (turn + 1) * wanted]) % sizes
    firsts, ends = keys_at(xp, share.peers, draws, ranks, strata)
    # No two draws are equal, and the differences wrap around as the turns do.
    is_held = draws - xp.asarray(firsts)[strata] < xp.asarray(ends - firsts)[strata]
    if queries is not None:
        is_held = is_held[xp.searchsorted(members, queries)]
    held = xp.flatnonzero(is_held)
    return examples.take(backend, xp.flatnonzero(~is_held)), examples.take(backend, held)


def _strata(backend: Backend, targets: Targets, count: int) -> tuple[Array, int]:
    """That of each of `count` rows or queries, and how many there are."""
    if targets.class_count:
        return targets.values.astype(np.int64), targets.class_count
    if targets.queries is None:
        is_event, share = targets.values != 0, targets.share
        if 2 * summed(share.peers, backend.count_true(is_event)) < share.total:
            return is_event.astype(np.int64), 2  # as precious as a rare class
    return backend.xp.zeros(count, np.int64), 1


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
