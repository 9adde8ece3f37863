"""The queries that LambdaRank trains on."""

from types import ModuleType

from gpuboost.backends.protocol import Array
from gpuboost.backends.queries import Queries
from gpuboost.data.targets import Targets
from gpuboost.layout import RANKED_TOP


def ranking_queries(xp: ModuleType, targets: Targets, tie_breaks: Array | None) -> Queries:
    ties = [key for key in (tie_breaks, targets.values, targets.weights) if key is not None]
    return Queries(xp, targets.queries, targets.values, RANKED_TOP, ties)
