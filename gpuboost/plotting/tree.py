"""One tree, on its side.

Each node has a line of its own, between its two subtrees and indented by its depth. So nothing can
overlap, and the width grows with the depth and not with the number of leaves.
"""

import re
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.font_manager import FontProperties
from matplotlib.text import Annotation
from matplotlib.textpath import text_to_path

from gpuboost.booster import Booster
from gpuboost.formats.questions import Question, questions
from gpuboost.hints import Range, check_value
from gpuboost.layout import LEAF
from gpuboost.plotting.canvas import GREY, LITERAL, axes_for, distinct_names, ink, shortened
from gpuboost.plotting.models import Model, booster_of, check_name_length, level_length_for

# The axes' unit is a point of a figure that has the tree's own size.
_FONT, _SMALL_FONT = 9.0, 7.5
_LINE, _GAP, _INDENT, _STEM, _MIN_WIDTH = 12.0, 7.5, 36.0, 8.0, 240.0
_TITLE_INCHES = 5.0
_WRAP = 70
_LEAF_COLOURS = LinearSegmentedColormap.from_list("leaves", ["#8fb8e0", "#ffffff", "#f2ab82"])


class _Box(NamedTuple):
    text: str
    note: str
    colour: Any
    children: tuple[int, ...]


class _Label(Annotation):
    """Text that scales with the axes, so that the layout holds at any size and under a zoom."""

    size_in_units: float

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        pixels_per_unit = abs(self.axes.transData.get_matrix()[0, 0])
        points_per_unit = pixels_per_unit / np.asarray(renderer.points_to_pixels(1.0)).item()
        self.set_fontsize(max(self.size_in_units * points_per_unit, 1))
        super().draw(renderer)


