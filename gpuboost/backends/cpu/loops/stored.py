"""The bins as the compiled loops read them."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Bins
from gpuboost.layout import BYTE_VALUES, NONE
from gpuboost.ranges import owners_of, starts_of

MOST_WIDE_BINS = 2**16


class Stored(NamedTuple):
    """What the table lacks is empty.

    A wide feature has more levels than its column of bytes can tell apart. It gets a column of
    16-bit bins in place of its entries, since no processor predicts which rows have one.
    """

    features: np.ndarray
    byte_cells: np.ndarray
    by_column: np.ndarray
    wide_places: np.ndarray
    """For each feature, its row of `wide_bins`, or NONE."""
    wide_features: np.ndarray
    wide_bins: np.ndarray
    row_starts: np.ndarray
    entries: np.ndarray


def store(bins: Bins, by_column: np.ndarray) -> Stored:
    features, byte_cells = np.array(bins.storage.features), bins.storage.byte_cells
    columns, bin_counts = features["column"], features["bin_count"]
    is_wide = (columns != NONE) & (np.bincount(columns + 1)[columns + 1] == 1)
    is_wide &= (bin_counts > BYTE_VALUES) & (bin_counts <= MOST_WIDE_BINS)
    wide = np.flatnonzero(is_wide)
    places = np.where(is_wide, np.cumsum(is_wide) - 1, NONE)
    wide_bins = np.empty((len(wide), bins.row_count), np.uint16)
    for own, feature in zip(wide_bins, features[wide], strict=True):
        cells = byte_cells[feature["column"]]
        by_byte = np.where(cells == NONE, feature["default_bin"], cells - feature["first_cell"])
        by_byte.astype(np.uint16).take(by_column[feature["column"]], out=own, mode="clip")

    starts, entries = ((), ()) if bins.entries is None else (bins.row_starts, bins.entries)
    if len(wide) and bins.entries is not None:
        owners = np.arange(len(features)).repeat(bin_counts).take(entries)
        moves = is_wide.take(owners)
        moved, owners = np.flatnonzero(moves), owners[moves]
        own_bins = bins.entries[moved] - features["first_cell"].take(owners)
        wide_bins[places.take(owners), owners_of(starts).take(moved)] = own_bins
        starts, entries = starts_of(~moves).take(starts), bins.entries[~moves]
    return Stored(
        features=features,
        byte_cells=np.array(byte_cells, np.int32),
        by_column=by_column,
        wide_places=places,
        wide_features=wide,
        wide_bins=wide_bins,
        row_starts=np.asarray(starts if len(entries) else (), np.int64),
        entries=np.asarray(entries, np.int32),
    )
