"""Twin of leaves.cu."""

import numpy as np

from gpuboost.backends.cpu.newton import leaf_step
from gpuboost.backends.cpu.partition import partition_rows
from gpuboost.backends.cpu.plan import Node
from gpuboost.layout import LEAF, GrownNode


def finish_tree(
    order: list[Node], total: np.ndarray, scales: np.ndarray, learning_rate: float
) -> np.ndarray:
    node_sums = [total]
    for node in order:
        node_sums += [node.split.left, node.total - node.split.left]
    sums = np.array(node_sums).T
    step_unit = scales["gradient_unit"] / scales["hessian_unit"]
    tree = np.zeros(len(node_sums), GrownNode)
    tree["feature"] = LEAF
    tree["value"] = leaf_step(sums, scales) * step_unit * learning_rate
    tree["weight"] = sums[1].astype(np.float64) * scales["hessian_unit"]
    tree["count"] = sums[2]

    left_children = {node: 2 * position + 1 for position, node in enumerate(order)}
    splits = [left_children[node.parent] + node.side if node.parent else 0 for node in order]
    tree["left"][splits] = list(left_children.values())
    for name in ("feature", "bin", "missing_left", "gain"):
        tree[name][splits] = [getattr(node.split, name) for node in order]
    tree["gain"][splits] = tree["gain"][splits] * step_unit * scales["gradient_unit"]
    return tree


def update_scores(
    tree: np.ndarray, columns: np.ndarray, every_row: np.ndarray, scores: np.ndarray
) -> None:
    nodes = tree[["feature", "bin", "missing_left", "left"]].tolist()
    reached = np.empty(len(scores), np.min_scalar_type(len(tree)))
    pending = [(0, every_row)]
    while pending:
        node, rows = pending.pop()
        feature, last_left_bin, missing_left, left = nodes[node]
        if feature == LEAF:
            reached[rows] = node
        else:
            sides = partition_rows(rows, columns[feature], last_left_bin, missing_left)
            pending += enumerate(sides, left)
    scores += tree["value"].take(reached)
