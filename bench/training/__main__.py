"""Times a whole fit() of gpuboost beside each installed peer, and prints Markdown."""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from joblib import cpu_count

from bench import provenance
from bench.arguments import add_choice, positive, positive_number
from bench.jobs import Job, Record, run_job
from bench.libraries import LIBRARIES
from bench.synthetic import SHAPES
from bench.training import data
from bench.training.cases import DEPTHS, cases_of
from bench.training.pieces import Run
from bench.training.summary import OURS, summarise

# The fastest on a GPU come first, so that a run which is cut short has the hardest comparisons.
_GROUPS = (("falcata-fixedpoint", "falcata-stochastic", "xgboost"), ("lightgbm",), ("catboost",))
_PROBE_SECONDS = 120


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    deadline = time.monotonic() + options.budget
    describe = (
        provenance.describe_hardware if options.device == "cuda" else provenance.describe_host
    )
    probe = run_job(Job("finding the hardware", describe), _PROBE_SECONDS, emulated=False)
    if probe["status"] != "passed":
        print(probe["log"], "Without a GPU, use --device cpu.", sep="\n", file=sys.stderr)
        return 1
    hardware = probe["records"][0] | {"threads": options.threads}
    groups = [own for group in _GROUPS if (own := [n for n in group if n in options.peers])] or [[]]
    sizes = {name: getattr(options, name) for name in ("goss", "scale", "rounds", "threads")}
    tables = {
        name: cases_of(name, options.device, options.leaves, **sizes) for name in options.shapes
    }

    with tempfile.TemporaryDirectory() as scratch:
        run = Run(
            folder=options.out or Path(scratch),
            scratch=Path(scratch),
            real_files=options.data,
            device=options.device,
            repeats=options.repeats,
            patience=options.patience,
            deadline=deadline,
            limit=options.limit,
            header={"commit": options.commit or provenance.commit(), "hardware": hardware},
        )
        run.folder.mkdir(parents=True, exist_ok=True)
        for peers, (name, cases) in (
            (peers, table) for peers in groups for table in tables.items()
        ):
            print(f"{name}: {', '.join([OURS, *peers])}", file=sys.stderr, flush=True)
            if not run.add_pieces(peers, cases):
                break
        wanted = [
            run.read(peers, case) for cases in tables.values() for case in cases for peers in groups
        ]
    pieces = [piece for piece in wanted if piece]
    for line in dict.fromkeys(map(_origin, pieces)):
        print(line, end="\n\n")
    print(summarise([piece["records"] for piece in pieces]))
    if len(pieces) < len(wanted):
        print(f"\nThe budget ended with {len(wanted) - len(pieces)} of {len(wanted)} pieces to go.")
    return int(any("faults" in piece["records"][OURS] for piece in pieces))


def _origin(piece: Record) -> str:
    own = piece["hardware"]
    parts = own.get("gpu"), own["cpu"], f"{own['threads']} thread(s)", f"commit {piece['commit']}"
    return ", ".join(filter(None, parts))


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    add, peers = parser.add_argument, [name for group in _GROUPS for name in group]
    installed = [name for name in peers if LIBRARIES[name].is_installed]
    add("--device", choices=("cpu", "cuda"), required=True, help="for every library")
    add("--peers", nargs="*", choices=peers, default=installed, help="by default all installed")
    add_choice(parser, "--shapes", SHAPES)
    add(
        "--leaves", nargs="+", type=int, choices=DEPTHS, default=list(DEPTHS), help="by default all"
    )
    add("--no-goss", dest="goss", action="store_false", help="leaves out the fits with GOSS")
    add("--scale", type=positive_number, default=1.0, help="multiplies the rows")
    add("--rounds", type=positive, help="by default 100 on a GPU, and by shape on a CPU")
    add("--threads", type=positive, default=cpu_count(), help="by default every core")
    add("--repeats", type=positive, default=3, help="measurements behind each median")
    add("--patience", type=positive_number, default=30, help="seconds after which none is repeated")
    add("--limit", type=positive_number, default=3600, help="seconds for a library on a shape")
    add("--budget", type=positive_number, default=math.inf, help="seconds for the whole run")
    add("--data", type=Path, help="a folder with real tables, as SHAPE.parquet or SHAPE.svm")
    add("--out", type=Path, help="keeps the pieces here, and runs only those that are missing")
    add("--commit", help="to record, where git cannot tell")
    options = parser.parse_args(arguments)
    for name in set(options.peers) - set(installed):
        parser.error(f"{LIBRARIES[name].module} is not installed")
    if options.data and not any(data.find_file(options.data, name) for name in options.shapes):
        parser.error(f"{options.data} has no SHAPE.parquet or SHAPE.svm for the chosen shapes")
    return options


if __name__ == "__main__":
    sys.exit(main())
