"""A whole model as bytes and as a file. docs/model-file.md describes the format."""

import io
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from gpuboost.data.columns import is_missing
from gpuboost.data.schema import Schema
from gpuboost.formats import container
from gpuboost.formats.atomic import replacing
from gpuboost.formats.columns import decode_schema, encode_schema
from gpuboost.formats.expect import brief, fields_of, require
from gpuboost.formats.trees import decode_forest, encode_forest
from gpuboost.formats.values import decode, encode
from gpuboost.layout import Loss
from gpuboost.limits import MAX_CLASSES
from gpuboost.tree import Forest

FilePath = str | os.PathLike[str]

_LOSSES = {loss.name.lower(): loss for loss in Loss}


@dataclass(frozen=True)
class SavedEstimator:
    class_name: str
    parameters: dict[str, Any]
    classes: np.ndarray | None
    device: str


@dataclass(frozen=True)
class SavedModel:
    forest: Forest
    loss: Loss
    schema: Schema
    estimator: SavedEstimator | None = None


@contextmanager
def prefixed_errors(prefix: str, suffix: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{prefix}: {str(error).removesuffix('.')}.{suffix}") from error


def write_model(model: SavedModel, path: FilePath) -> None:
    payload = to_bytes(model)
    from_bytes(payload)  # a model that was altered by hand must not replace one that loads
    with replacing(path) as temporary:
        temporary.write_bytes(payload)


def to_bytes(model: SavedModel) -> bytes:
    header = {
        "loss": model.loss.name.lower(),
        "schema": encode_schema(model.schema),
        "estimator": model.estimator and _encode_estimator(model.estimator),
    }
    return container.pack(header, encode_forest(model.forest))


def from_bytes(payload: bytes) -> SavedModel:
    return read_model(io.BytesIO(payload))


def read_model(file: BinaryIO) -> SavedModel:
    header, arrays = container.unpack(file)
    loss_name, stored_schema, stored_estimator = fields_of(
        header, "the model", loss=str, schema=dict, estimator=dict | None
    )
    require(loss_name in _LOSSES, f"it has the unknown loss {brief(loss_name)}")
    loss, schema = _LOSSES[loss_name], decode_schema(stored_schema)
    forest = decode_forest(arrays, schema)
    outputs = forest.output_count
    require(
        3 <= outputs <= MAX_CLASSES if loss == Loss.SOFTMAX else outputs == 1,
        f"the loss {loss_name} cannot have {outputs:,} output(s)",
    )
    if stored_estimator is None:
        return SavedModel(forest, loss, schema)
    class_count = {Loss.LOGISTIC: 2, Loss.SOFTMAX: outputs}.get(loss, 0)
    return SavedModel(forest, loss, schema, _decode_estimator(stored_estimator, class_count))


def _encode_estimator(estimator: SavedEstimator) -> dict[str, Any]:
    with prefixed_errors("classes_", " Use labels that are numbers or text, or pickle the model."):
        classes = encode(estimator.classes)
    parameters = {}
    for name, value in estimator.parameters.items():
        with prefixed_errors(name, " Change it with set_params, or pickle the model."):
            parameters[name] = encode(_built_in(value))
    return {
        "class_name": estimator.class_name,
        "parameters": parameters,
        "classes": classes,
        "device": estimator.device,
    }


def _built_in(parameter: Any) -> Any:
    """A parameter means the same in any collection, and a pandas Index would need pandas."""
    if isinstance(parameter, Mapping):
        return dict(parameter)
    is_stored_as_is = isinstance(parameter, str | bytes | tuple | set | frozenset | np.ndarray)
    return (
        parameter if is_stored_as_is or not isinstance(parameter, Collection) else list(parameter)
    )


def _decode_estimator(stored: Any, class_count: int) -> SavedEstimator:
    class_name, parameters, classes, device = fields_of(
        stored, "the estimator", class_name=str, parameters=dict, classes=dict | None, device=str
    )
    require(re.fullmatch("cpu|cuda:[0-9]+", device), f"it has the unknown device {brief(device)}")
    classes = decode(classes)
    if class_count:
        _check_classes(classes, class_count)
    else:
        require(classes is None, "it has classes, but the loss is that of a regression")
    parameters = {name: decode(value) for name, value in parameters.items()}
    return SavedEstimator(class_name, parameters, classes, device)


def _check_classes(classes: Any, count: int) -> None:
    require(
        isinstance(classes, np.ndarray) and len(classes) == count,
        f"its trees need an array of {count:,} classes",
    )
    try:
        distinct = set(classes.tolist())
    except TypeError as error:
        raise ValueError(f"a class is not a label ({error})") from error
    require(not any(map(is_missing, distinct)), "a class is a missing value")
    require(len(distinct) == count, "it has the same class twice")
