"""Twin of plan.cu. With NumPy it runs as it stands, and with the `jit` extra compiled."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.growth import FINAL, Growth
from gpuboost.backends.cpu.newton import node_step
from gpuboost.backends.cpu.primitives import copy_items
from gpuboost.layout import NONE, ROOT_PATH
from gpuboost.randomness import hash_words


def start_tree(growth: Growth, tree: int, row_count: int) -> None:
    """Makes the root the only work. It already has its total."""
    own, root = growth.trees[tree], growth.nodes[tree, 0]
    own["heap_size"] = own["order_size"] = own["rounds"] = own["split_count"] = 0
    own["used_slots"] = own["free_slots"] = 0
    own["node_count"] = own["build_count"] = own["search_count"] = 1
    growth.builds[tree, 0] = growth.searches[tree, 0] = 0
    bound = growth.scales[tree]["max_step"]
    _start_node(root, NONE, 0, np.uint64(ROOT_PATH), -bound, bound)
    root["begin"], root["end"] = 0, row_count
    root["slot"] = _take_slot(growth, tree, 0)


def plan_round(growth: Growth, tree: int) -> None:
    """Files the nodes that were searched, and writes the next round's lists."""
    own = growth.trees[tree]
    searched = own["search_count"]
    if searched == 0:
        return
    for place in range(own["build_count"]):
        node = growth.nodes[tree, growth.builds[tree, place]]
        if node["total"][2] < 2 * growth.settings[0]["min_child_samples"]:
            _free_slot(growth, tree, node)  # it was built for its sibling's sake
    own["split_count"] = own["build_count"] = own["search_count"] = 0
    own["rounds"] += 1
    # The spare heap is free between rounds, and the list of searches is about to be rewritten.
    copy_items(growth.heaps[tree, 1], growth.searches[tree], searched)
    if growth.settings[0]["symmetric"]:
        _plan_level(growth, tree, searched)
    else:
        _file_searched(growth, tree, searched)
        _plan_best_first(growth, tree)


def _plan_level(growth: Growth, tree: int, searched: int) -> None:
    """The nodes that took the level's question have a gain. The others stay open."""
    own, nodes, level = growth.trees[tree], growth.nodes[tree], growth.heaps[tree, 1]
    first = own["order_size"]
    for place in range(searched):
        if nodes[level[place]]["gain"] > 0.0:
            growth.orders[tree, own["order_size"]] = level[place]
            own["order_size"] += 1
    if own["order_size"] == first or own["rounds"] == growth.settings[0]["max_depth"]:
        return
    for place in range(searched):
        node = nodes[level[place]]
        if node["gain"] == 0.0:
            node["sibling_slot"] = NONE
            growth.searches[tree, own["search_count"]] = level[place]
            own["search_count"] += 1
        elif not _is_final(growth, node):
            _expand(growth, tree, level[place])
        else:
            _free_slot(growth, tree, node)


def _is_final(growth: Growth, node: Any) -> bool:
    settings, left_rows = growth.settings[0], node["left"][2]
    larger = max(left_rows, node["total"][2] - left_rows)
    return node["depth"] + 1 >= settings["max_depth"] or larger < 2 * settings["min_child_samples"]


def _file_searched(growth: Growth, tree: int, searched: int) -> None:
    own, nodes = growth.trees[tree], growth.nodes[tree]
    for place in range(searched):
        node = nodes[growth.heaps[tree, 1, place]]
        if node["gain"] == 0.0 or _is_final(growth, node):
            node["child"] = FINAL
            _free_slot(growth, tree, node)
        if node["parent"] == NONE and node["gain"] > 0.0:
            growth.heaps[tree, 0, 0], own["heap_size"] = 0, 1


def _plan_best_first(growth: Growth, tree: int) -> None:
    """Follows best-first growth until it needs children that are not known. Then it goes on as if
    those had no splits, on a copy of the heap, and expands the nodes that it meets."""
    settings, own, nodes = growth.settings[0], growth.trees[tree], growth.nodes[tree]
    heap, last = growth.heaps[tree, 0], settings["num_leaves"] - 2
    size, position, depthwise = own["heap_size"], own["order_size"], settings["depthwise"]
    while size > 0 and position <= last:
        number = heap[0]
        child, is_sure = nodes[number]["child"], own["split_count"] == 0
        if child == NONE and position < last:
            # Each split that may yet become sure keeps room for its children.
            room = len(nodes) - own["node_count"] - 2 * (last - own["order_size"])
            if not is_sure and room < 2:
                return
            _expand(growth, tree, number)
            if own["split_count"] == settings["batch_size"]:
                return
            if is_sure:
                heap = growth.heaps[tree, 1]
                copy_items(heap, growth.heaps[tree, 0], size)
                is_sure = False
        size = _pop(heap, size, nodes, depthwise)
        if child >= 0:
            for known in range(child, child + 2):
                if nodes[known]["gain"] > 0.0:
                    size = _push(heap, size, known, nodes, depthwise)
        if is_sure:
            growth.orders[tree, position] = number
            own["order_size"], own["heap_size"] = position + 1, size
        position += 1


def _precedes(first: Any, second: Any, depthwise: bool) -> bool:
    if depthwise and first["depth"] != second["depth"]:
        return first["depth"] < second["depth"]
    if first["gain"] != second["gain"]:
        return first["gain"] > second["gain"]
    return first["path"] < second["path"]


