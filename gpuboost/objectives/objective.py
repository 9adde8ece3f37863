"""What each objective means to the engine, and what it asks of the targets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends.cpu.arithmetic import portable_exp, portable_log
from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.layout import Link, Loss
from gpuboost.params import ClassifierParams, Params, RankerParams, RegressorParams

POWERS = {"poisson": 1.0, "gamma": 2.0}
ROBUST_LOSSES = (Loss.ABSOLUTE_ERROR, Loss.HUBER, Loss.QUANTILE)


@dataclass(frozen=True, kw_only=True)
class Objective:
    name: str
    loss: Loss
    parameter: float
    link: Link
    output_count: int
    function: Callable[..., Any] | None
    is_ranking: bool
    hessian_scale: float = 1.0
    """The unit of `min_child_weight`."""

    @classmethod
    def of(cls, params: Params, class_count: int) -> "Objective":
        assert isinstance(params, RegressorParams | ClassifierParams | RankerParams)
        function = params.objective if callable(params.objective) else None
        name = "custom" if function else str(params.objective)
        if name == "exponential" and class_count > 2:
            raise ValueError(f"The exponential loss needs two classes, but y has {class_count}.")
        loss, parameter = loss_named(name, params, class_count)
        if class_count > 2:
            link = Link.SOFTMAX
        elif class_count == 2:
            link = Link.HALF_LOGIT if loss == Loss.EXPONENTIAL else Link.LOGIT
        else:
            link = Link.LOG if loss == Loss.TWEEDIE else Link.IDENTITY
        return cls(
            name=name,
            loss=loss,
            parameter=parameter,
            link=link,
            output_count=class_count if class_count > 2 else 1,
            function=function,
            is_ranking=isinstance(params, RankerParams),
        )

    @property
    def default_max_step(self) -> float:
        """Under a log link, a leaf of a rare event has almost no hessian, and its step diverges."""
        return math.inf if self.link == Link.IDENTITY else 2.0

    def scaled_to(self, targets: Targets) -> "Objective":
        """Tweedie's hessians shrink with y, and those of tiny rates would allow no split."""
        if self.loss != Loss.TWEEDIE:
            return self
        own = float(targets.values.max()) if len(targets.values) else 0.0
        if not 0 < (largest := max(targets.share.peers.gather(own))) < 1:
            return self
        scale = portable_exp((2 - self.parameter) * portable_log(np.array([largest])))
        return replace(self, hessian_scale=float(scale[0]))

    def check_targets(self, backend: Backend, targets: Targets) -> None:
        if self.loss == Loss.TWEEDIE:
            check_tweedie_targets(backend, targets, self.name, self.parameter)
        if self.is_ranking:
            targets.refuse(backend, targets.values < 0, "A grade in y is negative")
        if targets.offsets is not None and len(targets.offsets) != self.output_count:
            raise ValueError(
                f"init_score must have {self.output_count} column(s), one for each raw score, "
                f"but it has {len(targets.offsets)}."
            )


def loss_named(name: str, params: Params, class_count: int) -> tuple[Loss, float]:
    """The kernels' loss and its parameter."""
    if name == "log_loss":
        return Loss.SOFTMAX if class_count > 2 else Loss.LOGISTIC, 0.0
    if name in POWERS:
        return Loss.TWEEDIE, POWERS[name]
    if isinstance(params, RegressorParams) and name in ("huber", "quantile", "tweedie"):
        parameter = params.tweedie_variance_power if name == "tweedie" else params.alpha
        return Loss[name.upper()], float(parameter)
    return Loss[name.upper()], 0.0


def check_tweedie_targets(backend: Backend, targets: Targets, name: str, power: float) -> None:
    is_wrong, wanted = (
        (targets.values <= 0, "above 0") if power == 2 else (targets.values < 0, "at least 0")
    )
    targets.refuse(backend, is_wrong, f"For the {name} loss y must be {wanted}, and is not")
