"""A summary of SHAP values."""

from typing import Annotated, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gpuboost.backends.memory import to_host
from gpuboost.data.levels import Levels
from gpuboost.hints import Range, check_value
from gpuboost.plotting.canvas import (
    BLUE,
    GREEN,
    GREY,
    LITERAL,
    NAME_LENGTH,
    ORANGE,
    add_legend,
    axes_with_rows,
    distinct_names,
    ink,
    shortened,
)
from gpuboost.plotting.models import (
    Model,
    booster_of,
    class_number,
    column_labels,
    leading_columns,
    level_length_for,
    running_options,
)
from gpuboost.plotting.sample import column_of, sample_of

_LOW_TO_HIGH = LinearSegmentedColormap.from_list("low to high", [BLUE, "#b9a3c4", ORANGE])
_LEVEL_DOT: dict[str, Any] = {"marker": "o", "color": GREEN}
_MISSING_DOT: dict[str, Any] = {"marker": "x", "color": GREY}
_SWARM_SLICES, _SWARM_REACH = 100, 0.36
_MIN_LEVEL_SHARE = 0.01
_LABELLED_CLASSES = 50


def plot_shap_summary(
    model: Model,
    X: Any,
    *,
    label: Any = None,
    max_features: int | None = 15,
    max_rows: int | None = 1000,
    name_length: int = NAME_LENGTH,
    ax: Axes | None = None,
) -> Axes:
    """A dot for what each column adds to the raw score of each row, the strongest columns first.

    The score is that of the class `label`, or else of the second of two classes. More classes
    without a `label` give a map of each column's mean absolute effect on each class. Of more than
    `max_rows` rows, a fixed random sample is explained.
    """
    booster = booster_of(model)
    check_value("max_rows", max_rows, Annotated[int, Range(1)] | None)
    names = column_labels(booster, name_length)
    if label is None and booster.classes is not None and len(booster.classes) == 2:
        label = booster.classes.tolist()[1]
    number = None if label is None else class_number(booster, label)
    schema = booster.schema
    rows = sample_of(schema, X, max_rows)
    effects = to_host(booster.shap_values(rows, **running_options(model)))[..., :-1]
    if number is not None and effects.ndim == 3:
        effects = effects[:, number]
    elif number == 0:  # whose score is minus that of the second class
        effects = -effects

    strengths = np.abs(effects).mean(axis=0)
    shown = leading_columns(np.atleast_2d(strengths).sum(axis=0), max_features)
    classes = np.asarray(booster.classes).tolist() if effects.ndim == 3 else []
    classes = distinct_names(classes, level_length_for(name_length))
    ax = axes_with_rows(ax, [names[own] for own in shown], 0.36, _upright_inches(classes))
    part = f", {len(shown):,} of {len(names):,} columns" if len(shown) < len(names) else ""
    ax.set_title(f"SHAP values of {len(effects):,} row{'s' * (len(effects) > 1)}{part}")
    if effects.ndim == 3:
        _draw_map(ax, classes, strengths[:, shown].T)
        return ax
    columns = [(column_of(schema, rows, own), schema.levels.get(own)) for own in shown.tolist()]
    _draw_swarms(ax, effects[:, shown].T, columns, level_length_for(name_length))
    subject = "" if label is None else f" of class {shortened(label, 24)}"
    ax.set_xlabel(f"Effect on the raw score{subject}", **LITERAL)
    return ax


def _upright_inches(classes: list[str]) -> float:
    """The height of the classes' names if they must stand upright, and 0 if they fit in a line."""
    longest = max(map(len, classes), default=0)
    return 0 if len(classes) * (longest + 1) <= 56 else 0.075 * longest


