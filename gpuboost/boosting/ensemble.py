"""One model in training, which grows by a round at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Array, Problem, Walker
from gpuboost.booster import Booster, Curves
from gpuboost.boosting.defaults import shown
from gpuboost.boosting.examples import Examples
from gpuboost.boosting.grower import Grower
from gpuboost.boosting.ordered import OrderedModels
from gpuboost.boosting.plan import max_step, refits_leaves, replaces_leaves
from gpuboost.boosting.preparation import Setup, first_sums
from gpuboost.boosting.steps import node_directions, scaled_steps
from gpuboost.errors import prefixed_errors
from gpuboost.objectives.custom import custom_derivatives
from gpuboost.objectives.initial import initial_scores
from gpuboost.objectives.metrics import Metric, Result, evaluate, metrics_of
from gpuboost.objectives.ranking import ranking_queries
from gpuboost.objectives.refit import forest_values, refitted_values, settle
from gpuboost.randomness import Purpose, stream_key
from gpuboost.tracing import phase
from gpuboost.tree import Forest, GrownTree

Results = dict[str, list[Result]]
"""For each evaluation set."""


class _Round(NamedTuple):
    trees: list[GrownTree]
    results: Results


class _Tracked(NamedTuple):
    examples: Examples
    walker: Walker
    metrics: list[Metric]
    sums: Array


class Ensemble:
    def __init__(
        self,
        setup: Setup,
        train: Examples,
        validation: Mapping[str, Examples],
        searched: Curves | None = None,
    ) -> None:
        """`searched` has the curves that chose the rounds, for the model to keep."""
        backend, objective, start, targets = (
            setup.backend,
            setup.objective,
            setup.start,
            train.targets,
        )
        self._setup, self._classes, self._searched = setup, targets.classes, searched or {}
        self._has_offsets = targets.offsets is not None
        self._averaged, self._peers = setup.params.boosting_type == "rf", targets.share.peers
        self._initial = (
            start.forest.initial_scores if start else initial_scores(backend, objective, targets)
        )
        self._earlier_rounds = start.round_count if start else 0
        self._rounds: list[_Round] = []
        self._tracked = {name: self._track(name, own) for name, own in validation.items()}
        self._earlier_curves = self._curves_that_still_hold()

        queries = None
        if objective.is_ranking and objective.function is None:
            queries = ranking_queries(backend.xp, targets, train.tie_breaks)
        # Each tree of a forest starts from the initial scores.
        fresh = self._averaged or train.earlier_sums is None
        self._problem = Problem(
            loss=objective.loss,
            loss_parameter=objective.parameter,
            targets=targets.values,
            weights=targets.weights,
            scores=first_sums(backend, self._initial, targets) if fresh else self._sums_of(train),
            queries=queries,
            share=targets.share,
        )
        self._plan = setup.plan(targets.share.total)
        self._ordered = None
        if setup.params.boosting_type == "ordered":  # first, as the workspace takes what is free
            self._ordered = OrderedModels(setup, self._plan, train, self._problem)
        self._workspace = backend.open_workspace(train.bins, self._problem, self._plan)
        self._grower = Grower(self._workspace, self._plan.rules)
        self._keeps_steps = not (self._ordered or replaces_leaves(setup.params, objective))
        self._tracked_sums = [(own.walker, own.sums) for own in self._tracked.values()]

    @property
    def round_count(self) -> int:
        return self._earlier_rounds + len(self._rounds)

    def add_round(self, learning_rate: float) -> Results:
        self._prepare_round()
        key, trees = self._key(Purpose.NODE_FEATURES), []
        for first in range(0, self._problem.output_count, self._workspace.tree_count):
            grown = self._grower.grow(first, key)
            with phase("update scores"):
                if self._keeps_steps:
                    self._add_steps(grown, first, learning_rate)
                elif self._ordered:
                    self._ordered.add_trees(self._workspace, grown, first, learning_rate)
                else:
                    self._replace_leaves(grown, first, learning_rate)
            trees += grown
        with phase("evaluate"):
            for walker, sums in () if self._keeps_steps else self._tracked_sums:
                walker.add_trees(trees, sums)
            results = self._evaluate(self.round_count + 1)
        # One step, so that an interrupt leaves whole rounds.
        self._rounds.append(_Round(trees, results))
        return results

    def curves(self) -> Curves:
        """A value for each round from the model's first, with NaN where it is not known."""
        curves = {name: dict(own) for name, own in self._earlier_curves.items()}
        for name, results in self._rounds[0].results.items() if self._rounds else ():
            for place, result in enumerate(results):
                own = curves.setdefault(name, {})
                earlier = own.get(result.name, [math.nan] * self._earlier_rounds)
                own[result.name] = earlier + [r.results[name][place].value for r in self._rounds]
        return curves

    def booster(self, round_count: int | None = None) -> Booster:
        """Cut to `round_count`, with the curves of all the rounds."""
        if self.round_count == 0:
            raise ValueError("There is no model before the first round has finished.")
        binning, start = self._setup.binning, self._setup.start
        forests = [start.forest] if start else []
        if self._rounds:
            trees = [tree for own in self._rounds for tree in own.trees]
            forests.append(Forest.from_grown(trees, binning.edges, binning.features, self._initial))
        forest = Forest.join(forests).rounds(0, round_count or self.round_count)
        link = self._setup.objective.link
        traits = self._classes, self._averaged, self.curves() | self._searched, self._has_offsets
        chosen = shown(self._setup.params, forest.round_count - self._earlier_rounds)
        return Booster(forest, link, binning.schema, *traits, binning.encoding, chosen)

    def scores_after(self, round_count: int, name: str) -> Array:
        """The raw scores of an evaluation set, as (outputs, rows)."""
        own = self._tracked[name]
        sums = own.sums
        if round_count < self.round_count:
            sums = self._sums_of(own.examples)
            for finished in self._rounds[: round_count - self._earlier_rounds]:
                own.walker.add_trees(finished.trees, sums)
        if not self._averaged:
            return sums
        base = first_sums(self._setup.backend, self._initial, own.examples.targets)
        return base + sums / round_count

    def _key(self, purpose: Purpose) -> int:
        return stream_key(self._setup.seed, purpose, self.round_count)

    def _prepare_round(self) -> None:
        workspace, setup, sampling = self._workspace, self._setup, self._plan.sampling
        number = self.round_count + 1
        with phase("gradients"):
            if self._ordered:
                self._ordered.start_round(number)
            if function := setup.objective.function:
                workspace.set_gradients(
                    *custom_derivatives(setup.backend, function, self._problem, number)
                )
            elif not (self._averaged and self._rounds):
                workspace.compute_gradients()
        # Gradients say little about a row until the model has taken one full step.
        is_early = number <= 1 / float(setup.params.learning_rate)
        if sampling and not (sampling.top_count and is_early):
            with phase("sample"):
                workspace.sample_rows(self._key(Purpose.ROW_SAMPLE))
        if self._ordered:
            with phase("gradients"):
                self._ordered.compute_gradients(workspace)
        features = self._plan.features
        if features.tree_share < 1:
            every, key = np.ones(len(features.features), bool), self._key(Purpose.TREE_FEATURES)
            workspace.select_features(features.draw(every, features.tree_share, key))

    def _add_steps(self, trees: Sequence[GrownTree], first: int, learning_rate: float) -> None:
        """Scales the trees' Newton steps, and adds them to the scores of every set."""
        for tree in trees:
            values = tree.nodes["value"]
            values[:] = scaled_steps(values, learning_rate, self.round_count + 1)
        self._workspace.add_trees(trees, first, learning_rate, self._tracked_sums)

    def _replace_leaves(self, trees: Sequence[GrownTree], first: int, learning_rate: float) -> None:
        """For a refit, which has one tree and adds it to the training scores, or for a forest."""
        is_refitted = refits_leaves(self._setup.params, self._setup.objective)
        leaves = self._workspace.walker.find_leaves(trees[0]) if is_refitted else None
        rate = 1.0 if self._averaged else learning_rate
        for output, tree in enumerate(trees, first):
            values = self._replaced_values(tree.nodes, output, leaves)
            tree.nodes["value"] = scaled_steps(values, rate, self.round_count + 1)
        if not self._averaged:
            steps = self._setup.backend.asarray(trees[0].nodes["value"].copy())
            self._problem.scores[0] += steps[leaves]

    def _replaced_values(self, nodes: np.ndarray, output: int, leaves: Array | None) -> np.ndarray:
        setup, problem = self._setup, self._problem
        if leaves is None:
            values = forest_values(setup.objective, nodes, self._initial, output)
        else:
            rows, weights = self._workspace.sampled_rows()
            rows = rows if self._plan.sampling else slice(None)
            if problem.weights is not None:
                weights = problem.weights[rows] * (1.0 if weights is None else weights)
            targets, scores = problem.targets[rows], problem.scores[0][rows]
            own = replace(problem, targets=targets, scores=scores[None], weights=weights)
            values = refitted_values(
                setup.backend.xp, setup.params, setup.objective, own, leaves[rows], nodes["count"]
            )
        bound = max_step(setup.params, setup.objective)
        directions = node_directions(nodes, self._plan, setup.binning.edges)
        return settle(nodes, values.clip(-bound, bound), directions)

    def _sums_of(self, examples: Examples) -> Array:
        if examples.earlier_sums is not None:
            return examples.earlier_sums.copy()
        backend = self._setup.backend
        return first_sums(backend, self._initial, examples.targets, averaged=self._averaged)

    def _track(self, name: str, examples: Examples) -> _Tracked:
        setup = self._setup
        with prefixed_errors(f"Cannot evaluate on {name}"):
            metrics = metrics_of(setup.backend, setup.params, setup.objective, examples.targets)
        walker = setup.backend.open_walker(examples.bins)
        return _Tracked(examples, walker, metrics, self._sums_of(examples))

    def _evaluate(self, round_count: int) -> Results:
        sets = {
            name: (own.metrics, self.scores_after(round_count, name))
            for name, own in self._tracked.items()
        }
        return evaluate(self._setup.backend, sets, self._peers, round_count) if sets else {}

    def _curves_that_still_hold(self) -> Curves:
        """Those of the continued model that end in just what these rows give, so are theirs."""
        start, count, held = self._setup.start, self._earlier_rounds, {}
        for name, results in self._evaluate(count).items() if start else ():
            curves = start.evals_result.get(name, {}) if start else {}
            held[name] = {
                own.name: curves[own.name][:count]
                if curves.get(own.name, [])[count - 1 : count] == [own.value]
                else [math.nan] * (count - 1) + [own.value]
                for own in results
            }
        return held
