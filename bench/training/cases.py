"""What is timed: the shapes, the sizes of the trees, and how both shrink for a CPU."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from bench.libraries import Device, Settings
from bench.synthetic import SHAPES, Shape

DEPTHS = {63: 6, 255: -1, 1023: 10}
"""The limit on depth that goes with each number of leaves."""
_WITH_GOSS = ("higgs", "airline")
_GPU_ROUNDS = 100
# Rows and rounds, so that no shape takes LightGBM much longer than another.
_ON_A_CPU = {
    "higgs": (250_000, 50),
    "epsilon": (16_000, 25),
    "airline": (400_000, 50),
    "year": (40_000, 50),
    "covertype": (25_000, 25),
    "one-hot": (100_000, 40),
    "ranking": (30_000, 40),
    "tuning": (20_000, 100),
}
# With all 2,000 columns, LightGBM would spend most of so short a fit on allocating histograms.
_EPSILON_CPU_COLUMNS = 500
_TUNING_FITS = {"cuda": 200, "cpu": 2}
_FEWEST_ROWS = 300


@dataclass(frozen=True)
class Case:
    table: str
    """A key of `SHAPES`."""
    shape: Shape
    settings: Settings
    fits: int = 1
    """So many in a row make one measurement, which is their mean."""

    @property
    def samples(self) -> bool:
        return self.settings.data_sample_strategy == "goss"

    @property
    def plain_name(self) -> str:
        return f"{self.table}, {self.settings.num_leaves} leaves"

    @property
    def name(self) -> str:
        return self.plain_name + ", GOSS" * self.samples


def cases_of(
    table: str,
    device: Device,
    leaves: Iterable[int] = tuple(DEPTHS),
    *,
    goss: bool = True,
    scale: float = 1.0,
    rounds: int | None = None,
    threads: int | None = None,
) -> list[Case]:
    """`scale` multiplies the rows that the device would get."""
    rows, usual_rounds = _ON_A_CPU[table] if device == "cpu" else (SHAPES[table].rows, _GPU_ROUNDS)
    shape = replace(SHAPES[table], rows=max(round(rows * scale), _FEWEST_ROWS))
    if (table, device) == ("epsilon", "cpu"):
        shape = replace(shape, features=_EPSILON_CPU_COLUMNS)
    # XGBoost cannot bound the rows in a leaf, so the penalty is what holds its small leaves back.
    common = Settings(n_estimators=rounds or usual_rounds, reg_lambda=1.0, n_jobs=threads)
    listed = [replace(common, num_leaves=count, max_depth=DEPTHS[count]) for count in leaves]
    if goss and table in _WITH_GOSS:
        listed += [replace(own, data_sample_strategy="goss") for own in listed]
    fits = _TUNING_FITS[device] if table == "tuning" else 1
    return [Case(table, shape, settings, fits) for settings in listed]
