"""`gpuboost export`."""

from argparse import Namespace

import pyarrow as pa

from gpuboost.booster import Booster
from gpuboost.cli.arguments import UsageError
from gpuboost.cli.messages import counted, tell
from gpuboost.cli.paths import names_table
from gpuboost.cli.scoring import load_booster
from gpuboost.cli.writing import open_output, open_stream
from gpuboost.formats.lightgbm_inputs import InexpressibleError


def run(arguments: Namespace) -> None:
    output = arguments.output
    if not arguments.trees and (arguments.format or (output and names_table(output))):
        raise UsageError(
            "LightGBM's text is not a table. For a table of the nodes, add --trees. Otherwise "
            "pass no --format, and a name such as --output model.txt."
        )
    booster = load_booster(arguments.model)
    written = (_write_trees if arguments.trees else _write_lightgbm)(booster, arguments)
    if output:
        tell("note", f"Wrote {written} to {output}.")


def _write_trees(booster: Booster, arguments: Namespace) -> str:
    with open_output(arguments.output, arguments.format, arguments.model) as write:
        columns = {
            name: pa.array(cells, pa.string() if cells.dtype == object else None, from_pandas=True)
            for name, cells in booster.trees_to_table().items()
        }
        write(pa.table(columns))
    return counted(len(booster.forest.nodes), "node")


def _write_lightgbm(booster: Booster, arguments: Namespace) -> str:
    try:
        text = booster.to_lightgbm(transformed=arguments.transformed)
    except InexpressibleError as error:
        raise ValueError(
            f"{error.reason} Add --transformed, and give the exported trees the matrix that "
            "gpuboost transform MODEL TABLE writes."
        ) from error
    with open_stream(arguments.output, arguments.model) as (stream, _):
        stream.write(text.encode())
    if booster.had_offsets:
        tell("note", "The model was trained with an offset. Add it to LightGBM's raw scores.")
    return counted(len(booster.forest.tree_sizes), "tree")
