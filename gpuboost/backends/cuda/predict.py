"""Launches predict.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher, Records
from gpuboost.backends.cuda.keys import to_keys
from gpuboost.backends.cuda.transfer import CHUNK_BYTES, Uploader
from gpuboost.backends.protocol import Array, Table
from gpuboost.layout import LEAF, ForestNode
from gpuboost.tree import Forest
from gpuboost.workers import slices


def predict(
    launcher: Launcher,
    uploader: Uploader,
    forest: Forest,
    table: Table,
    probabilities: bool,
    on_host: bool,
) -> Array:
    cupy = runtime.import_cupy()
    outputs = forest.output_count
    width = max(outputs, 2) if probabilities else outputs
    result = (np if on_host else cupy).empty((table.shape[0], width), np.float64)
    model = {
        "nodes": Records(ForestNode, cupy.asarray(_pack(forest).view(np.uint8))),
        "roots": cupy.asarray(forest.roots.astype(np.int32)),
        "subset_levels": cupy.asarray(forest.subset_levels),
        "round_count": len(forest.tree_sizes) // outputs,
        "initial_scores": cupy.asarray(forest.initial_scores),
        "output_count": outputs,
    }
    # With many classes the answer is far larger than the input, so both are bounded.
    for part in slices(len(result), 4 * CHUNK_BYTES // (8 * width)):
        length = part.stop - part.start
        scores = cupy.empty((length, outputs), np.float64)
        for chunk in uploader.chunks(table, part):
            arguments = model | chunk | {"scores": scores[chunk["first_row"] :]}
            launcher.over("predict.predict_scores", chunk["length"], arguments, layers=outputs)()
        answer = scores
        if probabilities:
            answer = cupy.empty((length, width), np.float64)
            arguments = model | {"scores": scores, "length": length, "probabilities": answer}
            launcher.over("predict.predict_probabilities", length, arguments)()
        if on_host:
            answer.get(out=result[part])
        else:
            result[part] = answer
    return result


def _pack(forest: Forest) -> np.ndarray:
    nodes = forest.nodes
    is_leaf = nodes["feature"] == LEAF
    packed = np.empty(len(nodes), ForestNode)
    subsets = 64 * forest.subset_starts + nodes["subset_size"]
    tests = np.where(nodes["has_subset"], subsets, to_keys(nodes["threshold"]))
    packed["payload"] = np.where(is_leaf, nodes["value"].view("<i8"), tests)
    questions = 4 * forest.used_places + 2 * nodes["has_subset"] + nodes["missing_left"]
    packed["question"] = np.where(is_leaf, LEAF, questions)
    packed["left"] = forest.left_children
    return packed
