"""The parts of the report of `train`."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.holdout import Metrics
from gpuboost.cli.messages import counted, report
from gpuboost.cli.parameter_flags import as_flags
from gpuboost.cli.reading.parquet import FolderFeatures
from gpuboost.data.frames import open_frame
from gpuboost.data.schema import Schema
from gpuboost.estimators import Estimator
from gpuboost.params import finds_rounds

_TOP_FEATURES = 10
_COMBINATIONS_SHOWN = 5
_ENCODING_LABELS = {"subset": "subsets", "ordered": "statistics", "both": "both", "none": "unused"}


def report_features(
    features: pa.Table | FolderFeatures, categorical: Collection[str], schema: Schema | None
) -> None:
    """A folder's cells are not at hand, so its `schema` speaks for them."""
    names = features.column_names
    report("table", f"{counted(features.num_rows, 'row')}, {counted(len(names), 'feature')}")
    names_by_type = defaultdict(list)
    for position, name in enumerate(names):
        if isinstance(features, FolderFeatures):
            assert schema is not None
            type_name, levels = schema.kind_of(position).value, len(schema.levels.get(position, ()))
        else:
            type_name, levels = _describe(name, features.column(position), name in categorical)
        names_by_type[type_name].append(f"{name} ({counted(levels, 'level')})" if levels else name)
    for type_name, names in names_by_type.items():
        report(f"  {type_name}", ", ".join(names))


def _describe(name: str, cells: pa.ChunkedArray, is_categorical: bool) -> tuple[str, int]:
    """With the number of levels, if it has any."""
    if cells.null_count == len(cells):
        return "empty", 0
    if is_categorical or cells.type == pa.string():
        return "categories", pc.count_distinct(cells).as_py()
    return "booleans" if cells.type == pa.bool_() else _kind_name(name, cells), 0


def _kind_name(name: str, cells: pa.ChunkedArray) -> str:
    """What the estimator will take the column for."""
    frame = open_frame(pa.table({name: cells}))
    kind = frame.column(0).kind if frame else None
    return kind.value if kind else "mixed"


def report_choices(model: Estimator) -> None:
    """What the parameters that were 'auto' came to."""
    if finds_rounds(model):
        chosen = model.chosen_params_.items()
        report("chosen", as_flags({k: v for k, v in chosen if getattr(model, k) == "auto"}))
    if not (encodings := model.categorical_encodings_):
        return
    combined = [own for own in encodings if isinstance(own, tuple)]
    members = {name for own in combined for name in own}
    names_by_label = defaultdict(list)
    for name, kind in encodings.items():
        if not isinstance(name, tuple):
            is_member = kind == "none" and name in members
            names_by_label["only combined" if is_member else _ENCODING_LABELS[kind]].append(name)
    names_by_label["combinations"] = [
        " + ".join(map(str, own)) for own in combined[:_COMBINATIONS_SHOWN]
    ]
    if combined[_COMBINATIONS_SHOWN:]:
        names_by_label["combinations"].append(f"and {len(combined) - _COMBINATIONS_SHOWN} more")
    report("encodings", "how the trees may use each categorical column")
    for label in ("subsets", "statistics", "both", "only combined", "combinations", "unused"):
        if names_by_label[label]:
            report(f"  {label}", ", ".join(map(str, names_by_label[label])))


def report_metrics(rows: str, folds: Sequence[Metrics]) -> None:
    report("held out", rows)
    for name in folds[0]:
        values, constants = np.array([fold[name] for fold in folds]).T
        spread = f" +/- {values.std(ddof=1):.2g}" if len(folds) > 1 else ""
        beside = "" if np.isnan(constants).any() else f" (a constant: {constants.mean():.6g})"
        report(f"  {name}", f"{values.mean():.6g}{spread}{beside}")


def report_top_features(model: Estimator, names: Sequence[str]) -> None:
    shares = model.feature_importances_
    top = [own for own in np.argsort(-shares, kind="stable")[:_TOP_FEATURES] if shares[own]]
    report("top features", f"by {model.importance_type}" if top else "none, as no tree splits")
    for feature in top:
        report(f"  {shares[feature]:6.1%}", names[feature])
