"""Twin of partition.cu and of the reading of bins in rows.cuh."""

import numpy as np

from gpuboost.backends.protocol import Bins
from gpuboost.layout import MISSING_BIN, NO_LEVEL, NONE
from gpuboost.ranges import concatenated_ranges, owners_of, starts_of
from gpuboost.workers import Workers, slices

_TRANSPOSED_CELLS = 2**17
_COPIED_COLUMNS, _COPIED_BYTES = 128, 2**24


def columns_of(bins: Bins, workers: Workers) -> np.ndarray:
    """The bytes as (columns, rows), since a split asks about one feature.

    A large table of long rows is not copied: beside its histograms, splits take little time anyway.
    """
    by_row = bins.columns[0]
    if by_row.shape[1] > _COPIED_COLUMNS and by_row.size > _COPIED_BYTES:
        return np.asarray(by_row.T)
    by_column = np.empty(by_row.shape[::-1], np.uint8)

    def transpose(part: slice) -> None:
        by_column[:, part] = by_row[part].T

    part_rows = max(_TRANSPOSED_CELLS // max(by_row.shape[1], 1), 256)
    workers.map(transpose, slices(len(by_row), part_rows))
    return by_column


class Partitioner:
    """Holds the entries by cell, so that a split reads only its feature's."""

    def __init__(self, bins: Bins, by_column: np.ndarray) -> None:
        self._storage, self._columns = bins.storage, by_column
        if bins.entries is not None:
            keys = bins.entries.astype(np.int64) << 32
            keys |= owners_of(bins.row_starts)
            keys.sort()
            self._entry_rows = keys.astype(np.int32)  # the low word
            cell_rows = np.bincount(bins.entries, minlength=bins.storage.cell_count)
            self._cell_starts = starts_of(cell_rows)
            self._marks = np.zeros(bins.row_count, bool)

    def partition_rows(
        self,
        rows: np.ndarray,
        feature: int,
        last_left_bin: int,
        missing_left: bool,
        subset: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        own = self._storage.features[feature]
        if subset is None and own["default_bin"] == NONE:
            bins = self._read(own["column"], rows)
            goes_left = bins <= last_left_bin
            if not missing_left:
                goes_left &= bins != MISSING_BIN
            return rows.compress(goes_left), rows.compress(~goes_left)

        bin_goes_left = np.zeros(own["bin_count"], bool)
        bin_goes_left[
            slice(last_left_bin + 1) if subset is None else subset[subset != NO_LEVEL]
        ] = 1
        bin_goes_left[MISSING_BIN] = missing_left
        default_left = own["default_bin"] != NONE and bin_goes_left[own["default_bin"]]
        leaves_default = self._has_bin_among(own, bin_goes_left != default_left, rows)
        sides = rows.compress(leaves_default), rows.compress(~leaves_default)
        return sides[::-1] if default_left else sides

    def _read(self, column: int, rows: np.ndarray) -> np.ndarray:
        bins: np.ndarray = self._columns[column]
        if len(rows) == len(bins):
            return bins
        return bins.take(rows) if bins.flags.c_contiguous else bins[rows]  # `take` would copy it

    def _has_bin_among(self, feature: np.void, chosen: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`chosen` has a flag for each bin, which for the default bin is False."""
        if feature["column"] == NONE:
            found = np.zeros(len(rows), bool)
        else:
            bins = self._storage.byte_cells[feature["column"]] - feature["first_cell"]
            flags = (bins >= 0) & (bins < len(chosen)) & chosen.take(bins, mode="clip")
            stored = self._read(feature["column"], rows)
            is_single = np.count_nonzero(flags) == 1
            found = stored == int(flags.argmax()) if is_single else flags.take(stored)
        if feature["has_entries"]:
            cells = feature["first_cell"] + np.flatnonzero(chosen)
            firsts = self._cell_starts[cells]
            places = concatenated_ranges(firsts, self._cell_starts[cells + 1] - firsts)
            marked = self._entry_rows[places]
            self._marks[marked] = True
            found |= self._marks.take(rows)
            self._marks[marked] = False
        return found
