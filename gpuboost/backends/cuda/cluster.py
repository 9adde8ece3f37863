"""The sums across workers that growing a tree takes, on arrays that stay on the card."""

from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends.cuda.budget import Sizes
from gpuboost.backends.cuda.graphs import Recorder
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Array, Storage


class ClusterSums:
    """The host shapes each call from what all workers know, so it never waits for the card."""

    def __init__(
        self, peers: Peers, recorder: Recorder, storage: Storage, arguments: dict[str, Any]
    ) -> None:
        self._peers, self._recorder = peers, recorder
        self._storage, self._arguments = storage, arguments
        self.round = 0
        """Of the growing trees, as far as it is queued."""
        self.select_features(np.ones(len(storage.features), bool))

    def select_features(self, in_tree: np.ndarray) -> None:
        """Only the cells that the search will read are sent."""
        features = self._storage.features[in_tree]
        counts = features["bin_count"]
        shifts = features["first_cell"] - (counts.cumsum() - counts)
        cells = (np.arange(counts.sum()) + shifts.repeat(counts)).astype(np.int32)
        self._sent_count = len(cells)
        self._arguments["sent_cells"][: len(cells)].set(cells)
        self._arguments["sent_count"].set(np.array([len(cells)], np.int32))

    def sum_digits(self) -> None:
        self._sum(self._arguments["digit_counts"])

    def sum_tally(self) -> None:
        """Nothing reads the other fields of the whole sample."""
        own, whole = self._arguments["samples"].storage.view(np.int64).reshape(2, -1)
        whole[...] = own
        self._sum(whole)

    def sum_exponents(self) -> None:
        self._sum(self._arguments["exponent_counts"])

    def sum_totals(self) -> None:
        self._sum(self._arguments["totals"].storage.view(np.int64))

    def sum_histograms(self, sizes: Sizes) -> None:
        def send() -> None:
            words = sizes.most_builds(self.round) * sizes.tree_count * sizes.sent_words
            self.round += 1
            self._peers.sum(self._arguments["parcel"][: words * self._sent_count])

        self._recorder.between_graphs(send)

    def _sum(self, array: Array) -> None:
        self._recorder.between_graphs(partial(self._peers.sum, array))
