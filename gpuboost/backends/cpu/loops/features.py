"""The loops of features.py."""

import numpy as np
from numpy import int64, uint64

from gpuboost.backends.cpu.growth import Growth
from gpuboost.backends.cpu.loops.intrinsics import inlined, loop
from gpuboost.backends.cpu.primitives import copy_items
from gpuboost.backends.rules import draws_itself, share_of
from gpuboost.layout import NONE
from gpuboost.randomness import hash_words

inlined(draws_itself)
inlined(share_of)


@loop
def limit_features(growth: Growth, tree: int, in_tree: np.ndarray, scratch: np.ndarray) -> None:
    """`scratch` has a word for each feature, and one for each 64 interaction groups."""
    own, nodes, settings = growth.trees[tree], growth.nodes[tree], growth.settings[0]
    groups, is_symmetric = growth.groups, settings["symmetric"]
    for place in range(min(own["search_count"], 1) if is_symmetric else own["search_count"]):
        node, allowed = nodes[growth.searches[tree, place]], growth.allowed[tree, place]
        key = own["key"] ^ (uint64(own["rounds"]) if is_symmetric else node["path"])
        copy_items(allowed, in_tree, len(in_tree))

        above = own["order_size"] if is_symmetric else node["depth"]
        only = NONE  # the one feature of the splits above, which may always come again
        for step in range(above if settings["has_groups"] else 0):
            node = nodes[growth.orders[tree, step] if is_symmetric else node["parent"]]
            only = node["feature"] if step == 0 or only == node["feature"] else NONE
            for word in range(groups.shape[1]):
                shared = groups[node["feature"], word]
                scratch[word] = shared & scratch[word] if step else shared
        for feature in range(len(allowed) if above and settings["has_groups"] else 0):
            fits = feature == only
            for word in range(groups.shape[1]):
                fits |= groups[feature, word] & scratch[word] != 0
            allowed[feature] &= fits
        if settings["node_share"] < 1:
            _draw(growth.feature_rules, settings["node_share"], key, allowed, scratch)


@loop
def _draw(
    rules: np.ndarray, share: float, key: int, allowed: np.ndarray, draws: np.ndarray
) -> None:
    """`FeatureRules.draw`. No two draws are equal, so bisection finds a limit between them."""
    rivals = 0
    for feature in range(len(rules)):
        draws[rivals] = draw = hash_words(key, uint64(rules[feature]["id"]), uint64)
        if rules[feature]["has_edges"]:
            rivals += allowed[feature]
        else:
            allowed[feature] &= draws_itself(draw, share)
    wanted, most, step = min(share_of(rivals, share), rivals), uint64(2**64 - 1), uint64(2**63)
    count = rivals
    while count != wanted:
        below = 0
        for place in range(uint64(rivals)):
            below += int64(draws[place] <= most - step)
        if below >= wanted:
            most, count = most - step, below
        step >>= uint64(1)
    place = 0
    for feature in range(len(rules)):
        if allowed[feature] & (rules[feature]["has_edges"] != 0):
            allowed[feature], place = draws[place] <= most, place + 1
