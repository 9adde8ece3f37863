"""Twin of features.cu."""

import numpy as np

from gpuboost.backends.cpu.plan import Node
from gpuboost.backends.rules import FeatureRules


def allowed_features(
    node: Node, rules: FeatureRules, in_tree: np.ndarray | None, tree_key: int
) -> np.ndarray | None:
    """None if the node may split on any."""
    if not rules.limits_nodes:
        return in_tree
    allowed = np.ones(len(rules.features), bool)
    if rules.groups is not None and node.parent:
        path, ancestor = set(), node
        while ancestor.parent:
            ancestor = ancestor.parent
            path.add(ancestor.split.feature)
        allowed = (rules.groups & np.bitwise_and.reduce(rules.groups[list(path)])).any(axis=1)
        allowed[node.parent.split.feature] |= len(path) == 1
    if in_tree is not None:
        allowed &= in_tree
    return rules.draw(allowed, rules.node_share, tree_key ^ node.path)
