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
    bytes: np.ndarray
    strides: tuple[int, ...]
    """In `bytes`, from a column to the next and from a row to the next."""
    wide_places: np.ndarray
    """For each feature, its row of `wide_bins`, or NONE."""
    wide_features: np.ndarray
    wide_bins: np.ndarray
    row_starts: np.ndarray
    entries: np.ndarray
    feature_starts: np.ndarray
    feature_rows: np.ndarray
    """The rows of each feature's entries in turn, ascending."""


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

    starts, entries = np.zeros(1, np.int64), np.zeros(0, np.int32)
    if bins.entries is not None:
        starts, entries = bins.row_starts, bins.entries
    owners, rows = np.arange(len(features)).repeat(bin_counts).take(entries), owners_of(starts)
    if len(wide):
        moves = is_wide.take(owners)
        own_bins = entries[moves] - features["first_cell"].take(owners[moves])
        wide_bins[places.take(owners[moves]), rows[moves]] = own_bins
        starts = starts_of(~moves).take(starts)
        entries, owners, rows = entries[~moves], owners[~moves], rows[~moves]
    feature_starts = starts_of(np.bincount(owners, minlength=len(features)))
    owners <<= 32
    owners |= rows
    owners.sort()
    return Stored(
        features=features,
        byte_cells=np.array(byte_cells, np.int32),
        bytes=by_column.ravel("K"),
        strides=by_column.strides,
        wide_places=places,
        wide_features=wide,
        wide_bins=wide_bins,
        row_starts=np.asarray(starts if len(entries) else (), np.int64),
        entries=np.asarray(entries, np.int32),
        feature_starts=feature_starts,
        feature_rows=owners.astype(np.int32),  # the low word
    )
