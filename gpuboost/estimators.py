"""The scikit-learn estimators, and `load`."""

import os
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.memory import module_of, to_host
from gpuboost.backends.protocol import Array
from gpuboost.booster import Booster
from gpuboost.dataset import Dataset, Unbinned
from gpuboost.formats.expect import brief, require
from gpuboost.formats.model_file import (
    FilePath,
    SavedEstimator,
    SavedModel,
    prefixed_errors,
    read_model,
    write_model,
)
from gpuboost.params import Params, check_params
from gpuboost.training import fit_booster


class _GPUBoostEstimator(Params, BaseEstimator):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Trains on an array, a sparse matrix or a data frame, on the host or on a GPU; or on a
        `Dataset`, which brings its own `y` and weights.

        NaN and null in `X` are missing values. Rows of weight 0 are dropped, and the other weights
        are divided by their median. If the fit fails, the estimator keeps the model that it had.
        """
        check_params(self)
        classify = isinstance(self, ClassifierMixin)
        if isinstance(X, Dataset):
            if y is not None or sample_weight is not None:
                raise ValueError("A Dataset has its own y and sample_weight. Pass it alone.")
            source: Dataset | Unbinned = X
        elif y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        else:
            source = Unbinned.of(X, y, sample_weight, self, labels=classify)
        self.booster_, classes, self.device_ = fit_booster(self, source, classify=classify)
        if classes is not None:
            self.classes_ = classes
        return self

    def save(self, path: FilePath) -> None:
        """Writes the model, its classes and its parameters to a file for `gpuboost.load`.

        If that fails, an existing file stays as it was.
        """
        check_is_fitted(self, "booster_")
        base = next(kind for kind in _SAVED_CLASSES.values() if isinstance(self, kind))
        parameters = {field.name: getattr(self, field.name) for field in fields(base)}
        classes = np.asarray(self.classes_) if isinstance(self, ClassifierMixin) else None
        own, booster = (
            SavedEstimator(base.__name__, parameters, classes, self.device_),
            self.booster_,
        )
        with prefixed_errors("Cannot save the model"):
            check_params(base(**parameters))
            write_model(SavedModel(booster.forest, booster.loss, booster.schema, own), path)

    @property
    def n_features_in_(self) -> int:
        return self.booster_.schema.feature_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names as text, if it was trained on a data frame."""
        if self.booster_.schema.names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on a data frame.")
        return np.array(self.booster_.schema.names, object)

    def _predict(self, X: Any, *, raw_score: bool) -> Array:
        check_is_fitted(self)
        return self.booster_._predict(X, raw_score, self.device, self.n_jobs, type(self).__name__)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class GPUBoostRegressor(RegressorMixin, _GPUBoostEstimator):
    """Gradient-boosted trees for regression. `gpuboost.params.Params` describes the parameters.

    After `fit`, `booster_` is the model and `device_` says where it was trained.
    """

    objective: Literal["squared_error"] = "squared_error"
    """The regressor's loss."""

    def predict(self, X: Any) -> Array:
        """One float64 for each row: a CuPy array for input on a GPU, a NumPy array otherwise."""
        return self._predict(X, raw_score=False)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return r2_score(to_host(y), to_host(self.predict(X)), sample_weight=to_host(sample_weight))


@dataclass(kw_only=True, eq=False, repr=False)
class GPUBoostClassifier(ClassifierMixin, _GPUBoostEstimator):
    """Gradient-boosted trees for two or more classes. `gpuboost.params.Params` describes the
    parameters.

    After `fit`, `booster_` is the model, `classes_` holds the sorted labels and `device_` says
    where it was trained. Input on a GPU is answered with CuPy arrays.
    """

    objective: Literal["log_loss"] = "log_loss"
    """The classifier's loss: logistic for two classes, softmax for more."""

    def decision_function(self, X: Any) -> Array:
        """Raw scores: the log-odds of the second class, or one column for each of more classes."""
        return self._predict(X, raw_score=True)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, with the columns in the order of `classes_`."""
        return self._predict(X, raw_score=False)

    def predict(self, X: Any) -> Array:
        """The most probable label. Labels that a GPU cannot hold, like text, come as NumPy."""
        scores = self.decision_function(X)
        with module_of(scores) as xp:
            chosen = (scores > 0).astype(np.int64) if scores.ndim == 1 else scores.argmax(axis=1)
            if self.classes_.dtype.kind in "biuf" and self.classes_.itemsize <= 8:
                return xp.asarray(self.classes_)[chosen]
        return self.classes_[to_host(chosen)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows with the right label."""
        predicted = to_host(self.predict(X))
        return accuracy_score(to_host(y), predicted, sample_weight=to_host(sample_weight))


_SAVED_CLASSES = {kind.__name__: kind for kind in (GPUBoostClassifier, GPUBoostRegressor)}


def load(path: FilePath) -> GPUBoostClassifier | GPUBoostRegressor | Booster:
    """The estimator or booster that `save` wrote, in this release or an earlier one.

    It needs no GPU and runs no code from the file. A truncated, corrupt, foreign or newer file
    gives a ValueError that names the cause.
    """
    name = os.fspath(path)
    with open(name, "rb") as file, prefixed_errors(f"Cannot load {name!r}"):
        saved = read_model(file)
        booster = Booster(saved.forest, saved.loss, saved.schema)
        return booster if saved.estimator is None else _restore(saved.estimator, booster)


def _restore(saved: SavedEstimator, booster: Booster) -> GPUBoostClassifier | GPUBoostRegressor:
    name = saved.class_name
    require(name in _SAVED_CLASSES, f"it holds the unknown estimator {brief(name)}")
    kind = _SAVED_CLASSES[name]
    require(
        issubclass(kind, ClassifierMixin) == (saved.classes is not None),
        f"a {name} cannot have the loss {booster.loss.name.lower()}",
    )
    unknown = sorted(saved.parameters.keys() - {field.name for field in fields(kind)})
    require(
        not unknown, f"it has the parameter(s) {brief(unknown)}, which a newer release may know"
    )
    # Parameters that are newer than the file take their defaults.
    estimator = kind(**saved.parameters)
    check_params(estimator)
    estimator.booster_, estimator.device_ = booster, saved.device
    if saved.classes is not None:
        estimator.classes_ = saved.classes
    return estimator
