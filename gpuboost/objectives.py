"""What each loss needs before boosting starts. Its derivatives are in the `gradients` kernels."""

import math
from decimal import Context
from fractions import Fraction
from types import ModuleType

import numpy as np

from gpuboost.backends.protocol import Array
from gpuboost.layout import Loss

_SUM_LIMB_BITS = 30  # 2^32 such limbs add up within an int64
_SUM_LIMBS = 3


def default_max_step(loss: Loss) -> float:
    """Under a log link, a leaf of a rare class has almost no hessian, and its step diverges."""
    return math.inf if loss == Loss.SQUARED_ERROR else 2.0


def initial_scores(
    xp: ModuleType, loss: Loss, targets: Array, weights: Array | None, class_count: int
) -> np.ndarray:
    """The best constant for each output."""
    if loss == Loss.SQUARED_ERROR:
        if weights is None:
            return np.array([float(_order_free_sum(xp, targets) / len(targets))])
        total = _order_free_sum(xp, targets * weights)
        return np.array([float(total / _order_free_sum(xp, weights))])

    masses = [
        Fraction(int(xp.count_nonzero(targets == label)))
        if weights is None
        else _order_free_sum(xp, weights[targets == label])
        for label in range(class_count)
    ]
    if loss == Loss.LOGISTIC:
        return np.array([_portable_log(masses[1] / masses[0])])
    total = sum(masses, Fraction())
    return np.array([_portable_log(mass / total) for mass in masses])


def _order_free_sum(xp: ModuleType, values: Array) -> Fraction:
    """Sums in integers, to 90 bits below the largest value, so that no order changes a bit."""
    exponent = max(math.frexp(float(xp.abs(values).max()))[1], -1000)
    rest = values * 2.0**-exponent
    total = 0
    for _ in range(_SUM_LIMBS):
        rest *= 2.0**_SUM_LIMB_BITS
        limb = xp.rint(rest)
        rest -= limb
        total = (total << _SUM_LIMB_BITS) + int(limb.astype(np.int64).sum())
    return total * Fraction(2) ** (exponent - _SUM_LIMBS * _SUM_LIMB_BITS)


def _portable_log(ratio: Fraction) -> float:
    """The C library's log differs between machines in the last bit; decimal's cannot."""
    context = Context(prec=40)
    return float(context.ln(context.divide(ratio.numerator, ratio.denominator)))
