"""Launches binning.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.cuda.transfer import Uploader
from gpuboost.backends.protocol import Array, Table
from gpuboost.edges import Edges
from gpuboost.layout import MAX_EDGES, MISSING_KEY, SET_SLOTS, WARP_SIZE
from gpuboost.sorting import from_keys, to_keys
from gpuboost.workers import slices

# Keys sorted at once. The sort takes several times their memory.
SORT_CELLS = 2**23
_MAX_LAYERS = 64
_SET_ROWS_PER_THREAD = 32  # so that merging a block's set costs little beside filling it


def bins_shape(row_count: int, column_count: int) -> tuple[int, int, int]:
    """(tiles, rows, columns in a tile). A narrow table gets a narrow tile."""
    width = min(max(1 << (column_count - 1).bit_length(), 4), WARP_SIZE)
    return -(-column_count // width), row_count, width


def _feature_groups(table: Table, keys_per_feature: int) -> list[Table]:
    groups = slices(table.shape[1], max(SORT_CELLS // keys_per_feature, 1))
    return [table.select(np.arange(group.start, group.stop)) for group in groups]


def find_distinct(
    launcher: Launcher, uploader: Uploader, table: Table, limit: int
) -> list[np.ndarray | None]:
    cupy = runtime.import_cupy()
    found: list[np.ndarray | None] = []
    for group in _feature_groups(table, SET_SLOTS):
        count = group.shape[1]
        arguments = {
            "feature_count": count,
            "limit": limit,
            "sets": cupy.full((count, SET_SLOTS), MISSING_KEY, np.uint64),
            "set_sizes": cupy.zeros(count, np.int32),
        }
        shape = {"layers": min(count, _MAX_LAYERS), "per_thread": _SET_ROWS_PER_THREAD}
        for chunk in uploader.chunks(group):
            launcher.over("binning.find_distinct", chunk["length"], arguments | chunk, **shape)()
        sets, sizes = np.sort(arguments["sets"].get().view(np.int64)), arguments["set_sizes"].get()
        for keys, size in zip(sets, sizes, strict=True):
            found.append(from_keys(keys[:size]) if size <= limit else None)
    return found


def find_gaps(
    launcher: Launcher, uploader: Uploader, table: Table, max_bin: int
) -> list[np.ndarray]:
    sample_size, found = table.shape[0], []
    for group in _feature_groups(table, max(sample_size, 2 * MAX_EDGES)):
        count = group.shape[1]
        keys = runtime.import_cupy().empty((count, sample_size), np.int64)
        arguments = {"feature_count": count, "sample_size": sample_size, "keys": keys}
        layers = min(count, _MAX_LAYERS)
        for chunk in uploader.chunks(group):
            launcher.over(
                "binning.gather_keys", chunk["length"], arguments | chunk, layers=layers
            )()
        keys.sort(axis=1)
        starts = np.arange(count + 1, dtype=np.int64) * sample_size
        found += find_sorted_gaps(launcher, keys, starts, np.zeros(count, np.int64), max_bin)
    return found


def find_sorted_gaps(
    launcher: Launcher, keys: Array, starts: np.ndarray, zero_counts: np.ndarray, max_bin: int
) -> list[np.ndarray]:
    cupy = runtime.import_cupy()
    found = []
    for group in slices(len(zero_counts), max(SORT_CELLS // (2 * MAX_EDGES), 1)):
        count = group.stop - group.start
        arguments = {
            "keys": keys,
            "key_starts": cupy.asarray(starts[group.start : group.stop + 1]),
            "implicit_zeros": cupy.asarray(zero_counts[group]),
            "max_bin": max_bin,
            "gaps": cupy.empty((count, MAX_EDGES, 2), np.int64),
            "gap_counts": cupy.empty(count, np.int32),
        }
        launcher.blocks("binning.find_gaps", count, arguments)()
        gaps, gap_counts = arguments["gaps"].get(), arguments["gap_counts"].get()
        found += [from_keys(own[:length]) for own, length in zip(gaps, gap_counts, strict=True)]
    return found


def bin_features(
    launcher: Launcher, uploader: Uploader, table: Table, edges: Edges, column_count: int
) -> Array:
    cupy = runtime.import_cupy()
    bins = cupy.empty(bins_shape(table.shape[0], column_count), np.uint8)
    feature_count, tile_width = table.shape[1], bins.shape[2]
    if column_count > feature_count:
        bins.fill(0)
    if feature_count == 0:
        return bins
    edge_keys = np.zeros((feature_count, MAX_EDGES), np.int64)
    edge_keys[np.arange(MAX_EDGES) < edges.counts[:, None]] = to_keys(edges.values)
    arguments = {
        "row_count": bins.shape[1],
        "feature_count": feature_count,
        "tile_width": tile_width,
        "edges": cupy.asarray(edge_keys),
        "edge_counts": cupy.asarray(edges.counts.astype(np.int32)),
        "bins": bins,
    }
    layers = min(-(-feature_count // tile_width), _MAX_LAYERS)
    for chunk in uploader.chunks(table):
        launcher.over("binning.bin_rows", chunk["length"], arguments | chunk, layers=layers)()
    return bins