def _draw_map(ax: Axes, classes: list[str], strengths: np.ndarray) -> None:
    rows, count = strengths.shape
    edges = np.arange(count + 1) - 0.5, np.arange(rows + 1) - 0.5
    mesh = ax.pcolormesh(*edges, strengths, cmap="Blues", vmin=0)
    step = -(-count // _LABELLED_CLASSES)
    size = "medium" if count <= 26 else "xx-small"
    options = {"rotation": 90 if _upright_inches(classes) else 0, "fontsize": size, **LITERAL}
    ax.set_xticks(range(0, count, step), classes[::step], **options)
    ax.set(xlabel="Class", ylim=(rows - 0.5, -0.5))
    ax.figure.colorbar(mesh, cax=_key_axes(ax, rows), label="Mean absolute effect")


def _draw_swarms(
    ax: Axes,
    effects: np.ndarray,
    columns: list[tuple[np.ndarray, Levels | None]],
    level_length: int,
) -> None:
    """`effects` has a row for each of the `columns`, which are values and any levels."""
    low, high = min(effects.min(), 0), max(effects.max(), 0)
    ax.set_xlim(low - 0.04 * (high - low), high + 0.04 * (high - low))
    ax.xaxis.set_major_locator(MaxNLocator(6))
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0.5)
    ax.grid(axis="y", linestyle=":", alpha=0.5)
    dots: dict[str, Any] = {
        "s": 9 if effects.shape[1] > 100 else 20,
        "alpha": 0.8,
        "rasterized": effects.size > 5000,
    }
    keys: dict[str, dict[str, Any]] = {}
    has_numbers = False
    for row, (own, (values, levels)) in enumerate(zip(effects, columns, strict=True)):
        known = ~np.isnan(values)
        heights = row + _swarm_offsets((own - low) / (high - low))
        colours: dict[str, Any]
        if levels is None:
            colours = {"c": _ranks(values[known]), "cmap": _LOW_TO_HIGH, "vmin": 0, "vmax": 1}
            has_numbers = True
        else:
            colours = keys["a level of a category"] = _LEVEL_DOT
            # Squeezed into the upper part of the row, to leave a line for the levels' names.
            heights = row + (heights - row) * 0.6 - 0.1
            _name_extreme_levels(
                ax, row, own[known], values[known].astype(int), levels, level_length
            )
        ax.scatter(own[known], heights[known], linewidths=0, **colours, **dots)
        if not known.all():
            keys["missing or unseen"] = _MISSING_DOT
            ax.scatter(own[~known], heights[~known], linewidths=0.6, **_MISSING_DOT, **dots)
    ax.set_ylim(len(columns) - 0.3, -0.6)
    if has_numbers:
        scale = ScalarMappable(Normalize(0, 1), _LOW_TO_HIGH)
        bar = ax.figure.colorbar(scale, cax=_key_axes(ax, len(columns)))
        bar.set_ticks([0, 1], labels=["low", "high"])
        bar.set_label("Value in the column", labelpad=-14)
    if keys:
        entries = [(Line2D([], [], linestyle="", ms=4, **keys[own]), own) for own in sorted(keys)]
        place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
        add_legend(ax, entries, ncols=2, handletextpad=0, **place)
        ax.set_title(ax.get_title(), pad=22)


def _key_axes(ax: Axes, row_count: int) -> Axes:
    """Beside the first rows. As an inset, it takes no room from a figure's other axes."""
    share = min(1, 10 / row_count)
    return ax.inset_axes((1.03, 1 - share, 0.025, share))


def _swarm_offsets(positions: np.ndarray) -> np.ndarray:
    """Piles up the dots that share a slice of 0 to 1, by turns above and below their line."""
    slices = (positions * _SWARM_SLICES).astype(int)
    order = np.argsort(slices, kind="stable")
    turns = np.empty(len(order))
    turns[order] = np.arange(len(order)) - np.searchsorted(slices[order], slices[order])
    layers = np.ceil(turns / 2)
    return np.where(turns % 2, layers, -layers) * _SWARM_REACH / max(layers.max(), 8)


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1, so that neither outliers nor infinities wash out the colours."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return np.full(len(values), 0.5)
    middles = np.cumsum(counts) - counts / 2
    return np.asarray(((middles - middles[0]) / (middles[-1] - middles[0]))[places])


def _name_extreme_levels(
    ax: Axes, row: int, effects: np.ndarray, numbers: np.ndarray, levels: Levels, length: int
) -> None:
    """The common levels with the lowest and the highest mean effect, each at that mean."""
    counts = np.bincount(numbers)
    common = np.flatnonzero(counts >= max(1, _MIN_LEVEL_SHARE * len(numbers)))
    if len(common) < 2:
        return
    means = np.bincount(numbers, effects)[common] / counts[common]
    if means.min() == means.max():
        return
    left, right = ax.get_xlim()
    ends = [int(means.argmin()), int(means.argmax())]
    names = [shortened(levels.values[common[own]], length) for own in ends]
    # Each name runs away from the other, unless that would take it out of the axes.
    widths = [0.014 * (len(own) + 1) * (right - left) for own in names]
    low_end = min(max(means[ends[0]], left + widths[0]), right - widths[1])
    high_start = max(min(means[ends[1]], right - widths[1]), low_end)
    for name, x, side in ((names[0], low_end, -1), (names[1], high_start, 1)):
        ax.annotate(
            name,
            (x, row + 0.36),
            (3 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="x-small",
            color=ink(),
            **LITERAL,
        )
