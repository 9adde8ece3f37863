"""Brings each worker its rows of a table as one block. The client sees only their counts."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from gpuboost.dask.balance import stretches_by_worker
from gpuboost.dask.job import Job
from gpuboost.dask.partitions import partitions_of, require_table, rows_of, stacked
from gpuboost.dask.queries import Block, with_whole_queries


class Placed(NamedTuple):
    total: int
    blocks: dict[str, Future]
    """For each worker, a `Block`."""
    loads: dict[str, int]
    """Their rows, before queries were made whole."""


class _Column(NamedTuple):
    """One argument of a fit."""

    parts: list[Future]
    starts: list[int]

    def cut(self, job: Job, stretches: Sequence[range]) -> Iterator[tuple[Future, int]]:
        """Where the partitions are, so that only the wanted rows travel. With their lengths."""
        if not stretches:  # a block without rows still has the table's columns and types
            yield job.submit(rows_of, self.parts[bisect_right(self.starts, 0) - 1], slice(0, 0)), 0
        for rows in stretches:
            start = rows.start
            while start < rows.stop:
                number = bisect_right(self.starts, start) - 1
                first, end = self.starts[number : number + 2]
                stop, part = min(rows.stop, end), self.parts[number]
                is_whole = (start, stop) == (first, end)
                wanted = slice(start - first, stop - first)
                own = part if is_whole else job.submit(_cut, part, end - first, wanted)
                yield own, stop - start
                start = stop


def place(job: Job, tables: Mapping[str, Mapping[str, Any]]) -> list[Placed]:
    """A table has X and other arguments by name. Its own name starts its errors."""
    loaded = _load(job, tables)
    placed = [_place(job, label, own) for label, own in zip(tables, loaded, strict=True)]
    # Partitions that the user does not hold are freed as the blocks are made.
    job.release_all_but(block for own in placed for block in own.blocks.values())
    return placed


def _load(job: Job, tables: Mapping[str, Mapping[str, Any]]) -> list[dict[str, _Column]]:
    """In one computation, so that what the arguments have in common is computed once."""
    for label, table in tables.items():
        require_table(table["X"], label)
    lazy = [
        {name: partitions_of(own, name) for name, own in table.items() if own is not None}
        for table in tables.values()
    ]
    flat = [part for table in lazy for parts in table.values() for part in parts]
    where = {} if job.has_all_workers else {"workers": job.addresses, "allow_other_workers": True}
    computed = job.client.compute(flat, optimize_graph=False, **where)
    job.hold(computed)
    counted = job.client.map(_length, computed, pure=False)
    job.hold(counted)
    parts, lengths = iter(computed), iter(job.fetch(counted))
    return [
        {
            name: _Column([next(parts) for _ in own], [0, *accumulate(next(lengths) for _ in own)])
            for name, own in table.items()
        }
        for table in lazy
    ]


def _place(job: Job, label: str, columns: dict[str, _Column]) -> Placed:
    X = columns["X"]
    total = X.starts[-1]
    if total == 0:
        raise ValueError(f"{label}X has no rows.")
    for name, column in columns.items():
        if column.starts[-1] != total:
            raise ValueError(
                f"{label}{name} must have one value for each of the {total} rows of X, "
                f"but it has {column.starts[-1]}."
            )
    who_has = job.client.who_has(X.parts)
    holders = [who_has.get(own.key, ()) for own in X.parts]
    stretches = stretches_by_worker(np.diff(X.starts).tolist(), holders, job.addresses)
    blocks = {}
    for worker, own in stretches.items():
        cuts = {name: list(column.cut(job, own)) for name, column in columns.items()}
        blocks[worker] = job.submit(_assemble, own, cuts, on=worker)
    loads = {worker: sum(map(len, own)) for worker, own in stretches.items()}
    if "qid" in columns:
        blocks |= with_whole_queries(job, {at: own for at, own in blocks.items() if loads[at]})
    return Placed(total, blocks, loads)


def _length(part: Any) -> int:
    return int(part.shape[0])


def _as_counted(part: Any, length: int) -> Any:
    """Dask computes a partition again if it loses it, as with a worker that is not in the job."""
    if _length(part) != length:
        raise RuntimeError(
            f"A partition had {length:,} rows when they were counted, and now has "
            f"{_length(part):,}. Dask computed it again, with another result."
        )
    return part


def _cut(part: Any, length: int, rows: slice) -> Any:
    return rows_of(_as_counted(part, length), rows)


def _assemble(stretches: Sequence[range], cuts: Mapping[str, Sequence[tuple[Any, int]]]) -> Block:
    parts = {name: [_as_counted(*cut) for cut in own] for name, own in cuts.items()}
    numbers = [np.arange(own.start, own.stop, dtype=np.int64) for own in stretches or [range(0)]]
    apart = {} if "qid" in parts else {"X": parts["X"]}  # a ranking's rows are yet to move
    joined = {name: stacked(own) for name, own in parts.items() if name not in apart}
    return {"numbers": np.concatenate(numbers)} | apart | joined
