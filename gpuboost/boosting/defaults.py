"""What 'auto' stands for in each parameter. The rules see the task and the table's shape alone."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from gpuboost.limits import MAX_LEAVES
from gpuboost.params import PLAIN_DEFAULTS, Params, RegressorParams, finds_rounds

_Params = TypeVar("_Params", bound=Params)
_PLAIN_ROUNDS = 100
_SYMMETRIC_LEAVES = 64
_NEGLIGIBLE_LOG_LOSS = 0.25  # of all the rows together
_FULL_DEPTH = 7  # up to this, a max_depth gets all the leaves that it allows
_FEW_LEAVES = 8
_WIDE_COLUMNS = 1_000  # such tables are mostly sparse, and few nodes can share a question
_MOST_ROUNDS = 20_000
_SLOWEST_SEARCH, _HURRIED_RATE = 0.01, 0.1
_ROBUST_OBJECTIVES = ("absolute_error", "huber", "quantile")
_ROWS_BEYOND_QUANTILE = 5


class _Size(NamedTuple):
    below_rows: float
    trees: tuple[tuple[str, int], ...]
    """The policies and leaves that a search tries."""
    folds: int
    learning_rate: float
    subsample: float
    column_share: float
    least_columns: int


# Symmetric trees overfit least. Leaf-wise ones find more, given the rows.
_SIZES = (
    _Size(2_000, (("symmetric", 16), ("symmetric", 64)), 3, 0.06, 0.7, 0.4, 3),
    _Size(5_000, (("symmetric", 64), ("leafwise", 15)), 2, 0.06, 0.8, 0.4, 3),
    _Size(20_000, (("symmetric", 64), ("leafwise", 31)), 1, 0.06, 0.8, 0.5, 5),
    _Size(100_000, (("symmetric", 64), ("leafwise", 31)), 1, 0.06, 0.9, 0.5, 7),
    _Size(1_000_000, (("symmetric", 64), ("leafwise", 127)), 1, 0.08, 1.0, 0.5, 7),
    _Size(math.inf, (("leafwise", 255),), 1, 0.1, 1.0, 0.7, 7),
)


def _size_of(row_count: int) -> _Size:
    return next(size for size in _SIZES if row_count < size.below_rows)


def with_values(params: _Params, **values: Any) -> _Params:
    changed = copy.copy(params)
    vars(changed).update(values)
    return changed


def candidates(
    params: _Params, row_count: int, column_count: int, hessian_scale: float = 1.0
) -> list[_Params]:
    """Copies in which only `n_estimators` may still be 'auto'. A search picks among them, and the
    first serves where there is none. L2 follows the hessians, or it would swamp tiny ones."""
    if not finds_rounds(params):
        values = PLAIN_DEFAULTS | {"n_estimators": _PLAIN_ROUNDS}
        if params.grow_policy == "symmetric":
            values["num_leaves"] = _symmetric_leaves(params)
        return [_filled(params, values)]
    size, found = _size_of(row_count), []
    column_share = max(size.column_share, round(min(size.least_columns / column_count, 1.0), 2))
    for policy, leaves in _trees(params, size, column_count):
        is_symmetric = policy == "symmetric"
        least_rows = 1 if is_symmetric else min(max(row_count // 50, 1), 10)
        values = {
            "grow_policy": policy,
            "num_leaves": leaves,
            "learning_rate": size.learning_rate,
            "min_child_samples": max(least_rows, _rows_for_quantile(params, row_count)),
            "reg_lambda": _rounded((3.0 if is_symmetric else 1.0) * hessian_scale),
            "subsample": 1.0 if params.data_sample_strategy == "goss" else size.subsample,
            "colsample_bytree": 1.0,
            "colsample_bynode": column_share,
        }
        found.append(_filled(params, values))
    return found


def _rows_for_quantile(params: Params, row_count: int) -> int:
    """No penalty shrinks a leaf that is a quantile of its rows, so small ones copy outliers."""
    if not isinstance(params, RegressorParams) or params.objective not in _ROBUST_OBJECTIVES:
        return 1
    level = float(params.alpha) if params.objective == "quantile" else 0.5
    return round(min(_ROWS_BEYOND_QUANTILE / min(level, 1 - level), row_count // 10, 100))


def _rounded(value: float) -> float:
    """Users read and copy the chosen values."""
    return float(f"{value:.2g}")


def _filled(params: _Params, values: dict[str, Any]) -> _Params:
    return with_values(params, **{k: v for k, v in values.items() if getattr(params, k) == "auto"})


def _symmetric_leaves(params: Params) -> int:
    depth = int(params.max_depth or -1)
    return 1 << min(depth, MAX_LEAVES.bit_length() - 1) if depth > 0 else _SYMMETRIC_LEAVES


def _trees(params: Params, size: _Size, column_count: int) -> Sequence[tuple[str, int]]:
    if params.grow_policy == "symmetric":
        return [("symmetric", _symmetric_leaves(params))]
    depth = max(int(params.max_depth or 0), 0)
    suits_symmetric = (
        params.num_leaves == "auto"
        and depth == 0
        and column_count <= _WIDE_COLUMNS
        # A level's one question would tighten the groups, and takes one level of a category.
        and params.interaction_constraints is None
        and params.categorical_encoding != "subset"
    )
    if params.grow_policy == "auto" and suits_symmetric:
        return size.trees
    leaves = next((leaves for policy, leaves in size.trees if policy == "leafwise"), _FEW_LEAVES)
    return [("leafwise", max(leaves, 2 ** min(depth, _FULL_DEPTH)))]


def shown(params: Params, added_rounds: int) -> dict[str, Any]:
    """The values that a model records, in built-in types."""
    # Early stopping may choose a round of the model that training continued.
    rounds = max(added_rounds, 0) if params.n_estimators == "auto" else int(params.n_estimators)
    values = {name: type(own)(getattr(params, name)) for name, own in PLAIN_DEFAULTS.items()}
    return {"n_estimators": rounds, **values}


def stopping_early(params: _Params, row_count: int) -> _Params:
    """For a run that is to find its own end. Both limits are distances: rounds times the rate."""
    rate = float(params.learning_rate)
    patience = params.early_stopping_rounds or math.ceil(min(max(3 / rate, 10), 1000))
    most = math.ceil(min(max(120 / rate, 500), _MOST_ROUNDS))
    # Where the classes are separable, the loss would creep towards 0 for ever.
    creeps = params.takes_labels and params.eval_metric is None
    tol = params.tol or creeps * _NEGLIGIBLE_LOG_LOSS / row_count
    return with_values(params, n_estimators=most, early_stopping_rounds=patience, tol=tol)


def search_folds(row_count: int) -> tuple[int, float]:
    """How many parts are held out in turn, and each one's share of the rows."""
    return _size_of(row_count).folds, max(min(10_000 / row_count, 0.2), 0.05)


def may_hurry(given: Params) -> bool:
    """A search keeps to the user's rate, unless each of its models would then take for ever."""
    return given.learning_rate == "auto" or float(given.learning_rate) < _SLOWEST_SEARCH


def hastened(params: _Params) -> _Params:
    """The best product of rounds and rate hardly depends on the rate, so a search can hurry."""
    return with_values(params, learning_rate=max(2 * float(params.learning_rate), _HURRIED_RATE))


def unhurried(params: _Params, given: Params, output_count: int, held_share: float) -> _Params:
    """The same distance in finer steps, the more so the cheaper. More rows can go a bit further."""
    rounds = int(params.n_estimators)
    trees = max(rounds, 1) * output_count
    pace = 3.0 if trees <= 200 else 2.0 if trees <= 400 else 1.5 if trees <= 2_000 else 1.0
    rate = _rounded(float(params.learning_rate) / pace)
    if given.learning_rate != "auto":
        rate = float(given.learning_rate)
    distance = rounds * float(params.learning_rate) * (1 + held_share)
    rounds = round(min(distance / rate, _MOST_ROUNDS))
    return with_values(params, learning_rate=rate, n_estimators=rounds)
