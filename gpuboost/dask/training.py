"""A fit on a cluster: each worker runs the ordinary one on its block of the rows."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gpuboost.backends.peers import Part, Peers, Share
from gpuboost.booster import Booster
from gpuboost.boosting.defaults import with_values
from gpuboost.boosting.fit import EvalSets
from gpuboost.dask.devices import agreed_device, peers_on
from gpuboost.dask.job import Job
from gpuboost.dask.partitions import pieces_of
from gpuboost.dask.peers import DaskPeers
from gpuboost.dask.placement import Placed, place
from gpuboost.dask.queries import Block
from gpuboost.dask.relay import Audience, Periods, Relay, interrupt
from gpuboost.dask.seat import Seat
from gpuboost.estimators import Estimator
from gpuboost.randomness import seed_from

ROW_ARGUMENTS = "y", "sample_weight", "init_score", "qid"


class Fitted(NamedTuple):
    booster: Booster | None
    device: str
    is_interrupted: bool


def fit_on_cluster(
    model: Estimator,
    tables: Mapping[str, Mapping[str, Any]],
    callbacks: Any,
    start: Booster | None,
    workers: Iterable[Any] | None,
) -> Fitted:
    """`model` is a plain estimator. The first table is for training."""
    audience = Audience(model, callbacks)
    with Job(workers) as job:
        job.enrol()
        device = agreed_device(job, model.device)
        model = with_values(model, device=device, random_state=seed_from(model.random_state))
        placed = place(job, tables)
        work = _Fit(model, [own.total for own in placed], audience.periods, start)
        outcome = job.launch(work, blocks_by_worker(placed))
        try:
            audience.attend(job, outcome)
            return job.wait(outcome)
        except KeyboardInterrupt:
            if not interrupt(job, outcome):
                raise
            return outcome.result()._replace(is_interrupted=True)


def blocks_by_worker(tables: list[Placed]) -> dict[str, list[Any]]:
    """Without the workers that have no rows at all."""
    busy = [at for at in tables[0].blocks if any(own.loads[at] for own in tables)]
    return {worker: [own.blocks[worker] for own in tables] for worker in busy}


def part_of(block: Block, total: int, peers: Peers) -> Part:
    """A lone worker has all the rows, and takes the paths of one process."""
    share = Share(total, peers, block["numbers"]) if peers.size > 1 else Share(total)
    return Part(pieces_of(block["X"]), share)


class _Fit:
    def __init__(
        self, model: Estimator, totals: list[int], periods: Periods, start: Booster | None
    ) -> None:
        self._model, self._totals, self._periods, self._start = model, totals, periods, start

    def __call__(self, seat: Seat, *blocks: Block) -> Fitted | None:
        host, model = DaskPeers(seat), self._model
        model = with_values(model, n_jobs=model.n_jobs or seat.worker.state.nthreads)
        relay = Relay(seat, host, self._periods)
        try:
            with peers_on(model.device, seat, host) as peers:
                self._train(model, peers, blocks, relay)
        except KeyboardInterrupt:  # which Dask would take for a signal to the worker
            return Fitted(getattr(model, "booster_", None), getattr(model, "device_", ""), True)
        if len(set(host.gather(model.booster_.fingerprint()))) > 1:
            raise RuntimeError("The workers have trained different models.")
        return Fitted(model.booster_, model.device_, False) if seat.rank == 0 else None

    def _train(
        self, model: Estimator, peers: Peers, blocks: tuple[Block, ...], relay: Relay
    ) -> None:
        pairs = zip(blocks, self._totals, strict=True)
        (X, *parts), (training, *others) = [part_of(*own, peers) for own in pairs], blocks
        sets = EvalSets(
            eval_set=[(part, own["y"]) for part, own in zip(parts, others, strict=True)],
            **{f"eval_{name}": [own.get(name) for own in others] for name in ROW_ARGUMENTS[1:]},
        )
        model._fit(X, tuple(map(training.get, ROW_ARGUMENTS)), sets, [relay], self._start)
