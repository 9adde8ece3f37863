"""Checks targets and weights, and encodes labels, in the memory of the backend that trains."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.columns import factorize_objects, is_missing
from gpuboost.limits import MAX_CLASSES, MAX_TARGET, MAX_WEIGHT_RATIO, require_within


@dataclass(frozen=True)
class Targets:
    values: Array
    """float64: the target, or the label's index in `classes`."""
    weights: Array | None
    """Positive, with a median of 1. None if they are all equal."""
    rows: Array | None
    """The rows of X that have weight. None if all do."""
    classes: np.ndarray | None


def prepare_targets(
    backend: Backend, y: Array, sample_weight: Array | None, *, classify: bool
) -> Targets:
    weights, rows = (
        (None, None) if sample_weight is None else prepare_weights(backend, sample_weight)
    )
    if classify:
        values, classes = _encode_labels(backend, y, rows)
        return Targets(values, weights, rows, classes)
    values = _finite(backend, y, "y")
    _refuse(backend, backend.xp.abs(values) > MAX_TARGET, f"y is beyond ±{MAX_TARGET:g}")
    return Targets(values if rows is None else values[rows], weights, rows, None)


def _refuse(backend: Backend, is_wrong: Array, fault: str) -> None:
    count = int(backend.xp.count_nonzero(is_wrong))
    if count:
        raise ValueError(f"{fault} in {count:,} row(s), first in row {int(is_wrong.argmax())}.")


def _finite(backend: Backend, vector: Array, name: str) -> Array:
    values = backend.widen(vector)
    if not backend.xp.isfinite(values).all():
        _refuse(backend, values != values, f"{name} contains NaN")
        _refuse(backend, ~backend.xp.isfinite(values), f"{name} contains infinity")
    return values


def prepare_weights(backend: Backend, sample_weight: Array) -> tuple[Array | None, Array | None]:
    """The weights and the rows of `Targets`."""
    xp = backend.xp
    weights = _finite(backend, sample_weight, "sample_weight")
    _refuse(backend, weights < 0, "sample_weight is negative")
    rows = None
    if not weights.all():
        rows = xp.flatnonzero(weights).astype(np.int32)
        if len(rows) == 0:
            raise ValueError("Every sample_weight is zero, so there is nothing to train on.")
        weights = weights[rows]

    picks = xp.sort(weights)[xp.asarray([0, (len(weights) - 1) // 2, len(weights) // 2, -1])]
    least, below_middle, above_middle, most = to_host(picks).tolist()
    if least == most:
        return None, rows
    median = below_middle + (above_middle - below_middle) / 2
    if most / median > MAX_WEIGHT_RATIO:
        raise ValueError(
            f"The largest sample_weight, {most:g}, is more than {MAX_WEIGHT_RATIO:g} times "
            f"the median, {median:g}."
        )
    # A ratio that underflowed to 0 could leave a class with no weight at all.
    return xp.maximum(weights / median, np.finfo(np.float64).smallest_normal), rows


def _encode_labels(backend: Backend, y: Array, rows: Array | None) -> tuple[Array, np.ndarray]:
    xp = backend.xp
    names = None
    if y.dtype.kind in "biu":
        labels = backend.asarray(y)
    elif y.dtype.kind in "fV" and y.itemsize <= 8:
        labels = _finite(backend, y, "y")
    else:
        names, codes = _distinct_objects(y)
        labels = backend.asarray(codes)
    if rows is not None:
        labels = labels[rows]

    distinct = xp.unique(labels)
    classes = to_host(distinct).astype(y.dtype) if names is None else names[to_host(distinct)]
    fractional = [c for c in classes[:MAX_CLASSES] if isinstance(c, float | np.floating) and c % 1]
    if fractional:
        raise ValueError(
            f"Unknown label type: continuous. y holds fractions such as {fractional[0]}. "
            "Use GPUBoostRegressor, or give the classes as integers or text."
        )
    require_within(len(classes), MAX_CLASSES, "y", "classes")
    if len(classes) < 2:
        among = "" if rows is None else " among the rows with weight"
        raise ValueError(f"y has only one class{among}, {classes[0]}. Training needs at least two.")
    return xp.searchsorted(distinct, labels).astype(np.float64), classes


def _distinct_objects(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's index among them."""
    codes, labels = factorize_objects(y)
    for code, label in enumerate(labels):
        if is_missing(label):
            row = (codes == code).argmax()
            raise ValueError(f"y contains NaN or a missing label, first in row {row}.")
    distinct = np.fromiter(labels, object, len(labels)).astype(y.dtype)
    try:
        order = np.argsort(distinct)
    except TypeError as error:
        raise ValueError(f"The labels in y are of types that cannot be sorted: {error}") from error
    return distinct[order], np.argsort(order).astype(np.int32)[codes]
