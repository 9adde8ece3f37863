"""From the user's data to bins in a backend's memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gpuboost.backends.memory import module_on, to_host
from gpuboost.backends.peers import Peers, Share
from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.data.bundles import choose_storage
from gpuboost.data.cells import store_bins
from gpuboost.data.cuts import find_edges
from gpuboost.data.inference import learn_schema
from gpuboost.data.pieces import Pieces
from gpuboost.data.rounding import check_rounding
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import SparseTable, read_entries
from gpuboost.data.spread import GLANCE_ROWS, Spread
from gpuboost.data.statistics import Encoding
from gpuboost.data.tables import BaseTable
from gpuboost.edges import Edges
from gpuboost.params import DataParams
from gpuboost.randomness import hash_counter
from gpuboost.ranges import starts_of


@dataclass(frozen=True)
class Binning:
    """How any rows of the user's become bins."""

    schema: Schema
    features: np.ndarray
    """The user's features that are binned, and then those of statistics. `edges` has only these."""
    edges: Edges
    bundle: bool
    max_bin: int
    encoding: Encoding = field(default_factory=Encoding)


@dataclass(frozen=True)
class Binned:
    binning: Binning
    bins: Bins
    tie_breaks: Array | None


def bin_data(
    backend: Backend,
    data: Pieces,
    rows: Array | None,
    share: Share,
    params: DataParams,
    *,
    hash_rows: bool,
    schema: Schema | None = None,
    check_room: Callable[[Binning, Storage], None] | None = None,
) -> Binned:
    """Finds the edges in these rows, and the schema too unless it is given. Collective."""
    data, is_learned = data.agreed(share.peers).beside(backend), schema is None
    if schema is None:
        schema, data = learn_schema(
            data, params.categorical_features, rows, params.n_jobs, share.peers
        )
    features = _features_worth_binning(data, schema, share.peers)
    source = encoded(backend, data, rows, share, schema, features, "init_model")
    table = source.remembering(GLANCE_ROWS)
    edges = find_edges(backend, table, _level_counts(schema)[features], int(params.max_bin))
    if is_learned:
        check_rounding(schema, data, rows, table, features)
    binning = Binning(schema, features, edges, bool(params.enable_bundle), int(params.max_bin))
    storage = _choose_storage(backend, table, binning)
    if check_room:
        check_room(binning, storage)
    tie_breaks = backend.xp.zeros(table.row_count, np.float64) if hash_rows else None
    if hash_rows and source.select_stored:  # which is never read in whole rows
        for places, group in source.groups(np.arange(len(features))):
            for part, piece in group:
                _hash_rows(backend, features[places], tie_breaks, part, piece)
    elif hash_rows:
        source = source.watched(partial(_hash_rows, backend, features, tie_breaks))
    return Binned(binning, store_bins(backend, source, edges, storage), tie_breaks)


def bin_alike(
    backend: Backend, data: Pieces, rows: Array | None, share: Share, binning: Binning
) -> Bins:
    """Collective."""
    data = data.agreed(share.peers)
    table = encoded(backend, data, rows, share, binning.schema, binning.features, "the model")
    return store_bins(backend, table, binning.edges, _choose_storage(backend, table, binning))


def encoded(
    backend: Backend,
    data: Pieces,
    rows: Array | None,
    share: Share,
    schema: Schema,
    features: np.ndarray,
    model: str,
) -> Spread:
    """`Schema.encode` for these rows of the pieces."""
    encode = partial(schema.encode, features=features, model=model)
    table = Spread.encoded(backend, data, rows, share, encode, len(features))
    names, only = schema.names or data.form.names, data.only
    if not (names and only):
        return table

    def select_stored(places: np.ndarray) -> Spread:
        fewer = replace(data, items=only([names[own] for own in features[places]]), only=None)
        return encoded(backend, fewer, rows, share, schema, features[places], model)

    return replace(table, select_stored=select_stored)


def _level_counts(schema: Schema) -> np.ndarray:
    counts = np.full(schema.feature_count, -1)
    counts[list(schema.levels)] = [len(levels) for levels in schema.levels.values()]
    return counts


def _choose_storage(backend: Backend, table: Spread, binning: Binning) -> Storage:
    is_categorical = _level_counts(binning.schema)[binning.features] >= 0
    return choose_storage(backend, table, binning.edges, is_categorical, bundle=binning.bundle)


def _hash_rows(
    backend: Backend, features: np.ndarray, all_hashes: Array, stretch: slice, table: BaseTable
) -> None:
    """Rows with equal scores must rank somehow, and by this their order in X has no say.

    The terms of these features are added to the hashes."""
    xp, hashes = backend.xp, all_hashes[stretch]
    keys = backend.asarray(hash_counter(0, features.astype(np.uint64)))
    for part, (rows, own, values) in read_entries(backend, table):
        bits = xp.where(values == values, values, np.inf).view(np.uint64)
        terms = (hash_counter(0, bits ^ keys[own]) >> 11).astype(np.int64) * (values != 0)
        sums = starts_of(terms, xp)[xp.searchsorted(rows, xp.arange(part.stop - part.start + 1))]
        hashes[part] = (hashes[part].astype(np.int64) + sums[1:] - sums[:-1]) & 2**53 - 1


def _features_worth_binning(data: Pieces, schema: Schema, peers: Peers) -> np.ndarray:
    """Hashed text leaves most of its million columns empty, and those could never be split."""
    if not data.form.is_sparse or data.shape[1] != schema.feature_count:  # which `encode` refuses
        return np.arange(schema.feature_count)
    counts = (_level_counts(schema) >= 0).astype(np.int32)
    counts[0] = 1  # so that there is always a feature
    for piece in data.items:
        assert isinstance(piece, SparseTable)
        with module_on(piece.card) as xp:
            is_stored = xp.zeros(len(counts), bool)
            is_stored[piece.stored_columns] = True
        counts |= to_host(is_stored)
    peers.sum(counts)
    return np.flatnonzero(counts)
