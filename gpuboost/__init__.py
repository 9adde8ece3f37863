"""Gradient-boosted trees on NVIDIA GPUs, with a NumPy fallback that gives the same bits."""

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
