"""A whole fit() from host arrays, beside that of every peer that is installed."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from bench.fits import loss_name, loss_on, timed_fit
from bench.gpu_check.jobs import Job, Record
from bench.libraries import LIBRARIES, Device, Settings
from bench.synthetic import SHAPES, Shape, train_and_test

# XGBoost cannot bound the rows in a leaf, so the penalty is what holds its small leaves back.
_SHALLOW = Settings(num_leaves=63, max_depth=6, reg_lambda=1.0)
_DEEP = replace(_SHALLOW, num_leaves=255, max_depth=-1)
# The slowest come last, so that a peer which runs out of time still has the others.
_CASES = [
    (SHAPES["year"], _SHALLOW),
    (SHAPES["covertype"], _SHALLOW),
    (SHAPES["higgs"], _SHALLOW),
    (SHAPES["higgs"], _DEEP),
]
_WARM_UP_ROWS = 20_000
_MOST_REPEATS = 3
_SECONDS_FOR_REPEATS = 2.0


def jobs(dry_run: bool) -> list[Job]:
    cases, repeats = _CASES, _MOST_REPEATS
    if dry_run:
        repeats = 1
        cases = [
            (replace(shape, rows=300, features=8), replace(settings, n_estimators=2, n_jobs=1))
            for shape, settings in cases
        ]
    listed = []
    for name, library in LIBRARIES.items():
        is_peer = name != "gpuboost"
        # The emulator runs only gpuboost's kernels.
        device: Device = "cpu" if dry_run and is_peer else "cuda"
        listed.append(
            Job(
                name,
                partial(time_fits, name, cases, device, repeats),
                required=not is_peer,
                skip_reason=None if library.is_installed else f"{library.module} is not installed",
            )
        )
    return listed


def time_fits(
    library: str, cases: Sequence[tuple[Shape, Settings]], device: Device, repeats: int
) -> Iterator[Record]:
    tables = lru_cache(maxsize=1)(train_and_test)
    for shape, settings in cases:
        train, test = tables(shape)
        # Starting CUDA and loading kernels happen once in a process, so they are left out.
        warm_up = replace(settings, n_estimators=1)
        timed_fit(library, train.take(slice(_WARM_UP_ROWS)), warm_up, device)
        times: list[float] = []
        while len(times) < repeats and sum(times) < _SECONDS_FOR_REPEATS:
            model, seconds = timed_fit(library, train, settings, device)
            times.append(seconds)
        yield {
            "case": f"{shape}, {settings.num_leaves} leaves",
            "device": device,
            "timing": {"median_seconds": statistics.median(times), "seconds": times},
            "loss": loss_on(test, model),
            "details": {
                "loss": loss_name(test),
                "version": LIBRARIES[library].version,
                "parameters": LIBRARIES[library].parameters(settings, device),
            },
        }
