"""Infers the task from the target, and finds the labels that flags name."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.tasks import CLASSIFICATION, REGRESSION

MAX_NUMBERED_CLASSES = 10


def infer_task(target: pa.ChunkedArray) -> tuple[str, str]:
    """The task, and what the target holds that suggests it."""
    if target.type == pa.string():
        return CLASSIFICATION, "text"
    if target.type == pa.bool_():
        return CLASSIFICATION, "booleans"
    values = target_values(target, REGRESSION)
    if (values % 1).any():
        return REGRESSION, "fractions"
    count = pc.count_distinct(target).as_py()
    # In a tiny table any quantity has few values, but unlike classes they do not repeat.
    are_classes = count <= 2 or count <= min(MAX_NUMBERED_CLASSES, len(target) / 2)
    return CLASSIFICATION if are_classes else REGRESSION, f"{count:,} different whole numbers"


def target_values(target: pa.ChunkedArray, task: str) -> np.ndarray:
    """Labels keep their type, except that whole numbers are integers: 1, and not 1.0."""
    kind = target.type
    is_real = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if not (is_real or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.string())):
        raise ValueError(f"The target must hold numbers, booleans or text, not {kind}.")
    if task == CLASSIFICATION and not is_real:
        return np.asarray(target.to_numpy())
    values: np.ndarray = target.cast(pa.float64(), safe=False).to_numpy()
    are_integers = task == CLASSIFICATION and not (values % 1).any() and abs(values).max() < 2**63
    return values.astype(np.int64) if are_integers else values


def label_named(word: Any, classes: Sequence[Any]) -> Any:
    """The class that a word stands for, such as 1 for '1.0'. Failing that, the word."""
    if isinstance(word, str) and not isinstance(classes[0], str):
        for number in (int, float):
            with suppress(ValueError):
                value = number({"true": "1", "false": "0"}.get(word.lower(), word))
                return classes[classes.index(value)]
    return word
