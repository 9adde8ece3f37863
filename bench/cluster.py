"""Times one and two Dask workers beside LightGBM's, and counts what a tree sends between them."""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from bench.arguments import add_choice, new_parser, positive
from bench.markdown import print_table
from bench.synthetic import Shape, generate
from gpuboost.dask import DaskGPUBoostClassifier

_COLUMNS = 28
_WARM_UP_ROWS = 100_000
_sent: Counter[str] = Counter()
_patches = ExitStack()


def _client() -> Client:
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    # Or a warm-up might run in NumPy, and the timed fit pay for loading Numba.
    eager = {"GPUBOOST_EAGER_JIT": "1"}
    return Client(LocalCluster(n_workers=2, threads_per_worker=1, env=eager, **options))


def _spread(client: Client, arrays: Sequence[np.ndarray], workers: list[str]) -> list[Any]:
    """In equal parts, which are in the workers' memory before any clock starts."""

    def part(rows: np.ndarray, worker: str) -> Any:
        (future,) = client.scatter([rows], workers=[worker], hash=False, direct=True)
        return da.from_delayed(future, rows.shape, rows.dtype)

    lazy = [list(map(part, np.array_split(own, len(workers)), workers)) for own in arrays]
    persisted = client.persist([da.concatenate(own) for own in lazy])
    wait(persisted)
    return list(persisted)


def _timed(client: Client, fit: Callable[[], object]) -> tuple[float, float]:
    """The seconds that pass, and those of the workers' CPUs."""
    start, used = time.perf_counter(), sum(client.run(time.process_time).values())
    fit()
    return time.perf_counter() - start, sum(client.run(time.process_time).values()) - used


def _times(client: Client, options: argparse.Namespace) -> Iterator[list[str]]:
    from lightgbm import DaskLGBMClassifier

    table = generate(Shape(options.rows, _COLUMNS, 2))
    params = {"n_estimators": options.rounds, "num_leaves": options.leaves, "learning_rate": 0.1}
    yield ["Library", "Workers", "Seconds", "× as fast as on one", "CPU seconds of the workers"]
    for library in options.libraries:
        for count in 1, 2:
            workers = sorted(client.nthreads())[:count]
            if library == "gpuboost":
                fit: Any = partial(
                    DaskGPUBoostClassifier(**params, device="cpu").fit, workers=workers
                )
            else:
                # It trains where the partitions are, and opens ports of its own.
                fit = DaskLGBMClassifier(**params, verbose=-1).fit
            fit(*_spread(client, [own[:_WARM_UP_ROWS] for own in (table.X, table.y)], workers))
            data = _spread(client, [table.X, table.y], workers)
            runs = sorted(_timed(client, partial(fit, *data)) for _ in range(options.repeats))
            seconds, used = runs[len(runs) // 2]
            if count == 1:
                alone = seconds
            yield [library, str(count), f"{seconds:.1f}", f"{alone / seconds:.2f}", f"{used:.1f}"]


def _start_counting(emulates: bool) -> None:
    from gpuboost.backends.cuda.nccl import NcclPeers
    from gpuboost.dask.peers import DaskPeers

    def count(kind: Any, route: str) -> None:
        def counted(peers: Any, array: Any, plain: Any = kind.sum) -> None:
            if isinstance(array, np.ndarray) == (route == "Dask"):
                _sent.update({f"{route} sums": 1, f"{route} bytes": array.nbytes})
            plain(peers, array)

        _patches.enter_context(patch.object(kind, "sum", counted))

    count(DaskPeers, "Dask")
    count(NcclPeers, "NCCL")
    if emulates:
        emulated = import_module("tests.support").emulated

        _patches.enter_context(emulated(profile="h100"))


def _stop_counting() -> Counter[str]:
    _patches.close()
    counts = _sent.copy()
    _sent.clear()
    return counts


def _traffic(client: Client, options: argparse.Namespace) -> Iterator[list[str]]:
    """The difference between a short fit and a longer one, so that binning does not count."""
    names = "Dask sums", "Dask bytes", "NCCL sums", "NCCL bytes"
    yield ["Workers, for each tree", *names]
    workers, table = sorted(client.nthreads()), generate(Shape(options.counted_rows, _COLUMNS, 2))
    data = _spread(client, [table.X, table.y], workers)
    for label, device in ("CPU", "cpu"), ("emulated CUDA", "cuda"):
        counts = []
        for rounds in 1, 3:
            client.run(_start_counting, device == "cuda")
            model = DaskGPUBoostClassifier(n_estimators=rounds, num_leaves=options.counted_leaves)
            model.set_params(device=device, min_child_samples=5).fit(*data)
            counts.append(client.run(_stop_counting)[workers[0]])
        yield [label, *(f"{(counts[1][name] - counts[0][name]) / 2:,.0f}" for name in names)]


_PARTS = {"times": _times, "traffic": _traffic}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("cluster", __doc__)
    parser.add_argument("--rows", type=positive, default=4_000_000, help="of the timed fits")
    parser.add_argument("--rounds", type=positive, default=100, help="of the timed fits")
    parser.add_argument("--leaves", type=positive, default=31, help="of the timed fits")
    parser.add_argument("--counted-leaves", type=positive, default=255, help="for the traffic")
    parser.add_argument("--repeats", type=positive, default=3, help="fits behind each median")
    parser.add_argument("--counted-rows", type=positive, default=8_000, help="for the traffic")
    add_choice(parser, "--libraries", ["gpuboost", "lightgbm"])
    add_choice(parser, "--parts", _PARTS)
    options = parser.parse_args(arguments)
    with _client() as client, client.cluster:
        for name in options.parts:
            print_table(_PARTS[name](client, options))
            print()


if __name__ == "__main__":
    # By its name, so that the workers import this module and share its counts.
    from bench import cluster

    cluster.main()
