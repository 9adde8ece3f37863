"""Ordered boosting: the models that share a fit's trees, each with leaf values of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.backends.peers import Share
from gpuboost.backends.protocol import Array, Grouping, Problem, Workspace
from gpuboost.backends.rules import Plan
from gpuboost.boosting.examples import Examples
from gpuboost.boosting.plan import max_step, refits_leaves
from gpuboost.boosting.prefixes import ORDER_COUNT, Prefixes
from gpuboost.boosting.preparation import Setup
from gpuboost.boosting.steps import node_directions, scaled_steps
from gpuboost.objectives.custom import custom_derivatives
from gpuboost.objectives.ranking import ranking_queries
from gpuboost.objectives.refit import refitted_values, settle
from gpuboost.objectives.stacked import StackedTrees, real_sums
from gpuboost.tree import GrownTree

# With fewer of a prefix's rows, a node takes its parent's step. Its own would be mostly noise.
_LEAST_PREFIX_ROWS = 3


class OrderedModels:
    """The full model and the prefix models, as one stack of rows that is one `Problem`.

    `judged` is the problem that the trees are grown on. All models start from its scores.
    """

    def __init__(self, setup: Setup, plan: Plan, train: Examples, judged: Problem) -> None:
        xp = setup.backend.xp
        self._setup, self._plan, self._judged = setup, plan, judged
        self._prefixes = prefixes = Prefixes.of(xp, train.targets, setup.seed)
        rows, self._peers = prefixes.rows, train.targets.share.peers
        queries = None
        if judged.queries is not None:  # each model has its own copy of a query
            assert train.targets.queries is not None
            ids = train.targets.queries[rows].astype(np.int64) * prefixes.model_count
            own = replace(train.targets, share=Share(judged.row_count))  # the stack is no table
            targets = replace(own.take(rows), queries=ids + prefixes.models)
            ties = None if train.tie_breaks is None else train.tie_breaks[rows]
            queries = ranking_queries(xp, targets, ties)
        self._stack = replace(
            judged,
            targets=judged.targets[rows],
            weights=None if judged.weights is None else judged.weights[rows],
            scores=judged.scores.take(rows, axis=1),
            queries=queries,
        )
        self._derivatives = xp.empty((*self._stack.scores.shape, 2), np.float64)
        self._judging_scores = xp.stack([judged.scores] * ORDER_COUNT, axis=1)
        self._factors: Array | None = None
        self._round_number = 0

        is_prefix = np.arange(prefixes.model_count) > 0
        bound = max_step(setup.params, setup.objective)
        # A user can lift the bound for the model, but a few rows cannot do without it.
        self._bounds = np.where(is_prefix, min(bound, setup.objective.default_max_step), bound)
        shares = prefixes.sizes / judged.total_rows
        self._least_weights = plan.rules.min_child_weight * shares
        self._least_rows = is_prefix * float(_LEAST_PREFIX_ROWS)
        self._is_constrained = bool(plan.features.features["direction"].any())

    def start_round(self, round_number: int) -> None:
        """Gives `judged` the scores of the order whose turn it is."""
        self._round_number = round_number
        self._judged.scores[:] = self._judging_scores[:, (round_number - 1) % ORDER_COUNT]

    def compute_gradients(self, workspace: Workspace) -> None:
        """Of each model at its own scores. Call it once the workspace has the round's sample."""
        backend = self._setup.backend
        if self._setup.objective.function:
            self._call_objective()
        else:
            backend.compute_derivatives(self._stack, self._derivatives)
        if self._plan.sampling:
            rows, factors = workspace.sampled_rows()
            by_row = backend.xp.zeros(self._judged.row_count, np.float64)
            by_row[rows] = 1.0 if factors is None else factors
            self._factors = backend.xp.zeros(len(self._prefixes.rows), np.float64)
            backend.add_taken(self._factors, by_row, self._prefixes.rows)

    def add_trees(
        self, workspace: Workspace, trees: Sequence[GrownTree], first: int, learning_rate: float
    ) -> None:
        """Adds the trees to every model, and leaves the full model's values in their nodes."""
        backend, xp, prefixes = self._setup.backend, self._setup.backend.xp, self._prefixes
        # A group is one node of one model of one tree.
        shape = len(trees), prefixes.model_count, max(len(tree.nodes) for tree in trees)
        leaves = [workspace.walker.find_leaves(tree) for tree in trees]
        groups = xp.empty((len(trees), len(prefixes.rows)), np.int32)
        groups[:] = prefixes.models
        groups *= shape[2]
        for number, own in enumerate(leaves):
            first_group = number * shape[1] * shape[2]
            backend.add_taken(groups[number], own.astype(np.int32) + first_group, prefixes.rows)
        grouping = Grouping(
            groups=groups,
            run_length=shape[2],
            group_count=shape[0] * shape[1] * shape[2],
            factors=self._factors,
            max_bits=self._judged.max_bits,
            peers=self._peers,
        )
        found = backend.sum_groups(self._derivatives[first:][: len(trees)], grouping)
        nodes = [tree.nodes for tree in trees]
        stacked = StackedTrees(nodes, real_sums(found, grouping.max_bits).reshape(3, *shape))
        values = self._node_values(nodes, stacked, groups[0])
        values = scaled_steps(values, learning_rate, self._round_number)
        for number, own in enumerate(nodes):
            full = slice(number * shape[2], number * shape[2] + len(own)), 0
            own["value"], own["weight"] = values[full], stacked.weights[full]
            own["count"] = stacked.counts[full]

        steps = xp.asarray(values.reshape(len(trees), -1, shape[1]).transpose(0, 2, 1).copy())
        backend.add_taken(self._stack.scores[first : first + len(trees)], steps, groups)
        for number, own in enumerate(leaves):
            judges = prefixes.judges * shape[2] + own
            backend.add_taken(self._judging_scores[first + number], steps[number], judges)

    def _call_objective(self) -> None:
        """The user's function may know the table's rows or queries by position, so it gets the
        whole table once for each model. Rows outside the model have the full model's scores."""
        setup, starts, stack = self._setup, self._prefixes.starts, self._stack
        assert setup.objective.function is not None
        for part in map(slice, starts, starts[1:]):
            rows, scores = self._prefixes.rows[part], stack.scores[:, : starts[1]].copy()
            scores[:, rows] = stack.scores[:, part]
            problem = replace(self._judged, scores=scores)
            found = custom_derivatives(
                setup.backend, setup.objective.function, problem, self._round_number
            )
            for kind, values in enumerate(found):
                self._derivatives[:, part, kind] = values[:, rows]

    def _node_values(
        self, trees: Sequence[np.ndarray], stacked: StackedTrees, first_groups: Array
    ) -> np.ndarray:
        """(nodes, models), before the learning rate."""
        params, objective = self._setup.params, self._setup.objective
        if refits_leaves(params, objective):
            values = stacked.averaged(self._refitted_values(stacked.counts.T, first_groups).T)
        else:
            values = stacked.newton_values(self._plan.rules)
        values = np.minimum(np.maximum(values, -self._bounds), self._bounds)
        is_thin = (stacked.weights < self._least_weights) | (stacked.counts < self._least_rows)
        values = stacked.inherited(values, is_thin)

        for number, nodes in enumerate(trees) if self._is_constrained else ():
            directions = node_directions(nodes, self._plan, self._setup.binning.edges)
            root, weighted = number * (len(values) // len(trees)), nodes.copy()
            for model in range(values.shape[1]) if directions.any() else ():
                own = slice(root, root + len(nodes)), model
                weighted["weight"] = stacked.divisors[own]
                values[own] = settle(weighted, values[own], directions)
        return values

    def _refitted_values(self, counts: np.ndarray, groups: Array) -> np.ndarray:
        """These losses have one output, so the groups are those of one tree."""
        setup, rows, xp = self._setup, self._stack, self._setup.backend.xp
        if self._factors is not None:
            # A spare group takes the rows outside the sample. Dropping them would need a wait.
            groups = xp.where(self._factors > 0, groups, counts.size)
            weights = self._factors if rows.weights is None else self._factors * rows.weights
            rows = replace(rows, weights=weights)
        with_spare = np.append(counts, 0)
        values = refitted_values(xp, setup.params, setup.objective, rows, groups, with_spare)
        return values[:-1].reshape(counts.shape)
