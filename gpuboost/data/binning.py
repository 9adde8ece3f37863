"""From the user's data to bins in a backend's memory."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Share
from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.data.bundles import choose_storage
from gpuboost.data.cells import store_bins
from gpuboost.data.cuts import find_edges
from gpuboost.data.frames import Frame
from gpuboost.data.inference import learn_schema
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import read_entries, sparse_source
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
    data: Frame | BaseTable,
    rows: Array | None,
    share: Share,
    params: DataParams,
    *,
    hash_rows: bool,
    schema: Schema | None = None,
    check_room: Callable[[Binning, Storage], None] | None = None,
) -> Binned:
    """Finds the edges in these rows, and the schema too unless it is given."""
    if isinstance(data, BaseTable):
        data = data.beside(backend)
    if schema is None:
        schema, table = learn_schema(data, params.categorical_features, rows, params.n_jobs)
    else:
        table = schema.encode(data, np.arange(schema.feature_count), "init_model").take(rows)
    features = _features_worth_binning(backend, table, schema)
    table = table.select(features)
    edges = find_edges(backend, table, _level_counts(schema)[features], int(params.max_bin))
    binning = Binning(schema, features, edges, bool(params.enable_bundle), int(params.max_bin))
    storage = _choose_storage(backend, table, binning)
    if check_room:
        check_room(binning, storage)
    tie_breaks = _hash_rows(backend, table, features) if hash_rows else None
    return Binned(binning, store_bins(backend, table, edges, storage), tie_breaks)


def bin_alike(
    backend: Backend, data: Frame | BaseTable, rows: Array | None, share: Share, binning: Binning
) -> Bins:
    table = binning.schema.encode(data, binning.features, "the model").beside(backend).take(rows)
    return store_bins(backend, table, binning.edges, _choose_storage(backend, table, binning))


def _level_counts(schema: Schema) -> np.ndarray:
    counts = np.full(schema.feature_count, -1)
    counts[list(schema.levels)] = [len(levels) for levels in schema.levels.values()]
    return counts


def _choose_storage(backend: Backend, table: BaseTable, binning: Binning) -> Storage:
    is_categorical = _level_counts(binning.schema)[binning.features] >= 0
    return choose_storage(backend, table, binning.edges, is_categorical, bundle=binning.bundle)


def _hash_rows(backend: Backend, table: BaseTable, features: np.ndarray) -> Array:
    """Rows with equal scores must rank somehow, and by this their order in X has no say."""
    xp, hashes = backend.xp, backend.xp.empty(table.shape[0], np.float64)
    keys = backend.asarray(hash_counter(0, features.astype(np.uint64)))
    for part, (rows, own, values) in read_entries(backend, table):
        bits = xp.where(values == values, values, np.inf).view(np.uint64)
        terms = (hash_counter(0, bits ^ keys[own]) >> 11).astype(np.int64) * (values != 0)
        sums = starts_of(terms, xp)[xp.searchsorted(rows, xp.arange(part.stop - part.start + 1))]
        hashes[part] = (sums[1:] - sums[:-1]) & 2**53 - 1
    return hashes


def _features_worth_binning(backend: Backend, table: BaseTable, schema: Schema) -> np.ndarray:
    """Hashed text leaves most of its million columns empty, and those could never be split."""
    sparse = sparse_source(table)
    if sparse is None:
        return np.arange(table.shape[1])
    is_stored = backend.xp.zeros(table.shape[1], bool)
    is_stored[0] = True  # so that there is always a feature
    is_stored[sparse.stored_columns] = True
    return np.flatnonzero(to_host(is_stored) | (_level_counts(schema) >= 0))
