"""The scikit-learn estimators, and `load`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends.memory import module_of, to_host
from gpuboost.backends.peers import Share
from gpuboost.backends.protocol import Array
from gpuboost.backends.selection import backend_beside
from gpuboost.batch import Batch
from gpuboost.booster import Booster, Curves
from gpuboost.boosting.fit import EvalSets, fit_booster, open_source
from gpuboost.boosting.loop import Interrupted
from gpuboost.data.arrays import as_vector
from gpuboost.data.targets import RowInfo, prepare_targets
from gpuboost.errors import prefixed_errors
from gpuboost.foreign import advice_on_attribute, advice_on_name, advises_on_names, with_advice
from gpuboost.formats.expect import brief, require
from gpuboost.formats.model_file import (
    FilePath,
    SavedEstimator,
    SavedModel,
    read_model,
    write_model,
)
from gpuboost.objectives.metrics import NDCG_DEPTH, Ndcg
from gpuboost.params import ClassifierParams, Params, RankerParams, RegressorParams, check_params


class _GPUBoostEstimator(Params, BaseEstimator):
    @advises_on_names
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        init_score: Any = None,
        eval_set: Any = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        callbacks: Any = None,
        init_model: Any = None,
    ) -> Self:
        """Trains on an array, a sparse matrix or a data frame, on the host or on a GPU; or on a
        `Dataset`, which brings its own `y`, weights and offsets.

        Rows of weight 0 are dropped, and the other weights are divided by their median.
        `init_score` is added to the raw scores. `eval_set` is a list of (X, y), and the other
        `eval_` arguments are lists beside it. `init_model` is an estimator, a booster or a model
        file, to which `n_estimators` rounds are added.

        If the fit fails, the estimator keeps the model that it had. After Ctrl-C it has the rounds
        that were finished.
        """
        sets = EvalSets(
            eval_set=eval_set,
            eval_sample_weight=eval_sample_weight,
            eval_init_score=eval_init_score,
        )
        return self._fit(X, (y, sample_weight, init_score, None), sets, callbacks, init_model)

    def _fit(
        self, X: Any, row_info: tuple[Any, ...], sets: EvalSets, callbacks: Any, init_model: Any
    ) -> Self:
        check_params(self)
        start = None if init_model is None else as_booster(init_model)
        coded = self.categorical_features is not None or bool(start and start.schema.kinds)
        source = open_source(self, X, *row_info, has_categories=coded)
        eval_sets = sets.open(self, has_categories=coded or source.may_have_levels)
        backend = source.choose_backend(self, eval_sets)
        try:
            self.booster_ = fit_booster(backend, self, source, eval_sets, callbacks, start)
        except Interrupted as interrupt:
            if interrupt.boosters:
                self.booster_, self.device_ = interrupt.boosters[0], backend.name
            raise
        self.device_ = backend.name
        return self

    def set_params(self, **params: Any) -> Self:
        known = self.get_params(deep=False)
        for name in params.keys() - known.keys():
            if advice := advice_on_name(name, known):
                raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}. {advice}")
        super().set_params(**params)
        return self

    def save(self, path: FilePath) -> None:
        """Writes the model, its classes and its parameters to a file for `gpuboost.load`.

        If that fails, an existing file stays as it was.
        """
        check_is_fitted(self, "booster_")
        base = next(kind for kind in _SAVED_CLASSES.values() if isinstance(self, kind))
        parameters = {field.name: getattr(self, field.name) for field in fields(base)}
        own = SavedEstimator(base.__name__, parameters, self.device_)
        with prefixed_errors("Cannot save the model"):
            check_params(base(**parameters))
            write_model(SavedModel(**vars(self.booster_), estimator=own), path)

    def apply(self, X: Any) -> Array:
        """(rows, trees): the node at which each row ends. Trees are by round, then by class."""
        return self._batch(X).leaves()

    def shap_values(self, X: Any, *, init_score: Any = None) -> Array:
        """(rows, features + 1), or (rows, classes, features + 1) for three classes or more: what
        each column adds to the raw score, and last the bias. See `Booster.shap_values`."""
        return self._batch(X).shap_values(init_score)

    @property
    def best_iteration_(self) -> int:
        """How many rounds the model has: up to the best under early stopping, otherwise all."""
        return self._booster.round_count

    @property
    def chosen_params_(self) -> dict[str, Any]:
        """The value that each parameter which can be 'auto' had in training."""
        return dict(self._booster.chosen_params)

    @property
    def categorical_encodings_(self) -> dict[Any, str]:
        """See `Booster.categorical_encodings`."""
        return self._booster.categorical_encodings()

    @property
    def evals_result_(self) -> Curves:
        return self._booster.evals_result

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the `importance_type`."""
        amounts = self._booster.feature_importances(self.importance_type)
        return amounts / amounts.sum() if amounts.any() else amounts

    @property
    def n_features_in_(self) -> int:
        return self.booster_.schema.feature_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names as text, if it was trained on a data frame."""
        if self.booster_.schema.names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on a data frame.")
        return np.array(self.booster_.schema.names, object)

    @property
    def _booster(self) -> Booster:
        if not hasattr(self, "booster_"):  # the check takes as long as predicting a row
            check_is_fitted(self, "booster_")
        return self.booster_

    def _batch(self, X: Any) -> Batch:
        return Batch(self._booster, X, self.device, self.n_jobs, type(self).__name__)

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            if advice := advice_on_attribute(name, Booster):
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{advice}")
            return object.__getattribute__(self, name)  # for its error, which may be a property's

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


class _NumberPredictor(_GPUBoostEstimator):
    @advises_on_names
    def predict(self, X: Any, *, init_score: Any = None) -> Array:
        """One float64 for each row: a CuPy array for input on a GPU, a NumPy array otherwise."""
        return self._batch(X).predict(False, init_score)

    def staged_predict(self, X: Any, *, init_score: Any = None) -> Iterator[Array]:
        """What `predict` would give after each round."""
        return self._batch(X).stages(False, init_score)


@with_advice
@dataclass(kw_only=True, eq=False, repr=False)
class GPUBoostRegressor(RegressorMixin, _NumberPredictor, RegressorParams):
    """Gradient-boosted trees for regression. `gpuboost.params` describes the parameters.

    After `fit`, `booster_` is the model and `device_` says where it was trained.
    """

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return _host_score("r2_score", self.predict(X), y, sample_weight)


@with_advice
@dataclass(kw_only=True, eq=False, repr=False)
class GPUBoostClassifier(ClassifierMixin, _GPUBoostEstimator, ClassifierParams):
    """Gradient-boosted trees for two or more classes. `gpuboost.params` describes the parameters.

    After `fit`, `booster_` is the model, `classes_` holds the sorted labels and `device_` says
    where it was trained. Input on a GPU is answered with CuPy arrays.
    """

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self._booster.classes)

    def decision_function(self, X: Any, *, init_score: Any = None) -> Array:
        """Raw scores: the log-odds of the second class, or one column for each of more classes.
        Under the exponential loss they are half the log-odds."""
        return self._batch(X).predict(True, init_score)

    @advises_on_names
    def predict_proba(self, X: Any, *, init_score: Any = None) -> Array:
        """Probabilities, with the columns in the order of `classes_`."""
        return self._batch(X).predict(False, init_score)

    @advises_on_names
    def predict(self, X: Any, *, init_score: Any = None) -> Array:
        """The most probable label. Labels that a GPU cannot hold, like text, come as NumPy."""
        return self._batch(X).predict(True, init_score, self._labels)

    def staged_predict_proba(self, X: Any, *, init_score: Any = None) -> Iterator[Array]:
        """What `predict_proba` would give after each round."""
        return self._batch(X).stages(False, init_score)

    def staged_predict(self, X: Any, *, init_score: Any = None) -> Iterator[Array]:
        """What `predict` would give after each round."""
        return map(self._labels, self._batch(X).stages(True, init_score))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows with the right label."""
        return _host_score("accuracy_score", self.predict(X), y, sample_weight)

    def _labels(self, scores: Array) -> Array:
        classes = self.classes_
        if isinstance(scores, np.ndarray):
            return classes.take(_best_classes(scores))
        with module_of(scores) as xp:
            if classes.dtype.kind in "biuf" and classes.itemsize <= 8:
                return xp.asarray(classes)[_best_classes(scores)]
            return classes[to_host(_best_classes(scores))]


