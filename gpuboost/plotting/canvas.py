"""Axes and colours, and text that matplotlib shows as it is."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes

BLUE, ORANGE, GREEN, GREY = "#2a6fb0", "#d9662b", "#3d9270", "#8c8c8c"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For each `Text` that holds a user's words."""
NAME_LENGTH = 40


def ink() -> Any:
    """The colour of the user's style for text, which shows on a dark background too."""
    return rcParams["text.color"]


def axes_for(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """The size, in inches, is that of a new figure."""
    if ax is None:
        from matplotlib import pyplot  # not for a server that brings its own Figure

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, got a {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def axes_with_rows(
    ax: Axes | None, names: Sequence[str], row_height: float, footer: float = 0
) -> Axes:
    """With a named row at each y from 0, which is at the top."""
    width = 5.8 + 0.085 * max(map(len, names))
    ax = axes_for(ax, width, max(2.6, 1.3 + row_height * len(names)) + footer)
    ax.set_yticks(range(len(names)), names, **LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax


def printable(value: Any) -> str:
    """On one line, with escapes for the characters that have no shape."""
    return "".join(own if own.isprintable() else repr(own)[1:-1] for own in str(value))


def shortened(value: Any, length: int = NAME_LENGTH) -> str:
    """Without its middle, since related names differ at either end."""
    text, tail = printable(value), (length - 1) // 2
    return text if len(text) <= length else f"{text[: length - 1 - tail]}…{text[-tail:]}"


def distinct_names(values: Sequence[Any], length: int = NAME_LENGTH) -> list[str]:
    """Shortened. Those that then look alike get their positions."""
    names = [shortened(own, length) for own in values]
    counts = Counter(names)
    return [own if counts[own] == 1 else f"{own} [{place}]" for place, own in enumerate(names)]


def add_legend(ax: Axes, entries: Sequence[tuple[Artist | tuple, str]], **placement: Any) -> None:
    # The labels come afterwards, since matplotlib may drop those that start with an underscore.
    handles = [handle for handle, _ in entries]
    style: dict[str, Any] = {"fontsize": "small", "edgecolor": "none", "framealpha": 0.9}
    legend = ax.legend(handles, [""] * len(entries), **style, **placement)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **LITERAL)
