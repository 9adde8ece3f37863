"""The state of a batch of growing trees, as arrays that NumPy and the compiled loops both read."""

from dataclasses import asdict
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuboost import layout
from gpuboost.backends.protocol import Problem, Storage
from gpuboost.backends.rules import Plan

FINAL = -2  # in place of a node's first child, if neither child could split


class Step(IntEnum):
    COUNT_EXPONENTS = 0
    START_TREES = 1
    PARTITION_ROWS = 2
    BUILD_HISTOGRAMS = 3
    LIMIT_FEATURES = 4
    FIND_SPLITS = 5
    PLAN_ROUND = 6
    SUM_WITH_PEERS = 7  # what the step before it has counted


def record(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


Settings = record(
    **dict.fromkeys(["num_leaves", "max_depth", "min_child_samples", "max_bits"], "i8"),
    **dict.fromkeys(["min_child_weight", "min_split_gain", "reg_alpha", "reg_lambda"], "f8"),
    max_step="f8",
    node_share="f8",
    **dict.fromkeys(["depthwise", "symmetric", "limits_nodes", "has_groups"], "?"),
    **dict.fromkeys(["unit_hessians", "bounded_derivatives", "is_amplified"], "?"),
    **dict.fromkeys(["batch_size", "first_output", "tree_count"], "i8"),
)

Node = record(
    gain="f8",  # 0 until a split is found
    path="u8",  # a hash of the turns from the root
    lower="f8",  # the bounds of its value
    upper="f8",
    total=("i8", 3),  # of gradients, hessians and rows
    left=("i8", 3),
    **dict.fromkeys(["feature", "bin", "missing_left", "depth", "parent"], "i4"),
    child="i4",  # the left one, which the right one follows; NONE until it is expanded, or FINAL
    slot="i4",  # of its histogram, or NONE
    sibling_slot="i4",  # while its histogram is still its parent's; otherwise NONE
    begin="i4",  # of its rows, which ascend
    end="i4",
    grown="i4",  # its number in the finished tree, or that of its ancestor there
)

Tree = record(
    key="u8",  # of its draws of features
    **dict.fromkeys(["node_count", "heap_size", "order_size", "rounds"], "i8"),
    **dict.fromkeys(["split_count", "build_count", "search_count"], "i8"),
    **dict.fromkeys(["used_slots", "free_slots", "subset_count", "stretch_count"], "i8"),
)

Stretch = record(node="i4", begin="i4", end="i4")
"""Ascending rows, of which it is known that they reach a node of the finished tree."""


class Growth(NamedTuple):
    """From `trees` on, the first axis is the tree. Lists hold numbers of nodes."""

    settings: np.ndarray
    features: np.ndarray
    feature_rules: np.ndarray
    groups: np.ndarray
    trees: np.ndarray
    exponent_counts: np.ndarray
    """Of its gradients and of its hessians."""
    scales: np.ndarray
    nodes: np.ndarray
    subsets: np.ndarray
    """For each node, or only one if no feature is categorical."""
    heaps: np.ndarray
    """The nodes whose parents are in the order, and a spare copy."""
    orders: np.ndarray
    """The splits that are sure to be in the tree, as best-first growth takes them."""
    splits: np.ndarray
    """The round's nodes whose rows are to be partitioned."""
    builds: np.ndarray
    """Those whose histograms are to be built from their rows."""
    searches: np.ndarray
    """Those whose splits are to be found. In a symmetric tree, its open nodes from the left."""
    allowed: np.ndarray
    """Flags of features: for each search, or once for a level or a tree that has no others."""
    slot_owners: np.ndarray
    free_slots: np.ndarray


class Finished(NamedTuple):
    """For each tree."""

    nodes: np.ndarray
    subsets: np.ndarray
    stretches: np.ndarray


def allocate_growth(
    storage: Storage, problem: Problem, plan: Plan, tree_count: int, batch: int, slot_count: int
) -> tuple[Growth, Finished]:
    """For rounds that expand up to `batch` nodes of each tree."""
    leaves, features = plan.rules.num_leaves, storage.features
    capacity = 4 * leaves  # half of it for splits that are tried and then dropped
    settings = np.zeros(1, Settings)
    for name, value in asdict(plan.rules).items():
        settings[name] = value
    for name in ("max_bits", "unit_hessians", "bounded_derivatives"):
        settings[name] = getattr(problem, name)
    settings["limits_nodes"] = plan.features.limits_nodes
    varies = plan.features.limits_nodes and not plan.rules.symmetric
    groups = plan.features.groups
    settings["node_share"], settings["has_groups"] = plan.features.node_share, groups is not None
    has_subsets = (features["subset_index"] != layout.NONE).any()

    def per_tree(*shape: int, dtype: np.dtype | type = np.int32) -> np.ndarray:
        return np.zeros((tree_count, *shape), dtype)

    growth = Growth(
        settings=settings,
        features=np.array(features),
        feature_rules=np.array(plan.features.features),
        groups=np.zeros((0, 0), np.uint64) if groups is None else np.array(groups, order="C"),
        trees=per_tree(dtype=Tree),
        exponent_counts=per_tree(2, layout.EXPONENT_VALUES, dtype=np.int64),
        scales=per_tree(dtype=layout.Scales),
        nodes=per_tree(capacity, dtype=Node),
        subsets=per_tree(capacity if has_subsets else 1, layout.SUBSET_SIZE),
        heaps=per_tree(2, capacity),
        orders=per_tree(leaves - 1),
        splits=per_tree(batch),
        builds=per_tree(2 * batch),
        searches=per_tree(2 * batch),
        allowed=np.ones((tree_count, 2 * batch if varies else 1, len(features)), bool),
        slot_owners=per_tree(slot_count),
        free_slots=per_tree(slot_count),
    )
    finished = Finished(
        nodes=per_tree(2 * leaves - 1, dtype=layout.GrownNode),
        subsets=per_tree(leaves - 1 if has_subsets else 0, layout.SUBSET_SIZE),
        stretches=per_tree(capacity // 2 + 1, dtype=Stretch),
    )
    return growth, finished
