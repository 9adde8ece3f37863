"""A short form of bench.training: few rounds, no very large table, one process for a library."""

import atexit
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.jobs import Job, Record
from bench.libraries import LIBRARIES, Device
from bench.synthetic import SHAPES
from bench.training import data
from bench.training.cases import Case, cases_of
from bench.training.measure import measure
from bench.training.summary import OURS, summarise

# The slowest come last, so that a peer which runs out of time still has the others.
_LEAVES = {
    "year": (63, 1023),
    "covertype": (63,),
    "higgs": (63, 255),
    "tuning": (63,),
    "ranking": (63,),
    "airline": (63,),
    "epsilon": (63,),
    "one-hot": (63,),
}
_ROUNDS = 30
_MOST_CELLS = 300_000_000
_REPEATS = 3
_PATIENCE = 1.0


def jobs(dry_run: bool) -> list[Job]:
    tables = {name: _cases(name, dry_run) for name in _LEAVES}
    folder = Path(tempfile.mkdtemp(prefix="gpu-check-tables-"))
    atexit.register(shutil.rmtree, folder)
    listed = [Job("tables", partial(store_tables, folder, [own[0] for own in tables.values()]))]
    for name, library in LIBRARIES.items():
        # The emulator runs only gpuboost's kernels.
        device: Device = "cpu" if dry_run and name != OURS else "cuda"
        repeats = 1 if dry_run else _REPEATS
        listed.append(
            Job(
                name,
                partial(time_fits, name, folder, list(tables.values()), device, repeats),
                required=name == OURS,
                skip_reason=None if library.is_installed else f"{library.module} is not installed",
            )
        )
    return listed


def _cases(table: str, dry_run: bool) -> list[Case]:
    shape = SHAPES[table]
    if not dry_run:
        scale = min(_MOST_CELLS / (shape.rows * (shape.one_hot or shape.features)), 1)
        return cases_of(table, "cuda", _LEAVES[table], goss=False, scale=scale, rounds=_ROUNDS)
    (case,) = cases_of(table, "cuda", [63], goss=False, rounds=2, threads=1)
    tiny = replace(
        shape, rows=300, features=8, one_hot=min(shape.one_hot, 2), levels=shape.levels[:2]
    )
    return [Case(table, tiny, replace(case.settings, num_leaves=4, max_bin=15))]


def store_tables(folder: Path, cases: Sequence[Case]) -> Iterator[Record]:
    for case in cases:
        data.store(folder / case.table, case.shape)
        yield {"case": str(case.shape)}


def time_fits(
    library: str, folder: Path, tables: Sequence[Sequence[Case]], device: Device, repeats: int
) -> Iterator[Record]:
    for cases in tables:
        yield from measure(library, folder / cases[0].table, cases, device, repeats, _PATIENCE)


def summary(results: Sequence[Record]) -> str:
    pieces: dict[str, dict[str, Record]] = defaultdict(dict)
    for job in results:
        for record in job["records"] if job["name"] in LIBRARIES else ():
            pieces[record["case"]][job["name"]] = record
    return summarise(list(pieces.values()))
