"""Twin of features.cu."""

import numpy as np

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.rules import FeatureRules
from gpuboost.layout import NONE


def limit_features(growth: Growth, tree: int, rules: FeatureRules, in_tree: np.ndarray) -> None:
    """Fills `growth.allowed` for the tree's searches."""
    own, nodes = growth.trees[tree], growth.nodes[tree]
    tree_key = int(own["key"])
    if growth.settings[0]["symmetric"]:
        asked = nodes["feature"][growth.orders[tree, : own["order_size"]]].tolist()
        growth.allowed[tree] = _allowed(set(asked), rules, in_tree, tree_key ^ int(own["rounds"]))
        return
    for place, number in enumerate(growth.searches[tree, : own["search_count"]]):
        node, asked = nodes[number], []
        key = tree_key ^ int(node["path"])
        while rules.groups is not None and node["parent"] != NONE:
            node = nodes[node["parent"]]
            asked.append(int(node["feature"]))
        growth.allowed[tree, place] = _allowed(set(asked), rules, in_tree, key)


def _allowed(above: set[int], rules: FeatureRules, in_tree: np.ndarray, key: int) -> np.ndarray:
    """For a node or a level that comes after splits on the features `above`."""
    allowed = in_tree
    if rules.groups is not None and (asked := list(above)):
        allowed = (rules.groups & np.bitwise_and.reduce(rules.groups[asked])).any(axis=1)
        allowed[asked[0]] |= len(asked) == 1
        allowed &= in_tree
    return rules.draw(allowed, rules.node_share, key)
