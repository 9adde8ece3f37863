"""Launches binning.cu."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.cuda.keys import from_keys, to_keys
from gpuboost.backends.cuda.transfer import Uploader
from gpuboost.backends.protocol import Array, Bins, count_bins
from gpuboost.layout import MAX_EDGES, WARP_SIZE
from gpuboost.workers import slices

# Keys sorted at once. The sort takes several times their memory.
SORT_CELLS = 2**23
_MAX_LAYERS = 64


def bins_shape(row_count: int, feature_count: int) -> tuple[int, int, int]:
    """(tiles, rows, features in a tile). A narrow table gets a narrow tile."""
    width = min(max(1 << (feature_count - 1).bit_length(), 4), WARP_SIZE)
    return -(-feature_count // width), row_count, width


def find_gaps(
    launcher: Launcher, uploader: Uploader, X: Array, rows: Array | None, max_bin: int
) -> list[np.ndarray]:
    cupy = runtime.import_cupy()
    sample_size = len(X if rows is None else rows)
    found = []
    for columns in slices(X.shape[1], max(SORT_CELLS // max(sample_size, 2 * MAX_EDGES), 1)):
        count = columns.stop - columns.start
        arguments = {
            "feature_count": count,
            "sample_size": sample_size,
            "max_bin": max_bin,
            "keys": cupy.empty((count, sample_size), np.int64),
            "gaps": cupy.empty((count, MAX_EDGES, 2), np.int64),
            "gap_counts": cupy.empty(count, np.int32),
        }
        layers = min(count, _MAX_LAYERS)
        for chunk in uploader.chunks(X[:, columns], rows):
            launcher.over(
                "binning.gather_keys", chunk["length"], arguments | chunk, layers=layers
            )()
        arguments["keys"].sort(axis=1)
        launcher.blocks("binning.find_gaps", count, arguments)()
        gaps, gap_counts = arguments["gaps"].get(), arguments["gap_counts"].get()
        found += [from_keys(own[:length]) for own, length in zip(gaps, gap_counts, strict=True)]
    return found


def bin_features(
    launcher: Launcher,
    uploader: Uploader,
    X: Array,
    rows: Array | None,
    edges: Sequence[np.ndarray],
) -> Bins:
    cupy = runtime.import_cupy()
    edge_keys = np.zeros((len(edges), MAX_EDGES), np.int64)
    for keys, own in zip(edge_keys, edges, strict=True):
        keys[: len(own)] = to_keys(own)
    tile_count, row_count, tile_width = bins_shape(len(X if rows is None else rows), len(edges))
    arguments = {
        "row_count": row_count,
        "feature_count": len(edges),
        "tile_width": tile_width,
        "edges": cupy.asarray(edge_keys),
        "edge_counts": cupy.asarray(np.array([len(own) for own in edges], np.int32)),
        "bins": cupy.empty((tile_count, row_count, tile_width), np.uint8),
    }
    layers = min(tile_count, _MAX_LAYERS)
    for chunk in uploader.chunks(X, rows):
        launcher.over("binning.bin_rows", chunk["length"], arguments | chunk, layers=layers)()
    return Bins(arguments["bins"], count_bins(edges))
