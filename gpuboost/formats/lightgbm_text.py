"""Writes a forest in LightGBM's text format.

Some things differ from our trees. There is no initial score, so the first round's leaves hold it.
A missing or unknown category always goes right, so a node that sends it left is mirrored. Rounds
that we average are divided here, since LightGBM's own averaging skips raw scores and contributions.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.data.levels import Level
from gpuboost.formats.names import made_distinct
from gpuboost.layout import LEAF, Link
from gpuboost.tree import Forest

_OBJECTIVES = {
    Link.IDENTITY: "regression",
    Link.LOG: "poisson",
    Link.LOGIT: "binary sigmoid:1",
    Link.HALF_LOGIT: "binary sigmoid:2",
    Link.SOFTMAX: "multiclass num_class:{}",
}
_CATEGORICAL, _MISSING_LEFT, _NAN_IS_MISSING = 1, 2, 8  # the bits of a decision_type
_WORD_BITS = 32
# They part the format's fields, or break the JSON of `dump_model`, which escapes nothing.
_RESERVED = frozenset(' =",:[]{}\\')


class Inputs(NamedTuple):
    """The columns that the exported trees take. The forest's features are places among them."""

    names: Sequence[str]
    codes: Mapping[int, np.ndarray]
    """For a categorical column, what LightGBM is given for each of our levels."""
    pandas_categories: Sequence[Sequence[Level]]
    """For each categorical column of a pandas frame, the value that each code stands for."""


def lightgbm_text(forest: Forest, link: Link, averaged: bool, inputs: Inputs) -> str:
    outputs = forest.output_count
    values = forest.nodes["value"] / (forest.round_count if averaged else 1)
    first_round = forest.initial_scores.repeat(forest.tree_sizes[:outputs])
    values[: len(first_round)] += first_round
    cuts = forest.roots[1:]
    levels = np.split(forest.subset_levels, forest.subset_starts[cuts])
    trees = [
        _lines({"Tree": number} | _tree_fields(*own, inputs.codes)) + "\n\n"
        for number, own in enumerate(
            zip(forest.trees(), np.split(values, cuts), levels, strict=True)
        )
    ]
    objective = _OBJECTIVES[link].format(outputs)
    header = {
        "version": "v4",
        "num_class": outputs,
        "num_tree_per_iteration": outputs,
        "label_index": 0,
        "max_feature_idx": len(inputs.names) - 1,
        "objective": objective,
        "feature_names": " ".join(_safe_names(inputs.names)),
        "feature_infos": " ".join(
            _domain(inputs.codes.get(place)) for place in range(len(inputs.names))
        ),
        "tree_sizes": np.array([len(tree) for tree in trees]),
    }
    return (
        f"tree\n{_lines(header)}\n{''.join(trees)}end of trees\n\n"
        f"parameters:\n[objective: {objective.split()[0]}]\n[num_class: {outputs}]\n"
        f"end of parameters\n\npandas_categorical:{json.dumps(inputs.pandas_categories)}\n"
    )


def _safe_names(names: Sequence[str]) -> list[str]:
    safe = [
        "".join(c if c.isprintable() and c not in _RESERVED else "_" for c in name) or "_"
        for name in names
    ]
    return made_distinct(safe, kept=[new == old for new, old in zip(safe, names, strict=True)])


def _domain(codes: np.ndarray | None) -> str:
    """The model does not know a column's range. -1 is LightGBM's code for a missing category."""
    return "[-inf:inf]" if codes is None else ":".join(map(str, [-1, *codes.tolist()]))


def _lines(fields: Mapping[str, object]) -> str:
    return "".join(
        f"{key}={' '.join(map(repr, own.tolist())) if isinstance(own, np.ndarray) else own}\n"
        for key, own in fields.items()
    )


def _tree_fields(
    nodes: np.ndarray, values: np.ndarray, levels: np.ndarray, codes: Mapping[int, np.ndarray]
) -> dict[str, object]:
    is_split = nodes["feature"] != LEAF
    splits, leaves = nodes[is_split], nodes[~is_split]
    numbers = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split))
    has_subset = splits["has_subset"]
    is_mirrored = has_subset & splits["missing_left"]
    bitsets = _bitsets(splits[has_subset], levels, codes)
    sides = np.where(has_subset, _CATEGORICAL, _MISSING_LEFT * splits["missing_left"])
    thresholds = splits["threshold"].astype(object)
    thresholds[has_subset] = range(len(bitsets))
    fields = {
        "num_leaves": len(leaves),
        "num_cat": len(bitsets),
        "split_feature": splits["feature"],
        "split_gain": _within(splits["gain"], np.float32),
        "threshold": thresholds,
        "decision_type": sides | _NAN_IS_MISSING,
        "left_child": numbers[splits["left"] + is_mirrored],
        "right_child": numbers[splits["left"] + ~is_mirrored],
        "leaf_value": _within(values[~is_split], np.float64),
        "leaf_weight": leaves["weight"],
        "leaf_count": leaves["count"],
        "internal_value": values[is_split],
        "internal_weight": splits["weight"],
        "internal_count": splits["count"],
    }
    if bitsets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, bitsets)])
        fields["cat_threshold"] = np.concatenate(bitsets)
    return fields | {"is_linear": 0, "shrinkage": 1}


def _within(numbers: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    """Treelite refuses a number that overflows or underflows the type that it reads it as."""
    limits = np.finfo(dtype)
    normal = np.where(np.abs(numbers) < limits.smallest_normal, 0.0, numbers)
    return np.clip(normal, limits.min, limits.max)


def _bitsets(
    splits: np.ndarray, levels: np.ndarray, codes: Mapping[int, np.ndarray]
) -> list[np.ndarray]:
    """For each split, the codes that part from the missing values."""
    bitsets, stops = [], np.cumsum(splits["subset_size"], dtype=np.int64)
    for split, subset in zip(splits, np.split(levels, stops)[:-1], strict=True):
        own = codes[int(split["feature"])]
        chosen = np.delete(own, subset) if split["missing_left"] else own[subset]
        flags = np.zeros((chosen.max(initial=0) // _WORD_BITS + 1) * _WORD_BITS, bool)
        flags[chosen] = True
        bitsets.append(np.packbits(flags, bitorder="little").view("<u4"))
    return bitsets
