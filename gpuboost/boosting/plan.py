"""Turns the parameters into the numbers and arrays that a backend works from."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gpuboost import layout
from gpuboost.backends.rules import FeatureRules, Plan, Sampling, TreeRules
from gpuboost.data.binning import Binning
from gpuboost.data.schema import Schema
from gpuboost.data.statistics import Columns
from gpuboost.limits import MAX_SYMMETRIC_DEPTH, require_within
from gpuboost.objectives.objective import ROBUST_LOSSES, Objective
from gpuboost.params import Params

_USUAL_ROUNDS = 30  # even a fit that stops early is likely to take so many


def make_plan(params: Params, objective: Objective, row_count: int, binning: Binning) -> Plan:
    schema, features, encoding = binning.schema, binning.features, binning.encoding
    plain, extra = np.split(features, [np.searchsorted(features, schema.feature_count)])
    rules = np.zeros(len(features), layout.FeatureRule)
    rules["id"], rules["has_edges"] = features, binning.edges.counts > 0
    rules["direction"][: len(plain)] = _directions(params.monotone_constraints, schema)[plain]
    groups = _groups(params.interaction_constraints, schema, plain)
    if groups is not None:
        sources = (encoding.sources[own - schema.feature_count] for own in extra)
        groups = np.vstack([groups, *(shared_groups(params, schema, own) for own in sources)])
    feature_rules = FeatureRules(
        features=rules,
        groups=groups,
        tree_share=float(params.colsample_bytree),
        node_share=float(params.colsample_bynode),
    )
    return Plan(
        rules=_tree_rules(params, objective, row_count),
        features=feature_rules,
        sampling=_sampling(params, row_count),
        expected_rounds=_expected_rounds(params),
    )


def _expected_rounds(params: Params) -> int:
    if params.n_estimators == "auto":
        return _USUAL_ROUNDS
    rounds = int(params.n_estimators)
    return rounds if params.early_stopping_rounds is None else min(rounds, _USUAL_ROUNDS)


def refits_leaves(params: Params, objective: Objective) -> bool:
    """Whether their values come from a pass over the rows."""
    if objective.loss == layout.Loss.TWEEDIE:
        return params.boosting_type == "rf"
    return objective.loss in (*ROBUST_LOSSES, layout.Loss.EXPONENTIAL)


def replaces_leaves(params: Params, objective: Objective) -> bool:
    return params.boosting_type == "rf" or refits_leaves(params, objective)


def max_step(params: Params, objective: Objective) -> float:
    if params.max_delta_step != "auto":
        return float(params.max_delta_step) or math.inf
    return math.inf if replaces_leaves(params, objective) else objective.default_max_step


def symmetric_depth(params: Params) -> int | None:
    """The levels of a symmetric tree, or None under another policy. Too many are refused."""
    if params.grow_policy != "symmetric":
        return None
    depth, max_depth = int(params.num_leaves).bit_length() - 1, int(params.max_depth or -1)
    depth = min(depth, max_depth) if max_depth > 0 else depth
    if depth > MAX_SYMMETRIC_DEPTH:
        raise ValueError(
            f"A symmetric tree can have {MAX_SYMMETRIC_DEPTH} levels, but num_leaves and max_depth "
            f"ask for {depth}. Set max_depth to {MAX_SYMMETRIC_DEPTH} or less."
        )
    return depth


def _tree_size(params: Params, most_leaves: int) -> tuple[int, int]:
    """The leaves and the depth."""
    if depth := symmetric_depth(params):
        # Nodes skip levels, so even a few rows can use them all.
        return 2**depth, depth
    # More leaves than the rows or the depth allow would only take memory.
    num_leaves = min(int(params.num_leaves), max(most_leaves, 2))
    max_depth = min(int(params.max_depth or -1), num_leaves)
    return (min(num_leaves, 2**max_depth), max_depth) if max_depth > 0 else (num_leaves, num_leaves)


def _tree_rules(params: Params, objective: Objective, row_count: int) -> TreeRules:
    min_child_samples = max(int(params.min_child_samples), 1)
    num_leaves, max_depth = _tree_size(params, row_count // min_child_samples)
    return TreeRules(
        num_leaves=num_leaves,
        max_depth=max_depth,
        min_child_samples=min_child_samples,
        min_child_weight=float(params.min_child_weight) * objective.hessian_scale,
        min_split_gain=float(params.min_split_gain),
        reg_alpha=float(params.reg_alpha),
        reg_lambda=float(params.reg_lambda),
        # Where the values are replaced, the bound is for those and not for the search.
        max_step=math.inf if replaces_leaves(params, objective) else max_step(params, objective),
        depthwise=params.grow_policy == "depthwise",
        symmetric=params.grow_policy == "symmetric",
    )


def _sampling(params: Params, row_count: int) -> Sampling | None:
    top_count, chance = 0, float(params.subsample)
    if params.data_sample_strategy == "goss":
        top_count = max(int(row_count * float(params.top_rate)), 1)
        chance = row_count * float(params.other_rate) / max(row_count - top_count, 1)
    elif chance == 1:
        return None
    return Sampling(top_count=top_count, draw_limit=round(min(chance, 1.0) * 2**32))


def _directions(constraints: Any, schema: Schema) -> np.ndarray:
    directions, name = np.zeros(schema.feature_count, np.int32), "monotone_constraints"
    if constraints is None:
        return directions
    if hasattr(constraints, "items"):  # a pandas Series means its labels too
        by_feature = [(schema.find(key, name), value) for key, value in constraints.items()]
    elif len(constraints) == schema.feature_count:
        by_feature = list(enumerate(constraints))
    else:
        raise ValueError(
            f"{name} has {len(constraints)} values, but X has {schema.feature_count} columns. "
            "Give one for each, or a dict by column name."
        )
    if len(dict(by_feature)) < len(by_feature):
        raise ValueError(f"{name} names a column more than once.")
    for feature, direction in by_feature:
        if not isinstance(direction, numbers.Real) or direction not in (-1, 0, 1):
            raise ValueError(f"{name} must hold -1, 0 or 1, got {direction!r}.")
        if direction and feature in schema.levels:
            raise ValueError(f"{schema.label(feature)} is categorical, so it cannot be in {name}.")
        directions[feature] = float(direction)
    return directions


def shared_groups(params: Params, schema: Schema, columns: Columns) -> np.ndarray:
    """The interaction groups that hold all these columns. Without constraints, one holds all."""
    groups = _groups(params.interaction_constraints, schema, np.array(columns))
    return np.ones(1, np.uint64) if groups is None else np.asarray(np.bitwise_and.reduce(groups))


def _groups(constraints: Any, schema: Schema, features: np.ndarray) -> np.ndarray | None:
    if constraints is None:
        return None
    name = "interaction_constraints"
    require_within(len(constraints), 64 * layout.MAX_GROUP_WORDS, name, "groups")
    groups = np.zeros((len(features), max(-(-len(constraints) // 64), 1)), np.uint64)
    for number, group in enumerate(constraints):
        if not isinstance(group, Collection) or isinstance(group, str | bytes | Mapping):
            raise ValueError(f"{name} must be a list of lists of columns, but it holds {group!r}.")
        members = np.array([schema.find(item, name) for item in group], np.int64)
        places = np.searchsorted(features, members[np.isin(members, features)])
        groups[places, number // 64] |= np.uint64(1 << number % 64)
    return groups
