"""The queries of a ranking, in array operations that NumPy and CuPy share."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.cpu.arithmetic import portable_exp, portable_log
from gpuboost.caches import cached_property
from gpuboost.layout import INVERSE_LN2
from gpuboost.ranges import starts_of
from gpuboost.sorting import ascending_order, grouped

_UNITS = 2.0**36  # in one, for sums of terms up to 1
_LINEAR_GRADE = 2.0**-26  # below it, 2^grade - 1 is closer to a line than its rounding is


class Queries:
    """A position is a place in the rows once they are sorted by query, best first."""

    def __init__(
        self, xp: ModuleType, ids: Any, grades: Any, depth: int, tie_breaks: Sequence[Any] = ()
    ) -> None:
        """`depth` is the k of NDCG@k. Equal scores rank by each of `tie_breaks`, then by row."""
        self._xp = xp
        distinct = xp.unique(ids)
        self._ids = xp.searchsorted(distinct, ids)
        ideal = grouped(xp, ascending_order(xp, -grades), self._ids)
        self.query_of = self._ids[ideal]
        self.starts = xp.searchsorted(self.query_of, xp.arange(len(distinct) + 1))
        self.ranks = xp.arange(len(ids)) - self.starts[self.query_of]
        longest = int(self.ranks.max()) + 1 if len(ids) else 1
        discounts = 1 / (portable_log(np.arange(longest) + 2.0) * INVERSE_LN2)
        self.discounts = xp.asarray(discounts)
        discounts = discounts * (np.arange(len(discounts)) < depth)
        self.discounts_before = xp.asarray(np.append(0, np.cumsum(discounts)))

        # 2^grade - 1 as a share of the query's best, which no grade can make overflow.
        best = grades[ideal[self.starts[:-1]]][self._ids]
        floor = portable_exp(-best / INVERSE_LN2, xp)
        gains = portable_exp((grades - best) / INVERSE_LN2, xp) - floor
        gains /= xp.where(floor < 1, 1 - floor, 1.0)
        gains = xp.where(best < _LINEAR_GRADE, grades / xp.where(best > 0, best, 1.0), gains)
        ideal_sums = self.sums(gains[ideal] * xp.asarray(discounts)[self.ranks])
        self.gains = gains / xp.maximum(ideal_sums, 1.0)[self._ids]
        """By row, scaled so that each query's ideal DCG is 1."""
        self._tie_order: Any = None
        for key in reversed(tie_breaks):
            self._tie_order = self._sorted_by(key)

    @cached_property
    def tied_rows(self) -> Any:
        """The row at each position, if all scores were equal."""
        return self.ranking(self._xp.zeros(len(self._ids)))

    def ranking(self, scores: Any) -> Any:
        """The row at each position."""
        if self._tie_order is None:  # for a metric, to which the order of ties means nothing
            return grouped(self._xp, ascending_order(self._xp, -scores), self._ids)
        return grouped(self._xp, self._sorted_by(-scores), self._ids)

    @cached_property
    def mean_rivals(self) -> float:
        """The other rows of a query, as a mean over the rows."""
        return 2 * float(self.ranks.mean()) if len(self.ranks) else 0.0

    def _sorted_by(self, key: Any) -> Any:
        ties = self._tie_order
        order = ascending_order(self._xp, key if ties is None else key[ties], stable=True)
        return order if ties is None else ties[order]

    def sums(self, terms: Any) -> Any:
        """For each query, from terms between 0 and 1 by position."""
        through = starts_of(self._xp.rint(terms * _UNITS).astype(np.int64), self._xp)[self.starts]
        return (through[1:] - through[:-1]) / _UNITS

    def ndcg_terms(self, scores: Any) -> Any:
        """By position: a query's add up to its NDCG. Tied rows share their discounts evenly."""
        xp, rows = self._xp, self.ranking(scores)
        ranked, is_first = scores[rows], self.ranks == 0
        is_first[1:] |= ranked[1:] != ranked[:-1]
        ties = xp.cumsum(is_first, dtype=np.int64)
        first, end = xp.searchsorted(ties, ties), xp.searchsorted(ties, ties, "right")
        return self.gains[rows] * shared_discount(
            self.discounts_before, self.ranks[first], end - first
        )


def shared_discount(discounts_before: Any, above: Any, tie_size: Any) -> Any:
    return (discounts_before[above + tie_size] - discounts_before[above]) / tie_size
