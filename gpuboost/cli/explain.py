"""`gpuboost explain`."""

from argparse import Namespace

import numpy as np
import pyarrow as pa

from gpuboost.cli.messages import tell
from gpuboost.cli.parameter_flags import given_parameters
from gpuboost.cli.scoring import answer_rows, load_booster
from gpuboost.formats.questions import column_names


def run(arguments: Namespace) -> None:
    booster, settings = load_booster(arguments.model), given_parameters(arguments)
    # The prefix lets --keep put a column's values beside its contributions.
    names = [*(f"shap_{name}" for name in column_names(booster.schema)), "bias"]
    outputs = booster.forest.output_count

    def explain(features: pa.Table, _: object) -> dict[str, pa.Array]:
        values = booster.shap_values(features, **settings).reshape(-1, len(names))
        columns = dict(zip(names, map(pa.array, values.T), strict=True))
        if outputs == 1:
            return columns
        labels = pa.array(booster.classes).take(np.tile(np.arange(outputs), len(features)))
        return {"class": labels} | columns

    answer_rows(arguments, booster, explain, cells=outputs * len(names), lines=outputs)
    if booster.had_offsets:
        tell("note", "The model was trained with an offset, which the values leave out.")
