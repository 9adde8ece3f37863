"""gpuboost and its peers: matched estimators, and how each tells where it trained."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from bench.tables import Table

Device = Literal["cpu", "cuda"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Under the names that gpuboost and LightGBM share."""

    n_estimators: int = 100
    learning_rate: float = 0.1
    num_leaves: int = 31
    max_depth: int = -1
    max_bin: int = 255
    min_child_samples: int = 20
    min_child_weight: float = 1e-3
    reg_lambda: float = 0.0
    max_delta_step: float = 0.0
    data_sample_strategy: Literal["bagging", "goss"] = "bagging"
    n_jobs: int | None = None
    random_state: int = 0

    @property
    def fills_levels(self) -> bool:
        """Then level-wise growth gives about the same trees, and some peers are faster at it."""
        return self.max_depth > 0 and self.num_leaves >= 2**self.max_depth - 1

    def with_early_goss(self) -> "Settings":
        """GOSS starts after 1 / learning_rate rounds, which are to be few of a short fit's."""
        return replace(self, data_sample_strategy="goss", learning_rate=0.6)


@dataclass(frozen=True)
class Library:
    module: str
    class_prefix: str
    parameters: Callable[[Settings, Device], dict[str, Any]]
    device_used: Callable[[Any], str]

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    @property
    def version(self) -> str:
        return str(import_module(self.module).__version__)

    def estimator(self, table: Table, settings: Settings, device: Device) -> Any:
        kind = "Classifier" if table.classes else "Regressor" if table.qid is None else "Ranker"
        parameters = self.parameters(settings, device)
        if table.categorical:
            parameters |= {
                "categorical_features": table.categorical,
                "categorical_encoding": "subset",
            }
        return getattr(import_module(self.module), self.class_prefix + kind)(**parameters)


def _gpuboost(settings: Settings, device: Device) -> dict[str, Any]:
    return asdict(settings) | {"device": device}


def _lightgbm(settings: Settings, device: Device) -> dict[str, Any]:
    return asdict(settings) | {"device_type": device, "verbose": -1}


def _falcata(quant_mode: str, settings: Settings, device: Device) -> dict[str, Any]:
    # It refuses to quantise on a CPU.
    return _lightgbm(settings, device) | {"quant_mode": quant_mode if device == "cuda" else "none"}


def _xgboost(settings: Settings, device: Device) -> dict[str, Any]:
    _refuse_goss(settings, "XGBoost")
    parameters = asdict(settings)
    del parameters["min_child_samples"], parameters["data_sample_strategy"]
    parameters["max_leaves"] = parameters.pop("num_leaves")
    return parameters | {
        "device": device,
        "tree_method": "hist",
        "max_depth": max(settings.max_depth, 0),
        "grow_policy": "depthwise" if settings.fills_levels else "lossguide",
    }


def _catboost(settings: Settings, device: Device) -> dict[str, Any]:
    _refuse_goss(settings, "CatBoost")
    leaf_wise = {"grow_policy": "Lossguide", "max_leaves": settings.num_leaves}
    return {
        **({"grow_policy": "Depthwise"} if settings.fills_levels else leaf_wise),
        "task_type": "GPU" if device == "cuda" else "CPU",
        "devices": "0",  # it would take every card
        "iterations": settings.n_estimators,
        "learning_rate": settings.learning_rate,
        "depth": settings.max_depth if settings.max_depth > 0 else 16,  # the most that it allows
        "border_count": settings.max_bin - 1,
        "min_data_in_leaf": settings.min_child_samples,
        "l2_leaf_reg": settings.reg_lambda,
        "bootstrap_type": "No",
        "random_strength": 0,
        "leaf_estimation_iterations": 1,
        "thread_count": settings.n_jobs or -1,
        "random_seed": settings.random_state,
        "allow_writing_files": False,
        "verbose": False,
    }


def _refuse_goss(settings: Settings, name: str) -> None:
    if settings.data_sample_strategy == "goss":
        raise ValueError(f"{name} has no GOSS.")


def _gpuboost_device(model: Any) -> str:
    return str(model.device_).partition(":")[0]


def _lightgbm_device(model: Any) -> str:
    """The model's text has the configuration as the library left it, after any fallback."""
    text = model.booster_.model_to_string(num_iteration=1)
    return str(re.findall(r"\[device_type: (\w+)\]", text)[0])


def _xgboost_device(model: Any) -> str:
    learner = json.loads(model.get_booster().save_config())["learner"]
    return str(learner["generic_param"]["device"]).partition(":")[0]


def _catboost_device(model: Any) -> str:
    return "cuda" if model.get_all_params()["task_type"] == "GPU" else "cpu"


LIBRARIES = {
    "gpuboost": Library("gpuboost", "GPUBoost", _gpuboost, _gpuboost_device),
    **{
        f"falcata-{mode}": Library("falcata", "Falcata", partial(_falcata, mode), _lightgbm_device)
        for mode in ("fixedpoint", "stochastic")
    },
    "xgboost": Library("xgboost", "XGB", _xgboost, _xgboost_device),
    "lightgbm": Library("lightgbm", "LGBM", _lightgbm, _lightgbm_device),
    "catboost": Library("catboost", "CatBoost", _catboost, _catboost_device),
}
