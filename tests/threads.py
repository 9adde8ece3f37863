"""A cluster of threads, for testing the engine's part in a distributed fit without Dask."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.base import clone

from tests.support import Part, Share

_PATIENCE = 120  # seconds; a first fit may compile


class ThreadPeers:
    def __init__(self, rank, barrier, board):
        self.rank, self.size, self._barrier, self._board = rank, barrier.parties, barrier, board

    def sum(self, array):
        assert array.dtype.kind in "iu" and array.flags.c_contiguous
        parts = self._exchange(("sum", array.shape, array.dtype), array.copy())
        array[...] = np.sum(parts, axis=0, dtype=array.dtype)

    def gather(self, item):
        return copy.deepcopy(self._exchange("gather", copy.deepcopy(item)))

    def _exchange(self, call, item):
        self._board[self.rank] = call, item
        self._barrier.wait(_PATIENCE)
        calls, items = zip(*self._board, strict=True)
        self._barrier.wait(_PATIENCE)
        assert calls.count(call) == self.size, f"The workers are out of step: {calls}"
        return list(items)


def on_threads(size, work):
    """`work(peers)` on each. It raises the first error that was not just a consequence."""
    barrier, board = threading.Barrier(size), [None] * size

    def run(rank):
        peers = ThreadPeers(rank, barrier, board)
        try:
            result = work(peers)
            peers._exchange("end", None)
        except BaseException:
            barrier.abort()
            raise
        return result

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    errors = [own.exception() for own in futures if own.exception()]
    if errors:
        raise min(errors, key=lambda own: isinstance(own, threading.BrokenBarrierError))
    return [own.result() for own in futures]


def deal(row_count, size, seed, qid=None):
    """A worker for each row: uneven, and in stretches or scattered. Some may get none, and a query
    stays whole."""
    rng = np.random.default_rng([seed, row_count])
    members = np.arange(row_count) if qid is None else np.unique(qid, return_inverse=True)[1]
    owners = rng.choice(size, members.max() + 1, p=rng.dirichlet(np.full(size, 0.6)))
    return (np.sort(owners) if rng.random() < 0.5 else owners)[members]


def _rows_of(data, rows):
    if data is None:
        return None
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    return data.tocsr()[rows] if hasattr(data, "tocsr") else np.asarray(data)[rows]


def fit_own_rows(peers, model, X, y, *, seed=0, eval_set=(), **arguments):
    """One worker's fit, on the rows that `deal` gives it."""
    size = peers.size

    def part(X, qid):
        rows = np.flatnonzero(deal(X.shape[0], size, seed, qid) == peers.rank)
        return Part(_rows_of(X, rows), Share(X.shape[0], peers, rows)), rows

    own, (training, rows) = dict(arguments), part(X, arguments.get("qid"))
    qids = arguments.get("eval_qid") or [None] * len(eval_set)
    sets = [part(X, qid) for (X, _), qid in zip(eval_set, qids, strict=True)]
    for name in own.keys() & {"sample_weight", "init_score", "qid"}:
        own[name] = _rows_of(own[name], rows)
        if own.get(f"eval_{name}") is not None:
            pairs = zip(own[f"eval_{name}"], sets, strict=True)
            own[f"eval_{name}"] = [_rows_of(values, at) for values, (_, at) in pairs]
    pairs = zip(sets, eval_set, strict=True)
    own["eval_set"] = [(X, _rows_of(y, at)) for (X, at), (_, y) in pairs] or None
    return clone(model).fit(training, _rows_of(y, rows), **own)


def fit_on_threads(model, X, y, *, size, **arguments):
    """The fitted estimator of each worker."""
    return on_threads(size, lambda peers: fit_own_rows(peers, model, X, y, **arguments))
