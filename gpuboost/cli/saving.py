"""Keeps the rounds of an unfinished run, without replacing an older model."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from gpuboost.booster import Booster
from gpuboost.callbacks import Callback, Checkpoint, TrainingState
from gpuboost.cli import termination
from gpuboost.cli.fitting import without_metrics
from gpuboost.cli.messages import counted, tell
from gpuboost.cli.parameter_flags import as_flags
from gpuboost.estimators import Estimator
from gpuboost.params import finds_rounds


@dataclass
class Passes(Callback):
    """Follows a fit through its search, if it has one."""

    arguments: Namespace
    estimator: Estimator
    is_searching: bool
    """Until a round of the last pass is finished, the rounds at hand are the search's."""
    has_searched: bool = False
    _has_told: bool = False

    def before_round(self, state: TrainingState) -> None:
        termination.raise_if_requested()
        self.has_searched |= state.searching

    def after_round(self, state: TrainingState) -> None:
        """A run that is killed can say nothing, so this says beforehand how to finish it."""
        self.is_searching = state.searching
        is_last_pass = self.has_searched and not state.searching
        if is_last_pass and self.arguments.checkpoint and not self._has_told:
            self._has_told = True
            tell(
                "note",
                f"The search chose to end at round {state.last_round}. To finish from the "
                f"checkpoint, add --init-model {self.arguments.checkpoint} --n-estimators "
                f"ROUNDS_LEFT {_as_chosen(self.arguments, self.estimator, state.booster())}",
            )


def checkpoints(arguments: Namespace) -> list[Callback]:
    path, start = arguments.checkpoint, arguments.init_model
    if path is None:
        if arguments.checkpoint_every:
            raise ValueError("--checkpoint-every takes effect only with --checkpoint.")
        return []
    if path.resolve() == arguments.model.resolve():
        raise ValueError("--checkpoint and --model name the same file.")
    if path.exists() and not (start and path.samefile(start)):
        raise ValueError(
            f"The checkpoint {path} exists. Continue from it with --init-model, or remove it."
        )
    return [Checkpoint(path, arguments.checkpoint_every or Checkpoint.period)]


@contextmanager
def rescuing(arguments: Namespace, estimator: Estimator, start: Booster | None) -> Iterator[Passes]:
    """After Ctrl-C or SIGTERM, saves the finished rounds under a new name beside the model's. The
    fit must be given the callback that this yields."""
    passes = Passes(arguments, estimator, is_searching=finds_rounds(estimator))
    try:
        yield passes
    except KeyboardInterrupt:
        earlier = start.round_count if start else 0
        finished = estimator.best_iteration_ if hasattr(estimator, "booster_") else 0
        if finished > earlier:
            names = (f"{arguments.model}.interrupted{f'-{n}' if n > 1 else ''}" for n in count(1))
            path = next(name for name in names if not Path(name).exists())
            estimator.save(path)
            advice = _advice(arguments, estimator, passes, path, finished - earlier)
            tell("note", f"Saved {counted(finished, 'round')} to {path}. {advice}".strip())
        raise


def _advice(
    arguments: Namespace, estimator: Estimator, passes: Passes, path: str, added_rounds: int
) -> str:
    if passes.is_searching:
        return (
            "They are from the search for the number of rounds, which may leave out rows and "
            "has no planned end. To finish, run the command again."
        )
    changes = [f"without --{name}" for name in ("holdout", "folds") if getattr(arguments, name)]
    if arguments.checkpoint and arguments.checkpoint.exists():
        changes.append("with a new --checkpoint")
    changes.append(f"with --init-model {path}")
    advice = f"To finish, repeat the command {' and '.join(changes)}"
    if finds_rounds(estimator) and not passes.has_searched:  # an evaluation set ends it
        return advice
    left = int(estimator.chosen_params_["n_estimators"]) - added_rounds
    chosen = _as_chosen(arguments, estimator, estimator.booster_) if passes.has_searched else ""
    return f"{advice} --n-estimators {left} {chosen}" if left else ""


def _as_chosen(arguments: Namespace, estimator: Estimator, booster: Booster) -> str:
    """The flags that give an integer n_estimators the rounds that follow the search."""
    given = estimator.get_params()
    wanted = given if arguments.eval_set else without_metrics(estimator).get_params()
    wanted = wanted | {"validation_fraction": None, "early_stopping_rounds": None, "tol": 0.0}
    wanted |= booster.chosen_params | {"n_estimators": given["n_estimators"]}
    return as_flags({name: own for name, own in wanted.items() if own != given[name]})
