"""A whole model as bytes and as a file. docs/model-file.md describes the format."""

import io
import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Flag
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from gpuboost.data.columns import is_missing
from gpuboost.data.schema import Schema
from gpuboost.data.statistics import Encoding
from gpuboost.errors import prefixed_errors
from gpuboost.formats import container, statistics
from gpuboost.formats.atomic import replacing
from gpuboost.formats.columns import decode_schema, encode_schema
from gpuboost.formats.expect import brief, fields_of, require
from gpuboost.formats.trees import decode_forest, encode_forest
from gpuboost.formats.values import UnsavedFunction, decode, encode
from gpuboost.layout import Link
from gpuboost.limits import MAX_CLASSES
from gpuboost.params import PLAIN_DEFAULTS
from gpuboost.tree import Forest

FilePath = str | os.PathLike[str]

_LINKS = {link.name.lower(): link for link in Link}


@dataclass(frozen=True)
class SavedEstimator:
    class_name: str
    parameters: dict[str, Any]
    device: str


@dataclass(frozen=True)
class SavedModel:
    """A booster's fields, and the estimator around it if there is one."""

    forest: Forest
    link: Link
    schema: Schema
    classes: np.ndarray | None
    averaged: bool
    evals_result: dict[str, dict[str, list[float]]]
    had_offsets: bool
    encoding: Encoding
    chosen_params: dict[str, Any]
    estimator: SavedEstimator | None = None

    @property
    def booster_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "estimator"}


def write_model(model: SavedModel, path: FilePath) -> None:
    payload = to_bytes(model)
    from_bytes(payload)  # a model that was altered by hand must not replace one that loads
    with replacing(path) as temporary:
        temporary.write_bytes(payload)


def to_bytes(model: SavedModel) -> bytes:
    with prefixed_errors("classes_", " Use labels that are numbers or text, or pickle the model."):
        classes = encode(model.classes)
    curves = [
        [name, metric, encode(curve)]
        for name, own in model.evals_result.items()
        for metric, curve in own.items()
    ]
    encoding, tables = statistics.pack(model.encoding)
    header = {
        "link": model.link.name.lower(),
        "classes": classes,
        "averaged": model.averaged,
        "curves": curves,
        "had_offsets": model.had_offsets,
        "schema": encode_schema(model.schema),
        "encoding": encoding,
        "chosen_params": model.chosen_params,
        "estimator": model.estimator and _encode_estimator(model.estimator),
    }
    return container.pack(header, {**encode_forest(model.forest), **tables})


def from_bytes(payload: bytes) -> SavedModel:
    return read_model(io.BytesIO(payload))


def read_model(file: BinaryIO) -> SavedModel:
    header, arrays = container.unpack(file)
    kinds: dict[str, Any] = {"link": str, "classes": dict | None, "averaged": bool, "curves": list}
    kinds |= {"had_offsets": bool, "schema": dict, "encoding": dict, "chosen_params": dict}
    link_name, classes, averaged, curves, had_offsets, *parts, stored_estimator = fields_of(
        header, "the model", **kinds, estimator=dict | None
    )
    stored_schema, stored_encoding, chosen = parts
    require(link_name in _LINKS, f"it has the unknown link {brief(link_name)}")
    link, schema, classes = _LINKS[link_name], decode_schema(stored_schema), decode(classes)
    tables = {name: arrays.pop(name) for name in statistics.DTYPES if name in arrays}
    encoding = statistics.unpack(stored_encoding, tables, schema)
    forest = decode_forest(arrays, schema, encoding.feature_count)
    outputs = forest.output_count
    require(
        3 <= outputs <= MAX_CLASSES if link == Link.SOFTMAX else outputs == 1,
        f"the link {link_name} cannot have {outputs:,} output(s)",
    )
    if link in (Link.IDENTITY, Link.LOG):
        require(classes is None, "it has classes, but the link is that of a regression")
    else:
        _check_classes(classes, max(outputs, 2))
    estimator = None if stored_estimator is None else _decode_estimator(stored_estimator)
    curves = _decode_curves(curves, forest.round_count)
    traits = classes, averaged, curves, had_offsets, encoding, _checked_choices(chosen)
    return SavedModel(forest, link, schema, *traits, estimator)


def _checked_choices(chosen: dict[str, Any]) -> dict[str, Any]:
    for name, value in chosen.items():
        holds = type(value) is type((PLAIN_DEFAULTS | {"n_estimators": 0}).get(name, ...))
        holds = holds and (isinstance(value, str) or 0 <= value < math.inf)
        require(holds, f"it chose {brief(value)} for {brief(name)}")
    return chosen


def _decode_curves(stored: list[Any], round_count: int) -> dict[str, dict[str, list[float]]]:
    curves: dict[str, dict[str, list[float]]] = {}
    for item in decode(stored):
        match item:
            case [str(name), str(metric), list(curve)] if all(type(v) is float for v in curve):
                own, label = curves.setdefault(name, {}), f"{brief(metric)} on {brief(name)}"
                require(metric not in own, f"it has the curve of {label} twice")
                require(len(curve) >= round_count, f"the curve of {label} ends before the model")
                own[metric] = curve
            case _:
                raise ValueError(f"{brief(item)} is not a curve of a metric")
    return curves


def _encode_estimator(estimator: SavedEstimator) -> dict[str, Any]:
    parameters = {}
    for name, value in estimator.parameters.items():
        with prefixed_errors(name, " Change it with set_params, or pickle the model."):
            parameters[name] = encode(_built_in(value, by_label=name == "monotone_constraints"))
    return {
        "class_name": estimator.class_name,
        "parameters": parameters,
        "device": estimator.device,
    }


def _built_in(parameter: Any, by_label: bool = False) -> Any:
    """A parameter means the same in any collection, and a pandas Index would need pandas."""
    if callable(parameter) and not isinstance(parameter, UnsavedFunction):
        function = parameter.func if isinstance(parameter, partial) else parameter
        return UnsavedFunction(str(getattr(function, "__name__", type(function).__name__)))
    if isinstance(parameter, Mapping) or (by_label and hasattr(parameter, "items")):
        return dict(parameter.items())  # where a pandas Series means its labels too
    if isinstance(parameter, str | bytes | Flag) or not isinstance(parameter, Collection):
        return parameter  # text and flags are collections that hold themselves
    if isinstance(parameter, np.ndarray) and parameter.ndim == 1:
        return (
            np.fromiter(map(_built_in, parameter), object)
            if parameter.dtype == object
            else parameter
        )
    if isinstance(parameter, set | frozenset):
        return type(parameter)(_built_in(item) if callable(item) else item for item in parameter)
    return (tuple if isinstance(parameter, tuple) else list)(map(_built_in, parameter))


def _decode_estimator(stored: Any) -> SavedEstimator:
    class_name, parameters, device = fields_of(
        stored, "the estimator", class_name=str, parameters=dict, device=str
    )
    require(re.fullmatch("cpu|cuda:[0-9]+", device), f"it has the unknown device {brief(device)}")
    parameters = {name: decode(value) for name, value in parameters.items()}
    return SavedEstimator(class_name, parameters, device)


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
