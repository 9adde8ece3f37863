"""One library's fits on one table. It runs in a process of its own."""

import os
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench.cost import DevicePeak, HostPeak
from bench.fits import loss_name, loss_on, timed_fit
from bench.jobs import Record
from bench.libraries import LIBRARIES, Device
from bench.tables import Table
from bench.training import data
from bench.training.cases import Case

_WARM_UP_ROUNDS = 3
_WARM_UP_CELLS = 2**20


def measure(
    library: str, path: Path, cases: Sequence[Case], device: Device, repeats: int, patience: float
) -> Iterator[Record]:
    """A case starts no further fit once its fits have taken `patience` seconds."""
    os.environ["GPUBOOST_EAGER_JIT"] = "1"  # or a warm-up is too short to load the compiled loops
    split, own = data.load(path), LIBRARIES[library]
    train, test = own.converted(split.train), own.converted(split.test)
    # One baseline for all the cases, since a library may keep memory from one fit to the next.
    card = DevicePeak() if device == "cuda" else None
    warmed: set[bool] = set()
    for case in cases:
        record: Record = {"case": case.name, "device": device}
        try:
            if card:
                # Watching the card would disturb a timed fit, so this one has all the rows.
                with card:
                    _warm_up(library, train, case, device)
                record["device_bytes"] = card.added_bytes
            elif case.samples not in warmed:
                rows = max(_WARM_UP_CELLS // train.X.shape[1], 1000)
                _warm_up(library, train.take(slice(rows)), case, device)
                warmed.add(case.samples)
            with HostPeak() as host:
                model, timing = _time_fits(library, train, case, device, repeats, patience)
        except Exception as error:  # each library has errors of its own
            yield record | {"faults": [f"{type(error).__name__}: {str(error).strip()}"]}
            continue
        yield record | {
            "timing": timing,
            "loss": loss_on(test, model),
            "leaves": statistics.fmean(own.leaves(model)),
            "host_bytes": host.added_bytes,
            "details": {
                "table": split.label,
                "loss": loss_name(test),
                "rounds": case.settings.n_estimators,
                "plain_case": case.plain_name,
                "version": own.version,
                "parameters": own.parameters(case.settings, device),
            },
        }


def _warm_up(library: str, train: Table, case: Case, device: Device) -> None:
    """Starting CUDA, compiling and loading happen once in a process, so they are left out."""
    settings = case.settings.with_early_goss() if case.samples else case.settings
    rounds = min(settings.n_estimators, _WARM_UP_ROUNDS)
    timed_fit(library, train, replace(settings, n_estimators=rounds), device)


def _time_fits(
    library: str, train: Table, case: Case, device: Device, repeats: int, patience: float
) -> tuple[object, Record]:
    deadline = time.monotonic() + patience
    means: list[float] = []
    binning = []
    while len(means) < repeats and not (means and time.monotonic() > deadline):
        totals: list[float] = []
        while len(totals) < case.fits and not (totals and time.monotonic() > deadline):
            model = None  # or two models would be in memory
            model, times = timed_fit(library, train, case.settings, device)
            totals.append(times.whole)
            binning.append(times.binning / times.whole)
        means.append(statistics.fmean(totals))
    median, share = statistics.median(means), statistics.median(binning)
    parts = {"binning_seconds": median * share, "boosting_seconds": median * (1 - share)}
    return model, {"median_seconds": median, "seconds": means} | parts
