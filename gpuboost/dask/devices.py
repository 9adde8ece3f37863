"""Puts all the workers of a fit on the CPU, or each on a GPU of its own."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Worker

from gpuboost.backends.cuda.nccl import NcclPeers
from gpuboost.backends.cuda.probe import GpuUnavailableError
from gpuboost.backends.peers import Peers
from gpuboost.backends.selection import backend_for_training
from gpuboost.dask.job import Job
from gpuboost.dask.seat import CutOffError, Seat


def agreed_device(job: Job, device: str) -> str:
    """The value of `device` for the workers, which is not "auto"."""
    if device == "cpu":
        return device
    found = job.ask_each(_find_device, device)
    without = [address for address, name in found.items() if name == "cpu"]
    if 0 < len(without) < len(found):
        raise ValueError(
            f"Some workers have a GPU, but not {', '.join(without)}. A fit cannot mix them: "
            "pass device='cpu', or choose one kind with fit's `workers`."
        )
    return "cpu" if without else "cuda" if device == "auto" else device


@contextmanager
def peers_on(device: str, seat: Seat, host: Peers) -> Iterator[Peers]:
    if device == "cpu" or host.size == 1:
        yield host
        return
    peers = NcclPeers(host, int(_name_of(device).removeprefix("cuda:")))

    def check() -> None:
        try:
            peers.check()
        except RuntimeError as error:  # most likely, another worker has the cause
            raise CutOffError(str(error)) from error

    seat.on_stop.append(peers.abort)
    seat.checks.append(check)
    with peers:
        try:
            yield peers
        except Exception:
            check()
            raise


async def _find_device(device: str, dask_worker: Worker) -> str:
    try:
        return await asyncio.to_thread(_name_of, device)  # it compiles a kernel
    except GpuUnavailableError as error:
        raise GpuUnavailableError(f"On the worker {dask_worker.address}: {error}") from None


def _name_of(device: str) -> str:
    return backend_for_training(device, [], n_jobs=1).name
