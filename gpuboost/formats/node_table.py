"""The trees as a table, with a row for each node."""

import json

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.formats.questions import Question, questions
from gpuboost.layout import LEAF
from gpuboost.tree import Forest

NO_NODE = -1


def node_table(forest: Forest, schema: Schema, names: list[str]) -> dict[str, np.ndarray]:
    """Text is in arrays of objects, with None where there is none."""
    nodes, asked = forest.nodes, list(questions(forest, schema, names))
    is_split = nodes["feature"] != LEAF
    trees = np.arange(len(forest.tree_sizes)).repeat(forest.tree_sizes)
    numbers = np.arange(len(nodes)) - forest.roots[trees]
    lefts = forest.left_children
    parents = np.full(len(nodes), NO_NODE)
    parents[lefts[is_split]] = parents[lefts[is_split] + 1] = numbers[is_split]
    depths, level = np.zeros(len(nodes), np.int64), forest.roots
    while len(level := level[is_split[level]]):
        depth, level = depths[level[0]], np.concatenate([lefts[level], lefts[level] + 1])
        depths[level] = depth + 1
    return {
        "tree": trees,
        "round": trees // forest.output_count,
        "output": trees % forest.output_count,
        "node": numbers,
        "depth": depths,
        "parent": parents,
        "left": np.where(is_split, nodes["left"], NO_NODE).astype(np.int64),
        "right": np.where(is_split, nodes["left"] + 1, NO_NODE).astype(np.int64),
        "feature": _text([own and own.feature for own in asked]),
        "question": _text([own and str(own) for own in asked]),
        "threshold": np.where(is_split & ~nodes["has_subset"], nodes["threshold"], np.nan),
        "levels": _text(list(map(_levels, asked))),
        "missing": _text([own and ("left" if own.missing_left else "right") for own in asked]),
        "value": nodes["value"].copy(),
        "gain": np.where(is_split, nodes["gain"], np.nan),
        "count": nodes["count"].copy(),
        "weight": nodes["weight"].copy(),
    }


def _text(cells: list) -> np.ndarray:
    return np.array(cells, object)


def _levels(question: Question | None) -> str | None:
    if question is None or question.levels is None:
        return None
    return json.dumps(question.levels, ensure_ascii=False)
