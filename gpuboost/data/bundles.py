"""Chooses how each feature's bins are stored. The choice changes time and memory, never the model.

A plain feature has a column of bytes to itself. A listed feature stores only the rows that are not
in the bin of zero. Those go into a column that it shares with features it seldom meets, which is
exclusive feature bundling, or else into the row's list of entries. A sample proposes the bundles.
Whatever the sample missed, be it a rare bin or a clash, becomes an entry, so nothing is lost.
"""

import numpy as np

from gpuboost import layout
from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import summed
from gpuboost.backends.protocol import Backend, Storage
from gpuboost.data.cells import CellFinder
from gpuboost.data.sparse import read_entries
from gpuboost.data.spread import GLANCE_ROWS, Spread, all_cells
from gpuboost.edges import Edges
from gpuboost.layout import BYTE_VALUES, NONE
from gpuboost.limits import MAX_BINS, require_within
from gpuboost.ranges import concatenated_ranges, starts_of

_SAMPLE_ROWS = 2**18
_SAMPLE_ENTRIES = 2**22
_OPEN_BUNDLES = 64  # the bits of a word
_BUNDLE_CELLS = BYTE_VALUES - 1  # byte 0 says that every member is at its default

# Listed features cost each node some time of their own, so they must save this much.
_LEAST_SAVED_SHARE = 0.25
_LEAST_SAVED_CELLS = 2**17


def choose_storage(
    backend: Backend, table: Spread, edges: Edges, is_categorical: np.ndarray, *, bundle: bool
) -> Storage:
    """The same on every worker, so that their histograms add up. Collective."""
    features = plain_features(edges, is_categorical, backend.cell_alignment)
    must_list = (edges.bin_counts > BYTE_VALUES) | table.is_sparse
    if bundle and not must_list.all():
        may_list = must_list | (_nonzero_shares(backend, table) <= 0.5)
        if _saves_enough(int((may_list & ~must_list).sum()), table):
            storage = _store(backend, table, edges, features, may_list, must_list, bundle)
            entry_columns = backend.entry_cost * storage.entries_per_row
            if _saves_enough(len(features) - storage.column_count - entry_columns, table):
                return storage
    return _store(backend, table, edges, features, must_list, must_list, bundle)


def _saves_enough(columns: float, table: Spread) -> bool:
    row_count, feature_count = table.share.total, table.feature_count
    return columns >= max(_LEAST_SAVED_SHARE * feature_count, _LEAST_SAVED_CELLS / row_count)


