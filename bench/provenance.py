"""The code and the hardware behind a result."""

import os
import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.jobs import ROOT, Record

RESULTS = ROOT / "bench" / "results"


def commit() -> str:
    try:
        head = _git("rev-parse", "HEAD")
        changes = _git("status", "--porcelain", "--", ".", f":!{RESULTS.relative_to(ROOT)}")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return f"{head}-dirty" if changes else head


def _git(*arguments: str) -> str:
    # Named, so that git does not answer for a repository further up.
    command = ["git", "--git-dir", str(ROOT / ".git"), *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()


def peak_bytes_per_second() -> float:
    import cupy

    attributes = cupy.cuda.Device().attributes
    transfers = 2 * 1000 * attributes["MemoryClockRate"]  # double data rate, from kHz
    return float(transfers * attributes["GlobalMemoryBusWidth"] / 8)


def describe_hardware() -> Iterator[Record]:
    import cupy

    runtime = cupy.cuda.runtime
    card = runtime.getDeviceProperties(runtime.getDevice())
    yield {
        "gpu": card["name"].decode(),
        "compute_capability": f"{card['major']}.{card['minor']}",
        "gpu_memory_gib": round(card["totalGlobalMem"] / 2**30, 1),
        "peak_gb_per_second": round(peak_bytes_per_second() / 1e9),
        "cuda_driver": runtime.driverGetVersion(),
        "cuda_runtime": runtime.runtimeGetVersion(),
        "cupy": cupy.__version__,
        **next(describe_host()),
    }


def describe_host() -> Iterator[Record]:
    yield {
        "cpu": _processor(),
        "cpu_count": os.cpu_count(),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
