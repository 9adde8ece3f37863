"""`gpuboost predict`."""

from argparse import Namespace

import numpy as np
import pyarrow as pa

from gpuboost.cli.parameter_flags import given_parameters
from gpuboost.cli.scoring import answer_rows, load_booster


def run(arguments: Namespace) -> None:
    booster, settings = load_booster(arguments.model), given_parameters(arguments)
    if booster.had_offsets and not (arguments.offset or arguments.no_offset):
        raise ValueError(
            "The model was trained with an offset. Name its column with --offset, or pass "
            "--no-offset for an offset of 0."
        )

    def predict(features: pa.Table, offsets: np.ndarray | None) -> dict[str, pa.Array]:
        scores = booster.predict(features, init_score=offsets, **settings)
        return _result_columns(scores, booster.classes)

    answer_rows(arguments, booster, predict, cells=booster.forest.output_count)


def _result_columns(scores: np.ndarray, classes: np.ndarray | None) -> dict[str, pa.Array]:
    if classes is None:
        return {"prediction": pa.array(scores)}
    columns = {"prediction": pa.array(classes).take(scores.argmax(axis=1))}
    for label, probabilities in zip(classes, scores.T, strict=True):
        columns[f"probability_{label}"] = pa.array(probabilities)
    return columns
