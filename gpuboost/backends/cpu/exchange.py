"""What the workers of a cluster add up while their trees grow."""

import numpy as np

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.peers import Peers


def sum_exponents(peers: Peers, growth: Growth) -> None:
    peers.sum(growth.exponent_counts[: growth.settings[0]["tree_count"]])


def sum_histograms(
    peers: Peers,
    growth: Growth,
    histograms: np.ndarray,
    in_tree: np.ndarray | None,
    room: np.ndarray,
) -> np.ndarray:
    """Those that the round has built, in one message. The roots' totals go with theirs.

    Returns `room` for the next message, since fresh pages cost more than the copies do.
    """
    cells: slice | np.ndarray = slice(None)
    if in_tree is not None:
        cells = np.flatnonzero(in_tree.repeat(growth.features["bin_count"]))
    width = histograms.shape[-1] if isinstance(cells, slice) else len(cells)
    built = [
        (node, histograms[tree, node["slot"]])
        for tree, own in enumerate(growth.trees[: growth.settings[0]["tree_count"]])
        for node in map(growth.nodes[tree].__getitem__, growth.builds[tree, : own["build_count"]])
    ]
    size = len(built) * 3 * (width + 1)
    room = room if len(room) >= size else np.empty(size, np.int64)
    message = room[:size].reshape(len(built), 3, width + 1)
    for part, (node, histogram) in zip(message, built, strict=True):
        part[:, :-1], part[:, -1] = histogram[:, cells], node["total"]
    peers.sum(message)
    for part, (node, histogram) in zip(message, built, strict=True):
        histogram[:, cells] = part[:, :-1]
        if node["depth"] == 0:
            node["total"] = part[:, -1]
    return room
