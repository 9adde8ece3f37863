"""From the user's data to bins in a backend's memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.data.bundles import choose_storage
from gpuboost.data.cells import store_bins
from gpuboost.data.cuts import find_edges
from gpuboost.data.frames import Frame
from gpuboost.data.inference import learn_schema
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import sparse_source
from gpuboost.data.tables import BaseTable
from gpuboost.edges import Edges
from gpuboost.params import DataParams


@dataclass(frozen=True)
class Binned:
    schema: Schema
    features: np.ndarray
    """The user's features that were binned. `edges` and `bins` have only these."""
    edges: Edges
    bins: Bins


def bin_data(
    backend: Backend,
    data: Frame | BaseTable,
    rows: Array | None,
    params: DataParams,
    *,
    check_room: Callable[[Storage], None] | None = None,
) -> Binned:
    if isinstance(data, BaseTable):
        data = data.beside(backend)
    schema, table = learn_schema(data, params.categorical_features, rows)
    level_counts = np.full(schema.feature_count, -1)
    level_counts[list(schema.levels)] = [len(levels) for levels in schema.levels.values()]
    features = _features_worth_binning(backend, table)
    table, level_counts = table.select(features), level_counts[features]

    edges = find_edges(backend, table, level_counts, int(params.max_bin))
    bundle = bool(params.enable_bundle)
    storage = choose_storage(backend, table, edges, level_counts >= 0, bundle=bundle)
    if check_room:
        check_room(storage)
    return Binned(schema, features, edges, store_bins(backend, table, edges, storage))


def _features_worth_binning(backend: Backend, table: BaseTable) -> np.ndarray:
    """Hashed text leaves most of its million columns empty, and those could never be split."""
    sparse = sparse_source(table)
    if sparse is None:
        return np.arange(table.shape[1])
    is_stored = backend.xp.zeros(table.shape[1], bool)
    is_stored[0] = True  # so that there is always a feature
    is_stored[sparse.stored_columns] = True
    return np.flatnonzero(to_host(is_stored))
