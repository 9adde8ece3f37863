"""Twin of features.cu."""

from collections.abc import Iterable

import numpy as np

from gpuboost.backends.cpu.plan import Node
from gpuboost.backends.rules import FeatureRules


def allowed_features(
    above: Iterable[Node], rules: FeatureRules, in_tree: np.ndarray | None, random_key: int
) -> np.ndarray | None:
    """For a node or a level that comes after the splits `above`. None if it may split on any."""
    if not rules.limits_nodes:
        return in_tree
    allowed = np.ones(len(rules.features), bool)
    if rules.groups is not None and (asked := list({node.split.feature for node in above})):
        allowed = (rules.groups & np.bitwise_and.reduce(rules.groups[asked])).any(axis=1)
        allowed[asked[0]] |= len(asked) == 1
    if in_tree is not None:
        allowed &= in_tree
    return rules.draw(allowed, rules.node_share, random_key)
