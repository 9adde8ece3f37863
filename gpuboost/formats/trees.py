"""The forest in a model file. Prediction trusts every index, so each is checked here."""

from collections.abc import Mapping

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.formats.expect import fields_of, require
from gpuboost.layout import LEAF, SUBSET_SIZE
from gpuboost.limits import MAX_LEAVES
from gpuboost.ranges import starts_of
from gpuboost.tree import Forest, TreeNode

Arrays = Mapping[str, np.ndarray]

# Spelled out, so that a change to the layout in memory cannot change the file.
_FOREST_DTYPES = {"initial_scores": "<f8", "tree_sizes": "<i8", "subset_levels": "<i4"}
_NODE_DTYPES = {
    "feature": "<i4",
    "left": "<i4",
    "threshold": "<f8",
    "missing_left": "|u1",
    "has_subset": "|u1",
    "subset_size": "|u1",
    "value": "<f8",
    "gain": "<f8",
    "weight": "<f8",
    "count": "<i8",
}
_DTYPES = _FOREST_DTYPES | _NODE_DTYPES
_MAX_NODES = 2**31 - 1  # kernels number them in 32 bits
_MAX_VALUE = 1e200  # above what training allows, and so low that no sum of leaves overflows


def encode_forest(forest: Forest) -> Arrays:
    own = {name: getattr(forest, name).astype(dtype) for name, dtype in _FOREST_DTYPES.items()}
    return own | {name: forest.nodes[name].astype(dtype) for name, dtype in _NODE_DTYPES.items()}


def decode_forest(arrays: Arrays, schema: Schema, extra_features: int) -> Forest:
    fields_of(arrays, "the list of arrays", **dict.fromkeys(_DTYPES, np.ndarray))
    for name, dtype in _DTYPES.items():
        require(arrays[name].dtype == dtype, f"the array {name!r} must have the dtype {dtype}")
    _check_sizes(arrays)
    _check_numbers(arrays)
    _check_children(arrays)
    _check_questions(arrays, schema, schema.feature_count + extra_features)

    nodes = np.zeros(len(arrays["feature"]), TreeNode)
    for name in _NODE_DTYPES:
        nodes[name] = arrays[name]
    return Forest(
        nodes=nodes,
        tree_sizes=arrays["tree_sizes"].astype(np.int64),
        initial_scores=arrays["initial_scores"].astype(np.float64),
        subset_levels=arrays["subset_levels"].astype(np.int32),
    )


def _require_each(holds: np.ndarray, thing: str, fault: str) -> None:
    if not holds.all():
        raise ValueError(f"{thing} {holds.argmin():,} {fault}")


def _check_sizes(arrays: Arrays) -> None:
    sizes, outputs = arrays["tree_sizes"], len(arrays["initial_scores"])
    require(
        len(sizes) and outputs and len(sizes) % outputs == 0,
        f"{len(sizes):,} trees are not whole rounds of {outputs:,} output(s)",
    )
    _require_each((sizes >= 1) & (sizes < 2 * MAX_LEAVES), "tree", "has a size out of range")
    count = int(sizes.sum())
    require(count <= _MAX_NODES, f"it has more than {_MAX_NODES:,} nodes")
    for name in _NODE_DTYPES:
        length = len(arrays[name])
        require(length == count, f"the array {name!r} has {length:,} values for {count:,} nodes")


def _check_numbers(arrays: Arrays) -> None:
    for name, thing in (("initial_scores", "output"), ("value", "node")):
        is_bounded = np.abs(arrays[name]) <= _MAX_VALUE
        _require_each(is_bounded, thing, f"has a value that is NaN or beyond ±{_MAX_VALUE:g}")
    # The gain is a square, which can overflow before training counts as diverged.
    _require_each(~np.isnan(arrays["gain"]), "node", "has a gain that is NaN")
    _require_each(np.isfinite(arrays["weight"]), "node", "has a weight that is not finite")
    for name in ("weight", "count"):
        _require_each(arrays[name] >= 0, "node", f"has a negative {name}")
    for name in ("missing_left", "has_subset"):
        _require_each(arrays[name] <= 1, "node", f"has a {name} that is neither 0 nor 1")


def _check_children(arrays: Arrays) -> None:
    sizes, is_leaf = arrays["tree_sizes"], arrays["feature"] == LEAF
    for name in ("left", "threshold", "missing_left", "has_subset"):
        _require_each(~is_leaf | (arrays[name] == 0), "node", f"is a leaf, but its {name} is not 0")
    starts = starts_of(sizes)
    lefts = arrays["left"] + starts[:-1].repeat(sizes)
    # With every step forward, no walk can loop.
    is_later = lefts > np.arange(len(lefts))
    _require_each(is_leaf | is_later, "node", "has a child that does not come after it")
    is_inside = lefts + 1 < starts[1:].repeat(sizes)
    _require_each(is_leaf | is_inside, "node", "has a child outside its tree")
    reached = np.concatenate([starts[:-1], lefts[~is_leaf], lefts[~is_leaf] + 1])
    is_reached_once = np.bincount(reached, minlength=len(lefts)) == 1
    _require_each(is_reached_once, "node", "is not reached exactly once")


def _check_questions(arrays: Arrays, schema: Schema, feature_count: int) -> None:
    features, thresholds = arrays["feature"], arrays["threshold"]
    is_known = (features >= LEAF) & (features < feature_count)
    _require_each(is_known, "node", "has a feature out of range")
    _require_each(~np.isnan(thresholds), "node", "has a threshold that is NaN")

    has_subset, sizes = arrays["has_subset"] == 1, arrays["subset_size"]
    categorical = np.array(sorted(schema.levels), np.int64)
    is_categorical = np.isin(features, categorical)
    _require_each(is_categorical | ~has_subset, "node", "has a subset of a column without levels")
    is_cut = ~has_subset | (thresholds != 0)
    _require_each(~(is_categorical & is_cut), "node", "has a threshold on a categorical column")
    _require_each(has_subset | (sizes == 0), "node", "has a subset's size, but no subset")
    _require_each(sizes <= SUBSET_SIZE, "node", f"has a subset of more than {SUBSET_SIZE} levels")

    level_counts = np.array([len(schema.levels[own]) for own in categorical.tolist()], np.int64)
    level_counts = level_counts[np.searchsorted(categorical, features[has_subset])]
    _check_subsets(arrays["subset_levels"], sizes[has_subset], level_counts)


def _check_subsets(levels: np.ndarray, sizes: np.ndarray, level_counts: np.ndarray) -> None:
    starts = starts_of(sizes)
    require(
        len(levels) == starts[-1],
        f"the subsets have {starts[-1]:,} levels, but {len(levels):,} are stored",
    )
    is_known = (levels >= 0) & (levels < level_counts.repeat(sizes))
    _require_each(is_known, "subset entry", "is a level out of range")
    ascends = np.diff(levels, prepend=levels[:1]) > 0
    ascends[starts[:-1][sizes > 0]] = True
    _require_each(ascends, "subset entry", "is not in ascending order")
