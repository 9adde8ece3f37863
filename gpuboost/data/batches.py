"""A user's batches as one table. They are read several times, and must be the same each time."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from gpuboost.backends.memory import module_on, to_host
from gpuboost.backends.protocol import Array
from gpuboost.data.columns import Kind
from gpuboost.data.frames import Frame
from gpuboost.data.pieces import Form, Piece, Pieces, Reread, open_piece
from gpuboost.data.sparse import SparseTable
from gpuboost.data.spread import all_cells
from gpuboost.data.targets import RowInfo
from gpuboost.errors import prefixed_errors
from gpuboost.randomness import sample_rows

Batches: TypeAlias = Iterable[Any] | Callable[[], Iterable[Any]]
_ARGUMENTS = ("X", "y", "sample_weight", "init_score", "qid")
_PROBED_ROWS = 32
_Vectors: TypeAlias = dict[str, np.ndarray]


def read_batches(batches: Batches) -> dict[str, Any]:
    """The arguments of a `Dataset`, after one pass. Only X is left in the batches."""
    if isinstance(batches, Iterator):
        raise TypeError(
            f"batches is a {type(batches).__name__}, which can be read only once, and binning "
            "takes several passes. Pass a list, or a function that returns a new iterator."
        )
    if not (callable(batches) or isinstance(batches, Iterable)):
        raise TypeError(f"batches must be an iterable or a function, got {batches!r}.")
    digests: list[int] = []
    parts: list[_Vectors] = []
    model: Pieces | None = None

    def read_again() -> Iterator[Piece]:
        for batch, digest in zip_longest(_opened(batches), digests):
            if batch is None or digest is None:
                raise _changed(f"There are {'more' if batch else 'fewer'} batches than")
            number, piece, vectors = batch
            if _digest(piece, vectors) != digest:
                raise _changed(f"Batch {number} has other rows than")
            yield piece

    for number, piece, vectors in _opened(batches):
        model = model or Pieces([], 0, Form.of(piece), piece.card)
        with prefixed_errors(f"Batch {number}"):
            model.require_fits(piece)
            _require_alike(vectors, parts[0] if parts else vectors)
        parts.append({name: own.copy() for name, own in vectors.items()})  # buffers may be reused
        digests.append(_digest(piece, vectors))
    if model is None:
        raise ValueError("The batches have no rows.")
    joined = {name: _join([own[name] for own in parts]) for name in parts[0]}
    return {"X": Pieces(Reread(read_again), len(joined["y"]), model.form, model.card), **joined}


def _opened(batches: Batches) -> Iterator[tuple[int, Piece, _Vectors]]:
    """Those that have rows."""
    for number, batch in enumerate(batches if isinstance(batches, Iterable) else batches()):
        if isinstance(batch, tuple | list) and len(batch) in (2, 3):
            batch = dict(zip(_ARGUMENTS, batch, strict=False))
        if not (isinstance(batch, Mapping) and {"X", "y"} <= batch.keys() <= set(_ARGUMENTS)):
            raise TypeError(
                f"Batch {number} must be (X, y), (X, y, sample_weight), or a dict with 'X', 'y' "
                "and any of 'sample_weight', 'init_score' and 'qid'."
            )
        with prefixed_errors(f"Batch {number}"):
            piece = open_piece(batch["X"])
            if piece.shape[0] == 0:
                continue
            info = RowInfo.of(piece.shape[0], *map(batch.get, _ARGUMENTS[1:]), labels=True)
        offsets = np.column_stack([*map(to_host, info.init_score)]) if info.init_score else None
        given = zip(_ARGUMENTS[1:], (info.y, info.sample_weight, offsets, info.qid), strict=True)
        yield number, piece, {name: to_host(own) for name, own in given if own is not None}


def _require_alike(vectors: _Vectors, first: _Vectors) -> None:
    if odd := vectors.keys() ^ first.keys():
        raise ValueError(f"{min(odd)} must be in every batch, or in none.")
    for name, own in vectors.items():
        if own.shape[1:] != first[name].shape[1:]:
            raise ValueError(f"{name} must have as many columns as in the first batch.")


def _join(parts: list[np.ndarray]) -> np.ndarray:
    """NumPy would turn numbers into text, where only some parts hold text."""
    is_mixed = len({own.dtype.kind in "US" for own in parts}) > 1
    return np.concatenate(parts, dtype=object if is_mixed else None)


def _changed(fault: str) -> ValueError:
    return ValueError(
        f"{fault} in the first pass. Every pass must start afresh, and give the same rows in the "
        "same batches: do not shuffle them."
    )


def _digest(piece: Piece, vectors: _Vectors) -> int:
    """Of all of y and the other vectors, and of a few rows of X."""
    digest = zlib.crc32(repr((piece.shape, Form.of(piece), piece.card)).encode())
    with module_on(piece.card):
        for array in map(to_host, (*vectors.values(), *_probe(piece))):
            is_plain = array.dtype.kind not in "OT"
            digest = zlib.crc32(array.tobytes() if is_plain else repr([*array]).encode(), digest)
    return digest


def _probe(piece: Piece) -> Iterator[Array]:
    if not isinstance(piece, Frame):
        table = piece.take(sample_rows(piece.shape[0], _PROBED_ROWS))
        if isinstance(table, SparseTable):
            yield from table.entries(slice(0, table.shape[0]))
        else:
            yield all_cells(table)
        return
    rows = slice(0, min(piece.shape[0], _PROBED_ROWS))
    head = piece.part(rows) if piece.card is None else piece
    for column in map(head.column, range(head.shape[1])):
        if column.kind in (Kind.CATEGORY, None):
            codes, values = column.factorize()
            yield np.array([*map(repr, values), ""], object)[to_host(codes[rows])]
        else:
            yield column.read(rows)
