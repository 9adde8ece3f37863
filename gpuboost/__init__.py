"""Gradient-boosted trees on NVIDIA GPUs, with a NumPy fallback that gives the same bits."""

from gpuboost.booster import Booster
from gpuboost.dataset import Dataset
from gpuboost.estimators import GPUBoostClassifier, GPUBoostRegressor, load

__version__ = "0.1.0"
__all__ = ["Booster", "Dataset", "GPUBoostClassifier", "GPUBoostRegressor", "load"]
