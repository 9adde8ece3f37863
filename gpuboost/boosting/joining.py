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
    """The workers have the same columns, but each may have entries for other features, or none."""
    lengths, entries = np.zeros(bins.row_count, np.int64), np.empty(0, np.int32)
    if bins.entries is not None:
        lengths, entries = np.diff(to_host(bins.row_starts)), to_host(bins.entries)
    features = bins.storage.features.copy()
    own = share.numbers, to_host(bins.columns), lengths, entries, features["has_entries"]
    numbers, columns, all_lengths, all_entries, flags = zip(*share.peers.gather(own), strict=True)

    features["has_entries"], entries = np.any(flags, axis=0), np.concatenate(all_entries)
    storage = replace(bins.storage, features=features, entries_per_row=len(entries) / share.total)
    arrays = [np.concatenate(columns, axis=1)]
    if features["has_entries"].any():
        arrays += starts_of(np.concatenate(all_lengths)), entries
    order = backend.asarray(np.argsort(np.concatenate(numbers)))
    return take_rows(backend, Bins(storage, *map(backend.asarray, arrays)), order)
