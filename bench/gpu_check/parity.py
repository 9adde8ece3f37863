"""The GPU gives NumPy's model and NumPy's predictions, bit for bit."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from bench.gpu_check.jobs import Job, Record
from bench.gpu_check.mixes import GOSS, Mix, random_mix
from bench.synthetic import Shape
from gpuboost import GPUBoostClassifier, GPUBoostRegressor

# Large enough that uploads take several chunks, and that blocks flush their tables many times.
_LARGE = [
    Mix(Shape(3_000_000, 28, 2), {"n_estimators": 3, "num_leaves": 255}, missing_share=0.02),
    Mix(Shape(500_000, 70, 0), {"n_estimators": 3, "num_leaves": 63} | GOSS, weight_spread=6.0),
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
    import cupy

    for mix in mixes:
        table, weights = mix.build()
        estimator = GPUBoostClassifier if table.classes else GPUBoostRegressor
        reference = estimator(device="cpu", **mix.parameters).fit(table.X, table.y, weights)
        fingerprint, expected = reference.booster_.fingerprint(), _predict(reference, table.X)
        faults = []
        # Both, because a small host batch is predicted on the CPU whatever the device.
        for place, X in {"host": table.X, "device": cupy.asarray(table.X)}.items():
            model = estimator(device="cuda", **mix.parameters).fit(X, table.y, weights)
            if model.booster_.fingerprint() != fingerprint:
                faults.append(f"the fingerprint differs with {place} input")
            faults += prediction_faults(_predict(model, X), expected, place)
        yield {
            "case": f"{mix.shape}, seed {mix.seed}",
            "fingerprint": fingerprint,
            "faults": faults,
            "details": asdict(mix),
        }


def prediction_faults(found: Any, expected: np.ndarray, place: str) -> list[str]:
    found = found if isinstance(found, np.ndarray) else found.get()
    wrong_rows = np.nonzero(found.view(np.int64) != expected.view(np.int64))[0]
    if len(wrong_rows) == 0:
        return []
    return [
        f"{len(wrong_rows):,} prediction(s) differ with {place} input, from row {wrong_rows[0]}"
    ]


def _predict(model: Any, X: Any) -> Any:
    return model.predict_proba(X) if isinstance(model, GPUBoostClassifier) else model.predict(X)
