"""Twin of leaves.cu."""

import numpy as np

from gpuboost.backends.cpu.newton import leaf_step
from gpuboost.backends.cpu.partition import Partitioner
from gpuboost.backends.cpu.plan import Node
from gpuboost.layout import LEAF, SUBSET, SUBSET_SIZE, GrownNode
from gpuboost.tree import GrownTree


def finish_tree(
    order: list[Node], total: np.ndarray, scales: np.ndarray, learning_rate: float
) -> GrownTree:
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
    subsets = [order[place].split.subset for place in np.argsort(splits)]
    subsets = [subset for subset in subsets if subset is not None]
    return GrownTree(tree, np.array(subsets, np.int32).reshape(-1, SUBSET_SIZE))


def update_scores(
    tree: GrownTree, partitioner: Partitioner, every_row: np.ndarray, scores: np.ndarray
) -> None:
    nodes = tree.nodes[["feature", "bin", "missing_left", "left"]].tolist()
    subsets = dict(zip(np.flatnonzero(tree.nodes["bin"] == SUBSET), tree.subsets, strict=True))
    reached = np.empty(len(scores), np.min_scalar_type(len(nodes)))
    pending = [(0, every_row)]
    while pending:
        node, rows = pending.pop()
        feature, last_left_bin, missing_left, left = nodes[node]
        if feature == LEAF:
            reached[rows] = node
        else:
            question = feature, last_left_bin, missing_left, subsets.get(node)
            pending += enumerate(partitioner.partition_rows(rows, *question), left)
    scores += tree.nodes["value"].take(reached)
