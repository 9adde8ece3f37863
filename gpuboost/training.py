"""The boosting loop."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from gpuboost.backends.protocol import Backend, Goss, Problem, TreeRules
from gpuboost.booster import Booster
from gpuboost.data.arrays import as_vector
from gpuboost.data.binning import bin_data
from gpuboost.data.targets import Targets, prepare_targets
from gpuboost.dataset import Dataset, Unbinned
from gpuboost.grower import Grower
from gpuboost.layout import Loss
from gpuboost.objectives import default_max_step, initial_scores
from gpuboost.params import Params
from gpuboost.randomness import Purpose, seed_from, stream_key
from gpuboost.tracing import phase
from gpuboost.tree import Forest, GrownTree

# Far above any target, and far enough below overflow that the next round's gradients are finite.
_DIVERGED = 1e140


def fit_booster(
    params: Params, source: Dataset | Unbinned, *, classify: bool
) -> tuple[Booster, np.ndarray | None, str]:
    """Returns the model, a classifier's classes, and the device that trained it."""
    backend = source.choose_backend(params)
    with backend.session(), phase("fit"):
        # A frame of its own, so that its arrays are gone when the session releases the memory.
        return *_fit(backend, params, source, classify), backend.name


def _fit(
    backend: Backend, params: Params, source: Dataset | Unbinned, classify: bool
) -> tuple[Booster, np.ndarray | None]:
    seed = seed_from(params.random_state)
    with _reported("targets", backend, params):
        y = as_vector(source.y, "y", len(source.y), labels=classify)
        targets = prepare_targets(backend, y, source.sample_weight, classify=classify)
        problem = _pose_problem(backend, targets)
    rules = _tree_rules(params, problem)
    goss = _goss(params, problem.row_count)

    if isinstance(source, Dataset):
        binned = source.binned
    else:
        with _reported("binning", backend, params):
            check_room = partial(backend.check_room, problem=problem, rules=rules, goss=goss)
            binned = bin_data(backend, source.data, targets.rows, params, check_room=check_room)

    with _reported("boosting", backend, params):
        workspace = backend.open_workspace(binned.bins, problem, rules, goss)
        grower = Grower(workspace, rules)
        trees: list[GrownTree] = []
        for boosting_round in range(params.n_estimators):
            with phase("gradients"):
                workspace.compute_gradients()
            # Gradients say little about a row until the model has taken one full step.
            if goss and boosting_round + 1 > 1 / rules.learning_rate:
                with phase("sample"):
                    workspace.sample_rows(stream_key(seed, Purpose.GOSS, boosting_round))
            for first_output in range(0, problem.output_count, workspace.tree_count):
                grown = grower.grow(first_output)
                if not all(np.abs(tree.nodes["value"]).max() < _DIVERGED for tree in grown):
                    raise ValueError(
                        f"Training diverged in round {boosting_round + 1}. "
                        f"Lower learning_rate, which is {params.learning_rate}."
                    )
                trees += grown

    forest = Forest.from_grown(trees, binned.edges, binned.features, problem.initial_scores)
    return Booster(forest, problem.loss, binned.schema), targets.classes


def _pose_problem(backend: Backend, targets: Targets) -> Problem:
    class_count = 0 if targets.classes is None else len(targets.classes)
    loss = {0: Loss.SQUARED_ERROR, 2: Loss.LOGISTIC}.get(class_count, Loss.SOFTMAX)
    scores = initial_scores(backend.xp, loss, targets.values, targets.weights, class_count)
    return Problem(
        loss=loss, targets=targets.values, weights=targets.weights, initial_scores=scores
    )


def _tree_rules(params: Params, problem: Problem) -> TreeRules:
    min_child_samples = max(int(params.min_child_samples), 1)
    # More leaves than the rows or the depth allow would only take memory.
    num_leaves = min(int(params.num_leaves), max(problem.row_count // min_child_samples, 2))
    max_depth = min(int(params.max_depth or -1), num_leaves)
    if max_depth > 0:
        num_leaves = min(num_leaves, 2**max_depth)
    if params.max_delta_step == "auto":
        max_step = default_max_step(problem.loss)
    else:
        max_step = float(params.max_delta_step) or math.inf
    return TreeRules(
        num_leaves=num_leaves,
        max_depth=max_depth if max_depth > 0 else num_leaves,
        min_child_samples=min_child_samples,
        min_child_weight=float(params.min_child_weight),
        min_split_gain=float(params.min_split_gain),
        reg_alpha=float(params.reg_alpha),
        reg_lambda=float(params.reg_lambda),
        max_step=max_step,
        learning_rate=float(params.learning_rate),
    )


def _goss(params: Params, row_count: int) -> Goss | None:
    if params.data_sample_strategy != "goss":
        return None
    top_count = max(int(row_count * float(params.top_rate)), 1)
    chance = row_count * float(params.other_rate) / max(row_count - top_count, 1)
    return Goss(top_count=top_count, draw_limit=round(min(chance, 1.0) * 2**32))


@contextmanager
def _reported(name: str, backend: Backend, params: Params) -> Iterator[None]:
    start = time.perf_counter()
    with phase(name):
        yield
    if params.verbose > 0:
        seconds = time.perf_counter() - start
        print(f"gpuboost: {name} took {seconds:.3f} s on {backend.name}", file=sys.stderr)
