"""Learning curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpuboost.booster import Curves
from gpuboost.boosting.folds import CVResult
from gpuboost.data.schema import quote_all
from gpuboost.hints import check_value
from gpuboost.objectives.metrics import rises_with_quality
from gpuboost.plotting.canvas import GREY, LITERAL, add_legend, axes_for, ink, shortened
from gpuboost.plotting.models import Model, booster_of


def plot_learning_curves(
    model: Model | CVResult,
    metric: str | None = None,
    *,
    higher_is_better: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A metric by round, on each evaluation set, or on each fold of a `cv` and as their mean.

    `metric` is by default the one that early stopping watches. A dot marks the best round of the
    last set, and a dashed line the round at which early stopping cut the model. A model does not
    record that a function returned `(name, value, True)`: say so with `higher_is_better`.
    """
    check_value("higher_is_better", higher_is_better, bool | None)
    sets, kept = _curves_of(model)
    metric = _chosen_metric(sets, metric)
    curves = {name: np.array(own[metric]) for name, own in sets.items() if metric in own}
    ax = axes_for(ax)
    entries: list[tuple[Any, str]] = []
    for name, curve in curves.items():
        marker = "o" if len(curve) == 1 else ""
        entries.append((ax.plot(_rounds(curve), curve, marker=marker, label=name)[0], name))
    if isinstance(model, CVResult):
        folds = model.fold_curves[metric].T
        lines = ax.plot(_rounds(folds), folds, color=GREY, linewidth=0.7, alpha=0.7, zorder=1.5)
        entries.append((lines[0], "each fold"))

    last = [*curves.values()][-1]
    if not np.isnan(last).all():
        rises = rises_with_quality(metric) if higher_is_better is None else higher_is_better
        best = int(np.nanargmax(last) if rises else np.nanargmin(last))
        (dot,) = ax.plot(best + 1, last[best], "o", color=ink(), label="best round")
        extreme = "highest" if rises else "lowest"
        entries.append((dot, f"best round: {best + 1:,} ({extreme}, {last[best]:.5g})"))
    if kept < len(last):
        line = ax.axvline(kept, color=ink(), linestyle="--", linewidth=0.8, label="rounds kept")
        entries.append((line, f"rounds kept: {kept:,}"))

    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    ax.grid(axis="y", alpha=0.3)
    ax.set(title="Learning curves", xlabel="Round")
    ax.set_ylabel(shortened(metric), **LITERAL)
    add_legend(ax, entries, loc="best")
    return ax


def _curves_of(model: Model | CVResult) -> tuple[Curves, int]:
    """With the number of rounds that were kept."""
    if isinstance(model, CVResult):
        means = {metric: own.tolist() for metric, own in model.curves.items()}
        return {f"mean of {len(model.boosters)} folds": means}, model.best_iteration
    booster = booster_of(model)
    if not booster.evals_result:
        raise ValueError(
            "The model has no learning curves, because its fit measured no rows. Fit it with "
            "eval_set=[(X_val, y_val)] or with validation_fraction=0.1, or plot the result of "
            "gpuboost.cv."
        )
    return booster.evals_result, booster.round_count


def _chosen_metric(sets: Curves, metric: str | None) -> str:
    known = list(dict.fromkeys(name for own in reversed(sets.values()) for name in own))
    if metric is not None and metric not in known:
        raise ValueError(
            f"metric must be one that the fit measured, {quote_all(known)}, got {metric!r}. "
            "Add others to eval_metric."
        )
    return known[0] if metric is None else metric


def _rounds(curve: np.ndarray) -> np.ndarray:
    return np.arange(1, len(curve) + 1)
