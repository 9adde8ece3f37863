"""Twin of partition.cu."""

import numpy as np

from gpuboost.layout import MISSING_BIN


def partition_rows(
    rows: np.ndarray, column: np.ndarray, last_left_bin: int, missing_left: bool
) -> tuple[np.ndarray, np.ndarray]:
    bins = column if len(rows) == len(column) else column.take(rows)
    goes_left = bins <= last_left_bin
    if not missing_left:
        goes_left &= bins != MISSING_BIN
    return rows.compress(goes_left), rows.compress(~goes_left)
