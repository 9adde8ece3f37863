"""Launches statistics.cu."""

import numpy as np

from gpuboost.backends.blocks import BlockedRows, BlockStep
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.protocol import Array


def ordered_means(
    launcher: Launcher, rows: BlockedRows, slots: Array, slot_count: int
) -> tuple[Array, np.ndarray]:
    cupy, target_count = runtime.import_cupy(), len(rows.priors)
    means = cupy.empty((target_count, len(slots)), np.float64)
    arguments = {
        "slots": slots,
        "row_count": len(slots),
        "slot_count": slot_count,
        "units": rows.units,
        "unit_sizes": cupy.asarray(rows.unit_sizes),
        "priors": cupy.asarray(rows.priors),
        "prior_weight": rows.prior_weight,
        "means": means,
    }
    longest = max(1, *map(len, rows.blocks))

    def step(kernel: str, layers: int) -> BlockStep:
        launch = launcher.over(kernel, longest, arguments, layers=layers)
        return lambda number, sums: launch(
            block_rows=rows.blocks[number], length=len(rows.blocks[number]), sums=sums
        )

    read = step("statistics.read_means", target_count)
    add = step("statistics.add_block", 1 + target_count)
    return means, rows.take_in_turn(cupy, slot_count, read, add).get()
