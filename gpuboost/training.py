"""`train` and `cv`: training with a dict of parameters, on a `Dataset`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.boosting.fit import EvalSets
from gpuboost.boosting.folds import CVResult, cross_validate
from gpuboost.dataset import Dataset
from gpuboost.estimators import Estimator, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.foreign import advises_on_names
from gpuboost.params import check_params


@advises_on_names
def train(
    params: Mapping[str, Any] | Estimator,
    data: Dataset,
    *,
    eval_set: Any = None,
    eval_sample_weight: Any = None,
    eval_init_score: Any = None,
    eval_qid: Any = None,
    callbacks: Any = None,
    init_model: Any = None,
) -> Booster:
    """The booster of the estimator that suits `params["objective"]`, whose `fit` has the details.

    `params` may also be an estimator, which is left unfitted.
    """
    sets = EvalSets(
        eval_set=eval_set,
        eval_sample_weight=eval_sample_weight,
        eval_init_score=eval_init_score,
        eval_qid=eval_qid,
    )
    estimator = _estimator_for(params, data)
    return estimator._fit(data, (None,) * 4, sets, callbacks, init_model).booster_


@advises_on_names
def cv(
    params: Mapping[str, Any] | Estimator,
    data: Dataset,
    folds: Any = 5,
    *,
    groups: Any = None,
    callbacks: Any = None,
) -> CVResult:
    """Trains a model for each fold, side by side. Early stopping watches their mean.

    `folds` is a scikit-learn splitter, pairs of row indices, or a number of shuffled folds. Those
    keep each of the `groups` or of a ranking's queries together, or else are stratified by class.
    """
    estimator = _estimator_for(params, data)
    check_params(estimator)
    return cross_validate(estimator, data, folds, groups, callbacks)


def _estimator_for(params: Mapping[str, Any] | Estimator, data: Dataset) -> Estimator:
    if not isinstance(data, Dataset):
        raise TypeError(
            f"data must be a Dataset, such as Dataset(X, y), got a {type(data).__name__}."
        )
    if isinstance(params, Estimator):
        return type(params)(**params.get_params(deep=False))
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict or an estimator, got a {type(params).__name__}.")
    objective = params.get("objective")
    if objective in ("log_loss", "exponential"):
        return GPUBoostClassifier(**params)
    if objective == "lambdarank" or (data.info.qid is not None and not isinstance(objective, str)):
        return GPUBoostRanker(**params)
    is_text = isinstance(y := data.info.y, np.ndarray) and isinstance(y[0], str)
    if objective is None and (is_text or "class_weight" in params):
        raise ValueError("The default is a regression. For classes, set objective to 'log_loss'.")
    return GPUBoostRegressor(**params)
