"""The best constant score for each loss."""

from decimal import Context
from fractions import Fraction

import numpy as np

from gpuboost.backends.cpu.links import tame_exp
from gpuboost.backends.protocol import Array, Backend, exact_sum
from gpuboost.data.targets import Targets
from gpuboost.layout import Link, Loss
from gpuboost.objectives.objective import ROBUST_LOSSES, Objective
from gpuboost.objectives.refit import robust_centres

_HUBER_STEPS = 25


def initial_scores(backend: Backend, objective: Objective, targets: Targets) -> np.ndarray:
    """A regression's is the best beside its offsets. A classifier's offsets take its place."""
    xp, loss, values = backend.xp, objective.loss, targets.values
    offsets = None if targets.offsets is None else targets.offsets[0]
    if loss == Loss.SQUARED_ERROR or loss in ROBUST_LOSSES:
        residuals = values if offsets is None else values - offsets
        if loss in ROBUST_LOSSES:
            return robust_centres(xp, objective, residuals, targets.weights, steps=_HUBER_STEPS)
        return np.array([weighted_mean(backend, targets, residuals)])

    if loss == Loss.TWEEDIE:
        observed, expected = values, None
        if offsets is not None:
            power = objective.parameter
            observed = values * tame_exp((1 - power) * offsets, xp)
            expected = tame_exp((2 - power) * offsets, xp)
        rate = _total(backend, targets, observed) / _total(backend, targets, expected)
        if rate == 0:
            raise ValueError(f"Every y is 0, so the {objective.name} loss has no best score.")
        return np.array([_portable_log(rate)])

    if loss in (Loss.LAMBDARANK, Loss.CUSTOM) or offsets is not None:
        return np.zeros(objective.output_count)
    masses = class_masses(backend, targets)
    if objective.link == Link.SOFTMAX:
        total = sum(masses, Fraction())
        return np.array([_portable_log(mass / total) for mass in masses])
    share = 0.5 if objective.link == Link.HALF_LOGIT else 1.0
    return np.array([share * _portable_log(masses[1] / masses[0])])


def class_masses(backend: Backend, targets: Targets) -> list[Fraction]:
    assert targets.classes is not None
    masses = []
    for number, label in enumerate(targets.classes):
        is_member = targets.values == number
        count = backend.count_true(is_member)
        if count == 0:
            raise ValueError(f"The class {label} has no row to train on, in this part of the data.")
        own = count if targets.weights is None else exact_sum(backend, targets.weights[is_member])
        masses.append(Fraction(own))
    return masses


def weighted_mean(backend: Backend, targets: Targets, values: Array) -> float:
    return float(_total(backend, targets, values) / _total(backend, targets))


def _total(backend: Backend, targets: Targets, values: Array | None = None) -> Fraction:
    """The weighted sum of the values, or of ones."""
    if targets.weights is not None:
        values = targets.weights if values is None else values * targets.weights
    return Fraction(len(targets.values) if values is None else exact_sum(backend, values))


def _portable_log(ratio: Fraction) -> float:
    """The C library's log differs between machines in the last bit; decimal's cannot."""
    context = Context(prec=40)
    return float(context.ln(context.divide(ratio.numerator, ratio.denominator)))
