"""Plots of a trained model. They need matplotlib, which the `plot` extra installs.

Each takes an estimator or a `Booster`, draws on `ax` or else on a new figure of a size that suits
it, and returns the `Axes`.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "gpuboost.plotting needs matplotlib. Install gpuboost's plot extra: gpuboost[plot]."
    ) from error

from gpuboost.plotting.curves import plot_learning_curves
from gpuboost.plotting.importance import plot_importance
from gpuboost.plotting.rates import plot_observed_rate
from gpuboost.plotting.summary import plot_shap_summary
from gpuboost.plotting.tree import plot_tree

__all__ = [
    "plot_importance",
    "plot_learning_curves",
    "plot_observed_rate",
    "plot_shap_summary",
    "plot_tree",
]
