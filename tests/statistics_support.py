"""Tables with categories, and the internals that the tests of statistics and defaults use."""

import hashlib
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from sklearn.metrics import log_loss

from gpuboost.backends import blocks
from gpuboost.boosting import encoding, ordering, pilot, screening
from gpuboost.data.statistics import keys_of
from gpuboost.params import PLAIN_DEFAULTS
from gpuboost.randomness import Purpose, hash_counter, stream_key

CATEGORIES = [0, 2, 3]
PRIOR_WEIGHT = ordering.PRIOR_WEIGHT
RARE_ROWS = ordering._RARE_ROWS
AUTOMATIC = tuple(PLAIN_DEFAULTS)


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


def loss_of(model, X, y):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X), labels=model.classes_)
    errors = y - model.predict(X)
    if model.objective == "quantile":
        return np.mean(np.maximum(model.alpha * errors, (model.alpha - 1) * errors))
    return np.sqrt(np.mean(errors**2))


def blocks_of(numbers, seed=0):
    """Of rows or queries: the first b of B blocks hold (b / B)² of them."""
    draws = hash_counter(stream_key(seed, Purpose.ROW_ORDER), numbers.astype(np.uint64))
    return np.floor(np.sqrt(draws / 2.0**64) * ordering.BLOCKS)


def stored_features(model, columns, levels):
    """What the model stores for rows of these levels, which it knows, as (features, rows)."""
    schema = model.booster_.schema
    (statistic,) = (own for own in model.booster_.encoding.statistics if own.columns == columns)
    numbers = [schema.levels[c].numbers_of(own) for c, own in zip(columns, levels.T, strict=True)]
    digits = [np.nan_to_num(own + 2, nan=1).astype(int) for own in numbers]
    return statistic.look_up(keys_of(schema, columns, digits))


@contextmanager
def recorded_statistics(scale_of=None):
    """Yields a record of the last fit: the `features` that its training rows got, by columns.

    With an earlier record as `scale_of`, the fit takes its priors and fixed-point units.
    """
    record, learn = SimpleNamespace(features={}), ordering.learn_statistic

    def ordered(backend, averaged, targets, seed):
        record.rows = ordering.order_rows(backend, averaged, targets, seed)
        if scale_of is None:
            return record.rows
        fixed = scale_of.rows
        excesses = np.rint((averaged - fixed.priors[:, None]) / fixed.unit_sizes[1:, None])
        units = np.vstack([record.rows.units[0], excesses.astype(np.int64)])
        return replace(record.rows, units=units, priors=fixed.priors, unit_sizes=fixed.unit_sizes)

    def recording(*arguments):
        statistic, features = learn(*arguments)
        record.features[statistic.columns] = features
        return statistic, features

    with patch.multiple(encoding, order_rows=ordered, learn_statistic=recording):
        yield record


def screening_sample(rows):
    """Screens on so many rows, so that small tables are sampled too."""
    return patch.object(pilot, "SAMPLE_ROWS", rows)


@contextmanager
def recorded_screenings():
    """Yields a list that gets a digest of each sample that is screened, and of its pilot."""
    digests, choose = [], screening.choose_encodings

    def recording(sample, **rules):
        arrays = [np.array(sample.share), sample.targets, *sample.digits.values()]
        arrays += sample.other_bins + ([] if sample.weights is None else [sample.weights])
        if sample.queries is not None:
            arrays.append(np.unique(sample.queries, return_inverse=True)[1])

        def gradients_without(columns):
            arrays.append(sample.gradients_without(columns))
            return arrays[-1]

        choice = choose(replace(sample, gradients_without=gradients_without), **rules)
        digests.append(hashlib.sha256(b"".join(own.tobytes() for own in arrays)).digest())
        return choice

    with patch.object(screening, "choose_encodings", recording):
        yield digests


@contextmanager
def with_cluster_limits(
    keys=ordering.GATHERED_KEYS, sums=blocks.EXCHANGED_SUMS, combined=encoding._COMBINED_KEYS
):
    """The keys and the sums that workers exchange in one call, and the room for combinations."""
    with (
        patch.object(ordering, "GATHERED_KEYS", keys),
        patch.object(blocks, "EXCHANGED_SUMS", sums),
        patch.object(encoding, "_COMBINED_KEYS", combined),
    ):
        yield
