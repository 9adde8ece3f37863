"""Twin of plan.cu."""

from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends.cpu.newton import newton_steps
from gpuboost.backends.cpu.search import BestSplit
from gpuboost.backends.rules import TreeRules
from gpuboost.layout import ROOT_PATH
from gpuboost.randomness import hash_counter


@dataclass(slots=True, eq=False)
class Node:
    total: np.ndarray
    bounds: np.ndarray
    """Of its value, as (2, 1)."""
    path: int = ROOT_PATH
    depth: int = 0
    parent: "Node | None" = None
    side: int = 0
    rows: np.ndarray | None = None
    histogram: np.ndarray | None = None
    allowed: np.ndarray | None = None
    """The features that it may split on, unless that is all."""
    expanded: bool = False
    split: BestSplit = field(init=False)
    rank: tuple[tuple[int, float, int], ...] = ()
    """Sorts as best-first growth takes the nodes. A node waits for the worst node on its path, so
    this lists that one, then the worst below it, and so on down to the node itself."""

    def children(self, direction: int, scales: np.ndarray) -> list["Node"]:
        totals = self.split.left, self.total - self.split.left
        bounds = [self.bounds, self.bounds]
        if direction:
            left, right = newton_steps(np.array(totals).T, scales, self.bounds).values
            middle = [0.5 * (left + right)]
            bounds = [np.array([self.bounds[0], middle]), np.array([middle, self.bounds[1]])]
            bounds = bounds[::direction]
        return [
            Node(total, bounds[side], hash_counter(self.path, side), self.depth + 1, self, side)
            for side, total in enumerate(totals)
        ]

    def ancestors(self) -> Iterator["Node"]:
        node = self
        while node.parent:
            node = node.parent
            yield node

    def release(self) -> None:
        self.rows = self.histogram = self.allowed = None


def plan_round(
    order: list[Node],
    searched: list[Node],
    rules: TreeRules,
    batch_size: int,
    slot_count: int,
) -> list[Node]:
    """Files the nodes that have a split into `order`, and returns the next to expand."""
    for node in searched:
        priority = (node.depth * rules.depthwise, -node.split.gain, node.path)
        above = node.parent.rank if node.parent else ()
        node.rank = (*(other for other in above if other > priority), priority)
        insort(order, node, key=lambda other: other.rank)
        larger = max(node.split.left[2], node.total[2] - node.split.left[2])
        if node.depth + 1 >= rules.max_depth or larger < 2 * rules.min_child_samples:
            node.expanded = True
            node.release()
    del order[rules.num_leaves - 1 :]

    # The children of the last entry could never be part of the tree.
    waiting = [node for node in order[: rules.num_leaves - 2] if not node.expanded]
    for node in waiting[slot_count - batch_size :]:
        node.histogram = None
    for node in waiting[:batch_size]:
        node.expanded = True
    return waiting[:batch_size]
