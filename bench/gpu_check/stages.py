"""The stages in their order, and how each shares its time among its jobs."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.gpu_check import cluster, huge, kernels, parity, peers, sanitizer, scoring, sweep
from bench.jobs import Job, Record, run_job


@dataclass(frozen=True)
class Stage:
    jobs: Callable[[bool], list[Job]]
    """Takes whether this is a dry run."""
    weight: int
    """Its share of the time."""
    summary: Callable[[list[Record]], str] | None = None
    """Turns the results of its jobs into Markdown."""


STAGES = {
    "parity": Stage(parity.jobs, weight=4),
    "cluster": Stage(cluster.jobs, weight=3),
    "kernels": Stage(kernels.jobs, weight=2),
    "huge": Stage(huge.jobs, weight=4),
    "sanitizer": Stage(sanitizer.jobs, weight=5),
    "scoring": Stage(scoring.jobs, weight=3),
    "peers": Stage(peers.jobs, weight=12, summary=peers.summary),
}
SWEEP = {"sweep": Stage(sweep.jobs, weight=1, summary=sweep.summary)}


def time_limit(deadline: float, weight: int, later_weights: int) -> float:
    """A share of the seconds that are left, so that what one does not use goes to the later ones.

    The weight counts double: there is room to be slow, yet one that hangs starves no other.
    """
    return (deadline - time.monotonic()) * 2 * weight / (2 * weight + later_weights)


def run_stage(stage: Stage, header: Record, path: Path, seconds: float, *, dry_run: bool) -> str:
    """Rewrites the file at `path` after every job. Returns the stage's status."""
    deadline = time.monotonic() + seconds
    jobs = stage.jobs(dry_run)
    results: list[Record] = []

    def write(status: str) -> None:
        path.write_text(json.dumps(header | {"status": status, "jobs": results}, indent=1) + "\n")

    for index, job in enumerate(jobs):
        write("unfinished")
        waiting = sum(not later.skip_reason for later in jobs[index + 1 :])
        results.append(run_job(job, time_limit(deadline, 1, waiting), emulated=dry_run))
        print(report.describe_job(results[-1]), flush=True)

    statuses = {result["status"] for result in results if result["required"]}
    status = next((status for status in ("failed", "passed") if status in statuses), "skipped")
    write(status)
    if stage.summary and not dry_run:  # which has no times
        text = stage.summary(results)
        path.with_suffix(".md").write_text(text + "\n")
        print(text, flush=True)
    return status
