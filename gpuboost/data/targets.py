"""Checks what comes with each row besides its features, in the memory of the backend."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends.memory import card_of, to_host
from gpuboost.backends.peers import Share
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.arrays import as_columns, as_vector
from gpuboost.data.columns import factorize_objects, is_missing, sorted_codes
from gpuboost.limits import MAX_CLASSES, MAX_TARGET, MAX_WEIGHT_RATIO, require_within


@dataclass(frozen=True)
class RowInfo:
    """As the user gave it, in arrays of the right length."""

    y: Array
    sample_weight: Array | None
    init_score: tuple[Array, ...]
    qid: Array | None
    share: Share

    @classmethod
    def of(
        cls,
        count: int,
        y: Any,
        weights: Any,
        init_score: Any,
        qid: Any,
        *,
        labels: bool,
        share: Share | None = None,
    ) -> "RowInfo":
        return cls(
            as_vector(y, "y", count, labels=labels),
            None if weights is None else as_vector(weights, "sample_weight", count),
            () if init_score is None else as_columns(init_score, "init_score", count),
            None if qid is None else as_vector(qid, "qid", count, labels=True),
            share or Share(count),
        )

    @property
    def cards(self) -> list[int | None]:
        return [card_of(own) for own in (self.y, self.sample_weight, self.qid, *self.init_score)]


@dataclass(frozen=True)
class Targets:
    values: Array
    """float64: the target, or the label's index in `classes`."""
    weights: Array | None
    """Positive, with a median of 1. None if they are all equal."""
    rows: Array | None
    """Which rows of X these are. None for all."""
    classes: np.ndarray | None
    offsets: Array | None
    """(outputs, rows)."""
    queries: Array | None
    """A number for each row's query."""
    share: Share

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def take(self, places: Array) -> "Targets":
        def part(array: Array | None) -> Array | None:
            return None if array is None else array[..., places]

        rows = places if self.rows is None else self.rows[places]
        own = {name: part(getattr(self, name)) for name in ("weights", "offsets", "queries")}
        return replace(
            self, values=self.values[places], rows=rows, share=self.share.take(places), **own
        )


def prepare_targets(
    backend: Backend, given: RowInfo, *, classify: bool, classes: np.ndarray | None = None
) -> Targets:
    """A classifier finds its classes in `y`, unless it is given them."""
    weights, rows = prepare_weights(backend, given.sample_weight)
    kept = slice(None) if rows is None else rows
    if classify:
        values, classes = _encode_labels(backend, given.y, rows, classes)
    else:
        values = bounded_numbers(backend, as_vector(given.y, "y", len(given.y)), "y")[kept]
    offsets = queries = None
    if given.init_score:
        columns = [bounded_numbers(backend, own, "init_score")[kept] for own in given.init_score]
        offsets = backend.xp.stack(columns)
    if given.qid is not None:
        queries, _ = _factorize(backend, given.qid, rows, "qid")
    return Targets(values, weights, rows, classes, offsets, queries, given.share.take(rows))


def refuse_rows(backend: Backend, is_wrong: Array, fault: str, rows: Array | None = None) -> None:
    count = backend.count_true(is_wrong)
    if count:
        first = int(is_wrong.argmax())
        first = first if rows is None else int(rows[first])
        raise ValueError(f"{fault} in {count:,} row(s), first in row {first}.")


def bounded_numbers(backend: Backend, vector: Array, name: str) -> Array:
    values = _finite(backend, vector, name)
    refuse_rows(backend, backend.xp.abs(values) > MAX_TARGET, f"{name} is beyond ±{MAX_TARGET:g}")
    return values


def _finite(backend: Backend, vector: Array, name: str) -> Array:
    values = backend.widen(vector)
    if backend.count_true(backend.xp.isfinite(values)) < values.size:
        refuse_rows(backend, values != values, f"{name} contains NaN")
        refuse_rows(backend, ~backend.xp.isfinite(values), f"{name} contains infinity")
    return values


def prepare_weights(
    backend: Backend, sample_weight: Array | None
) -> tuple[Array | None, Array | None]:
    """The weights and the rows of `Targets`."""
    if sample_weight is None:
        return None, None
    xp = backend.xp
    weights = _finite(backend, sample_weight, "sample_weight")
    refuse_rows(backend, weights < 0, "sample_weight is negative")
    rows = None
    if backend.count_true(weights == 0):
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


def _encode_labels(
    backend: Backend, y: Array, rows: Array | None, known: np.ndarray | None
) -> tuple[Array, np.ndarray]:
    codes, classes = _factorize(backend, y, rows, "y")
    if known is not None:
        numbers = {label: number for number, label in enumerate(known.tolist())}
        if unknown := [label for label in classes.tolist() if label not in numbers]:
            raise ValueError(f"y has the label {unknown[0]!r}, which is not among the classes.")
        lookup = np.array([numbers[label] for label in classes.tolist()], np.float64)
        return backend.asarray(lookup)[codes], known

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
    return codes.astype(np.float64), classes


def _factorize(
    backend: Backend, given: Array, rows: Array | None, name: str
) -> tuple[Array, np.ndarray]:
    """Each row's index among the sorted labels, and those labels."""
    names = None
    if given.dtype.kind in "biu":
        labels = backend.asarray(given)
    elif given.dtype.kind in "fV" and given.itemsize <= 8:
        labels = _finite(backend, given, name)
    else:
        names, codes = _distinct_objects(given, name)
        labels = backend.asarray(codes)
    if rows is not None:
        labels = labels[rows]
    codes, distinct = sorted_codes(labels, backend.xp)
    found = to_host(distinct).astype(given.dtype) if names is None else names[to_host(distinct)]
    return codes, found


def _distinct_objects(given: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    codes, labels = factorize_objects(given)
    for code, label in enumerate(labels):
        if is_missing(label):
            row = (codes == code).argmax()
            raise ValueError(f"{name} contains NaN or a missing label, first in row {row}.")
    distinct = np.fromiter(labels, object, len(labels)).astype(given.dtype)
    try:
        order = np.argsort(distinct)
    except TypeError as error:
        message = f"The labels in {name} are of types that cannot be sorted: {error}"
        raise ValueError(message) from error
    return distinct[order], np.argsort(order).astype(np.int32)[codes]
