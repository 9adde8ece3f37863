"""Training data: as the user gave it, or binned once for many fits."""

import os
from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, field, fields
from typing import Any, Self

import numpy as np

from gpuboost.backends.memory import module_of
from gpuboost.backends.peers import Part
from gpuboost.backends.protocol import Array, Backend, Bins
from gpuboost.backends.selection import backend_for_training
from gpuboost.data.arrays import open_data
from gpuboost.data.batches import Batches, read_batches
from gpuboost.data.binning import Binned, bin_data
from gpuboost.data.pieces import Pieces
from gpuboost.data.targets import RowInfo, prepare_weights
from gpuboost.foreign import advises_on_names, with_advice
from gpuboost.params import DataParams, check_params
from gpuboost.tracing import phase


@dataclass(frozen=True)
class Unbinned:
    """Data whose shapes agree."""

    data: Pieces
    info: RowInfo

    @classmethod
    def of(cls, X: Any, *row_info: Any, has_categories: bool, labels: bool) -> "Unbinned":
        X, share = X if isinstance(X, Part) else (X, None)
        if not isinstance(X, Pieces):
            X = Pieces.of(
                [open_data(X, min_rows=int(share is None), has_categories=has_categories)]
            )
        if (X.row_count if share is None else share.total) == 0:
            raise ValueError("X has no rows in any of its pieces.")
        return cls(X, RowInfo.of(X.row_count, *row_info, labels=labels, share=share))

    @property
    def cards(self) -> list[int | None]:
        return [self.data.card, *self.info.cards]

    @property
    def may_have_levels(self) -> bool:
        return self.data.form.is_frame

    def choose_backend(self, params: DataParams, others: Sequence["Source"] = ()) -> Backend:
        cards = [card for own in (self, *others) for card in own.cards]
        return backend_for_training(params.device, cards, params.n_jobs)


@with_advice
@dataclass(eq=False, repr=False)
class Dataset(DataParams):
    """A table that is binned once, in the memory of `device`, for any number of fits.

    `estimator.fit(dataset)` gives the model that `estimator.fit(X, y, ...)` would. The dataset
    copies `y`, the weights, the offsets and the query ids, and keeps no reference to `X`.
    """

    X: InitVar[Any]
    y: InitVar[Any]
    sample_weight: InitVar[Any] = None
    init_score: InitVar[Any] = field(default=None, kw_only=True)
    qid: InitVar[Any] = field(default=None, kw_only=True)

    def __post_init__(self, X: Any, y: Any, sample_weight: Any, init_score: Any, qid: Any) -> None:
        check_params(self)
        if y is None:
            raise ValueError("A Dataset requires y to be passed, but the target y is None.")
        coded = self.categorical_features is not None
        source = Unbinned.of(
            X, y, sample_weight, init_score, qid, has_categories=coded, labels=True
        )
        self.shape, own = source.data.shape, source.info
        offsets = tuple(map(_copy, own.init_score))
        self.info = RowInfo(
            _copy(own.y), _copy(own.sample_weight), offsets, _copy(own.qid), own.share
        )
        self.cards = self.info.cards
        backend = source.choose_backend(self)
        self.device_ = backend.name
        self.categorical_features = _comparable(self.categorical_features)
        with backend.session(), phase("binning"):
            self.binned = self._bin(backend, source)

    @classmethod
    @advises_on_names
    def from_parquet(
        cls,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        y: str,
        sample_weight: str | None = None,
        *,
        init_score: str | Sequence[str] | None = None,
        qid: str | None = None,
        columns: Sequence[str] | None = None,
        max_bin: int = DataParams.max_bin,
        categorical_features: Sequence[Any] | None = None,
        enable_bundle: bool = DataParams.enable_bundle,
        device: str = DataParams.device,
        n_jobs: int | None = None,
    ) -> Self:
        """Bins a file, a folder or a list of them in batches, so it may be larger than memory.

        `y`, `sample_weight`, `init_score` and `qid` name columns. The features are `columns`, or
        else all the others. A folder's files come by name, with part-2 before part-10.
        """
        try:
            from gpuboost.data.parquet import read_parquet
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "Parquet needs PyArrow. Run pip install pyarrow.", name=error.name
            ) from error

        return cls._read(
            lambda: read_parquet(path, columns, y, sample_weight, init_score, qid),
            max_bin=max_bin,
            categorical_features=categorical_features,
            enable_bundle=enable_bundle,
            device=device,
            n_jobs=n_jobs,
        )

    @classmethod
    @advises_on_names
    def from_batches(
        cls,
        batches: Batches,
        *,
        max_bin: int = DataParams.max_bin,
        categorical_features: Sequence[Any] | None = None,
        enable_bundle: bool = DataParams.enable_bundle,
        device: str = DataParams.device,
        n_jobs: int | None = None,
    ) -> Self:
        """Bins one batch at a time, so together they may be larger than memory.

        `batches` is an iterable, or a function that returns one, and must give the same batches in
        each of several passes. A batch is `(X, y)`, `(X, y, sample_weight)`, or a dict with `X`,
        `y` and any of `sample_weight`, `init_score` and `qid`.
        """
        return cls._read(
            lambda: read_batches(batches),
            max_bin=max_bin,
            categorical_features=categorical_features,
            enable_bundle=enable_bundle,
            device=device,
            n_jobs=n_jobs,
        )

    @classmethod
    def _read(cls, read: Callable[[], dict[str, Any]], **params: Any) -> Self:
        check_params(DataParams(**params))  # before a pass that may take long
        return cls(**read(), **params)

    def _bin(self, backend: Backend, source: Unbinned) -> Binned:
        _, rows = prepare_weights(backend, source.info.sample_weight, source.info.share)
        binned = bin_data(
            backend,
            source.data,
            rows,
            source.info.share.take(rows),
            self,
            hash_rows=source.info.qid is not None,
        )
        bins = binned.bins
        *stored, tie_breaks = (
            None if array is None else backend.detach(array)
            for array in (bins.columns, bins.row_starts, bins.entries, binned.tie_breaks)
        )
        return Binned(binned.binning, Bins(bins.storage, *stored), tie_breaks)

    @property
    def may_have_levels(self) -> bool:
        return bool(self.binned.binning.schema.levels)

    def choose_backend(self, params: DataParams, others: Sequence["Source"] = ()) -> Backend:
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
        cards = [card for own in (self, *others) for card in own.cards]
        return backend_for_training(self.device_, cards, params.n_jobs)

    def __setattr__(self, name: str, value: Any) -> None:
        if "binned" in vars(self):
            raise AttributeError(f"A Dataset's {name} is fixed, since its bins depend on it.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Dataset of {self.shape[0]:,} rows × {self.shape[1]:,} columns on {self.device_}>"


# The defaults of arguments stay behind on the class, where they would pass for a dataset's values.
del Dataset.sample_weight, Dataset.init_score, Dataset.qid  # type: ignore[attr-defined]

Source = Dataset | Unbinned
_FIXED = [own.name for own in fields(DataParams) if own.name not in ("device", "n_jobs")]


def _copy(vector: Array | None) -> Array | None:
    with module_of(vector):
        copy = None if vector is None else vector.copy()
    if isinstance(copy, np.ndarray):
        copy.flags.writeable = False
    return copy


def _comparable(value: Any) -> Any:
    return list(value) if hasattr(value, "__iter__") else value
