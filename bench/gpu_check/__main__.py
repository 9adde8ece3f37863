"""Checks and times gpuboost on this host's GPU, and writes one JSON file for each stage."""

import argparse
import re
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from bench import provenance, report
from bench.arguments import positive
from bench.gpu_check.stages import STAGES, SWEEP, Stage, run_stage, time_limit
from bench.jobs import Job, run_job

# With start-up and the last write, this stays within 8 minutes.
_BUDGET_SECONDS = 465
_PROBE_SECONDS = 60


def main(arguments: Sequence[str] | None = None, stages: Mapping[str, Stage] = STAGES) -> int:
    options = _parse(arguments, list(stages))
    deadline = time.monotonic() + options.budget
    probe = run_job(
        Job("finding the GPU", provenance.describe_hardware),
        min(_PROBE_SECONDS, options.budget),
        emulated=options.dry_run,
    )
    if probe["status"] != "passed":
        print(report.describe_job(probe), "Without a GPU, use --dry-run.", sep="\n")
        return 1
    hardware = probe["records"][0]
    header = {
        "emulated": options.dry_run,
        "commit": options.commit or provenance.commit(),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": hardware,
    }
    folder = options.out or _default_folder(hardware["gpu"], options.dry_run)
    folder.mkdir(parents=True, exist_ok=True)
    print(f"{hardware['gpu']}, commit {header['commit']}")

    chosen = SWEEP if options.sweep else {name: stages[name] for name in options.stages or stages}
    weight_left = sum(stage.weight for stage in chosen.values())
    statuses = {}
    for name, stage in chosen.items():
        weight_left -= stage.weight
        seconds = time_limit(deadline, stage.weight, weight_left)
        print(f"{name}, within {seconds:.0f} s", flush=True)
        path = folder / f"{name}.json"
        statuses[name] = run_stage(
            stage, {"stage": name} | header, path, seconds, dry_run=options.dry_run
        )
    print(", ".join(f"{name} {status}" for name, status in statuses.items()))
    print(f"{'Emulated results' if options.dry_run else 'Results'} are in {folder}")
    return int("failed" in statuses.values())


def _parse(arguments: Sequence[str] | None, names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument(
        "stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(names)}; by default all"
    )
    parser.add_argument("--out", type=Path, help="by default bench/results/GPU-NAME")
    parser.add_argument("--commit", help="to record, where git cannot tell")
    parser.add_argument(
        "--budget", type=positive, default=_BUDGET_SECONDS, help="seconds for the whole run"
    )
    parser.add_argument("--dry-run", action="store_true", help="tiny sizes, on the emulator")
    parser.add_argument(
        "--sweep", action="store_true", help="in place of the stages, time the kernels' choices"
    )
    options = parser.parse_args(arguments)
    if options.sweep and options.stages:
        parser.error("--sweep takes the whole budget, so name no stage with it")
    for name in options.stages:
        if name not in names:
            parser.error(f"there is no stage {name!r}: choose from {', '.join(names)}")
    committed = provenance.RESULTS.resolve()
    if options.dry_run and options.out and options.out.resolve().is_relative_to(committed):
        parser.error("bench/results is for real GPUs, so a dry run cannot write there")
    return options


def _default_folder(gpu: str, dry_run: bool) -> Path:
    if dry_run:
        return Path(tempfile.mkdtemp(prefix="gpu-check-emulated-"))
    return provenance.RESULTS / "-".join(re.findall(r"[a-z0-9]+", gpu.lower()))


if __name__ == "__main__":
    # As an exception, so that the running job is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
