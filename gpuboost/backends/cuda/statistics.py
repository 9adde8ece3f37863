"""Launches statistics.cu."""

import numpy as np

from gpuboost.backends.blocks import BlockedRows
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.protocol import Array


def ordered_means(
    launcher: Launcher, rows: BlockedRows, slots: Array, slot_count: int
) -> tuple[Array, np.ndarray]:
    cupy, target_count = runtime.import_cupy(), len(rows.priors)
    sums = cupy.zeros((1 + target_count, slot_count), np.int64)
    means = cupy.empty((target_count, len(slots)), np.float64)
    arguments = {
        "slots": slots,
        "row_count": len(slots),
        "slot_count": slot_count,
        "units": rows.units,
        "unit_sizes": cupy.asarray(rows.unit_sizes),
        "priors": cupy.asarray(rows.priors),
        "prior_weight": rows.prior_weight,
        "sums": sums,
        "means": means,
    }
    longest = max(map(len, rows.blocks))
    launches = [
        launcher.over("statistics.read_means", longest, arguments, layers=target_count),
        launcher.over("statistics.add_block", longest, arguments, layers=1 + target_count),
    ]
    for block in rows.blocks:
        for launch in launches:
            launch(block_rows=block, length=len(block))
    return means, sums.get()