@with_advice
@dataclass(kw_only=True, eq=False, repr=False)
class GPUBoostRanker(_NumberPredictor, RankerParams):
    """Gradient-boosted trees that order the rows of each query. A higher score ranks first."""

    @advises_on_names
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        callbacks: Any = None,
        init_model: Any = None,
    ) -> Self:
        """As `GPUBoostRegressor.fit`. `y` holds grades from 0 up, and `qid` labels each row's
        query, in any order."""
        sets = EvalSets(
            eval_set=eval_set,
            eval_sample_weight=eval_sample_weight,
            eval_init_score=eval_init_score,
            eval_qid=eval_qid,
        )
        return self._fit(X, (y, sample_weight, init_score, qid), sets, callbacks, init_model)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None) -> float:
        """The mean NDCG@10 of the queries."""
        return mean_ndcg(self.predict(X), y, sample_weight, qid)


def mean_ndcg(scores: Array, y: Any, weights: Any, qid: Any, share: Share | None = None) -> float:
    if qid is None:
        raise ValueError("A ranking needs the query of each row: pass qid.")
    info = RowInfo.of(len(scores), y, weights, None, qid, labels=False, share=share)
    backend = backend_beside(scores)
    with backend.session():
        targets = prepare_targets(backend, info, classify=False)
        ndcg = Ndcg(backend, targets, NDCG_DEPTH)
        return ndcg(scores if targets.rows is None else scores[targets.rows])


