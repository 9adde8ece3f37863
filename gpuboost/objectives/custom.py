"""Calls a user's objective or metric, with arrays of the device that trains."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.memory import adopt_gpu_array, card_of
from gpuboost.backends.protocol import Array, Backend, Problem
from gpuboost.errors import prefixed_errors

_LARGEST = 1e200  # times any weight, this is still finite

SCORE_SUFFIX = "_score"  # as scikit-learn names the metrics in which higher is better


def custom_derivatives(
    backend: Backend, function: Callable[..., Any], problem: Problem, round_number: int
) -> list[Array]:
    """Weighted gradients and hessians, as (outputs, rows)."""
    if problem.row_count == 0:  # a user's function need not expect a worker with no rows
        return [problem.scores, problem.scores]
    scores = problem.scores.T.copy()
    scores = scores[:, 0] if problem.output_count == 1 else scores
    answer = function(problem.targets.copy(), scores)
    where = f"In round {round_number}, the objective"
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise ValueError(f"{where} returned a {type(answer).__name__}, not (gradients, hessians).")

    derivatives = []
    for name, given in zip(("gradients", "hessians"), answer, strict=True):
        with prefixed_errors(f"{where} returned {name} that are not an array"):
            values = np.asarray(given) if card_of(given) is None else adopt_gpu_array(given)
        if values.shape != scores.shape or values.dtype.kind not in "biuf":
            raise ValueError(
                f"{where} returned {name} of shape {values.shape} and dtype {values.dtype}, "
                f"but they must be numbers of shape {scores.shape}."
            )
        derivatives.append(backend.widen(values.reshape(-1)).reshape(problem.row_count, -1).T)
    _check_derivatives(backend, where, *derivatives)
    return [own if problem.weights is None else own * problem.weights for own in derivatives]


def _check_derivatives(backend: Backend, where: str, gradients: Array, hessians: Array) -> None:
    """Each test makes the host wait for a GPU, so sound values take only one."""
    is_sound = (abs(gradients) <= _LARGEST) & (hessians >= 0) & (hessians <= _LARGEST)
    if backend.count_true(is_sound) == is_sound.size:
        return
    for name, values in (("gradients", gradients), ("hessians", hessians)):
        if (values != values).any():
            raise ValueError(f"{where} returned {name} that are NaN.")
        if (abs(values) > _LARGEST).any():
            raise ValueError(f"{where} returned {name} that are infinite or nearly so.")
    raise ValueError(f"{where} returned negative hessians. Clip them at a small number.")


def custom_metric(
    function: Callable[..., Any],
    targets: Array,
    predictions: Array,
    weights: Array | None,
    round_number: int,
) -> tuple[str, float, bool]:
    """Its name, its value, and whether higher is better."""
    weighting = {} if weights is None else {"sample_weight": weights.copy()}
    answer = function(targets.copy(), predictions, **weighting)
    named = function if hasattr(function, "__name__") else getattr(function, "func", function)
    name = getattr(named, "__name__", type(named).__name__)
    if not (isinstance(answer, tuple) and len(answer) == 3):
        answer = name, answer, name.endswith(SCORE_SUFFIX)
    where, value = f"In round {round_number}, the metric {answer[0]}", answer[1]
    if not hasattr(value, "__float__") or getattr(value, "shape", ()) != ():
        found = f"{type(value).__name__} of shape {getattr(value, 'shape', 'unknown')}"
        raise ValueError(f"{where} returned a {found}, not a number.")
    if math.isnan(value := float(value)):
        raise ValueError(f"{where} returned NaN.")
    return str(answer[0]), value, bool(answer[2])
