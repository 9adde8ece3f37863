"""gpuboost and its peers: matched estimators, and how each tells where it trained."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

from bench import internals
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


Arguments = dict[str, Any]


@dataclass(frozen=True)
class Library(ABC):
    module: str
    class_prefix: str
    has_goss: ClassVar[bool] = True

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    @property
    def version(self) -> str:
        return str(import_module(self.module).__version__)

    def converted(self, table: Table) -> Table:
        """In a form that the library takes. This is not timed."""
        return table

    def prepare(
        self, table: Table, settings: Settings, device: Device, after_round: Callable[[], None]
    ) -> tuple[Any, Arguments]:
        """An estimator, and the keywords of its `fit`, which calls back after the first round and
        perhaps after others."""
        if settings.data_sample_strategy == "goss" and not self.has_goss:
            raise ValueError(f"{self.module} has no GOSS.")
        parameters, arguments = self._for_table(table, after_round)
        estimator = getattr(import_module(self.module), self.class_prefix + table.estimator_kind)
        return estimator(**self.parameters(settings, device) | parameters), arguments

    @abstractmethod
    def parameters(self, settings: Settings, device: Device) -> Arguments: ...

    @abstractmethod
    def _for_table(
        self, table: Table, after_round: Callable[[], None]
    ) -> tuple[Arguments, Arguments]:
        """Further parameters, and the keywords of `fit`."""

    @abstractmethod
    def device_used(self, model: Any) -> str: ...

    @abstractmethod
    def leaves(self, model: Any) -> Iterable[int]:
        """Of each tree."""


class _GPUBoost(Library):
    def parameters(self, settings: Settings, device: Device) -> Arguments:
        return asdict(settings) | {"device": device}

    def _for_table(
        self, table: Table, after_round: Callable[[], None]
    ) -> tuple[Arguments, Arguments]:
        subsets = {"categorical_features": table.categorical, "categorical_encoding": "subset"}
        queries = {} if table.qid is None else {"qid": table.qid}
        return subsets if table.categorical else {}, {
            "callbacks": [lambda _: after_round()],
            **queries,
        }

    def device_used(self, model: Any) -> str:
        return str(model.device_).partition(":")[0]

    def leaves(self, model: Any) -> Iterable[int]:
        return internals.tree_sizes(model)[0].tolist()


class _LightGBM(Library):
    def parameters(self, settings: Settings, device: Device) -> Arguments:
        return asdict(settings) | {"device_type": device, "verbose": -1}

    def _for_table(
        self, table: Table, after_round: Callable[[], None]
    ) -> tuple[Arguments, Arguments]:
        arguments: Arguments = {"callbacks": [lambda _: after_round()]}
        if table.categorical:
            arguments["categorical_feature"] = list(table.categorical)
        return {}, arguments | ({} if table.qid is None else {"group": table.query_sizes})

    def device_used(self, model: Any) -> str:
        """The model's text has the configuration as the library left it, after any fallback."""
        text = model.booster_.model_to_string(num_iteration=1)
        return str(re.findall(r"\[device_type: (\w+)\]", text)[0])

    def leaves(self, model: Any) -> Iterable[int]:
        return map(int, re.findall(r"\nnum_leaves=(\d+)", model.booster_.model_to_string()))


@dataclass(frozen=True)
class _Falcata(_LightGBM):
    quant_mode: str

    def parameters(self, settings: Settings, device: Device) -> Arguments:
        mode = self.quant_mode if device == "cuda" else "none"  # it refuses to quantise on a CPU
        return super().parameters(settings, device) | {"quant_mode": mode}


