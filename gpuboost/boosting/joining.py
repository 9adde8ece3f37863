"""Brings a sample's rows together on every worker, as one process would have them."""

from dataclasses import replace

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Share
from gpuboost.backends.protocol import Array, Backend, Bins
from gpuboost.boosting.examples import Examples
from gpuboost.data.cells import take_rows
from gpuboost.ranges import starts_of


def joined_examples(backend: Backend, sample: Examples) -> Examples:
    """The bins and the targets. Collective."""
    targets, share = sample.targets, sample.targets.share
    if share.numbers is None:
        return sample

    def joined(array: Array | None) -> Array | None:
        if array is None:
            return None
        return backend.asarray(np.ascontiguousarray(share.join(to_host(array))))

    names = "values", "weights", "offsets", "queries"
    arrays = {name: joined(getattr(targets, name)) for name in names}
    if (queries := arrays["queries"]) is not None:  # or sums by query would span the whole table's
        arrays["queries"] = backend.xp.searchsorted(backend.xp.unique(queries), queries)
    targets = replace(targets, rows=None, share=Share(share.total), **arrays)
    return Examples(_joined_bins(backend, sample.bins, share), targets)


def _joined_bins(backend: Backend, bins: Bins, share: Share) -> Bins:
    """The workers store their features alike, so their rows can be laid end to end."""
    own = share.numbers, *map(to_host, (bins.columns, bins.row_starts, bins.entries))
    numbers, columns, row_starts, entries = zip(*share.peers.gather(own), strict=True)
    arrays = [np.concatenate(columns, axis=1)]
    if bins.entries is not None:
        arrays += starts_of(np.concatenate([*map(np.diff, row_starts)])), np.concatenate(entries)
    order = backend.asarray(np.argsort(np.concatenate(numbers)))
    return take_rows(backend, Bins(bins.storage, *map(backend.asarray, arrays)), order)
