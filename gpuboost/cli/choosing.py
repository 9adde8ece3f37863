"""Chooses the estimator that the flags of `train` ask for."""

from argparse import Namespace
from dataclasses import fields

from gpuboost.booster import Booster
from gpuboost.cli.messages import tell
from gpuboost.cli.parameter_flags import flag_of, given_parameters
from gpuboost.cli.tasks import CLASSIFICATION, RANKING, REGRESSION
from gpuboost.estimators import Estimator, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.params import PLAIN_DEFAULTS, check_one, check_params, finds_rounds

# Those that a continued fit is expected to set anew.
_OF_ONE_RUN = ("n_estimators", "categorical_features", "eval_metric", "device", "n_jobs", "verbose")

ESTIMATORS: dict[str, type[Estimator]] = {
    CLASSIFICATION: GPUBoostClassifier,
    REGRESSION: GPUBoostRegressor,
    RANKING: GPUBoostRanker,
}


def possible_estimators(
    arguments: Namespace, start: Estimator | Booster | None
) -> dict[str, Estimator]:
    """By task, those that take the parameters. An objective, for one, leaves a single task."""
    parameters, task = given_parameters(arguments), _demanded_task(arguments, start)
    estimators, faults = {}, []
    for own in [task] if task else [CLASSIFICATION, REGRESSION]:
        try:
            if foreign := parameters.keys() - {field.name for field in fields(ESTIMATORS[own])}:
                raise ValueError(f"{flag_of(min(foreign))} does not apply to {own}.")
            estimator = ESTIMATORS[own](**parameters)
            check_params(estimator)
            estimators[own] = estimator
        except ValueError as fault:
            faults.append(str(fault))
    if not estimators:
        raise ValueError(" ".join(dict.fromkeys(faults)))
    return estimators


def _demanded_task(arguments: Namespace, start: Estimator | Booster | None) -> str | None:
    demands = {"--task": arguments.task, "--query": None if arguments.query is None else RANKING}
    for task, kind in ESTIMATORS.items():
        if "objective" in arguments and _has_objective(kind, arguments.objective):
            demands["--objective"] = task
        if isinstance(start, kind):
            demands["--init-model"] = task
    if isinstance(start, Booster):  # a checkpoint does not say whether it ranks
        of_numbers = demands["--query"] or REGRESSION
        demands["--init-model"] = of_numbers if start.classes is None else CLASSIFICATION
    demands = {flag: task for flag, task in demands.items() if task}
    if len(set(demands.values())) > 1:
        each = (f"{flag} is for {task}" for flag, task in demands.items())
        raise ValueError(f"The flags disagree: {', '.join(each)}.")
    if RANKING in demands.values() and arguments.query is None:
        raise ValueError("A ranking needs the query of each row: pass --query COLUMN.")
    return next(iter(demands.values()), None)


def _has_objective(kind: type[Estimator], objective: str) -> bool:
    try:
        check_one(kind(), "objective", objective)
    except ValueError:
        return False
    return True


def note_changed_parameters(estimator: Estimator, start: Estimator | Booster) -> None:
    """Compares what 'auto' stands for, which depends on n_estimators. A checkpoint has no more."""
    now = estimator.get_params()
    declared = {} if isinstance(start, Booster) else start.get_params()
    earlier = declared | (start if isinstance(start, Booster) else start.booster_).chosen_params
    is_plain = isinstance(start, Estimator) and not finds_rounds(start)
    for name, plain in PLAIN_DEFAULTS.items():
        follows_depth = name == "num_leaves" and estimator.grow_policy == "symmetric"
        if now[name] != "auto":
            now[name] = type(plain)(now[name])
        elif not (finds_rounds(estimator) or follows_depth):
            now[name] = plain
        elif declared.get(name, "auto") == "auto" and (follows_depth or not is_plain):
            del now[name]  # the same rule chooses it again
    changes = [
        f"{flag_of(name)} was {earlier[name]} and is now {value}"
        for name, value in now.items()
        if name not in _OF_ONE_RUN and repr(value) != repr(earlier.get(name, value))
    ]
    if changes:
        tell("note", f"Parameters come from the flags, not --init-model: {'; '.join(changes)}.")
