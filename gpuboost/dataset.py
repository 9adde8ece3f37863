"""Training data: as the user gave it, or binned once for many fits."""

from dataclasses import InitVar, dataclass, fields
from typing import Any

import numpy as np

from gpuboost.backends.memory import card_of, module_of
from gpuboost.backends.protocol import Array, Backend
from gpuboost.backends.selection import backend_for_training
from gpuboost.data.arrays import as_vector, open_data
from gpuboost.data.binning import Binned, bin_data
from gpuboost.data.frames import Frame
from gpuboost.data.tables import BaseTable
from gpuboost.data.targets import prepare_weights
from gpuboost.params import DataParams, check_params
from gpuboost.tracing import phase


@dataclass(frozen=True)
class Unbinned:
    """Data whose shapes agree."""

    data: Frame | BaseTable
    y: Array
    sample_weight: Array | None

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any, params: DataParams, *, labels: bool) -> "Unbinned":
        data = open_data(X, min_rows=1, has_categories=params.categorical_features is not None)
        y = as_vector(y, "y", data.shape[0], labels=labels)
        if weights is not None:
            weights = as_vector(weights, "sample_weight", data.shape[0])
        return cls(data, y, weights)

    def choose_backend(self, params: DataParams) -> Backend:
        cards = self.data.card, card_of(self.y), card_of(self.sample_weight)
        return backend_for_training(params.device, cards, params.n_jobs)


@dataclass(eq=False, repr=False)
class Dataset(DataParams):
    """A table that is binned once, in the memory of `device`, for any number of fits.

    `estimator.fit(dataset)` gives the model that `estimator.fit(X, y, sample_weight)` would. The
    dataset copies `y` and the weights, and keeps no reference to `X`.
    """

    X: InitVar[Any]
    y: Any
    sample_weight: Any = None

    def __post_init__(self, X: Any) -> None:
        check_params(self)
        if self.y is None:
            raise ValueError("A Dataset requires y to be passed, but the target y is None.")
        source = Unbinned.of(X, self.y, self.sample_weight, self, labels=True)
        self.shape = source.data.shape
        self.y, self.sample_weight = _copy(source.y), _copy(source.sample_weight)
        backend = source.choose_backend(self)
        self.device_ = backend.name
        self.categorical_features = _comparable(self.categorical_features)
        with backend.session(), phase("binning"):
            self.binned = self._bin(backend, source)

    def _bin(self, backend: Backend, source: Unbinned) -> Binned:
        weights = source.sample_weight
        rows = None if weights is None else prepare_weights(backend, weights)[1]
        return bin_data(backend, source.data, rows, self)

    def choose_backend(self, params: DataParams) -> Backend:
        """Also refuses parameters that ask for other bins. Those at their default ask for none."""
        for name in _FIXED:
            wanted, fixed = _comparable(getattr(params, name)), getattr(self, name)
            if wanted not in (fixed, getattr(DataParams, name)):
                raise ValueError(
                    f"{name} is {wanted!r}, but the Dataset was binned with {fixed!r}. "
                    "Set it on the Dataset."
                )
        if params.device not in ("auto", self.device_, self.device_.partition(":")[0]):
            raise ValueError(
                f"device is {params.device!r}, but the Dataset is on {self.device_}. "
                "Set it on the Dataset."
            )
        cards = card_of(self.y), card_of(self.sample_weight)
        return backend_for_training(self.device_, cards, params.n_jobs)

    def __setattr__(self, name: str, value: Any) -> None:
        if "binned" in vars(self):
            raise AttributeError(f"A Dataset's {name} is fixed, since its bins depend on it.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Dataset of {self.shape[0]:,} rows × {self.shape[1]:,} columns on {self.device_}>"


_FIXED = [field.name for field in fields(DataParams) if field.name not in ("device", "n_jobs")]


def _copy(vector: Array | None) -> Array | None:
    with module_of(vector):
        copy = None if vector is None else vector.copy()
    if isinstance(copy, np.ndarray):
        copy.flags.writeable = False
    return copy


def _comparable(value: Any) -> Any:
    return list(value) if hasattr(value, "__iter__") else value
