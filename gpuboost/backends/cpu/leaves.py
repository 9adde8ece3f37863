"""Twin of leaves.cu. With NumPy it runs as it stands, and with the `jit` extra compiled."""

from typing import Any

from gpuboost.backends.cpu.growth import Finished, Growth
from gpuboost.backends.cpu.newton import node_step
from gpuboost.backends.cpu.primitives import copy_items
from gpuboost.layout import LEAF, NONE, SUBSET, SUBSET_SIZE


def finish_tree(growth: Growth, finished: Finished, tree: int) -> None:
    """Numbers the nodes in best-first order, and notes which rows are known to reach them."""
    own, nodes, scales = growth.trees[tree], growth.nodes[tree], growth.scales[tree]
    grown, step_unit = finished.nodes[tree], scales["gradient_unit"] / scales["hessian_unit"]
    root = nodes[0]
    root["grown"] = 0
    _make_leaf(grown[0], root["total"][0], root["total"][1], root["total"][2], root, scales)
    for position in range(own["order_size"]):
        node, first = nodes[growth.orders[tree, position]], 2 * position + 1
        split, total, left = grown[node["grown"]], node["total"], node["left"]
        split["feature"], split["bin"] = node["feature"], node["bin"]
        split["missing_left"], split["left"] = node["missing_left"], first
        split["gain"] = node["gain"] * step_unit * scales["gradient_unit"]
        _make_leaf(grown[first], left[0], left[1], left[2], node, scales)
        right = total[0] - left[0], total[1] - left[1], total[2] - left[2]
        _make_leaf(grown[first + 1], right[0], right[1], right[2], node, scales)
        if node["child"] >= 0:
            nodes[node["child"]]["grown"], nodes[node["child"] + 1]["grown"] = first, first + 1

    own["subset_count"] = own["stretch_count"] = 0
    for number in range(own["node_count"]):
        node = nodes[number]
        if node["grown"] == NONE:  # its parent's split was dropped
            node["grown"] = nodes[node["parent"]]["grown"]
        if node["child"] < 0:
            stretch = finished.stretches[tree, own["stretch_count"]]
            stretch["node"] = node["grown"]
            stretch["begin"], stretch["end"] = node["begin"], node["end"]
            own["stretch_count"] += 1
    for number in range(2 * own["order_size"] + 1):
        if grown[number]["bin"] == SUBSET:
            subset = growth.subsets[tree, growth.orders[tree, grown[number]["left"] // 2]]
            copy_items(finished.subsets[tree, own["subset_count"]], subset, SUBSET_SIZE)
            own["subset_count"] += 1


def _make_leaf(
    leaf: Any, gradient: int, hessian: int, count: int, parent: Any, scales: Any
) -> None:
    value = node_step(gradient, hessian, scales, (parent["lower"], parent["upper"]))[0]
    leaf["feature"] = LEAF
    leaf["bin"] = leaf["missing_left"] = leaf["left"] = 0
    leaf["value"] = value * (scales["gradient_unit"] / scales["hessian_unit"])
    leaf["gain"], leaf["weight"], leaf["count"] = 0.0, hessian * scales["hessian_unit"], count
