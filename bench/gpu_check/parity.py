"""The GPU gives NumPy's model, metrics and predictions, bit for bit, and its SHAP values."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from bench.gpu_check.mixes import GOSS, Mix, random_mix
from bench.jobs import Job, Record
from bench.synthetic import Shape
from gpuboost import GPUBoostClassifier

_SHAP_ROWS = 20_000
_FEW_TREES = {"n_estimators": 3, "num_leaves": 31}
_SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.4, "validation_fraction": 0.2}
_SUBSETS = {"categorical_encoding": "subset"}
_SEARCH = {
    "n_estimators": "auto",
    "learning_rate": 0.8,
    "num_leaves": 4,
    "early_stopping_rounds": 1,
}
_TEN_LEVELS = {"grow_policy": "symmetric", "num_leaves": 1024}
# Large enough that uploads take several chunks, and that blocks flush their tables many times.
_LARGE = [
    Mix(Shape(3_000_000, 28, 2), {"n_estimators": 3, "num_leaves": 255}, missing_share=0.02),
    Mix(Shape(500_000, 70, 0), {"n_estimators": 3, "num_leaves": 63} | GOSS, weight_spread=6.0),
    Mix(Shape(500_000, 3, 0), _FEW_TREES | _SUBSETS, levels=(3, 20_000), rare_values=True),
    Mix(Shape(500_000, 3, 3), _FEW_TREES | _SAMPLED, levels=(12, 300, 20_000), weight_spread=0.5),
    Mix(Shape(20_000, 3, 2), _SEARCH, levels=(300,)),
    Mix(Shape(500_000, 12, 0), _FEW_TREES, one_hot=100, rare_values=True, sparse_format="csr"),
    Mix(Shape(300_000, 40, 0), _FEW_TREES | _SAMPLED | {"objective": "huber"}, weight_spread=0.5),
    Mix(Shape(100_000, 8, 0), _FEW_TREES | _SAMPLED | {"objective": "lambdarank"}),
    Mix(Shape(300_000, 8, 3), _FEW_TREES | {"boosting_type": "ordered", "num_leaves": 600}),
    Mix(Shape(500_000, 28, 2), _FEW_TREES | _TEN_LEVELS, missing_share=0.02),
]


def jobs(dry_run: bool) -> list[Job]:
    if dry_run:
        small = [random_mix(seed, most_rows=400, rounds=2) for seed in range(3)]
        large = [replace(mix, shape=replace(mix.shape, rows=200)) for mix in _LARGE]
    else:
        small = [random_mix(seed, most_rows=40_000, rounds=4) for seed in range(60)]
        large = _LARGE
    return [Job("small", partial(compare, small)), Job("large", partial(compare, large))]


def compare(mixes: Sequence[Mix]) -> Iterator[Record]:
    for mix in mixes:
        table, weights = mix.build()
        row_info = mix.row_info()
        # Dense and unbundled, so that it shares no storage with what it checks.
        reference = mix.estimator(device="cpu", enable_bundle=False)
        reference.fit(table.X, table.y, weights, **row_info)
        fingerprint, expected = reference.booster_.fingerprint(), _predict(reference, table.X)
        explained = reference.shap_values(table.X[:_SHAP_ROWS])
        first_rows = _inputs(table.X[:_SHAP_ROWS], mix.sparse_format)
        faults, inputs = [], _inputs(table.X, mix.sparse_format)
        for place, X in inputs.items():
            model = mix.estimator(device="cuda").fit(X, table.y, weights, **row_info)
            if model.booster_.fingerprint() != fingerprint:
                faults.append(f"the fingerprint differs with {place} input")
            if model.evals_result_ != reference.evals_result_:
                faults.append(f"the metrics differ with {place} input")
            faults += prediction_faults(_predict(model, X), expected, place)
            faults += shap_faults(model.shap_values(first_rows[place]), explained, place)
        yield {
            "case": f"{mix.shape}, seed {mix.seed}",
            "inputs": list(inputs),
            "fingerprint": fingerprint,
            "faults": faults,
            "details": json.loads(json.dumps(asdict(mix), default=lambda own: own.__name__)),
        }


def _inputs(X: np.ndarray, sparse_format: str | None) -> dict[str, Any]:
    """In both memories, because a small host batch is predicted on the CPU whatever the device."""
    import cupy

    if sparse_format is None:
        return {"host": X, "device": cupy.asarray(X)}
    matrix = scipy.sparse.csr_array(X).asformat(sparse_format)
    with suppress(ImportError):  # CuPy's matrices need cuSPARSE, which gpuboost does not install
        kind = getattr(import_module("cupyx.scipy.sparse"), f"{sparse_format}_matrix")
        return {"SciPy": matrix, "cupyx": kind(matrix)}
    return {"SciPy": matrix, "device": cupy.asarray(X)}


def prediction_faults(found: Any, expected: np.ndarray, place: str) -> list[str]:
    found = found if isinstance(found, np.ndarray) else found.get()
    wrong_rows = np.nonzero(found.view(np.int64) != expected.view(np.int64))[0]
    if len(wrong_rows) == 0:
        return []
    return [
        f"{len(wrong_rows):,} prediction(s) differ with {place} input, from row {wrong_rows[0]}"
    ]


def shap_faults(found: Any, expected: np.ndarray, place: str) -> list[str]:
    found = found if isinstance(found, np.ndarray) else found.get()
    gap, scale = np.abs(found - expected).max(), np.abs(expected).sum(axis=-1).max()
    return [] if gap <= 1e-9 * scale else [f"SHAP values differ by {gap:.3g} with {place} input"]


def _predict(model: Any, X: Any) -> Any:
    return model.predict_proba(X) if isinstance(model, GPUBoostClassifier) else model.predict(X)
