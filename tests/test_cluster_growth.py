"""Workers that share the rows of one binned table grow the trees of one process, on the CPU."""

import numpy as np
import pytest

from tests.support import growing_by, grown_in_shares
from tests.threads import deal, on_threads

ROWS = 3000


@pytest.mark.parametrize("way", ["numpy", "jit"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"grow_policy": "symmetric", "num_leaves": 16, "subsample": 0.5},
        {"data_sample_strategy": "goss", "colsample_bytree": 0.6, "colsample_bynode": 0.7},
        {"grow_policy": "depthwise", "subsample": 1e-9},
    ],
)
def test_trees(params, way):
    pytest.importorskip("numba")
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.pareto(0.3, ROWS) % 600 // 1, rng.normal(size=(ROWS, 4))])
    y = np.round(X[:, 0] % 3 + X[:, 1] * X[:, 2], 1)
    with growing_by(way):
        grow = grown_in_shares(X, y, categorical_features=[0], **params)
        expected = grow(None, np.arange(ROWS))
        for size in (2, 5):
            owners = deal(ROWS, size - 1, size)  # the last worker has no rows
            found = on_threads(
                size, lambda peers, o=owners: grow(peers, np.flatnonzero(o == peers.rank))
            )
            assert found == [expected] * size
