"""Twin of subsets.cu, over all the categorical cells of several nodes at once."""

import numpy as np

from gpuboost import layout
from gpuboost.backends.cpu.search import BestSplit, Block, Parents, subset_of
from gpuboost.layout import MISSING_BIN, SUBSET, SUBSET_SIZE
from gpuboost.ranges import concatenated_ranges


def find_subsets(
    block: Block, cells: np.ndarray, parents: Parents, min_child_samples: int
) -> list[BestSplit | None]:
    """`cells` is (3, nodes, cells)."""
    feature_count, totals = len(block.bin_counts), parents.totals
    cell_features = np.arange(feature_count).repeat(block.bin_counts)
    is_open = block.is_categorical
    if parents.allowed is not None:
        is_open = is_open & parents.allowed
    places = np.flatnonzero((cells[2] > 0) & is_open.repeat(block.bin_counts, axis=-1))
    nodes, own_cells = np.divmod(places, cells.shape[2])
    features = cell_features.take(own_cells)
    groups = nodes * feature_count + features
    sums = cells.reshape(3, -1).take(places, axis=1)

    # Each group's ranked levels in ascending order. The sort is stable, so bins break ties.
    ranked = np.flatnonzero(
        (sums[2] >= layout.RANKED_LEVEL_ROWS)
        & (block.bin_counts.take(features) > layout.SINGLES_ONLY_BINS)
    )
    smoothing = float(parents.scales["subset_smoothing"])
    ratios = sums[0, ranked] / (sums[1, ranked] + smoothing)
    ranked = ranked[np.lexsort((ratios, groups[ranked]))]
    firsts = np.flatnonzero(np.diff(groups[ranked], prepend=-1))
    lengths = np.diff(firsts, append=len(ranked))
    tries = np.minimum((lengths + 1) // 2, SUBSET_SIZE)
    sizes = concatenated_ranges(np.ones_like(tries), tries)
    lows, highs = firsts.repeat(tries), (firsts + lengths).repeat(tries)
    begins, ends = np.concatenate([lows, highs - sizes]), np.concatenate([lows + sizes, highs])
    # It may wrap around, and the differences are still right.
    before = np.zeros((3, len(ranked) + 1), np.int64)
    np.cumsum(sums[:, ranked], axis=1, out=before[:, 1:])
    subset_sums = before[:, ends] - before[:, begins]

    # Within a group the candidates stand in the order that breaks ties.
    least = max(min_child_samples, layout.SUBSET_ROWS)
    gains = np.concatenate(
        [
            parents.checked_gains(sums, nodes, min_child_samples),
            parents.checked_gains(subset_sums, nodes[ranked[begins]], least, smoothing=smoothing),
        ]
    )
    candidate_groups = np.concatenate([groups, groups[ranked[begins]]])
    best_gains = np.zeros(totals.shape[1])
    np.maximum.at(best_gains, candidate_groups // feature_count, gains)
    is_best = (gains == best_gains[candidate_groups // feature_count]) & (gains > 0)
    winners = np.flatnonzero(is_best)

    found: list[BestSplit | None] = [None] * totals.shape[1]
    for winner in winners[np.argsort(candidate_groups[winners], kind="stable")].tolist():
        node, feature = divmod(int(candidate_groups[winner]), feature_count)
        if found[node] is not None:
            continue
        index = winner - len(groups)
        members = np.array([winner]) if index < 0 else ranked[begins[index] : ends[index]]
        left = sums[:, members].sum(axis=1)
        bins = np.sort(own_cells[members]) - block.first_cells[feature]
        if cells[2, node, block.first_cells[feature]] == 0:
            missing_left = 2 * left[2] >= totals[2, node]
        else:
            missing_left = bins[0] == MISSING_BIN
        feature += block.features.start
        found[node] = BestSplit(
            float(gains[winner]), feature, SUBSET, bool(missing_left), left, subset_of(bins)
        )
    return found