def plain_features(edges: Edges, is_categorical: np.ndarray, alignment: int) -> np.ndarray:
    require_within(int(edges.bin_counts.sum()), MAX_BINS, "X", "bins and levels in all")
    features = np.zeros(len(is_categorical), layout.Feature)
    features["default_bin"] = NONE
    features["bin_count"] = edges.bin_counts
    features["first_cell"] = starts_of(-(-edges.bin_counts // alignment) * alignment)[:-1]
    features["subset_index"] = np.where(is_categorical, np.cumsum(is_categorical) - 1, NONE)
    return features


def plain_cells(features: np.ndarray) -> np.ndarray:
    """`Storage.byte_cells` for features that each have a column to themselves."""
    own, every_byte = features[:, None], np.arange(BYTE_VALUES, dtype=np.int32)
    return np.where(every_byte < own["bin_count"], own["first_cell"] + every_byte, NONE)


def total_cells(features: np.ndarray, alignment: int) -> int:
    count = int(features["first_cell"][-1] + features["bin_count"][-1])
    return count + -count % alignment


def _nonzero_shares(backend: Backend, table: Spread) -> np.ndarray:
    glance, counts = table.sample(GLANCE_ROWS), np.zeros(table.feature_count, np.int64)
    for piece in glance.tables:
        cells = all_cells(piece) if piece.card is None else backend.asarray(all_cells(piece))
        counts += to_host((cells != 0).sum(axis=0))
    table.peers.sum(counts)
    return counts / glance.share.total


def _store(
    backend: Backend,
    table: Spread,
    edges: Edges,
    features: np.ndarray,
    may_list: np.ndarray,
    must_list: np.ndarray,
    bundle: bool,
) -> Storage:
    features = features.copy()
    is_listed, bundles, entries_per_row = may_list.copy(), [], 0.0
    if may_list.any():
        features["default_bin"][may_list] = edges.zero_bins[may_list]
        sample = _Sample(backend, table, edges, features)
        entry_count = len(sample.rows)
        for members in _bundle(sample, backend.entry_cost, share=bundle):
            cells, covered = sample.commonest_cells(members)
            if covered * backend.entry_cost < sample.row_count:
                continue
            entry_count -= covered
            if len(members) == 1 and not must_list[members[0]]:
                is_listed[members[0]] = False
            else:
                bundles.append((members, cells))
        entries_per_row = entry_count / sample.row_count

    plain = np.flatnonzero(~is_listed)
    features["default_bin"][plain] = NONE
    features["column"] = NONE
    features["column"][plain] = np.arange(len(plain))
    byte_cells = np.full((len(plain) + len(bundles), BYTE_VALUES), NONE, np.int32)
    byte_cells[: len(plain)] = plain_cells(features[plain])
    for column, (members, cells) in enumerate(bundles, len(plain)):
        features["column"][members] = column
        byte_cells[column, 1 : 1 + len(cells)] = cells
    cell_count = total_cells(features, backend.cell_alignment)
    return Storage(features, cell_count, byte_cells, entries_per_row)


class _Sample:
    """For some rows, the cells of the listed features, grouped by feature, on the host."""

    def __init__(self, backend: Backend, table: Spread, edges: Edges, features: np.ndarray) -> None:
        finder = CellFinder(backend, edges, features)
        table = table.select(finder.listed)
        glance = table.sample(GLANCE_ROWS)
        seen = sum(
            len(entries.rows) for own in glance.tables for _, entries in read_entries(backend, own)
        )
        affordable = _SAMPLE_ENTRIES * glance.share.total // max(summed(table.peers, seen), 1)
        table = table.sample(min(max(affordable, GLANCE_ROWS), _SAMPLE_ROWS))
        self.row_count = table.share.total

        parts = [np.empty(0, np.int64)]
        numbers = None if table.share.numbers is None else backend.asarray(table.share.numbers)
        for stretch, piece in table:
            for part, rows, cells in finder.read(piece):
                rows = rows + (stretch.start + part.start)
                rows = rows if numbers is None else numbers[rows]
                parts.append(to_host(cells.astype(np.int64) << 32 | rows))
        keys = np.concatenate([own for theirs in table.peers.gather(parts) for own in theirs])
        keys.sort()
        first_cells = np.append(features["first_cell"], total_cells(features, 1))
        starts = np.searchsorted(keys, np.arange(first_cells[-1] + 1) << 32)
        keys &= 2**32 - 1
        self.rows, self.row_starts = keys, starts[first_cells]
        self._cells = np.flatnonzero(np.diff(starts))
        self._cell_rows = np.diff(starts)[self._cells]
        self._cell_starts = np.searchsorted(self._cells, first_cells)
        self.widths = np.diff(self._cell_starts)

    def commonest_cells(self, members: list[int]) -> tuple[np.ndarray, int]:
        """As many of their cells as a byte can tell apart, and the rows that are in those."""
        own = concatenated_ranges(self._cell_starts[members], self.widths[members])
        own = np.sort(own[np.argsort(-self._cell_rows[own], kind="stable")[:_BUNDLE_CELLS]])
        return self._cells[own], int(self._cell_rows[own].sum())


def _bundle(sample: _Sample, entry_cost: float, *, share: bool) -> list[list[int]]:
    """Greedy, in column order. The latest bundle is tried first, which suits one-hot columns."""
    row_counts, widths = np.diff(sample.row_starts), np.minimum(sample.widths, _BUNDLE_CELLS)
    # Even a column full of features like the others would be too empty to pay.
    alike = _BUNDLE_CELLS // np.maximum(widths, 1) if share else 1
    worthwhile = np.flatnonzero(row_counts * alike * entry_cost >= sample.row_count).tolist()
    if not share:
        return [[feature] for feature in worthwhile]

    bundles: list[list[int]] = []
    taken = np.zeros(sample.row_count, np.uint64)  # a bit for each open bundle that has the row
    open_bundles: dict[int, tuple[list[int], int]] = {}  # members and room by bit, latest last
    for feature in worthwhile:
        rows = sample.rows[sample.row_starts[feature] : sample.row_starts[feature + 1]]
        clashes, width = int(np.bitwise_or.reduce(taken[rows])), int(widths[feature])
        for bit in reversed(open_bundles):
            if not clashes & bit and open_bundles[bit][1] >= width:
                members, room = open_bundles.pop(bit)
                break
        else:
            bit, members, room = 1 << len(open_bundles), [], _BUNDLE_CELLS
            bundles.append(members)
            if len(open_bundles) == _OPEN_BUNDLES:
                bit = next(iter(open_bundles))
                del open_bundles[bit]
                taken &= ~np.uint64(bit)
        members.append(feature)
        taken[rows] |= np.uint64(bit)
        open_bundles[bit] = members, room - width
    return bundles
