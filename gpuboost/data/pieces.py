"""The user's data as stretches of rows: a worker's partitions, or batches that are read in turn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Array, Backend
from gpuboost.data.arrays import open_data
from gpuboost.data.frames import Frame
from gpuboost.data.schema import quote_all
from gpuboost.data.sparse import SparseTable
from gpuboost.data.tables import BaseTable
from gpuboost.limits import MAX_ROWS, require_within
from gpuboost.workers import slices

READ_COLUMNS = 32
"""Of those that are stored apart, at once. Arrow holds up to 3 MB for each that it reads."""

Piece: TypeAlias = Frame | BaseTable
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Reread(Generic[Item]):
    """Items that are not kept. Each loop over them is a pass over the data."""

    read: Callable[[], Iterator[Item]]

    def __iter__(self) -> Iterator[Item]:
        return self.read()


def alike(items: Iterable[Any], read: Callable[[], Iterator[Result]]) -> Iterable[Result]:
    """What `read` makes of the items: kept if they are, and otherwise made again in each pass."""
    return list(read()) if isinstance(items, list) else Reread(read)


def rows_within(rows: Array | None, part: slice, row_count: int) -> Array | None:
    """Those of some ascending rows that are in a stretch, counted from its first."""
    if rows is None or part.stop - part.start == row_count:
        return rows
    first, stop = np.searchsorted(rows, np.array([part.start, part.stop], rows.dtype))
    return rows[first:stop] - part.start


class Form(NamedTuple):
    """What all the pieces of one table have in common."""

    is_frame: bool
    is_sparse: bool
    column_count: int
    names: tuple[str, ...] | None

    @classmethod
    def of(cls, piece: Piece) -> "Form":
        if isinstance(piece, Frame):
            return cls(True, False, piece.shape[1], piece.names)
        return cls(False, isinstance(piece, SparseTable), piece.shape[1], None)

    def require(self, other: "Form") -> None:
        if other == self:
            return
        fault = f"one is {self._description}, and another {other._description}"
        if self.names and other.names:
            odd = sorted(set(self.names) ^ set(other.names))
            fault = f"only some have {quote_all(odd)}" if odd else "their columns' order differs"
        raise ValueError(f"The pieces of X must have the same columns, but {fault}.")

    @property
    def _description(self) -> str:
        noun = "a data frame" if self.names else "a sparse matrix" if self.is_sparse else "an array"
        return f"{noun} with {self.column_count:,} column(s)"


@dataclass(frozen=True)
class Pieces:
    """Stands for X in a fit. Its rows are those of the items, one after another."""

    items: Iterable[Piece]
    """A list if they are all in memory. None of them is empty."""
    row_count: int
    form: Form
    card: int | None = None
    only: Callable[[Sequence[str]], Iterable[Piece]] | None = None
    """If columns are stored apart: items that cost less, since only these columns can be opened."""

    @classmethod
    def of(cls, partitions: Sequence[Any]) -> "Pieces":
        """From one or more arrays, frames or sparse matrices, which may be empty."""
        opened = [open_piece(own) for own in partitions]
        items = [own for own in opened if own.shape[0]]
        first = (items or opened)[0]
        pieces = cls(items, sum(own.shape[0] for own in items), Form.of(first), first.card)
        for own in items:
            pieces.require_fits(own)
        return pieces

    def __post_init__(self) -> None:
        require_within(self.row_count, MAX_ROWS, "X", "samples")

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.form.column_count

    def require_fits(self, piece: Piece) -> None:
        self.form.require(Form.of(piece))
        if piece.card != self.card:
            raise ValueError("The pieces of X must all be on the host, or all on one GPU.")

    def agreed(self, peers: Peers) -> "Pieces":
        """Only rows have a say in the form: an empty partition is often a guess. Collective."""
        first, *others = filter(None, peers.gather(self.form if self.row_count else None))
        for other in others:
            first.require(other)
        return replace(self, form=first)

    def beside(self, backend: Backend) -> "Pieces":
        if not self.form.is_sparse:
            return self
        moved = alike(
            self.items,
            lambda: (own.beside(backend) for own in self.items if isinstance(own, BaseTable)),
        )
        return replace(self, items=moved)

    def groups(self, columns: Sequence[int]) -> Iterator[tuple[Sequence[int], "Pieces"]]:
        """As many of these columns as should be read together, and pieces in which they open."""
        names = self.form.names or ()
        for group in slices(len(columns), READ_COLUMNS if self.only else max(len(columns), 1)):
            items = self.only([names[own] for own in columns[group]]) if self.only else self.items
            yield columns[group], replace(self, items=items)

    def with_rows(self, rows: Array | None) -> Iterator[tuple[Piece, Array | None]]:
        """Each piece, and which of these rows it has."""
        start = 0
        for piece in self.items:
            part = slice(start, start := start + piece.shape[0])
            rows = rows if piece.shape[0] == self.row_count else to_host(rows)
            yield piece, rows_within(rows, part, self.row_count)


def open_piece(X: Any) -> Piece:
    return open_data(X, min_rows=0, has_categories=isinstance(X, np.ndarray))
