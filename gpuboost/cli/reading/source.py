"""A table file, whatever its format."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.data.schema import quote_all


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. Columns go by their position in the file, since names may repeat."""

    columns: dict[int, pa.ChunkedArray]
    places: np.ndarray
    """The line, or in Parquet the row, at which each row starts, from 1."""

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        columns = {
            position: pa.chunked_array(
                [chunk for batch in batches for chunk in batch.columns[position].chunks], cells.type
            )
            for position, cells in batches[0].columns.items()
        }
        return cls(columns, np.concatenate([batch.places for batch in batches]))

    def __len__(self) -> int:
        return len(self.places)

    def filter(self, kept: np.ndarray) -> "Batch":
        mask = pa.array(kept)
        columns = {position: cells.filter(mask) for position, cells in self.columns.items()}
        return Batch(columns, self.places[kept])


class Source(ABC):
    place_word: str
    is_typed: bool
    """False if every cell is text, whatever it stands for."""
    separator: str | None = None

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        self.names = names
        self._positions = defaultdict(list)
        for position, name in enumerate(names):
            self._positions[name.strip()].append(position)

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Those columns, from the first row on, in at least one batch. It may be called again."""

    def remarks(self) -> list[str]:
        """What the last complete reading left out."""
        return []

    def has(self, name: str) -> bool:
        return name.strip() in self._positions

    def find(self, name: str) -> int:
        """The position of a column. Spaces around names count only where they tell two apart."""
        if not self.has(name):
            raise ValueError(self.describe_absent([name]))
        alike = self._positions[name.strip()]
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            raise ValueError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. "
                "Rename one."
            )
        return found[0]

    def listed_names(self, words: Iterable[object]) -> list[str]:
        """The names that a flag lists, with spaces or with commas between them."""
        names: list[str] = []
        for word in map(str, words):
            names += [word] if self.has(word) else word.split(",")
        if absent := [name for name in names if not self.has(name)]:
            raise ValueError(self.describe_absent(absent))
        return [name.strip() for name in names]

    def describe_absent(self, names: Sequence[str]) -> str:
        return f"{self.path} has no column {quote_all(names)}. It has {quote_all(self.names)}."

    def locate(self, batch: Batch, position: int, row: int) -> str:
        place = f"{self.place_word} {batch.places[row]}"
        return f"{self.path}, {place}, column {self.names[position]!r}"


def first_true(mask: pa.ChunkedArray) -> int | None:
    row = pc.index(mask, True).as_py()
    return None if row < 0 else row


def any_true(mask: pa.ChunkedArray) -> bool:
    return bool(pc.any(mask).as_py())
