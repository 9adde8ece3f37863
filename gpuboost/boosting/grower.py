"""The tree grower: growth in rounds, on any backend."""

from collections import deque

from gpuboost.backends.protocol import Workspace
from gpuboost.backends.rules import TreeRules
from gpuboost.tracing import phase
from gpuboost.tree import GrownTree

_REMEMBERED_TREES = 8


class Grower:
    """Gives the trees of one-at-a-time best-first growth, but expands many nodes in a round.
    In a symmetric tree a round is a level.

    Only the device knows when a tree is finished, and asking makes the host wait. So the grower
    queues as many rounds as recent trees took before it asks; a spare round costs next to nothing.
    """

    def __init__(self, workspace: Workspace, rules: TreeRules) -> None:
        self._workspace = workspace

        def grow_round() -> None:
            workspace.partition_rows()
            workspace.build_histograms()
            workspace.find_splits()
            workspace.plan_round()

        self._grow_round = workspace.record(grow_round)
        depth = min(2 * rules.num_leaves.bit_length(), rules.max_depth)
        batches = 0 if rules.symmetric else rules.num_leaves // workspace.batch_size
        self._first_guess = max(depth, batches)
        self._recent_rounds: deque[int] = deque(maxlen=_REMEMBERED_TREES)

    def grow(self, first_output: int, random_key: int) -> list[GrownTree]:
        """Grows trees for the outputs from `first_output` on, with whole Newton steps."""
        with phase("quantise"):
            self._workspace.start_trees(first_output, random_key)
        with phase("grow"):
            rounds = max(self._recent_rounds, default=self._first_guess)
            # A tree that outgrows recent ones seldom does so by much, but a first one may.
            more = rounds // 4 + 2 if self._recent_rounds else 2 * rounds
            collected = None
            while collected is None:
                for _ in range(rounds):
                    self._grow_round()
                collected = self._workspace.collect_trees()
                rounds, more = more, 2 * more
        trees, rounds_taken = collected
        self._recent_rounds.append(rounds_taken)
        return trees