def _push(heap: np.ndarray, size: int, number: int, nodes: np.ndarray, depthwise: bool) -> int:
    place, node = size, nodes[number]
    while place > 0 and _precedes(node, nodes[heap[(place - 1) // 2]], depthwise):
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = number
    return size + 1


def _pop(heap: np.ndarray, size: int, nodes: np.ndarray, depthwise: bool) -> int:
    size -= 1
    place, below, node = 0, 1, nodes[heap[size]]
    while below < size:
        if below + 1 < size and _precedes(nodes[heap[below + 1]], nodes[heap[below]], depthwise):
            below += 1
        if not _precedes(nodes[heap[below]], node, depthwise):
            break
        heap[place] = heap[below]
        place, below = below, 2 * below + 1
    heap[place] = heap[size]
    return size


def _start_node(node: Any, parent: int, depth: int, path: Any, lower: float, upper: float) -> None:
    node["parent"], node["depth"], node["path"] = parent, depth, path
    node["lower"], node["upper"], node["gain"] = lower, upper, 0.0
    node["child"] = node["slot"] = node["sibling_slot"] = node["grown"] = NONE


def _expand(growth: Growth, tree: int, number: int) -> None:
    """Lists the work for its children. The larger inherits its histogram, if it still has one."""
    own, nodes = growth.trees[tree], growth.nodes[tree]
    node, first = nodes[number], own["node_count"]
    node["child"], own["node_count"] = first, first + 2
    growth.splits[tree, own["split_count"]] = number
    own["split_count"] += 1
    _make_children(growth, tree, number)

    inherited, node["slot"] = node["slot"], NONE
    larger = first + (2 * node["left"][2] <= node["total"][2])
    if inherited != NONE:
        nodes[larger]["slot"], growth.slot_owners[tree, inherited] = inherited, larger
    for child in range(first, first + 2):
        is_searched = nodes[child]["total"][2] >= 2 * growth.settings[0]["min_child_samples"]
        if is_searched:
            growth.searches[tree, own["search_count"]] = child
            own["search_count"] += 1
        if nodes[child]["slot"] == NONE and (is_searched or inherited != NONE):
            nodes[child]["slot"] = _take_slot(growth, tree, child)
            growth.builds[tree, own["build_count"]] = child
            own["build_count"] += 1
            if inherited != NONE:
                nodes[larger]["sibling_slot"] = nodes[child]["slot"]


def _make_children(growth: Growth, tree: int, number: int) -> None:
    node, scales = growth.nodes[tree, number], growth.scales[tree]
    left, right = growth.nodes[tree, node["child"]], growth.nodes[tree, node["child"] + 1]
    lower, upper, depth = node["lower"], node["upper"], node["depth"] + 1
    _start_node(
        left, number, depth, hash_words(node["path"], np.uint64(0), np.uint64), lower, upper
    )
    _start_node(
        right, number, depth, hash_words(node["path"], np.uint64(1), np.uint64), lower, upper
    )
    lefts, rights = left["total"], right["total"]
    for kind in range(3):
        lefts[kind], rights[kind] = node["left"][kind], node["total"][kind] - node["left"][kind]

    # Missing values against all the others says nothing of order.
    direction = growth.feature_rules[node["feature"]]["direction"]
    if direction and node["bin"] < growth.features[node["feature"]]["bin_count"] - 1:
        middle = 0.5 * (
            node_step(lefts[0], lefts[1], scales, (lower, upper))[0]
            + node_step(rights[0], rights[1], scales, (lower, upper))[0]
        )
        if direction > 0:
            left["upper"] = right["lower"] = middle
        else:
            left["lower"] = right["upper"] = middle


def _take_slot(growth: Growth, tree: int, owner: int) -> int:
    """When all are taken, the waiting node that is least likely to be expanded loses its own."""
    own, nodes, owners = growth.trees[tree], growth.nodes[tree], growth.slot_owners[tree]
    slot = own["used_slots"]
    if own["free_slots"] > 0:
        own["free_slots"] -= 1
        slot = growth.free_slots[tree, own["free_slots"]]
    elif slot < len(owners):
        own["used_slots"] += 1
    else:
        slot, depthwise = NONE, growth.settings[0]["depthwise"]
        for other in range(len(owners)):
            holder = nodes[owners[other]]
            if holder["gain"] > 0.0 and (
                slot == NONE or _precedes(nodes[owners[slot]], holder, depthwise)
            ):
                slot = other
        nodes[owners[slot]]["slot"] = NONE
    owners[slot] = owner
    return slot


def _free_slot(growth: Growth, tree: int, node: Any) -> None:
    if node["slot"] != NONE:
        own = growth.trees[tree]
        growth.free_slots[tree, own["free_slots"]] = node["slot"]
        own["free_slots"] += 1
        node["slot"] = NONE


def share_rows(nodes: np.ndarray, number: int, left_count: int) -> None:
    """Gives a node's range of rows to its children, once it is partitioned."""
    node = nodes[number]
    left, right = nodes[node["child"]], nodes[node["child"] + 1]
    left["begin"], right["end"] = node["begin"], node["end"]
    left["end"] = right["begin"] = node["begin"] + left_count
