"""Launches shap.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime, transfer
from gpuboost.backends.cuda.kernels import Launcher, upload_records
from gpuboost.backends.cuda.resident import resident
from gpuboost.backends.cuda.source import INT2
from gpuboost.backends.protocol import Array, Table
from gpuboost.backends.tour import Credits, Tour
from gpuboost.layout import SEARCH_THREADS
from gpuboost.workers import slices

_THREADS_PER_MULTIPROCESSOR = 640  # as many as fit at once, with up to 96 registers each
_WORKING_CHUNKS = 8  # the threads' memory, and a host answer's, in chunks of an upload


def shap_values(
    launcher: Launcher,
    uploader: transfer.Uploader,
    tour: Tour,
    credits: Credits,
    table: Table,
    on_host: bool,
) -> Array:
    cupy, (row_count, feature_count) = runtime.import_cupy(), table.shape
    outputs, budget = len(tour.expected_sums), _WORKING_CHUNKS * transfer.CHUNK_BYTES
    row_shape = outputs, credits.column_count + 1
    result = (np if on_host else cupy).zeros((row_count, *row_shape), np.float64)
    if row_count == 0 or len(tour.forks) == 0:
        return result

    slot_cells = tour.slot_count * tour.most_points
    most_threads = min(
        budget // (8 * (slot_cells + feature_count) + tour.slot_count),
        _THREADS_PER_MULTIPROCESSOR * launcher.limits.multiprocessors,
    )
    most_rows = min(most_threads, budget // (8 * row_shape[1])) // outputs
    part_rows = min(max(most_rows, 1), row_count)
    threads = min(max(most_threads, outputs), part_rows * len(tour.rules))
    arguments = resident(credits, "shap", lambda: _upload(tour, credits)) | {
        "slots": cupy.empty(slot_cells * threads, np.float64),
        "follows": cupy.empty(tour.slot_count * threads, np.uint8),
        "sums": cupy.empty(feature_count * threads, np.float64),
    }
    # Every part writes the same columns, so the others stay zero.
    staged = cupy.zeros((part_rows, *row_shape), np.float64) if on_host else None
    for part in slices(row_count, part_rows):
        values = result[part] if staged is None else staged[: part.stop - part.start]
        for chunk in uploader.chunks(table, part):
            # Few rows would leave the card idle, so they share the rounds out.
            groups = min(threads // chunk["length"], len(tour.rules)) // outputs
            own = {"group_count": groups, "values": values[chunk["first_row"] :]}
            _explain(launcher, arguments | chunk | own)
        if on_host:
            values.get(out=result[part])
    return result


def _explain(launcher: Launcher, arguments: dict[str, Any]) -> None:
    group_size = arguments["length"] * arguments["output_count"]
    threads = group_size * arguments["group_count"]
    arguments["sums"].fill(0)
    launcher.over("shap.tour_trees", threads, arguments, threads=SEARCH_THREADS)()
    launcher.over("shap.credit_columns", group_size * arguments["credited_count"], arguments)()


def _upload(tour: Tour, credits: Credits) -> dict[str, Any]:
    cupy = runtime.import_cupy()
    arrays = {
        name: getattr(tour, name)
        for name in ("fork_starts", "steps", "subset_levels", "points", "weights")
    } | {name: getattr(credits, name) for name in ("columns", "starts", "places", "shares")}
    return {name: cupy.asarray(array) for name, array in arrays.items()} | {
        "forks": upload_records(tour.forks),
        "rules": upload_records(tour.rules.ravel().view(INT2)),
        "most_points": tour.most_points,
        "tree_count": len(tour.rules),
        "output_count": len(tour.expected_sums),
        "credited_count": len(credits.columns),
        "column_count": credits.column_count,
    }
