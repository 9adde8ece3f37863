"""What 'auto' stands for in each parameter. It depends on the task and the table's shape alone."""

import copy
import math
from typing import Any, TypeVar

from gpuboost.params import PLAIN_DEFAULTS, Params, finds_rounds

_Params = TypeVar("_Params", bound=Params)
_SYMMETRIC_DEPTH = 6
_ROUNDS_WITHOUT_SEARCH = 100


def with_values(params: _Params, **values: Any) -> _Params:
    changed = copy.copy(params)
    vars(changed).update(values)
    return changed


def resolved(params: _Params, row_count: int, feature_count: int, output_count: int) -> _Params:
    """A copy in which only `n_estimators` may still be 'auto', if a search is to find it."""
    values: dict[str, Any] = dict(PLAIN_DEFAULTS)
    if finds_rounds(params):
        values |= _for_search(row_count, feature_count, output_count)
    else:
        values["n_estimators"] = _ROUNDS_WITHOUT_SEARCH
    if params.data_sample_strategy == "goss":
        values["subsample"] = 1.0
    if params.grow_policy == "symmetric":
        depth = int(params.max_depth or -1)
        values["num_leaves"] = 2 ** (min(depth, 17) if depth > 0 else _SYMMETRIC_DEPTH)
    return with_values(params, **{k: v for k, v in values.items() if getattr(params, k) == "auto"})


def _for_search(row_count: int, feature_count: int, output_count: int) -> dict[str, Any]:
    return {
        "learning_rate": 0.06,
        "num_leaves": 31,
        "min_child_samples": min(max(row_count // 50, 1), 20),
        "reg_lambda": 1.0,
        "subsample": 0.8,
        "colsample_bynode": 0.4,
    }


def shown(params: Params, added_rounds: int) -> dict[str, int | float]:
    """The values that a model records, as built-in numbers."""
    rounds = added_rounds if params.n_estimators == "auto" else int(params.n_estimators)
    values = {name: type(own)(getattr(params, name)) for name, own in PLAIN_DEFAULTS.items()}
    return {"n_estimators": rounds, **values}


def stopping_early(params: _Params) -> _Params:
    """For a run that is to find its own end. Both limits are distances: rounds times the rate."""
    rate = float(params.learning_rate)
    patience = params.early_stopping_rounds or min(max(math.ceil(2.5 / rate), 10), 1000)
    most = min(max(math.ceil(120 / rate), 1000), 20_000)
    return with_values(params, n_estimators=most, early_stopping_rounds=patience)


def search_folds(row_count: int) -> tuple[int, float]:
    """How many parts are held out in turn, and each one's share of the rows."""
    if row_count < 2_000:
        return 5, 0.2
    return (2 if row_count < 5_000 else 1), max(min(10_000 / row_count, 0.2), 0.05)
