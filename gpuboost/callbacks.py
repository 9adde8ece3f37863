"""Code of the user's that runs between rounds."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from gpuboost.booster import Booster
from gpuboost.hints import Range, check_value

_Period = Annotated[int, Range(1)]


@dataclass(slots=True, kw_only=True)
class TrainingState:
    round: int
    """Counted from 1, and from the first round of a model that training continues."""
    last_round: int
    learning_rate: float
    """Set it to change the rounds that follow."""
    results: dict[str, dict[str, float]] = field(default_factory=dict)
    """The latest value of each metric on each evaluation set. In `cv`, the mean over the folds."""
    searching: bool = False
    """Whether the round is one of those that `n_estimators="auto"` runs on a part of the rows. The
    count starts again for each model that follows."""
    stopped: bool = False
    _boosters: list[Callable[[], Booster]] = field(repr=False)

    def stop(self) -> None:
        """Makes this round the last. In a search, the fit then returns the model it has."""
        self.stopped = True

    def booster(self) -> Booster:
        """The model so far. In `after_training`, the one that the fit returns."""
        self._require_one_model()
        return self._boosters[0]()

    def _require_one_model(self) -> None:
        if len(self._boosters) != 1:
            raise ValueError("There is one model only while `fit` or `train` runs, not in `cv`.")


class Callback:
    """Override any of the methods. A plain function of the state is an `after_round`."""

    def before_round(self, state: TrainingState) -> None:
        pass

    def after_round(self, state: TrainingState) -> None:
        pass

    def after_training(self, state: TrainingState) -> None:
        """Follows the last round, unless an error or Ctrl-C ended the fit."""


@dataclass
class LogResults(Callback):
    """Prints the metrics on standard error, every `period` rounds and in the last."""

    period: int = 10

    def __post_init__(self) -> None:
        check_value("period", self.period, _Period)

    def after_round(self, state: TrainingState) -> None:
        if state.round % self.period == 0:
            self._print(state)

    def after_training(self, state: TrainingState) -> None:
        if state.round % self.period:
            self._print(state)

    def _print(self, state: TrainingState) -> None:
        results = "".join(
            f"  {name} {metric} {value:.6g}"
            for name, own in state.results.items()
            for metric, value in own.items()
        )
        print(f"{'search ' * state.searching}round {state.round}{results}", file=sys.stderr)


@dataclass
class LearningRate(Callback):
    """Gives each round the rate `schedule(round)`, so that a continued fit gets the same rates."""

    schedule: Callable[[int], float]

    def __post_init__(self) -> None:
        check_value("schedule", self.schedule, Callable[[int], float])

    def before_round(self, state: TrainingState) -> None:
        state.learning_rate = self.schedule(state.round)


@dataclass
class Checkpoint(Callback):
    """Saves the booster every `period` rounds, and the final one. A save is atomic."""

    path: str | os.PathLike[str]
    period: int = 100

    def __post_init__(self) -> None:
        check_value("period", self.period, _Period)
        if not os.path.isdir(os.path.dirname(os.path.abspath(self.path))):
            raise FileNotFoundError(f"The folder of the checkpoint {self.path} does not exist.")
        if os.path.isdir(self.path):
            raise IsADirectoryError(f"The checkpoint {self.path} is a folder, not a file.")

    def before_round(self, state: TrainingState) -> None:
        state._require_one_model()  # now, and not after a whole period

    def after_round(self, state: TrainingState) -> None:
        # A search's models lack some rows, so no fit could be finished from them.
        if state.round % self.period == 0 and not state.searching:
            state.booster().save(self.path)

    def after_training(self, state: TrainingState) -> None:
        state.booster().save(self.path)


@dataclass
class _Function(Callback):
    function: Callable[[TrainingState], Any]

    def after_round(self, state: TrainingState) -> None:
        self.function(state)


def as_callbacks(given: Any) -> list[Callback]:
    items = [] if given is None else given if isinstance(given, list | tuple) else [given]
    for item in items:
        if isinstance(item, type) or not (isinstance(item, Callback) or callable(item)):
            raise ValueError(f"callbacks must hold functions or Callback objects, got {item!r}.")
    return [item if isinstance(item, Callback) else _Function(item) for item in items]
