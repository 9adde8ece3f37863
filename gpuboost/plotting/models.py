"""What the plots ask of a model: its booster, its columns and its classes."""

from typing import Annotated, Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.data.schema import quote_all
from gpuboost.estimators import Estimator
from gpuboost.formats.questions import column_names
from gpuboost.hints import Range, check_value
from gpuboost.plotting.canvas import distinct_names

Model = Estimator | Booster


def booster_of(model: Model) -> Booster:
    if isinstance(model, Booster):
        return model
    if not isinstance(model, Estimator):
        raise TypeError(
            f"model must be a gpuboost estimator or Booster, got a {type(model).__name__}. Of a "
            "Pipeline pass the last step, of a search its best_estimator_, and of a file what "
            "gpuboost.load returns."
        )
    return model._booster


def running_options(model: Model) -> dict[str, Any]:
    """An estimator computes for a plot where it would predict."""
    if isinstance(model, Booster):
        return {"device": "auto", "n_jobs": None}
    return {"device": model.device, "n_jobs": model.n_jobs}


def check_name_length(name_length: int) -> None:
    check_value("name_length", name_length, Annotated[int, Range(10)])


def level_length_for(name_length: int) -> int:
    """Levels come several to a line."""
    return name_length // 2


def column_labels(booster: Booster, name_length: int) -> list[str]:
    check_name_length(name_length)
    return distinct_names(column_names(booster.schema), name_length)


def leading_columns(amounts: np.ndarray, max_features: int | None) -> np.ndarray:
    """Those with the largest amounts, in descending order."""
    check_value("max_features", max_features, Annotated[int, Range(1)] | None)
    if not amounts.any():
        raise ValueError("No column affects this model's scores, so there is nothing to plot.")
    return np.argsort(-amounts, kind="stable")[:max_features]


def class_number(booster: Booster, label: Any) -> int:
    if booster.classes is None:
        raise ValueError("label picks a class, but the model is not a classifier.")
    classes = booster.classes.tolist()
    if np.ndim(label) or label not in classes:
        raise ValueError(f"label must be one of the classes {quote_all(classes)}, got {label!r}.")
    return int(classes.index(label))
