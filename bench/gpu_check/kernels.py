"""Each kernel's time in a fit, by CUDA events, and its share of the memory's peak bandwidth."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from bench import internals
from bench.byte_model import STEPS, ByteModel, step_of
from bench.fits import timed_fit
from bench.jobs import Job, Record
from bench.libraries import Settings
from bench.provenance import peak_bytes_per_second
from bench.synthetic import SHAPES, Shape, generate
from gpuboost import Callback, TrainingState


def jobs(dry_run: bool) -> list[Job]:
    # Few rounds, since the byte model reads every node's rows back.
    shape, plain = SHAPES["higgs"], Settings(n_estimators=5, num_leaves=255)
    if dry_run:
        shape, plain = replace(shape, rows=600), replace(plain, n_estimators=2, num_leaves=7)
    return [
        Job("plain", partial(time_kernels, shape, plain)),
        Job("goss", partial(time_kernels, shape, plain.with_early_goss())),
    ]


def time_kernels(shape: Shape, settings: Settings) -> Iterator[Record]:
    table, model = generate(shape), ByteModel()
    with internals.watched_growth(model):  # first, so that loading a kernel is not in its time
        timed_fit("gpuboost", table, settings, "cuda")
    timer = _Timer()
    with internals.watched_launches(timer.time_launch):
        timed_fit("gpuboost", table, settings, "cuda", callbacks=[timer])
    seconds = timer.seconds()
    total = sum(seconds.values())

    yield {"case": str(shape), "timing": {"kernel_seconds": total}, "details": asdict(settings)}
    for step in STEPS:
        spent = sum(seconds[kernel] for kernel in timer.in_rounds if step_of(kernel) == step)
        share = model.least[step] / spent / peak_bytes_per_second()
        timing = {"seconds": spent, "share_of_bandwidth": share}
        yield {"case": step, "least_bytes": model.least[step], "timing": timing}
    for kernel, spent in seconds.items():
        timing = {"seconds": spent, "share_of_time": spent / total}
        yield {"case": kernel, "launches": len(timer.events[kernel]), "timing": timing}


class _Timer(Callback):
    def __init__(self) -> None:
        import cupy

        self._cuda = cupy.cuda
        code = Path(__file__).with_name("delay.cu").read_text()
        self._delay = cupy.RawKernel(code, "delay", options=("--fmad=false",))  # for the emulator
        self._delay_state = cupy.zeros(1, "uint32")
        self._cuda.runtime.deviceSynchronize()  # the fit has a stream of its own
        self.events: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self.in_rounds: set[str] = set()
        """The kernels of boosting, as against those of binning."""

    def before_round(self, state: TrainingState) -> None:
        if state.round == 1:
            self.in_rounds.clear()

    def time_launch(self, kernel: str, launch: Callable[[], None]) -> None:
        start, end = self._cuda.Event(), self._cuda.Event()
        self._delay((1,), (1,), (self._delay_state,))
        start.record()
        launch()
        end.record()
        self.events[kernel].append((start, end))
        self.in_rounds.add(kernel)

    def seconds(self) -> dict[str, float]:
        self._cuda.runtime.deviceSynchronize()
        return {
            kernel: sum(self._cuda.get_elapsed_time(*pair) for pair in pairs) / 1000
            for kernel, pairs in self.events.items()
        }
