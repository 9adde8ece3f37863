"""Launches groups.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher, Records
from gpuboost.backends.cuda.source import DOUBLE2
from gpuboost.backends.protocol import Array, Grouping, GroupSums
from gpuboost.backends.sums import added_up, keep_largest
from gpuboost.layout import CHUNK_ROWS


def sum_groups(launcher: Launcher, derivatives: Array, grouping: Grouping) -> GroupSums:
    tree_count, row_count = grouping.groups.shape
    cupy, peers = runtime.import_cupy(), grouping.peers
    totals = cupy.zeros((grouping.group_count, 2 + 3), np.int64)
    arguments = vars(grouping) | {
        "derivatives": Records(DOUBLE2, derivatives),
        "row_count": row_count,
        "totals": totals,
    }

    def run(kernel: str) -> None:
        if row_count:
            launcher.blocks(kernel, -(-row_count // CHUNK_ROWS), arguments, layers=tree_count)()

    run("groups.find_group_exponents")
    keep_largest(cupy, peers, totals[:, :2])
    run("groups.sum_groups")
    if peers.size > 1:
        totals[:, 2:] = added_up(peers, totals[:, 2:].copy())
    words = totals.get().T
    return GroupSums(words[:2], words[2:])