def plot_tree(
    model: Model,
    tree: int = 0,
    *,
    max_leaves: int | None = 64,
    max_levels: int | None = 6,
    digits: int = 6,
    name_length: int = 60,
    ax: Axes | None = None,
) -> Axes:
    """The questions of one tree, and what its leaves add to the raw score.

    Trees are numbered from 0, by round and then by class, as in `apply`. A tree with more than
    `max_leaves` is drawn as it was at that size. A question lists up to `max_levels` levels, and
    its threshold has `digits` significant digits.
    """
    booster = booster_of(model)
    forest = booster.forest
    check_value("tree", tree, Annotated[int, Range(0, len(forest.tree_sizes) - 1)])
    check_value("max_leaves", max_leaves, Annotated[int, Range(2)] | None)
    check_value("max_levels", max_levels, Annotated[int, Range(1)] | None)
    check_value("digits", digits, Annotated[int, Range(1, 17)])
    check_name_length(name_length)
    round_number, output = divmod(int(tree), forest.output_count)
    trees = forest.rounds(round_number, round_number + 1)
    nodes, first = trees.trees()[output], trees.roots[output]
    names = distinct_names(booster.feature_names(), name_length)
    asked = list(questions(trees, booster.schema, names))[first : first + len(nodes)]
    may_be_missing = nodes["feature"] < booster.schema.feature_count  # which a statistic never is
    level_length = level_length_for(name_length)
    texts = [
        None
        if own is None
        else _worded(_with_short_levels(own, level_length), digits, max_levels, missing)
        for own, missing in zip(asked, may_be_missing.tolist(), strict=True)
    ]
    ax = _draw(ax, _boxes(nodes, texts, max_leaves or len(nodes)))
    title = _title(booster, int(tree), len(nodes) // 2 + 1)
    ax.set_title(title, loc="left", fontsize="medium", **LITERAL)
    return ax


def _title(booster: Booster, tree: int, leaf_count: int) -> str:
    title = f"Tree {tree:,}, with {leaf_count:,} {'leaf' if leaf_count == 1 else 'leaves'}"
    if booster.classes is None:
        return title
    outputs = booster.forest.output_count
    label = booster.classes.tolist()[1 if outputs == 1 else tree % outputs]
    return f"{title}, for class {shortened(label, 24)}"


def _with_short_levels(question: Question, length: int) -> Question:
    if not question.levels:
        return question
    levels = [
        shortened(own, length) if isinstance(own, str) and len(own) > length else own
        for own in question.levels
    ]
    return replace(question, levels=tuple(levels))


def _worded(question: Question, digits: int, max_levels: int | None, may_be_missing: bool) -> str:
    condition = question.condition(digits, max_levels)
    if may_be_missing and question.missing_left and question.levels != ():
        condition += " or missing"
    if len(question.feature) + len(condition) < _WRAP:
        return f"{question.feature} {condition}"
    lines = [question.feature]
    for place, piece in enumerate(re.split("(?<=,) ", condition)):  # so as not to break a level
        if place and len(lines[-1]) + len(piece) < _WRAP:
            lines[-1] += f" {piece}"
        else:
            lines.append(piece)
    return "\n".join(lines)


def _amount(value: float) -> str:
    return f"{value:+,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:+.4g}"


def _boxes(nodes: np.ndarray, texts: list[str | None], max_leaves: int) -> dict[int, _Box]:
    """By node. Children come after their parents, in the order in which the tree grew."""
    is_leaf, lefts = nodes["feature"] == LEAF, nodes["left"].tolist()
    leaves_below = is_leaf.astype(int)
    for node in np.flatnonzero(~is_leaf)[::-1]:
        leaves_below[node] = leaves_below[lefts[node]] + leaves_below[lefts[node] + 1]
    reach = np.abs(nodes["value"][is_leaf]).max() or 1.0
    boxes = {}
    for node, text in enumerate(texts[: 2 * max_leaves - 1]):
        count, value = int(nodes["count"][node]), float(nodes["value"][node])
        note = f"{count:,} row{'s' * (count != 1)}"
        if text is None:
            boxes[node] = _Box(_amount(value), note, _LEAF_COLOURS(0.5 + value / reach / 2), ())
        elif lefts[node] < 2 * max_leaves - 1:
            boxes[node] = _Box(text, note, "#eeeeee", (lefts[node], lefts[node] + 1))
        else:
            boxes[node] = _Box(f"… {leaves_below[node]:,} leaves", note, "white", ())
    return boxes


def _places(boxes: dict[int, _Box]) -> tuple[dict[int, tuple[float, float]], float]:
    """The middle of each box's left side, and the height of all. The yes side is above."""
    places, height = {}, 0.0
    waiting = [(0, 0, False)]  # no recursion, since a tree can be as deep as it has leaves
    while waiting:
        node, depth, is_next = waiting.pop()
        if boxes[node].children and not is_next:
            yes, no = boxes[node].children
            waiting += [(no, depth + 1, False), (node, depth, True), (yes, depth + 1, False)]
            continue
        own = _GAP + _LINE * (boxes[node].text.count("\n") + 1)
        places[node] = depth * _INDENT, height + own / 2
        height += own
    return places, height


def _width(text: str, size: float) -> float:
    font, measure = FontProperties(size=size), text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n"))


def _draw(ax: Axes | None, boxes: dict[int, _Box]) -> Axes:
    places, height = _places(boxes)
    # With a margin, since hinted text is wider than its outlines.
    ends = [
        places[node][0] + 1.1 * (_width(own.text, _FONT) + _width(own.note, _SMALL_FONT)) + 2 * _GAP
        for node, own in boxes.items()
    ]
    width = max(_MIN_WIDTH, *ends)
    ax = axes_for(ax, max((width + _GAP) / 72 + 0.1, _TITLE_INCHES), (height + _GAP) / 72 + 0.35)
    ax.set(xlim=(-_GAP, width), ylim=(height + _GAP / 2, -_GAP / 2), aspect="equal", anchor="NW")
    ax.set_axis_off()
    branches = []
    for node, box in boxes.items():
        x, y = places[node]
        shape = {"boxstyle": "round,pad=0.3", "fc": box.colour, "ec": GREY, "linewidth": 0.6}
        if node == 0:  # or the root would be hard to find, halfway down
            shape |= {"ec": ink(), "linewidth": 1.3}
        label = _add_label(
            ax, box.text, (x, y), _FONT, color="black", bbox=shape, gid=f"node {node}"
        )
        beside = {"xycoords": label, "xytext": (1, 0), "textcoords": "offset fontsize"}
        _add_label(ax, box.note, (1, 0.5), _SMALL_FONT, color=ink(), alpha=0.65, **beside)
        for answer, child in zip(("yes", "no"), box.children, strict=False):
            corner = x + _STEM, places[child][1]
            branches.append([(x + _STEM, y), corner, places[child]])
            above = corner[0] + 3, corner[1] + (-5 if answer == "yes" else 5)
            _add_label(ax, answer, above, _SMALL_FONT, color=ink(), alpha=0.65)
    ax.add_collection(LineCollection(branches, colors=GREY, linewidths=0.8), autolim=False)
    return ax


def _add_label(
    ax: Axes, text: str, place: tuple[float, float], size: float, **style: Any
) -> _Label:
    label = _Label(
        text, place, fontsize=size, va="center", annotation_clip=False, **LITERAL, **style
    )
    label.size_in_units = size
    label.set_in_layout(False)
    ax.add_artist(label)
    return label