class _XGBoost(Library):
    has_goss = False

    def parameters(self, settings: Settings, device: Device) -> Arguments:
        parameters = asdict(settings)
        del parameters["min_child_samples"], parameters["data_sample_strategy"]
        parameters["max_leaves"] = parameters.pop("num_leaves")
        return parameters | {
            "device": device,
            "tree_method": "hist",
            "max_depth": max(settings.max_depth, 0),
            "grow_policy": "depthwise" if settings.fills_levels else "lossguide",
        }

    def _for_table(
        self, table: Table, after_round: Callable[[], None]
    ) -> tuple[Arguments, Arguments]:
        callback = import_module("xgboost").callback.TrainingCallback()
        callback.after_iteration = lambda *_: after_round()
        parameters: Arguments = {"callbacks": [callback]}
        if table.categorical:
            kinds = ["c" if own in table.categorical else "q" for own in range(table.X.shape[1])]
            parameters |= {"enable_categorical": True, "feature_types": kinds}
            parameters["max_cat_threshold"] = 32
        if table.qid is None:
            return parameters, {}
        return parameters | {"lambdarank_num_pair_per_sample": 30}, {"qid": table.qid}

    def device_used(self, model: Any) -> str:
        learner = json.loads(model.get_booster().save_config())["learner"]
        return str(learner["generic_param"]["device"]).partition(":")[0]

    def leaves(self, model: Any) -> Iterable[int]:
        return (tree.count("leaf=") for tree in model.get_booster().get_dump())


class _CatBoost(Library):
    has_goss = False

    def converted(self, table: Table) -> Table:
        if not table.categorical:
            return table
        frame = import_module("pandas").DataFrame(table.X)  # it refuses codes that are floats
        return replace(table, X=frame.astype(dict.fromkeys(table.categorical, "int32")))

    def parameters(self, settings: Settings, device: Device) -> Arguments:
        leaf_wise = {"grow_policy": "Lossguide", "max_leaves": settings.num_leaves}
        return {
            **({"grow_policy": "Depthwise"} if settings.fills_levels else leaf_wise),
            "task_type": "GPU" if device == "cuda" else "CPU",
            "devices": "0",  # it would take every card
            "iterations": settings.n_estimators,
            "learning_rate": settings.learning_rate,
            "depth": settings.max_depth
            if settings.max_depth > 0
            else 16,  # the most that it allows
            "border_count": settings.max_bin - 1,
            "min_data_in_leaf": settings.min_child_samples,
            "l2_leaf_reg": settings.reg_lambda,
            "bootstrap_type": "No",
            "random_strength": 0,
            "leaf_estimation_iterations": 1,
            "thread_count": settings.n_jobs or -1,
            "random_seed": settings.random_state,
            "allow_writing_files": False,
            # It then prints the first round and the last, and measures no other.
            "verbose": settings.n_estimators,
            "metric_period": settings.n_estimators,
        }

    def _for_table(
        self, table: Table, after_round: Callable[[], None]
    ) -> tuple[Arguments, Arguments]:
        # It has no callbacks on a GPU, so its log tells when a round has ended.
        log = SimpleNamespace(write=lambda text: after_round() if text.startswith("0:") else None)
        queries = {} if table.qid is None else {"group_id": table.qid}
        # It has no subsets. Single levels are the nearest, and much faster than its statistics.
        levels = {"cat_features": list(table.categorical), "one_hot_max_size": 255}
        return levels if table.categorical else {}, {"log_cout": log, **queries}

    def device_used(self, model: Any) -> str:
        return "cuda" if model.get_all_params()["task_type"] == "GPU" else "cpu"

    def leaves(self, model: Any) -> Iterable[int]:
        return model.get_tree_leaf_counts().tolist()


LIBRARIES: dict[str, Library] = {
    "gpuboost": _GPUBoost("gpuboost", "GPUBoost"),
    **{
        f"falcata-{mode}": _Falcata("falcata", "Falcata", mode)
        for mode in ("fixedpoint", "stochastic")
    },
    "xgboost": _XGBoost("xgboost", "XGB"),
    "lightgbm": _LightGBM("lightgbm", "LGBM"),
    "catboost": _CatBoost("catboost", "CatBoost"),
}
