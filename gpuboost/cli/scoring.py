"""What the commands that answer for each row of a table share."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from gpuboost.booster import Booster
from gpuboost.cli.messages import counted, tell
from gpuboost.cli.reading.scoring_table import ScoringTable
from gpuboost.cli.writing import open_output
from gpuboost.estimators import load

# With many classes or statistics, the answers for a batch would be far larger than the batch.
BATCH_CELLS = 2**21

Answer: TypeAlias = Callable[[pa.Table, np.ndarray | None], dict[str, pa.Array]]
"""From some rows' features and offsets to the columns of the output."""


def load_booster(path: Path) -> Booster:
    model = load(path)
    return model if isinstance(model, Booster) else model.booster_


def answer_rows(
    arguments: Namespace, booster: Booster, answer: Answer, *, cells: int, lines: int = 1
) -> None:
    """Each row of the table gets so many `lines` of output, with about so many `cells` in all."""
    table = ScoringTable(arguments, booster.schema)
    row_count = 0
    with open_output(arguments.output, arguments.format, arguments.table, arguments.model) as write:
        for batch in _answered(table, answer, max(BATCH_CELLS // cells, 1), lines):
            write(batch)
            row_count += len(batch)
    for remark in table.remarks():
        tell("note", remark)
    if row_count == 0:
        tell("note", f"{arguments.table} has a header, but no rows.")
    elif arguments.output:
        tell("note", f"Wrote {counted(row_count, 'row')} to {arguments.output}.")


def _answered(table: ScoringTable, answer: Answer, step: int, lines: int) -> Iterator[pa.Table]:
    for features, offsets, kept in table:
        for start in range(0, max(len(features), 1), step):  # no rows still give a header
            rows = slice(start, start + step)
            results = answer(features[rows], None if offsets is None else offsets[rows])
            if clashes := kept.keys() & results.keys():
                raise ValueError(f"Cannot keep {min(clashes)!r}: the output has such a column.")
            copied = {name: cells[rows] for name, cells in kept.items()}
            if lines > 1:
                each = np.arange(len(features[rows])).repeat(lines)
                copied = {name: cells.take(each) for name, cells in copied.items()}
            yield pa.table(copied | results)
