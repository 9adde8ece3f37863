"""The best constant score for each loss."""

from decimal import Context
from fractions import Fraction

import numpy as np

from gpuboost.backends.cpu.links import tame_exp
from gpuboost.backends.protocol import Array, Backend
from gpuboost.backends.sums import added_up, exact_sum, exact_sums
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
            peers, weights = targets.share.peers, targets.weights
            return robust_centres(xp, peers, objective, residuals, weights, steps=_HUBER_STEPS)
        return np.array([weighted_mean(backend, targets, residuals)])

    if loss == Loss.TWEEDIE:
        observed, expected = values, None
        if offsets is not None:
            power = objective.parameter
            observed = values * tame_exp((1 - power) * offsets, xp)
            expected = tame_exp((2 - power) * offsets, xp)
        rate = weighted_total(backend, targets, observed) / weighted_total(
            backend, targets, expected
        )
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
    peers, values, weights = targets.share.peers, targets.values, targets.weights
    numbers = range(targets.class_count)
    counts = added_up(peers, np.array([backend.count_true(values == own) for own in numbers]))
    if not counts.all():
        label = targets.classes[counts.argmin()]
        raise ValueError(f"The class {label} has no row to train on, in this part of the data.")
    if weights is None:
        return [*map(Fraction, counts.tolist())]
    masses = exact_sums(backend, (weights[values == own] for own in numbers), peers)
    return [Fraction(own) for own in masses]


def weighted_mean(backend: Backend, targets: Targets, values: Array) -> float:
    return float(weighted_total(backend, targets, values) / weighted_total(backend, targets))


def weighted_total(backend: Backend, targets: Targets, values: Array | None = None) -> Fraction:
    """The weighted sum of the values, or of ones."""
    if targets.weights is not None:
        values = targets.weights if values is None else values * targets.weights
    share = targets.share
    return Fraction(share.total if values is None else exact_sum(backend, values, share.peers))


def _portable_log(ratio: Fraction) -> float:
    """The C library's log differs between machines in the last bit; decimal's cannot."""
    context = Context(prec=40)
    return float(context.ln(context.divide(ratio.numerator, ratio.denominator)))
