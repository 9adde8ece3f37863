"""What LightGBM, XGBoost, CatBoost and scikit-learn call things, for errors that give our names."""

import difflib
import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_THEIR_NAMES = {
    "n_estimators": "num_boost_round num_iterations num_round num_rounds num_trees iterations "
    "max_iter",
    "learning_rate": "eta shrinkage_rate",
    "boosting_type": "boosting booster",
    "objective": "loss loss_function application",
    "alpha": "quantile quantile_alpha huber_slope",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "num_leaves": "max_leaves max_leaf_nodes",
    "max_depth": "depth",
    "min_child_samples": "min_data_in_leaf min_data min_samples_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf min_hessian",
    "min_split_gain": "gamma min_split_loss min_gain_to_split min_impurity_decrease",
    "reg_alpha": "lambda_l1",
    "reg_lambda": "lambda lambda_l2 l2_leaf_reg l2_regularization",
    "monotone_constraints": "monotonic_cst monotone_constraint",
    "interaction_constraints": "interaction_cst",
    "data_sample_strategy": "sampling_method bootstrap_type",
    "subsample": "bagging_fraction sub_row",
    "colsample_bytree": "feature_fraction sub_feature",
    "colsample_bynode": "feature_fraction_bynode colsample_bylevel rsm max_features",
    "max_bin": "max_bins border_count",
    "categorical_features": "categorical_feature cat_features feature_types",
    "early_stopping_rounds": "early_stopping early_stopping_round n_iter_no_change od_wait",
    "tol": "early_stopping_min_delta min_delta",
    "eval_metric": "metric metrics scoring feval custom_metric",
    "device": "device_type task_type gpu_id gpu_device_id devices",
    "n_jobs": "nthread num_threads thread_count",
    "random_state": "seed random_seed bagging_seed feature_fraction_seed",
    "verbose": "verbosity silent logging_level",
}
_THEIR_ARGUMENTS = {
    "y": "label",
    "sample_weight": "weight",
    "init_score": "base_margin baseline base_score",
    "qid": "group group_id",
    "eval_set": "valid_sets evals X_val y_val",
    "eval_sample_weight": "sample_weight_eval_set sample_weight_val",
    "eval_init_score": "base_margin_eval_set",
    "eval_qid": "eval_group",
    "init_model": "xgb_model warm_start",
}
_OUR_NAMES = {
    theirs: ours
    for ours, names in (_THEIR_NAMES | _THEIR_ARGUMENTS).items()
    for theirs in names.split()
}
_NEEDLESS = {
    "subsample_freq bagging_freq": "subsample works by itself, in every round.",
    "enable_categorical": "Text and categorical columns are always categories.",
    "one_hot_max_size max_cat_to_onehot max_cat_threshold cat_smooth cat_l2 min_data_per_group "
    "simple_ctr combinations_ctr per_feature_ctr max_ctr_complexity": "categorical_encoding "
    "chooses between subsets of levels and target statistics.",
    "num_class classes_count": "The classes are found in y.",
    "tree_method force_row_wise force_col_wise": "There is one method: histograms.",
    "client": "A fit uses the current Dask client, which client.as_current() chooses.",
    "tree_learner machines num_machines local_listen_port time_out": "The estimators in "
    "gpuboost.dask share the rows among a cluster's workers, and need no network settings.",
    "deterministic": "Every fit is deterministic.",
    "use_best_model": "Early stopping always keeps the best round.",
    "missing use_missing nan_mode": "NaN and null are missing, and each split learns their way.",
}
_OTHER_METHODS = {
    "pred_contrib pred_contribs": "Call shap_values(X).",
    "pred_leaf": "Call apply(X).",
    "num_iteration iteration_range ntree_end": "To predict with fewer rounds, call "
    "booster_.first_rounds(count).predict(X).",
    "raw_score output_margin": "Call booster_.predict(X, raw_score=True).",
}
_THEIR_ATTRIBUTES = {
    "save_model": "save(path)",
    "get_booster": "booster_",
    "best_iteration": "best_iteration_",
    "evals_result": "evals_result_",
}
_THEIR_VALUES = {
    "squared_error": "regression regression_l2 l2 mse reg:squarederror RMSE neg_mean_squared_error",
    "absolute_error": "regression_l1 l1 mae reg:absoluteerror MAE",
    "huber": "reg:pseudohubererror Huber",
    "quantile": "reg:quantileerror Quantile",
    "poisson": "count:poisson Poisson poisson-nloglik",
    "gamma": "reg:gamma gamma_deviance gamma-deviance",
    "tweedie": "reg:tweedie Tweedie",
    "log_loss": "binary multiclass softmax binary:logistic multi:softprob multi:softmax Logloss "
    "MultiClass binary_logloss multi_logloss logloss mlogloss neg_log_loss",
    "lambdarank": "rank:ndcg rank:pairwise YetiRank LambdaMart",
    "error": "binary_error multi_error merror accuracy Accuracy",
    "auc": "AUC roc_auc",
    "average_precision": "aucpr PRAUC",
    "cuda": "gpu GPU",
    "leafwise": "lossguide Lossguide",
    "depthwise": "Depthwise",
    "symmetric": "SymmetricTree",
    "gbdt": "gbtree Plain",
    "ordered": "Ordered",
}
_OUR_VALUES = {theirs: ours for ours, names in _THEIR_VALUES.items() for theirs in names.split()}


def advice_on_name(name: str, known: Iterable[str] = ()) -> str:
    """A sentence, or nothing. `known` are the names that would have been right."""
    if name in _OUR_NAMES:
        how = " It takes each row's query, not sizes." if name.endswith("group") else ""
        return f"gpuboost calls it {_OUR_NAMES[name]}.{how}"
    for names, reason in _NEEDLESS.items():
        if name in names.split():
            return f"Leave it out. {reason}"
    for names, call in _OTHER_METHODS.items():
        if name in names.split():
            return call
    if name in _THEIR_NAMES:
        return "It is a parameter of the estimators that can use it."
    if name in _THEIR_ARGUMENTS:
        return "It is an argument of fit, in the estimators that can use it."
    similar = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {similar[0]}?" if similar else ""


def advice_on_attribute(name: str, booster: type) -> str:
    """For one that an estimator lacks: a sentence with a space before it, or nothing."""
    if name in _THEIR_ATTRIBUTES:
        return f" Use {_THEIR_ATTRIBUTES[name]}."
    is_boosters = not name.startswith("_") and callable(getattr(booster, name, None))
    return f" Call booster_.{name}()." if is_boosters else ""


def advice_on_value(value: Any) -> str:
    """A sentence with a space before it, or nothing."""
    is_theirs = isinstance(value, str) and value in _OUR_VALUES
    return f" gpuboost calls it {_OUR_VALUES[value]!r}." if is_theirs else ""


def advises_on_names(function: Function) -> Function:
    """Adds the advice to the TypeError for an unknown keyword."""
    known = list(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in known:
                owner = function.__qualname__.removesuffix(".__init__")
                owner = owner.partition(".")[2] if owner.startswith("_") else owner
                raise TypeError(
                    f"{owner} has no parameter {name!r}. {advice_on_name(name, known)}".strip()
                )
        return function(*arguments, **keywords)

    return checked  # type: ignore[return-value]


def with_advice(kind: Class) -> Class:
    """`advises_on_names` for a dataclass."""
    kind.__init__ = advises_on_names(kind.__init__)  # type: ignore[misc]
    return kind
