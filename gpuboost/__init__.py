"""Gradient-boosted trees on NVIDIA GPUs, with a NumPy fallback that gives the same bits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuboost.booster import Booster
    from gpuboost.boosting.folds import CVResult
    from gpuboost.boosting.loop import Interrupted
    from gpuboost.callbacks import Callback, Checkpoint, LearningRate, LogResults, TrainingState
    from gpuboost.dataset import Dataset
    from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, load
    from gpuboost.training import cv, train

__version__ = "0.1.0"
__all__ = [
    "Booster",
    "CVResult",
    "Callback",
    "Checkpoint",
    "Dataset",
    "GPUBoostClassifier",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "Interrupted",
    "LearningRate",
    "LogResults",
    "TrainingState",
    "cv",
    "load",
    "train",
]
_MODULES = {
    "booster": ["Booster"],
    "boosting.folds": ["CVResult"],
    "boosting.loop": ["Interrupted"],
    "callbacks": ["Callback", "Checkpoint", "LearningRate", "LogResults", "TrainingState"],
    "dataset": ["Dataset"],
    "estimators": ["GPUBoostClassifier", "GPUBoostRanker", "GPUBoostRegressor", "load"],
    "training": ["cv", "train"],
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        """Imports at first use, so that the command line's help does not wait for scikit-learn."""
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"gpuboost.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
