"""Twin of leaves.cu."""

import numpy as np

from gpuboost.backends.cpu.newton import newton_steps, root_bounds
from gpuboost.backends.cpu.plan import Node
from gpuboost.layout import LEAF, SUBSET_SIZE, GrownNode
from gpuboost.tree import GrownTree


def finish_tree(order: list[Node], total: np.ndarray, scales: np.ndarray) -> GrownTree:
    node_sums, bounds = [total], [root_bounds(scales)]
    for node in order:
        node_sums += [node.split.left, node.total - node.split.left]
        bounds += [node.bounds, node.bounds]
    sums = np.array(node_sums).T
    step_unit = scales["gradient_unit"] / scales["hessian_unit"]
    tree = np.zeros(len(node_sums), GrownNode)
    tree["feature"] = LEAF
    tree["value"] = newton_steps(sums, scales, np.concatenate(bounds, axis=1)).values * step_unit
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
