"""NVIDIA's compute-sanitizer finds nothing in any kernel."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import internals
from bench.gpu_check import parity
from bench.gpu_check.mixes import GOSS, Mix
from bench.jobs import Job, Record
from bench.synthetic import Shape

_PROGRAM = "compute-sanitizer"
# CuPy raises on a call that matters, and expects some of its probes to fail.
_OPTIONS = ("--error-exitcode", "99", "--print-limit", "5", "--report-api-errors", "no")
_TOOLS = {
    "memcheck": (),
    # Finished trees and bin gaps are copied to the host whole, with their unwritten spare room.
    "initcheck": ("--check-api-memory-access", "no"),
    "synccheck": (),
    "racecheck": (),
}

# Small, since racecheck is some hundred times slower than a plain run.
_TREES = {"n_estimators": 2, "num_leaves": 6, "min_child_samples": 5}
_SYMMETRIC = {"grow_policy": "symmetric", "num_leaves": 8}
_SUBSETS = {"categorical_encoding": "subset"}
_MEASURED = {"validation_fraction": 0.3}
_LIMITS = {
    "colsample_bytree": 0.3,
    "colsample_bynode": 0.5,
    "monotone_constraints": {0: 1, 1: -1},
    "interaction_constraints": [list(range(first, 40, 2)) for first in (0, 1)],
}
_MIXES = [
    Mix(Shape(2500, 5, 2), _TREES | GOSS, missing_share=0.1),
    Mix(Shape(300, 33, 0), _TREES, weight_spread=6.0),
    Mix(Shape(300, 3, 3), _TREES),
    Mix(Shape(1200, 1, 0), _TREES | _SUBSETS, levels=(3, 40, 300), missing_share=0.05),
    Mix(Shape(300, 2, 2), _TREES, one_hot=30, sparse_format="csr"),
    Mix(Shape(300, 40, 0), _TREES | _LIMITS | {"objective": "huber"} | _MEASURED),
    Mix(Shape(300, 2, 0), _TREES | {"objective": "lambdarank", "subsample": 0.7} | _MEASURED),
    Mix(Shape(400, 2, 0), _TREES | {"num_leaves": 40, "max_bin": 15}),  # a batch of many nodes
    Mix(Shape(500, 3, 3), _TREES | GOSS | {"boosting_type": "ordered"}),
    Mix(Shape(300, 40, 3), _TREES | _LIMITS | _SYMMETRIC, missing_share=0.1),
    Mix(Shape(1200, 1, 0), _TREES | _SYMMETRIC | _SUBSETS, levels=(3, 40, 300), missing_share=0.05),
    Mix(Shape(300, 1, 3), _TREES | {"categorical_encoding": "ordered"}, levels=(3, 40)),
]
_BIN_SAMPLE_ROWS = 2000  # a table of more rows is searched for rare values


def jobs(dry_run: bool) -> list[Job]:
    if dry_run:
        return [Job("workload without the sanitizer", launch_every_kernel)]
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    program = shutil.which(_PROGRAM) or shutil.which(_PROGRAM, path=toolkit)
    return [
        Job(
            tool,
            launch_every_kernel,
            wrapper=(program or _PROGRAM, "--tool", tool, *_OPTIONS, *options),
            skip_reason=None if program else f"{_PROGRAM} is not installed",
            unsupported_message="Device not supported",
        )
        for tool, options in _TOOLS.items()
    ]


def launch_every_kernel() -> Iterator[Record]:
    launched = set()

    def note(name: str, launch: Callable[[], None]) -> None:
        launched.add(name)
        launch()

    # Within a pool's block, an overrun is in bounds and a stale value counts as written.
    with internals.watched_launches(note, pooled=False), internals.bin_sample(_BIN_SAMPLE_ROWS):
        yield from parity.compare(_MIXES)
        table, _ = _MIXES[0].build()
        _MIXES[0].estimator(device="cuda").fit(internals.as_only_worker(table.X), table.y)
    yield {
        "case": "coverage",
        "kernels": sorted(launched),
        "faults": [f"{name} never ran" for name in sorted(internals.kernel_names() - launched)],
    }
