"""Checks what comes with each row besides its features, in the memory of the backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import blake2b
from numbers import Real
from typing import Any

import numpy as np

from gpuboost.backends.memory import card_of, to_host
from gpuboost.backends.order_statistics import values_at
from gpuboost.backends.peers import Peers, Share, summed
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.arrays import as_columns, as_vector
from gpuboost.data.columns import factorize_objects, is_missing, sorted_codes
from gpuboost.limits import MAX_CLASSES, MAX_ROWS, MAX_TARGET, MAX_WEIGHT_RATIO, require_within
from gpuboost.randomness import hash_counter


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
        if share is not None:  # samples and kernels number the rows of all workers in 32 bits
            require_within(share.total, MAX_ROWS, "X", "samples")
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

    def digest_of_y(self) -> int:
        """Equal for equal values in the same order, however the workers share them. Collective."""
        y = to_host(self.y)
        if y.dtype.kind in "biuf":
            words = _bits_of(y)
        else:
            codes, labels = factorize_objects(y)
            words = np.array([*map(_word_of, labels)], np.uint64)[codes]
        draws = hash_counter(0, hash_counter(0, self.share.numbers_in(np, np.uint64)) ^ words)
        return summed(self.share.peers, int(draws.view(np.int64).sum()))


def _bits_of(numbers: Any) -> np.ndarray:
    return np.asarray(np.asarray(numbers, np.float64) + 0.0).view(np.uint64)


def _word_of(label: Any) -> int:
    """Python's own hash of a text differs between processes."""
    if isinstance(label, Real | np.bool_):
        return int(_bits_of(label))
    return int.from_bytes(blake2b(ascii(str(label)).encode(), digest_size=8).digest(), "little")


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
    """For each row, its query's place among the sorted ids of all the workers."""
    share: Share
    origin: Share | None = None
    """That of X, which also has the rows that are not among `rows`."""

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def refuse(self, backend: Backend, is_wrong: Array, fault: str) -> None:
        _refuse_rows(backend, is_wrong, fault, self.origin, self.rows)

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
    share = given.share
    weights, rows = prepare_weights(backend, given.sample_weight, share)
    kept = slice(None) if rows is None else rows
    if classify:
        values, classes = _encode_labels(backend, given.y, share, rows, classes)
    else:
        values = bounded_numbers(backend, as_vector(given.y, "y", len(given.y)), "y", share)[kept]
    offsets = queries = None
    if given.init_score:
        columns = [bounded_numbers(backend, own, "init_score", share) for own in given.init_score]
        offsets = backend.xp.stack([own[kept] for own in columns])
    if given.qid is not None:
        queries = _number_queries(backend, given.qid, share, rows)
    return Targets(values, weights, rows, classes, offsets, queries, share.take(rows), share)


def _refuse_rows(
    backend: Backend, is_wrong: Array, fault: str, share: Share | None, rows: Array | None = None
) -> None:
    """It asks no other worker, since an error on one ends the fit."""
    count = backend.count_true(is_wrong)
    if count:
        first = int(is_wrong.argmax())
        first = _row_number(first if rows is None else int(rows[first]), share)
        where = " of one worker" if share and share.peers.size > 1 else ""
        raise ValueError(f"{fault} in {count:,} row(s){where}, first in row {first}.")


def _row_number(place: int, share: Share | None) -> int:
    return place if share is None or share.numbers is None else int(share.numbers[place])


def bounded_numbers(
    backend: Backend, vector: Array, name: str, share: Share | None = None
) -> Array:
    values = _finite(backend, vector, name, share)
    is_huge = backend.xp.abs(values) > MAX_TARGET
    _refuse_rows(backend, is_huge, f"{name} is beyond ±{MAX_TARGET:g}", share)
    return values


def _finite(backend: Backend, vector: Array, name: str, share: Share | None) -> Array:
    values = backend.widen(vector)
    if backend.count_true(backend.xp.isfinite(values)) < values.size:
        _refuse_rows(backend, values != values, f"{name} contains NaN", share)
        _refuse_rows(backend, ~backend.xp.isfinite(values), f"{name} contains infinity", share)
    return values


