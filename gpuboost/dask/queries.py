"""Moves the rows of each query to one worker. They keep their numbers."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from distributed import Future

from gpuboost.backends.memory import to_host
from gpuboost.dask.job import Job
from gpuboost.dask.partitions import rows_of, stacked
from gpuboost.data.arrays import as_vector

Block: TypeAlias = dict[str, Any]
"""A worker's rows of X and of the other arguments, by name, and their ascending "numbers"."""


def with_whole_queries(job: Job, blocks: dict[str, Future]) -> dict[str, Future]:
    workers = list(blocks)
    if len(workers) == 1:
        return blocks
    counts = [job.submit(_count_queries, own, on=at) for at, own in blocks.items()]
    owners = job.submit(_choose_owners, *counts, on=workers[0])
    routes = [
        job.submit(_route, blocks[at], job.submit(_item, owners, rank, on=workers[0]), on=at)
        for rank, at in enumerate(workers)
    ]
    # Only who sends to whom, so that adjacent queries cost no task for each pair of workers.
    receivers = job.fetch([job.submit(_receivers, own) for own in routes])
    moved = {}
    for rank, worker in enumerate(workers):
        parts = [
            job.submit(_rows_for, blocks[at], route, rank, on=at)
            for at, route, own in zip(workers, routes, receivers, strict=True)
            if at == worker or rank in own
        ]
        moved[worker] = job.submit(_merge, *parts, on=worker)
    return moved


def _factorize(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Missing ids count as one query here. Training refuses them."""
    ids = to_host(as_vector(block["qid"], "qid", len(block["numbers"]), labels=True))
    return pd.factorize(ids, use_na_sentinel=False)


def _count_queries(block: Block) -> tuple[np.ndarray, np.ndarray]:
    codes, ids = _factorize(block)
    return ids, np.bincount(codes)


def _choose_owners(*counted: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """For each worker's queries, the worker of a random one of their rows. So a whole query stays
    where it is, and each worker can expect to keep its load."""
    ids, counts = zip(*counted, strict=True)
    queries, _ = pd.factorize(np.concatenate(ids), use_na_sentinel=False)
    workers = np.repeat(np.arange(len(ids)), [len(own) for own in ids])
    draws = np.random.default_rng(0).exponential(1 / np.concatenate(counts))
    order = np.lexsort((draws, queries))
    owners = workers[order[np.flatnonzero(np.diff(queries[order], prepend=-1))]]
    return np.split(owners[queries], np.cumsum([len(own) for own in ids])[:-1])


def _item(items: list[np.ndarray], number: int) -> np.ndarray:
    return items[number]


def _route(block: Block, owners: np.ndarray) -> np.ndarray:
    return owners[_factorize(block)[0]]


def _receivers(route: np.ndarray) -> list[int]:
    return np.flatnonzero(np.bincount(route)).tolist()


def _rows_for(block: Block, route: np.ndarray, rank: int) -> Block:
    rows = np.flatnonzero(route == rank)
    return block if len(rows) == len(route) else _taken(block, rows)


def _merge(*parts: Block) -> Block:
    block = {name: stacked([own[name] for own in parts]) for name in parts[0]}
    is_in_order = (np.diff(block["numbers"]) > 0).all()
    return block if is_in_order else _taken(block, np.argsort(block["numbers"]))


def _taken(block: Block, rows: np.ndarray) -> Block:
    return {name: rows_of(own, rows) for name, own in block.items()}
