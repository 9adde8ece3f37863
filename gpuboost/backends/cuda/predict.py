"""Launches predict.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.kernels import Launcher, upload_records
from gpuboost.backends.cuda.resident import resident
from gpuboost.backends.cuda.transfer import CHUNK_BYTES, Uploader
from gpuboost.backends.protocol import Array, Table, answer_width
from gpuboost.layout import LEAF, TREES_PER_PASS, WARP_SIZE, ForestNode, Link
from gpuboost.lookup import LeafTables
from gpuboost.sorting import to_keys
from gpuboost.tree import Forest
from gpuboost.workers import slices

_QUESTIONS_PER_STEP = 1.2
_MOST_SHARED_BYTES = 2**15  # beyond it, too few blocks fit a multiprocessor
_BLOCKS_PER_MULTIPROCESSOR = 32


def predict(
    launcher: Launcher,
    uploader: Uploader,
    forest: Forest,
    table: Table,
    link: Link,
    start: Array | None,
    on_host: bool,
) -> Array:
    cupy, outputs, model = runtime.import_cupy(), forest.output_count, _on_card(forest)
    result = (np if on_host else cupy).empty((table.shape[0], answer_width(link, outputs)), "f8")
    for part in _parts(result):
        scores = cupy.empty((part.stop - part.start, outputs), np.float64)
        scores[...] = model["initial_scores"] if start is None else cupy.asarray(start[part])
        for chunk in uploader.chunks(table, part):
            _walk(launcher, model | chunk | {"scores": scores[chunk["first_row"] :]})
        _deliver(apply_link(launcher, link, scores), result[part])
    return result


def predict_leaves(
    launcher: Launcher, uploader: Uploader, forest: Forest, table: Table, on_host: bool
) -> Array:
    cupy, tree_count, model = runtime.import_cupy(), len(forest.tree_sizes), _on_card(forest)
    result = (np if on_host else cupy).empty((table.shape[0], tree_count), np.int32)
    for part in _parts(result):
        leaves = cupy.empty((part.stop - part.start, tree_count), np.int32)
        for chunk in uploader.chunks(table, part):
            _walk(launcher, model | chunk | {"leaves": leaves[chunk["first_row"] :]})
        _deliver(leaves, result[part])
    return result


def apply_link(launcher: Launcher, link: Link, scores: Array) -> Array:
    if link == Link.IDENTITY:
        return scores
    cupy, (length, outputs) = runtime.import_cupy(), scores.shape
    answers = cupy.empty((length, answer_width(link, outputs)), np.float64)
    arguments = {"link": link, "length": length, "output_count": outputs, "answers": answers}
    if length:
        arguments["scores"] = cupy.ascontiguousarray(scores)
        launcher.over("predict.apply_link", length, arguments)()
    return answers


def _parts(result: Array) -> list[slice]:
    """With many classes or trees the answer is far larger than the input, so both are bounded."""
    return slices(len(result), max(4 * CHUNK_BYTES // (result.itemsize * result.shape[1]), 1))


def _walk(launcher: Launcher, arguments: dict[str, Any]) -> None:
    feature_count, line_bytes = arguments["matrix"].shape[1], 8 * WARP_SIZE
    fits = (TREES_PER_PASS + feature_count) * line_bytes <= _MOST_SHARED_BYTES
    staged_count = feature_count if fits else 0
    most_blocks = _BLOCKS_PER_MULTIPROCESSOR * launcher.limits.multiprocessors
    launcher.blocks(
        "predict.predict_scores",
        min(-(-arguments["length"] // WARP_SIZE), most_blocks),
        arguments | {"staged_count": staged_count},
        layers=arguments["output_count"],
        shared_bytes=(TREES_PER_PASS + staged_count) * line_bytes,
    )()


def _deliver(answer: Array, target: Array) -> None:
    if isinstance(target, np.ndarray):
        answer.get(out=target)
    else:
        target[...] = answer


def _on_card(forest: Forest) -> dict[str, Any]:
    return resident(forest, "forest", lambda: _upload(forest))


def _upload(forest: Forest) -> dict[str, Any]:
    cupy, packed = runtime.import_cupy(), _pack(forest)
    return _upload_tables(forest.leaf_tables, packed) | {
        "nodes": upload_records(packed),
        "roots": cupy.asarray(forest.roots.astype(np.int32)),
        "subset_levels": cupy.asarray(forest.subset_levels),
        "initial_scores": cupy.asarray(forest.initial_scores),
        "round_count": forest.round_count,
        "output_count": forest.output_count,
        "scores": None,
        "leaves": None,
    }


def _upload_tables(tables: LeafTables | None, packed: np.ndarray) -> dict[str, Any]:
    # A warp walks for as long as its deepest row, so tables pay where they ask hardly more.
    if tables is None or tables.question_counts.sum() > _QUESTIONS_PER_STEP * tables.depths.sum():
        return {"questions": None, "question_width": 0, "table_starts": None, "table_leaves": None}
    cupy = runtime.import_cupy()
    return {
        "questions": upload_records(packed[tables.questions.ravel()]),
        "question_width": tables.questions.shape[1],
        "table_starts": cupy.asarray(tables.starts),
        "table_leaves": cupy.asarray(tables.leaves.astype(np.int32)),
    }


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