def _best_classes(scores: Array) -> Array:
    return (scores > 0.0).view(np.uint8) if scores.ndim == 1 else scores.argmax(axis=1)


def _host_score(metric: str, predictions: Array, y: Any, weights: Any) -> float:
    from sklearn import metrics  # slow to import

    y = to_host(as_vector(y, "y", len(predictions), labels=True))
    if weights is not None:
        weights = to_host(as_vector(weights, "sample_weight", len(predictions)))
    return float(getattr(metrics, metric)(y, to_host(predictions), sample_weight=weights))


def as_booster(model: Any) -> Booster:
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, Booster | _GPUBoostEstimator):
        raise TypeError(
            f"init_model must be a gpuboost model or its file, got a {type(model).__name__}."
        )
    return model if isinstance(model, Booster) else model._booster


Estimator = GPUBoostClassifier | GPUBoostRanker | GPUBoostRegressor
_SAVED_CLASSES = {
    own.__name__: own for own in (GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor)
}


def load(path: FilePath) -> Estimator | Booster:
    """The estimator or booster that `save` wrote, in this release or an earlier one.

    It needs no GPU and runs no code from the file. A truncated, corrupt, foreign or newer file
    gives a ValueError that names the cause.
    """
    name = os.fspath(path)
    with open(name, "rb") as file, prefixed_errors(f"Cannot load {name!r}"):
        saved = read_model(file)
        booster = Booster(**saved.booster_fields)
        return booster if saved.estimator is None else _restore(saved.estimator, booster)


def _restore(saved: SavedEstimator, booster: Booster) -> Estimator:
    name = saved.class_name
    require(name in _SAVED_CLASSES, f"it holds the unknown estimator {brief(name)}")
    kind = _SAVED_CLASSES[name]
    require(
        issubclass(kind, ClassifierMixin) == (booster.classes is not None),
        f"a {name} cannot have the link {booster.link.name.lower()}",
    )
    unknown = sorted(saved.parameters.keys() - {field.name for field in fields(kind)})
    require(
        not unknown, f"it has the parameter(s) {brief(unknown)}, which a newer release may know"
    )
    # Parameters that are newer than the file take their defaults.
    estimator = kind(**saved.parameters)
    check_params(estimator)
    estimator.booster_, estimator.device_ = booster, saved.device
    return estimator
