"""NCCL sums exactly and can be aborted, and a process on each card gives one process's model."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench import internals
from bench.gpu_check.mixes import Mix, random_mix
from bench.jobs import Job, Record

_DRY_CARDS = 2
_SUMS = [("int64", 1), ("int32", 4096), ("uint64", 1001), ("int64", 2**19)]
_REPEATS = 20
_STUCK_SECONDS = 0.5


def jobs(dry_run: bool) -> list[Job]:
    seeds, most_rows, rounds = (range(2), 400, 2) if dry_run else (range(18), 200_000, 4)
    mixes = [random_mix(seed, most_rows, rounds) for seed in seeds]
    has_nccl = dry_run or (find_spec("cupy") and import_module("cupy.cuda.nccl").available)
    work = partial(compare, mixes, dry_run)
    return [Job("every card", work, skip_reason=None if has_nccl else "NCCL is not installed")]


def compare(mixes: Sequence[Mix], dry_run: bool) -> Iterator[Record]:
    import cupy

    size = _DRY_CARDS if dry_run else cupy.cuda.runtime.getDeviceCount()
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(size) as pool:
        meeting = manager.Barrier(size), manager.list([None] * size)

        def on_each(work: Callable[[Any, int], Any]) -> list[Any]:
            # Unordered, so that the first error ends the pool while the others still wait.
            run = partial(_on_card, work, meeting, dry_run)
            return list(pool.imap_unordered(run, range(size)))

        for record in _joined(on_each(partial(_check_sums, 1 if dry_run else _REPEATS))):
            yield record | {"cards": size}
        expected = [_summary(mix.estimator(device="cpu").fit(**_arguments(mix))) for mix in mixes]
        for record in _joined(on_each(partial(_check_fits, mixes, expected))):
            yield record | {"cards": size}
        if size > 1:
            yield from _joined(on_each(_check_abort))


def _on_card(work: Callable[[Any, int], Any], meeting: Any, dry_run: bool, rank: int) -> Any:
    host = import_module("tests.threads").ThreadPeers(rank, *meeting)
    with import_module("tests.support").emulated(devices=host.size) if dry_run else nullcontext():
        import_module("cupy").cuda.runtime.setDevice(rank)
        return list(work(host, rank))


def _joined(by_worker: list[list[Record]]) -> Iterator[Record]:
    """A record for each case, with the faults of every worker."""
    for records in zip(*by_worker, strict=True):
        yield records[0] | {"faults": [fault for own in records for fault in own["faults"]]}


def _check_sums(repeats: int, host: Any, card: int) -> Iterator[Record]:
    import cupy

    with internals.NcclPeers(host, card) as peers, cupy.cuda.Stream(non_blocking=True) as stream:
        for dtype, length in _SUMS:
            # Over the whole range, so that the sums wrap around.
            parts = np.random.default_rng(0).integers(2**63, size=(peers.size, length)) * 2
            parts = parts.astype(dtype)
            peers.sum(array := cupy.asarray(parts[peers.rank]))
            is_exact = np.array_equal(array.get(), parts.sum(axis=0, dtype=dtype))
            start = time.perf_counter()
            for _ in range(repeats):
                peers.sum(array)
            stream.synchronize()
            yield {
                "case": f"a sum of {length:,} {dtype}",
                "timing": {"seconds": (time.perf_counter() - start) / repeats},
                "faults": [] if is_exact else [f"the sum is wrong on card {card}"],
            }


def _check_fits(
    mixes: Sequence[Mix], expected: list[Any], host: Any, card: int
) -> Iterator[Record]:
    fit_own_rows = import_module("tests.threads").fit_own_rows
    with internals.NcclPeers(host, card) as peers:
        for mix, wanted in zip(mixes, expected, strict=True):
            model = mix.estimator(device=f"cuda:{card}")
            found = _summary(fit_own_rows(peers, model, seed=mix.seed, **_arguments(mix)))
            yield {
                "case": f"{mix.shape}, seed {mix.seed}",
                "fingerprint": found[0],
                "faults": [] if found == wanted else [f"the model differs on card {card}"],
            }


def _check_abort(host: Any, card: int) -> Iterator[Record]:
    """The first card waits in a sum that the others never join. A hang fails the job."""
    import cupy

    faults = [f"the abort raised nothing on card {card}"]
    try:
        with internals.NcclPeers(host, card) as peers:
            peers.sum(array := cupy.ones(1, np.int64))
            array.get()
            host.gather(None)
            (timer := threading.Timer(_STUCK_SECONDS, peers.abort)).start()
            if peers.rank == 0:
                peers.sum(array)
                array.get()
            timer.join()
    except RuntimeError:
        faults = []
    yield {"case": "an abort", "faults": faults}


def _arguments(mix: Mix) -> dict[str, Any]:
    table, weights = mix.build()
    return {"X": table.X, "y": table.y, "sample_weight": weights, **mix.row_info()}


def _summary(model: Any) -> tuple[str, str]:
    return model.booster_.fingerprint(), repr(model.evals_result_)
