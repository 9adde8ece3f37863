"""Tables with categories, and the internals that the tests of statistics and defaults use."""

import numpy as np

CATEGORIES = [0, 2, 3]


def effects(levels, seed=0):
    """A normal draw for each level, which is the same in every table."""
    return np.random.default_rng([seed, 99]).normal(size=10_000)[levels]


def coded_table(loss="squared_error", rows=1500, seed=0):
    """Columns of 50 levels, of numbers, of 300 levels and of 4, with some cells missing."""
    rng = np.random.default_rng(seed)
    a, b, c = (rng.integers(0, count, rows) for count in (50, 300, 4))
    x = rng.normal(size=rows)
    y = effects(a) + effects(b, 1) + x + c / 2 + rng.normal(0, 0.3, rows)
    X = np.column_stack([a, x, b, c])
    X[rng.random(X.shape) < 0.05] = np.nan
    cuts = {"logistic": [1], "softmax": [0, 1.5], "lambdarank": [0, 1, 2]}
    return X, np.digitize(y, cuts[loss]) if loss in cuts else y
