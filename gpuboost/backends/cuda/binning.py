"""Launches binning.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime, transfer
from gpuboost.backends.cuda.kernels import Launcher
from gpuboost.backends.cuda.transfer import Uploader
from gpuboost.backends.protocol import Array, Table
from gpuboost.edges import Edges
from gpuboost.layout import MAX_EDGES, MISSING_KEY, SET_SLOTS
from gpuboost.sorting import from_keys, to_keys
from gpuboost.workers import slices

# Keys sorted at once. The sort takes several times their memory.
SORT_CELLS = 2**23
_MAX_LAYERS = 64
_SET_ROWS_PER_THREAD = 32  # so that merging a block's set costs little beside filling it


def bins_shape(row_count: int, column_count: int, widest_tile: int) -> tuple[int, int, int]:
    """(tiles, rows, columns in a tile). A narrow table gets a narrow tile."""
    width = min(max(1 << (column_count - 1).bit_length(), 4), widest_tile)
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
        sizes = arguments["set_sizes"].get()
        few = np.flatnonzero(sizes <= limit)
        own: list[np.ndarray | None] = [None] * count
        if len(few):
            sets = from_keys(np.sort(arguments["sets"].get()[few].view(np.int64))[:, :limit])
            for feature, values in zip(few.tolist(), sets, strict=True):
                own[feature] = values[: sizes[feature]]
        found += own
    return found


def find_gaps(
    launcher: Launcher, uploader: Uploader, table: Table, max_bin: int
) -> list[np.ndarray]:
    """The host reads the next group of features while the card sorts and cuts this one."""
    cupy, sample_size, found = runtime.import_cupy(), table.shape[0], []
    for batch in _feature_groups(table, 2 * MAX_EDGES):
        gaps, first = _Gaps(launcher, batch.shape[1], max_bin), 0
        for group in _feature_groups(batch, sample_size):
            count = group.shape[1]
            keys = cupy.empty((count, sample_size), np.int64)
            arguments = {"feature_count": count, "sample_size": sample_size, "keys": keys}
            layers = min(count, _MAX_LAYERS)
            for chunk in uploader.chunks(group):
                own = arguments | chunk
                launcher.over("binning.gather_keys", chunk["length"], own, layers=layers)()
            keys.sort(axis=1)
            starts = np.arange(count + 1, dtype=np.int64) * sample_size
            gaps.find(first, keys, starts, np.zeros(count, np.int64))
            first += count
            del keys, arguments, own  # so that the next group takes their memory
        found += gaps.read()
    return found


def find_sorted_gaps(
    launcher: Launcher, keys: Array, starts: np.ndarray, zero_counts: np.ndarray, max_bin: int
) -> list[np.ndarray]:
    found = []
    for batch in slices(len(zero_counts), max(SORT_CELLS // (2 * MAX_EDGES), 1)):
        gaps = _Gaps(launcher, batch.stop - batch.start, max_bin)
        gaps.find(0, keys, starts[batch.start : batch.stop + 1], zero_counts[batch])
        found += gaps.read()
    return found


class _Gaps:
    """Those of some features, which stay on the card until all are found."""

    def __init__(self, launcher: Launcher, feature_count: int, max_bin: int) -> None:
        cupy = runtime.import_cupy()
        self._launcher, self._max_bin = launcher, max_bin
        self._gaps = cupy.empty((feature_count, MAX_EDGES, 2), np.int64)
        self._counts = cupy.empty(feature_count, np.int32)

    def find(self, first: int, keys: Array, starts: np.ndarray, zero_counts: np.ndarray) -> None:
        cupy = runtime.import_cupy()
        arguments = {
            "keys": keys,
            "key_starts": cupy.asarray(starts),
            "implicit_zeros": cupy.asarray(zero_counts),
            "max_bin": self._max_bin,
            "gaps": self._gaps[first:],
            "gap_counts": self._counts[first:],
        }
        self._launcher.blocks("binning.find_gaps", len(zero_counts), arguments)()

    def read(self) -> list[np.ndarray]:
        gaps, counts = self._gaps.get(), self._counts.get().tolist()
        return [from_keys(own[:count]) for own, count in zip(gaps, counts, strict=True)]


def bin_features(
    launcher: Launcher,
    uploader: Uploader,
    table: Table,
    edges: Edges,
    column_count: int,
    widest_tile: int,
) -> Array:
    cupy = runtime.import_cupy()
    bins = cupy.empty(bins_shape(table.shape[0], column_count, widest_tile), np.uint8)
    feature_count, tile_width = table.shape[1], bins.shape[2]
    if column_count > feature_count:
        bins.fill(0)
    if feature_count == 0:
        return bins
    edge_keys = np.zeros((feature_count, MAX_EDGES), np.int64)
    edge_keys[np.arange(MAX_EDGES) < edges.counts[:, None]] = to_keys(edges.values)
    keys, counts = cupy.asarray(edge_keys), cupy.asarray(edges.counts.astype(np.int32))
    for group in _tile_groups(table, tile_width):
        count = group.stop - group.start
        arguments = {
            "row_count": bins.shape[1],
            "feature_count": count,
            "tile_width": tile_width,
            "edges": keys[group],
            "edge_counts": counts[group],
            "bins": bins[group.start // tile_width :],
        }
        layers = min(-(-count // tile_width), _MAX_LAYERS)
        for chunk in uploader.chunks(table.select(np.arange(group.start, group.stop))):
            launcher.over("binning.bin_rows", chunk["length"], arguments | chunk, layers=layers)()
    return bins


def _tile_groups(table: Table, tile_width: int) -> list[slice]:
    """A chunk of all of a wide frame's columns would take a call to read a few rows of each."""
    row_count, feature_count = table.shape
    if not table.by_column or table.in_place:
        return [slice(0, feature_count)]
    tile_bytes = row_count * tile_width * table.dtype.itemsize
    return slices(feature_count, max(transfer.CHUNK_BYTES // tile_bytes, 1) * tile_width)
