"""Each kernel's time in a fit, by CUDA events, and its share of the memory's peak bandwidth."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from bench import internals
from bench.fits import timed_fit
from bench.gpu_check.byte_model import least_bytes
from bench.gpu_check.jobs import Job, Record
from bench.gpu_check.provenance import peak_bytes_per_second
from bench.libraries import Settings
from bench.synthetic import HIGGS_LIKE, Shape, generate


def jobs(dry_run: bool) -> list[Job]:
    shape, plain = HIGGS_LIKE, Settings(n_estimators=30, num_leaves=255)
    if dry_run:
        shape, plain = replace(shape, rows=600), replace(plain, n_estimators=2, num_leaves=7)
    # GOSS starts after 1 / learning_rate rounds, which are to be few among those timed.
    goss = replace(plain, data_sample_strategy="goss", learning_rate=0.6)
    return [
        Job("plain", partial(time_kernels, shape, plain)),
        Job("goss", partial(time_kernels, shape, goss)),
    ]


def time_kernels(shape: Shape, settings: Settings) -> Iterator[Record]:
    table = generate(shape)
    # So that loading a kernel is not in its time.
    timed_fit("gpuboost", table, replace(settings, n_estimators=2), "cuda")
    timer = _Timer()
    with internals.watched_launches(timer.time_launch):
        model, _ = timed_fit("gpuboost", table, settings, "cuda")
    seconds = timer.seconds()
    launches = {kernel: len(pairs) for kernel, pairs in timer.events.items()}
    moved, total = least_bytes(model, table, launches), sum(seconds.values())

    yield {"case": str(shape), "timing": {"kernel_seconds": total}, "details": asdict(settings)}
    for kernel in seconds:
        timing = {"seconds": seconds[kernel], "share_of_time": seconds[kernel] / total}
        record = {"case": kernel, "launches": launches[kernel], "timing": timing}
        if kernel in moved:
            record["least_bytes"] = moved[kernel]
            timing["share_of_bandwidth"] = moved[kernel] / seconds[kernel] / peak_bytes_per_second()
        yield record


class _Timer:
    def __init__(self) -> None:
        import cupy

        self._cuda = cupy.cuda
        code = Path(__file__).with_name("delay.cu").read_text()
        self._delay = cupy.RawKernel(code, "delay", options=("--fmad=false",))  # for the emulator
        self._delay_state = cupy.zeros(1, "uint32")
        self._cuda.runtime.deviceSynchronize()  # the fit has a stream of its own
        self.events: dict[str, list[tuple[Any, Any]]] = defaultdict(list)

    def time_launch(self, kernel: str, launch: Callable[[], None]) -> None:
        start, end = self._cuda.Event(), self._cuda.Event()
        self._delay((1,), (1,), (self._delay_state,))
        start.record()
        launch()
        end.record()
        self.events[kernel].append((start, end))

    def seconds(self) -> dict[str, float]:
        self._cuda.runtime.deviceSynchronize()
        return {
            kernel: sum(self._cuda.get_elapsed_time(*pair) for pair in pairs) / 1000
            for kernel, pairs in self.events.items()
        }
