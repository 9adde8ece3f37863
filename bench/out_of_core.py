"""Trains on Parquet files under a memory cap, and compares with a fit on the table in memory.

The cap is RLIMIT_DATA, set before the child process starts. Linux then refuses any private writable
mapping beyond it, whether or not its pages are ever touched. Python's, NumPy's and Arrow's heaps
and the threads' stacks all count, and swap cannot help. Only code and the kernel's file cache are
outside it. So that what libraries reserve and never touch does not decide the outcome, Arrow is
told to use malloc, and Arrow and OpenBLAS to use one thread.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.arguments import positive, positive_number
from bench.cost import HostPeak
from bench.jobs import Job, Record, run_job
from bench.markdown import print_table
from gpuboost import Dataset, GPUBoostRegressor
from gpuboost.workers import slices

_COLUMNS = 200
_FILE_ROWS = 2**20  # Arrow's default for a row group
_PATIENCE = 3600
_ENVIRONMENT = (
    "env",
    "ARROW_DEFAULT_MEMORY_POOL=system",
    "OMP_NUM_THREADS=1",
    "OPENBLAS_NUM_THREADS=1",
    "GPUBOOST_EAGER_JIT=1",
)


def _fill(columns: np.ndarray, first_row: int) -> np.ndarray:
    """Fills (columns, rows), and returns the target."""
    rng = np.random.default_rng(first_row)
    for column in columns:
        column[:] = rng.random(len(column))  # all distinct, which costs Arrow's readers the most
    return np.asarray(columns[0] * columns[1] + columns[::20].sum(axis=0))


def _write(folder: Path, rows: int) -> None:
    for number, part in enumerate(slices(rows, _FILE_ROWS)):
        columns = np.empty((_COLUMNS, part.stop - part.start))
        y = _fill(columns, part.start)
        table = pa.table([*columns, y], names=[*map(str, range(_COLUMNS)), "y"])
        pq.write_table(table, folder / f"part-{number}.parquet")


def _measure(folder: Path | None, rows: int, model: GPUBoostRegressor) -> Iterator[Record]:
    """Without a folder, the table is made in memory."""
    read = partial(Dataset.from_parquet, folder, "y") if folder else _in_memory(rows)
    with HostPeak() as memory:
        start = time.perf_counter()
        data = read(device="cpu", n_jobs=model.n_jobs)
        binned = time.perf_counter()
        model.fit(data)
    yield {
        "seconds": [binned - start, time.perf_counter() - binned],
        "peak": memory.peak_bytes,
        "fingerprint": model.booster_.fingerprint(),
    }


def _in_memory(rows: int) -> partial[Dataset]:
    columns = np.empty((_COLUMNS, rows))
    y = np.concatenate([_fill(columns[:, part], part.start) for part in slices(rows, _FILE_ROWS)])
    return partial(Dataset, columns.T, y)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.out_of_core", description=__doc__)
    parser.add_argument("--rows", type=positive, default=5_000_000)
    parser.add_argument("--rounds", type=positive, default=10)
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument(
        "--cap", type=positive_number, metavar="GB", help="default: a quarter of the float64 form"
    )
    parser.add_argument(
        "--validation-fraction", type=float, help="holds out rows, as the default search does"
    )
    options = parser.parse_args(argv)
    table_bytes = 8 * options.rows * _COLUMNS
    cap = int(options.cap * 1e9) if options.cap else table_bytes // 4
    model = GPUBoostRegressor(
        n_estimators=options.rounds,
        validation_fraction=options.validation_fraction,
        n_jobs=options.threads,
        device="cpu",
    )

    with tempfile.TemporaryDirectory() as name:
        _write(folder := Path(name), options.rows)
        on_disk = sum(own.stat().st_size for own in folder.iterdir())
        print(f"{table_bytes / 1e9:.2f} GB as float64, {on_disk / 1e9:.2f} GB on disk", flush=True)
        jobs = (
            Job("in memory", partial(_measure, None, options.rows, model), wrapper=_ENVIRONMENT),
            Job(
                f"Parquet, capped at {cap / 1e9:.2f} GB",
                partial(_measure, folder, options.rows, model),
                wrapper=(*_ENVIRONMENT, "prlimit", f"--data={cap}"),
            ),
        )
        results = [run_job(job, _PATIENCE, emulated=False) for job in jobs]

    lines = [["Data", "Binning (s)", "Boosting (s)", "Peak resident (GB)", "Fingerprint"]]
    for result in results:
        if result["status"] != "passed":
            sys.exit(f"{result['name']}: {result['reason']}\n{result['log']}")
        (own,) = result["records"]
        figures = [*(f"{each:.1f}" for each in own["seconds"]), f"{own['peak'] / 1e9:.2f}"]
        lines.append([result["name"], *figures, own["fingerprint"][:16]])
    print_table(lines)
    return int(lines[1][-1] != lines[2][-1])


if __name__ == "__main__":
    # Under its own name, so that the child process can find the functions.
    from bench import out_of_core

    sys.exit(out_of_core.main())
