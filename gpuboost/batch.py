"""Rows to predict: finds the model's features in them, and hands them to a backend."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from gpuboost.backends.memory import module_on
from gpuboost.backends.protocol import Array, Backend
from gpuboost.backends.selection import backend_beside, backend_for_prediction
from gpuboost.backends.tour import Credits, Tour, plan_tour
from gpuboost.caches import kept_with
from gpuboost.data.arrays import as_columns, open_data
from gpuboost.data.frames import Frame
from gpuboost.data.schema import Schema
from gpuboost.data.statistics import Encoding
from gpuboost.data.tables import BaseTable
from gpuboost.data.targets import bounded_numbers
from gpuboost.hints import check_value
from gpuboost.layout import Link
from gpuboost.params import DeviceName
from gpuboost.tracing import phase
from gpuboost.tree import Forest

# Levels are numbered, and scores finished, for so many scores of host rows at a time.
_SLAB_SCORES = 2**20
_LEAST_SLAB_ROWS = 2**12
_LEAVES_PER_SCORE = 8  # a leaf takes half the bytes, and has no temporaries
_ALL = slice(None)


class Model(Protocol):
    """What a batch needs of a `Booster`."""

    @property
    def forest(self) -> Forest: ...

    @property
    def link(self) -> Link: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def averaged(self) -> bool: ...

    @property
    def encoding(self) -> Encoding: ...

    def table_of(self, data: Frame | BaseTable, name: str) -> BaseTable: ...


class Batch:
    def __init__(
        self, model: Model, X: Any, device: str, n_jobs: int | None, name: str = "the model"
    ) -> None:
        if type(device) is not str or device not in ("auto", "cpu"):  # one row feels the check
            check_value("device", device, DeviceName)
        self._data = open_data(X, min_rows=0, has_categories=bool(model.schema.kinds))
        self._model, self._device, self._n_jobs, self._name = model, device, n_jobs, name

    def predict(
        self, raw_score: bool, init_score: Any, finish: Callable[[Array], Array] | None = None
    ) -> Array:
        """`finish` turns the answers for some rows into others, such as labels."""
        model, offsets = self._model, self._offsets(init_score)
        forest, link = model.forest, Link.IDENTITY if raw_score else model.link

        def answer(rows: slice) -> Array:
            table = self._table(rows)
            start = self._start(table, offsets, rows)
            if model.averaged:
                sums = self._walk(forest, table, Link.IDENTITY, self._zeros(table))
                answers = self._answer(link, sums, start, forest.round_count)
            else:
                answers = _squeezed(self._walk(forest, table, link, start))
            return finish(answers) if finish else answers

        # A backend bounds its own memory, and streams best when it has all the rows.
        if isinstance(self._data, Frame) or model.averaged or offsets or finish:
            return self._by_slabs(answer, forest.output_count)
        return answer(_ALL)

    def stages(self, raw_score: bool, init_score: Any) -> Iterator[Array]:
        table = self._table(_ALL)
        return self._stages(table, raw_score, self._start(table, self._offsets(init_score), _ALL))

    def _stages(self, whole: BaseTable, raw_score: bool, start: Array | None) -> Iterator[Array]:
        """Apart, so that a wrong argument is refused by the call and not by the first step."""
        model = self._model
        link, used = Link.IDENTITY if raw_score else model.link, model.forest.used_features
        sums = self._zeros(whole) if model.averaged else start
        for number in range(model.forest.round_count):
            forest = model.forest.rounds(number, number + 1)
            table = whole.select(np.searchsorted(used, forest.used_features))
            sums = self._walk(forest, table, Link.IDENTITY, sums)
            yield self._answer(link, sums, start, number + 1)

    def leaves(self) -> Array:
        forest = self._model.forest

        def answer(rows: slice) -> Array:
            table = self._table(rows)
            backend = self._backend(forest, table)
            with backend.session(), phase("predict"):
                return backend.predict_leaves(forest, table.beside(backend), table.card is None)

        if isinstance(self._data, Frame):
            return self._by_slabs(answer, -(-len(forest.tree_sizes) // _LEAVES_PER_SCORE))
        return answer(_ALL)

    def shap_values(self, init_score: Any) -> Array:
        model, offsets = self._model, self._offsets(init_score)
        tour, credits, means = kept_with(model, "shap", lambda: _prepare_shap(model))

        def answer(rows: slice) -> Array:
            table = self._table(rows)
            start = self._start(table, offsets, rows)
            backend = backend_for_prediction(self._device, table, tour.walks, self._n_jobs)
            on_host = table.card is None
            with backend.session(), phase("shap"):
                values = backend.shap_values(tour, credits, table.beside(backend), on_host)
                place = np.asarray if on_host else backend.asarray
                base = place(model.forest.initial_scores) if start is None else start
                values[:, :, -1] = base + place(means)
            return values[:, 0] if len(means) == 1 else values

        if isinstance(self._data, Frame) or offsets:
            return self._by_slabs(answer, len(means) * (credits.column_count + 1))
        return answer(_ALL)

    def _by_slabs(self, answer: Callable[[slice], Array], width: int) -> Array:
        row_count = self._data.shape[0]
        if row_count <= _LEAST_SLAB_ROWS or self._data.card is not None:
            return answer(_ALL)
        slab_count = -(-row_count // max(_SLAB_SCORES // width, _LEAST_SLAB_ROWS))
        if slab_count == 1:
            return answer(_ALL)
        # Of equal length, since a column's type is judged by the values in each.
        bounds = [row_count * number // slab_count for number in range(slab_count + 1)]
        result = None
        for first, stop in pairwise(bounds):
            own = answer(slice(first, stop))
            if result is None:
                result = np.empty((row_count, *own.shape[1:]), own.dtype)
            result[first:stop] = own
        return result

    def _table(self, rows: slice) -> BaseTable:
        data = self._data if rows is _ALL else self._data.part(rows)
        return self._model.table_of(data, self._name)

    def _backend(self, forest: Forest, table: BaseTable) -> Backend:
        return backend_for_prediction(self._device, table, len(forest.tree_sizes), self._n_jobs)

    def _walk(self, forest: Forest, table: BaseTable, link: Link, start: Array | None) -> Array:
        backend = self._backend(forest, table)
        with backend.session(), phase("predict"):
            return backend.predict(forest, table.beside(backend), link, start, table.card is None)

    def _zeros(self, table: BaseTable) -> Array:
        with module_on(table.card) as xp:
            return xp.zeros((table.shape[0], self._model.forest.output_count), np.float64)

    def _offsets(self, init_score: Any) -> tuple[Array, ...]:
        if init_score is None:
            return ()
        columns = as_columns(init_score, "init_score", self._data.shape[0])
        if len(columns) != (count := self._model.forest.output_count):
            raise ValueError(f"init_score must have {count} column(s), one for each raw score.")
        return columns

    def _start(self, table: BaseTable, offsets: tuple[Array, ...], rows: slice) -> Array | None:
        if not offsets:
            return None
        initial_scores, start = self._model.forest.initial_scores, self._zeros(table)
        backend = backend_beside(start)
        with backend.session():
            for output, own in enumerate(offsets):
                numbers = bounded_numbers(backend, own[rows], "init_score")
                start[:, output] = numbers + initial_scores[output]
        return start

    def _answer(self, link: Link, sums: Array, start: Array | None, round_count: int) -> Array:
        backend = backend_beside(sums)
        with backend.session():
            if not self._model.averaged:
                return _squeezed(backend.apply_link(link, sums.copy()))
            base = backend.asarray(self._model.forest.initial_scores) if start is None else start
            return _squeezed(backend.apply_link(link, base + sums / round_count))


def _prepare_shap(model: Model) -> tuple[Tour, Credits, np.ndarray]:
    """The last is what the trees add to each output's bias."""
    forest = model.forest
    tour, scale = plan_tour(forest), 1 / forest.round_count if model.averaged else 1.0
    credits = model.encoding.credits(model.schema.feature_count, forest.used_features, scale)
    return tour, credits, scale * tour.expected_sums


def _squeezed(answers: Array) -> Array:
    return answers.reshape(len(answers)) if answers.shape[1] == 1 else answers
