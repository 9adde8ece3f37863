"""`score` on a cluster. Each worker measures its own rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.backends.memory import to_host
from gpuboost.backends.peers import Peers
from gpuboost.boosting.defaults import with_values
from gpuboost.dask.job import Job
from gpuboost.dask.peers import DaskPeers
from gpuboost.dask.placement import place
from gpuboost.dask.queries import Block
from gpuboost.dask.seat import Seat
from gpuboost.dask.training import blocks_by_worker, part_of
from gpuboost.data.arrays import as_vector
from gpuboost.data.pieces import Pieces
from gpuboost.estimators import Estimator, GPUBoostRanker, mean_ndcg


def score_on_cluster(model: Estimator, table: Mapping[str, Any]) -> float:
    with Job() as job:
        job.enrol()
        placed = place(job, {"": table})
        return float(job.wait(job.launch(_Score(model, placed[0].total), blocks_by_worker(placed))))


class _Score:
    def __init__(self, model: Estimator, total: int) -> None:
        self._model, self._total = model, total

    def __call__(self, seat: Seat, block: Block) -> float:
        peers, model = DaskPeers(seat), self._model
        model = with_values(model, n_jobs=model.n_jobs or seat.worker.state.nthreads)
        X, share = part_of(block, self._total, peers)
        tables = X.items if isinstance(X, Pieces) else [X]
        predictions = np.concatenate([to_host(model.predict(own)) for own in tables])

        def vector(name: str, *, labels: bool) -> Any:
            if name not in block:
                return None
            return to_host(as_vector(block[name], name, len(predictions), labels=labels))

        y, weights = vector("y", labels=model.takes_labels), vector("sample_weight", labels=False)
        if isinstance(model, GPUBoostRanker):
            return mean_ndcg(predictions, y, weights, vector("qid", labels=True), share)
        weights = np.ones(len(y)) if weights is None else weights.astype(np.float64)
        if not np.isfinite(weights).all():
            raise ValueError("sample_weight must be finite.")
        if model.takes_labels:
            return _mean(peers, _are_equal(y, predictions), weights)
        return _r2(peers, y.astype(np.float64), predictions, weights)


def _are_equal(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    if isinstance(y[0], str) != isinstance(predictions[0], str):
        raise ValueError("y and the model's classes must both be text, or both be numbers.")
    return y == predictions


def _r2(peers: Peers, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
    if not np.isfinite(y).all():
        raise ValueError("y must be finite.")
    error = _mean(peers, (y - predictions) ** 2, weights)
    variance = _mean(peers, (y - _mean(peers, y, weights)) ** 2, weights)
    return 1 - error / variance if variance else float(error == 0)


def _mean(peers: Peers, values: np.ndarray, weights: np.ndarray) -> float:
    total, weight = np.sum(peers.gather(((values * weights).sum(), weights.sum())), axis=0)
    if weight == 0:
        raise ValueError("sample_weight must not be all zero.")
    return float(total / weight)