def prepare_weights(
    backend: Backend, sample_weight: Array | None, share: Share
) -> tuple[Array | None, Array | None]:
    """The weights and the rows of `Targets`. Each is None on all the workers or on none."""
    if sample_weight is None:
        return None, None
    xp, peers = backend.xp, share.peers
    weights = _finite(backend, sample_weight, "sample_weight", share)
    _refuse_rows(backend, weights < 0, "sample_weight is negative", share)
    rows, count = None, share.total - summed(peers, backend.count_true(weights == 0))
    if count == 0:
        raise ValueError("Every sample_weight is zero, so there is nothing to train on.")
    if count < share.total:
        rows = xp.flatnonzero(weights).astype(np.int32)
        weights = weights[rows]

    ranks = np.array([0, (count - 1) // 2, count // 2, count - 1])
    picks = values_at(xp, peers, weights, ranks[:, None])[:, 0]
    least, below_middle, above_middle, most = picks.tolist()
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
    backend: Backend, y: Array, share: Share, rows: Array | None, known: np.ndarray | None
) -> tuple[Array, np.ndarray]:
    codes, classes = _factorize(backend, y, share, rows, "y")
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
    codes, classes, _ = _among_all(backend, share.peers, codes, classes, "y")
    require_within(len(classes), MAX_CLASSES, "y", "classes")
    if len(classes) < 2:
        among = "" if rows is None else " among the rows with weight"
        raise ValueError(f"y has only one class{among}, {classes[0]}. Training needs at least two.")
    return codes.astype(np.float64), classes


def _number_queries(backend: Backend, qid: Array, share: Share, rows: Array | None) -> Array:
    codes, ids = _factorize(backend, qid, share, rows, "qid")
    codes, ids, holders = _among_all(backend, share.peers, codes, ids, "qid")
    if (holders > 1).any():
        raise ValueError(f"The query {ids[holders.argmax()]} has rows on several workers.")
    return codes


def _among_all(
    backend: Backend, peers: Peers, codes: Array, labels: np.ndarray, name: str
) -> tuple[Array, np.ndarray, np.ndarray]:
    """`_factorize` for the labels of all the workers; and how many workers have each."""
    if peers.size == 1:
        return codes, labels, np.ones(len(labels), np.int8)
    # The dtype of a worker with no rows may be a guess.
    parts = [own for own in peers.gather(labels) if len(own)]
    if len({own.dtype.kind in "biuf" for own in parts}) > 1:  # NumPy would make numbers text
        parts = [own.astype(object) for own in parts]
    with _sorting_labels(name):
        every, holders = np.unique(np.concatenate(parts), return_counts=True)
    places = np.searchsorted(every, labels.astype(every.dtype))
    return backend.asarray(places)[codes], every, holders


def _factorize(
    backend: Backend, given: Array, share: Share, rows: Array | None, name: str
) -> tuple[Array, np.ndarray]:
    """Each row's index among this worker's sorted labels, and those labels."""
    names = None
    if given.dtype.kind in "biu":
        labels = backend.asarray(given)
    elif given.dtype.kind in "fV" and given.itemsize <= 8:
        labels = _finite(backend, given, name, share)
    else:
        names, codes = _distinct_objects(given, name, share)
        labels = backend.asarray(codes)
    if rows is not None:
        labels = labels[rows]
    codes, distinct = sorted_codes(labels, backend.xp)
    found = to_host(distinct).astype(given.dtype) if names is None else names[to_host(distinct)]
    return codes, found


def _distinct_objects(given: np.ndarray, name: str, share: Share) -> tuple[np.ndarray, np.ndarray]:
    codes, labels = factorize_objects(given)
    for code, label in enumerate(labels):
        if is_missing(label):
            row = _row_number(int((codes == code).argmax()), share)
            raise ValueError(f"{name} contains NaN or a missing label, first in row {row}.")
    distinct = np.fromiter(labels, object, len(labels)).astype(given.dtype)
    with _sorting_labels(name):
        order = np.argsort(distinct)
    return distinct[order], np.argsort(order).astype(np.int32)[codes]


@contextmanager
def _sorting_labels(name: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        message = f"The labels in {name} are of types that cannot be sorted: {error}"
        raise ValueError(message) from error
