"""`gpuboost predict`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gpuboost.booster import Booster
from gpuboost.cli.messages import counted, tell
from gpuboost.cli.parameter_flags import given_parameters
from gpuboost.cli.reading.scoring_table import ScoringTable
from gpuboost.cli.writing import open_output
from gpuboost.estimators import load

# With many classes, the scores of a batch would be far larger than the batch.
BATCH_SCORES = 2**21


def run(arguments: Namespace) -> None:
    model = load(arguments.model)
    booster = model if isinstance(model, Booster) else model.booster_
    if booster.had_offsets and not (arguments.offset or arguments.no_offset):
        raise ValueError(
            "The model was trained with an offset. Name its column with --offset, or pass "
            "--no-offset for an offset of 0."
        )
    table = ScoringTable(arguments, booster.schema)
    row_count = 0
    with open_output(arguments.output, arguments.format, arguments.table, arguments.model) as write:
        for scored in _score(table, booster, given_parameters(arguments)):
            write(scored)
            row_count += len(scored)
    for remark in table.remarks():
        tell("note", remark)
    if row_count == 0:
        tell("note", f"{arguments.table} has a header, but no rows.")
    elif arguments.output:
        tell("note", f"Wrote {counted(row_count, 'row')} to {arguments.output}.")


def _score(table: ScoringTable, booster: Booster, settings: dict[str, Any]) -> Iterator[pa.Table]:
    step = max(BATCH_SCORES // booster.forest.output_count, 1)
    for features, offsets, kept in table:
        for start in range(0, max(len(features), 1), step):  # no rows still give a header
            rows = slice(start, start + step)
            init_score = None if offsets is None else offsets[rows]
            scores = booster.predict(features[rows], init_score=init_score, **settings)
            results = _result_columns(scores, booster.classes)
            if clashes := kept.keys() & results.keys():
                raise ValueError(f"Cannot keep {min(clashes)!r}: the output has such a column.")
            yield pa.table({name: cells[rows] for name, cells in kept.items()} | results)


def _result_columns(scores: np.ndarray, classes: np.ndarray | None) -> dict[str, pa.Array]:
    if classes is None:
        return {"prediction": pa.array(scores)}
    columns = {"prediction": pa.array(classes).take(scores.argmax(axis=1))}
    for label, probabilities in zip(classes, scores.T, strict=True):
        columns[f"probability_{label}"] = pa.array(probabilities)
    return columns
