"""Runs a piece of a benchmark in a process of its own, which may crash or hang."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
_LOG_CHARACTERS = 6000

Record = dict[str, Any]
"""One finding, as JSON. Faults are listed under "faults", and measured times under "timing"."""


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[], Iterator[Record]]
    """It is pickled, so it is a module's function or a partial of one."""
    wrapper: tuple[str, ...] = ()
    """A command that runs Python."""
    required: bool = True
    """Whether its failure is the stage's."""
    skip_reason: str | None = None
    unsupported_message: str | None = None
    """Output by which the wrapper says that it cannot work on this host."""


def run_job(job: Job, seconds: float, *, emulated: bool) -> Record:
    """The job's status and records. Those that it made before a crash or the limit are kept."""
    result: Record = {"name": job.name, "required": job.required, "records": []}
    if job.skip_reason:
        return result | {"status": "skipped", "reason": job.skip_reason}
    with tempfile.TemporaryDirectory() as folder:
        work, records, log = (Path(folder, name) for name in ("work", "records", "log"))
        work.write_bytes(pickle.dumps(job.work))
        records.touch()
        python = [sys.executable, "-u", *(("-m", "tests.emulator") if emulated else ())]
        command = [*job.wrapper, *python, "-m", "bench.worker", str(work), str(records)]
        reason = _run(command, seconds, log)
        # The last piece is empty, or a line that was cut short.
        result["records"] = [json.loads(line) for line in records.read_text().split("\n")[:-1]]
        output = log.read_text(errors="replace")

    if emulated:
        for record in result["records"]:
            if "timing" in record:
                record["timing"] = dict.fromkeys(record["timing"], "emulated")
    if reason and job.unsupported_message and job.unsupported_message in output:
        return result | {"status": "skipped", "reason": job.unsupported_message}
    faults = [fault for record in result["records"] for fault in record.get("faults", ())]
    if faults:
        reason = reason or f"{len(faults)} fault(s), first: {faults[0]}"
    if not result["records"]:
        reason = reason or "it reported nothing"
    if reason:
        return result | {"status": "failed", "reason": reason, "log": output[-_LOG_CHARACTERS:]}
    return result | {"status": "passed"}


def _run(command: list[str], seconds: float, log: Path) -> str | None:
    """Returns why the command failed, or None."""
    if seconds <= 0:
        return "no time was left"
    try:
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True
            )
    except OSError as error:
        return str(error)
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"stopped at its limit of {seconds:.0f} s"
    finally:
        if process.returncode is None:
            # The whole group, or a wrapper's child would go on holding the card.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return f"exit status {status}" if status else None
