"""Feature importance."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gpuboost.booster import Booster
from gpuboost.params import ImportanceType
from gpuboost.plotting.canvas import BLUE, LITERAL, NAME_LENGTH, axes_with_rows
from gpuboost.plotting.models import Model, booster_of, column_labels, leading_columns

_MEASURES = {"gain": "the gain", "split": "the splits", "cover": "the hessians at splits"}


def plot_importance(
    model: Model,
    kind: ImportanceType | None = None,
    *,
    max_features: int | None = 20,
    name_length: int = NAME_LENGTH,
    ax: Axes | None = None,
) -> Axes:
    """The leading columns' shares of the 'gain', the 'split' count or the 'cover'.

    `kind` is by default an estimator's `importance_type`, and 'gain' for a booster.
    `max_features=None` shows every column. Names over `name_length` lose their middle.
    """
    booster = booster_of(model)
    if kind is None:
        kind = "gain" if isinstance(model, Booster) else model.importance_type
    amounts, names = booster.feature_importances(kind), column_labels(booster, name_length)
    shown = leading_columns(amounts, max_features)
    shares = amounts[shown] / amounts.sum()

    ax = axes_with_rows(ax, [names[own] for own in shown], row_height=0.22)
    bars = ax.barh(range(len(shown)), shares, height=0.7, color=BLUE)
    ax.bar_label(bars, [f"{own:.1%}" for own in shares], padding=3, fontsize="small", **LITERAL)
    ax.set_xlim(0, 1.15 * shares[0])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    caption = f"Share of {_MEASURES[kind]}"
    if others := len(amounts) - len(shown):
        rest = 1 - min(shares.sum(), 1)
        caption += f"\nNot shown: {others:,} of {len(amounts):,} columns, with {rest:.1%}"
    ax.set_xlabel(caption, **LITERAL)
    ax.set_title("Feature importance")
    return ax
