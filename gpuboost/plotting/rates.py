"""A classifier's observed rate by score bucket."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gpuboost.backends.memory import to_host
from gpuboost.backends.selection import backend_beside
from gpuboost.data.targets import RowInfo, prepare_targets
from gpuboost.hints import Range, check_value
from gpuboost.plotting.canvas import (
    BLUE,
    GREY,
    LITERAL,
    ORANGE,
    add_legend,
    axes_for,
    ink,
    shortened,
)
from gpuboost.plotting.models import Model, booster_of, class_number, running_options

_Z_95 = 1.959964


class _Buckets(NamedTuple):
    observed: np.ndarray
    predicted: np.ndarray
    sizes: np.ndarray
    """Kish's effective number of rows, which uneven weights lower."""


def plot_observed_rate(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    init_score: Any = None,
    label: Any = None,
    buckets: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """How often a class occurs, beside how often it was predicted to, from low scores to high.

    Rows are sorted by the probability of the class `label`, and cut into `buckets` of equal weight.
    Equal scores stay together, so there may be fewer. Without `label` it is the second of two
    classes, and of more it is each row's most probable class.
    """
    booster = booster_of(model)
    if booster.classes is None:
        raise ValueError("plot_observed_rate needs a classifier, and this model has no classes.")
    check_value("buckets", buckets, Annotated[int, Range(1, 1000)])
    if label is None and len(booster.classes) == 2:
        label = booster.classes.tolist()[1]
    number = None if label is None else class_number(booster, label)
    answers = booster.predict(X, init_score=init_score, **running_options(model))
    if len(answers) == 0:
        raise ValueError("X has no rows.")
    info = RowInfo.of(len(answers), y, sample_weight, None, None, labels=True)
    backend = backend_beside(answers)
    with backend.session():
        targets = prepare_targets(backend, info, classify=True, classes=booster.classes)
        answers = to_host(answers if targets.rows is None else answers[targets.rows])
        truth, weights = to_host(targets.values), to_host(targets.weights)
    chosen = answers.argmax(axis=1) if number is None else number
    scores, hits = answers[np.arange(len(answers)), chosen], truth == chosen
    weights = np.ones(len(hits)) if weights is None else weights

    ax = axes_for(ax)
    _draw(ax, _bucketed(scores, hits, weights, buckets), float(np.average(hits, weights=weights)))
    subject = "the most probable class" if label is None else f"class {shortened(label, 24)}"
    ax.set_ylabel(f"Rate of {subject}", **LITERAL)
    return ax


def _bucketed(scores: np.ndarray, hits: np.ndarray, weights: np.ndarray, count: int) -> _Buckets:
    """The rows of one score go to the bucket that holds the middle of their weight."""
    ranks = np.unique(scores, return_inverse=True)[1]
    masses = np.bincount(ranks, weights)
    places = (np.cumsum(masses) - masses / 2) * count // masses.sum()
    owners = np.unique(np.minimum(places, count - 1), return_inverse=True)[1][ranks]
    totals = np.bincount(owners, weights)
    shares = weights / totals[owners]
    observed, predicted, squares = (
        np.bincount(owners, shares * own) for own in (hits, scores, shares)
    )
    return _Buckets(np.minimum(observed, 1), predicted, 1 / squares)


def _wilson_interval(rates: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pull = _Z_95**2 / sizes
    middle, reach = rates + pull / 2, np.sqrt(pull * rates * (1 - rates) + pull**2 / 4)
    return (middle - reach) / (1 + pull), (middle + reach) / (1 + pull)


def _draw(ax: Axes, found: _Buckets, overall: float) -> None:
    places = np.arange(1, len(found.observed) + 1)
    bars = ax.bar(places, found.observed, color=BLUE, alpha=0.55)
    ax.vlines(places, *_wilson_interval(found.observed, found.sizes), color=ink(), linewidth=0.9)
    size = np.clip(120 / len(places), 2, 5)
    (dots,) = ax.plot(places, found.predicted, "o", color=ORANGE, ms=size, label="predicted")
    line = ax.axhline(overall, color=GREY, linestyle="--", linewidth=0.9, label="all rows")
    # The legend gets a band of its own, since good scores can fill every corner.
    top = ax.dataLim.ymax
    ax.set_ylim(0, 1.3 * top)
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, top))
    ax.set_yticks(ticks[ticks <= min(1.3 * top, 1.001)])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.set_xlim(0.4, len(places) + 0.6)
    ax.set(title="Observed rate by score", xlabel="Bucket, from the lowest scores to the highest")
    entries = [
        (bars[0], "observed, with its 95% interval"),
        (dots, "predicted"),
        (line, f"all rows: {100 * overall:.3g}%"),
    ]
    add_legend(ax, entries, loc="upper left")
