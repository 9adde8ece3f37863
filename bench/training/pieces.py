"""Runs the table in pieces, each of which has ours beside some peers, and keeps them on disk."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from bench.jobs import Job, Record, run_job
from bench.libraries import LIBRARIES, Device
from bench.training import data
from bench.training.cases import Case
from bench.training.measure import measure
from bench.training.summary import OURS


@dataclass(frozen=True, kw_only=True)
class Run:
    folder: Path
    """For the pieces."""
    scratch: Path
    """For the tables."""
    real_files: Path | None
    device: Device
    repeats: int
    patience: float
    deadline: float
    limit: float
    """Seconds for one library on one table."""
    header: Record

    def add_pieces(self, peers: Sequence[str], cases: Sequence[Case]) -> bool:
        """Runs those of one table's cases that have no piece yet. False if the time ran out."""
        missing = [case for case in cases if self.read(peers, case) is None]
        if not missing:
            return True
        if time.monotonic() >= self.deadline:
            return False
        table = self.scratch / missing[0].table
        if not table.exists():
            data.store(table, missing[0].shape, data.find_file(self.real_files, missing[0].table))
        found = {name: self._measure(name, table, missing) for name in (OURS, *peers)}
        finished = True
        for case in missing:
            records = {name: own[case.name] for name, own in found.items() if case.name in own}
            if None in records.values():
                finished = False
            else:
                piece = self.header | {"request": self._request(case), "records": records}
                self._path(peers, case).write_text(json.dumps(piece, indent=1) + "\n")
        return finished

    def read(self, peers: Sequence[str], case: Case) -> Record | None:
        """A piece with other settings does not count."""
        if not (path := self._path(peers, case)).exists():
            return None
        piece: Record = json.loads(path.read_text())
        return piece if piece["request"] == self._request(case) else None

    def _measure(self, name: str, table: Path, cases: list[Case]) -> dict[str, Record | None]:
        """By case, with None where the deadline came first."""
        cases = [case for case in cases if LIBRARIES[name].has_goss or not case.samples]
        if not cases:
            return {}
        work = partial(measure, name, table, cases, self.device, self.repeats, self.patience)
        seconds = min(self.deadline - time.monotonic(), self.limit)
        result = run_job(Job(name, work), seconds, emulated=False)
        records = {record["case"]: record for record in result["records"]}
        if time.monotonic() < self.deadline:
            for case in cases[len(records) :]:
                fault = f"{result['reason']}\n{result['log']}"
                records[case.name] = {"case": case.name, "faults": [fault]}
        return {case.name: records.get(case.name) for case in cases}

    def _request(self, case: Case) -> Record:
        source = data.find_file(self.real_files, case.table)
        sizes = {"rows": case.shape.rows, "repeats": self.repeats, "file": source and source.name}
        return sizes | {"device": self.device} | asdict(case.settings)

    def _path(self, peers: Sequence[str], case: Case) -> Path:
        words = re.findall(r"[a-z0-9]+", " ".join([case.name, *peers]).lower())
        return self.folder / f"{'-'.join(words)}.json"
