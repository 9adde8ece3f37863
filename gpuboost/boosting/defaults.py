"""What 'auto' stands for in each parameter. The rules see the task and the table's shape alone."""

import copy
import math
from typing import Any, TypeVar

from gpuboost.limits import MAX_LEAVES
from gpuboost.params import PLAIN_DEFAULTS, Params, finds_rounds

_Params = TypeVar("_Params", bound=Params)
_SYMMETRIC_DEPTH = 6
_PLAIN_ROUNDS = 100

_SMALL_ROWS = 2_000
_MEDIUM_ROWS = 5_000
_LARGE_ROWS = 100_000
_HUGE_ROWS = 1_000_000
_WIDE_COLUMNS = 200


def with_values(params: _Params, **values: Any) -> _Params:
    changed = copy.copy(params)
    vars(changed).update(values)
    return changed


def candidates(params: _Params, row_count: int, column_count: int) -> list[_Params]:
    """Copies in which only `n_estimators` may still be 'auto'. A search picks among them, and the
    first serves where there is none."""
    if not finds_rounds(params):
        return [_filled(params, PLAIN_DEFAULTS | {"n_estimators": _PLAIN_ROUNDS})]
    return [
        _filled(params, _by_shape(policy, row_count))
        for policy in _policies(params, row_count, column_count)
    ]


def _filled(params: _Params, values: dict[str, Any]) -> _Params:
    if params.data_sample_strategy == "goss":
        values["subsample"] = 1.0
    if "symmetric" in (params.grow_policy, values["grow_policy"]):
        depth = int(params.max_depth or -1)
        values["num_leaves"] = min(
            2 ** min(depth if depth > 0 else _SYMMETRIC_DEPTH, 32), MAX_LEAVES
        )
    return with_values(params, **{k: v for k, v in values.items() if getattr(params, k) == "auto"})


def _policies(params: Params, row_count: int, column_count: int) -> list[str]:
    """Symmetric trees overfit least. Leaf-wise ones find more, given the rows."""
    if params.grow_policy != "auto":
        return [params.grow_policy]
    # Whoever sets these has LightGBM's trees in mind, and the constraints bind a whole level.
    shapes_trees = params.num_leaves != "auto" or int(params.max_depth or -1) > 0
    if shapes_trees or params.interaction_constraints is not None or row_count >= _HUGE_ROWS:
        return ["leafwise"]
    if column_count > _WIDE_COLUMNS:  # often sparse, and then few nodes can share a question
        return ["leafwise", "symmetric"]
    return ["symmetric"] if row_count < _SMALL_ROWS else ["symmetric", "leafwise"]


def _by_shape(policy: str, row_count: int) -> dict[str, Any]:
    is_symmetric, is_large = policy == "symmetric", row_count >= _LARGE_ROWS
    return {
        "grow_policy": policy,
        "learning_rate": 0.06,
        "num_leaves": 127 if is_large else 31,
        "min_child_samples": 1 if is_symmetric else min(max(row_count // 50, 1), 20),
        "reg_lambda": 3.0 if is_symmetric else 1.0,
        "subsample": 0.8,
        "colsample_bytree": 1.0,
        "colsample_bynode": 0.4 if row_count < _MEDIUM_ROWS else 0.6,
    }


def shown(params: Params, added_rounds: int) -> dict[str, Any]:
    """The values that a model records, in built-in types."""
    rounds = added_rounds if params.n_estimators == "auto" else int(params.n_estimators)
    values = {name: type(own)(getattr(params, name)) for name, own in PLAIN_DEFAULTS.items()}
    return {"n_estimators": rounds, **values}


def stopping_early(params: _Params) -> _Params:
    """For a run that is to find its own end. Both limits are distances: rounds times the rate."""
    rate = float(params.learning_rate)
    patience = params.early_stopping_rounds or math.ceil(min(max(3 / rate, 10), 1000))
    most = math.ceil(min(max(120 / rate, 500), 20_000))
    return with_values(params, n_estimators=most, early_stopping_rounds=patience)


def search_folds(row_count: int) -> tuple[int, float]:
    """How many parts are held out in turn, and each one's share of the rows."""
    count = 3 if row_count < _SMALL_ROWS else 2 if row_count < _MEDIUM_ROWS else 1
    return count, max(min(10_000 / row_count, 0.2), 0.05)


def hastened(params: _Params) -> _Params:
    """The best product of rounds and rate hardly depends on the rate, so a search can hurry."""
    return with_values(params, learning_rate=2 * float(params.learning_rate))


def unhurried(params: _Params, held_share: float) -> _Params:
    """The same distance in finer steps, the more so the cheaper. More rows can go a bit further."""
    rounds = int(params.n_estimators)
    pace = min(max(600 / max(rounds, 1), 1.5), 3.0)
    rate = float(f"{float(params.learning_rate) / pace:.2g}")
    distance = rounds * float(params.learning_rate) * (1 + held_share)
    return with_values(params, learning_rate=rate, n_estimators=round(distance / rate))
