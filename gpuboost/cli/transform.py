"""`gpuboost transform`."""

from argparse import Namespace

import pyarrow as pa

from gpuboost.cli.scoring import answer_rows, load_booster


def run(arguments: Namespace) -> None:
    booster = load_booster(arguments.model)
    names = booster.transformed_names()

    def transform(features: pa.Table, _: object) -> dict[str, pa.Array]:
        # NaN and not null, since LightGBM's own reader takes an empty cell for 0.
        return dict(zip(names, map(pa.array, booster.transform(features).T), strict=True))

    answer_rows(arguments, booster, transform, cells=len(names))
