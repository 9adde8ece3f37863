"""Launches groups.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher, Records
from gpuboost.backends.cuda.source import DOUBLE2
from gpuboost.backends.protocol import Array, Grouping, GroupSums
from gpuboost.layout import CHUNK_ROWS


def sum_groups(launcher: Launcher, derivatives: Array, grouping: Grouping) -> GroupSums:
    tree_count, row_count = grouping.groups.shape
    totals = runtime.import_cupy().zeros((grouping.group_count, 2 + 3), np.int64)
    arguments = vars(grouping) | {
        "derivatives": Records(DOUBLE2, derivatives),
        "row_count": row_count,
        "totals": totals,
    }
    for kernel in ("groups.find_group_exponents", "groups.sum_groups"):
        launcher.blocks(kernel, -(-row_count // CHUNK_ROWS), arguments, layers=tree_count)()
    words = totals.get().T
    return GroupSums(words[:2], words[2:])
