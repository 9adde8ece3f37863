"""Keeps the rounds of an unfinished run, without replacing an older model."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from gpuboost.booster import Booster
from gpuboost.callbacks import Callback, Checkpoint
from gpuboost.cli.messages import counted, tell
from gpuboost.estimators import Estimator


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
def rescuing(estimator: Estimator, model_path: Path, start: Booster | None) -> Iterator[None]:
    """After Ctrl-C, saves the finished rounds under a new name beside `model_path`."""
    try:
        yield
    except KeyboardInterrupt:
        earlier = start.round_count if start else 0
        finished = estimator.best_iteration_ if hasattr(estimator, "booster_") else 0
        if finished > earlier:
            names = (f"{model_path}.interrupted{f'-{n}' if n > 1 else ''}" for n in count(1))
            path = next(name for name in names if not Path(name).exists())
            estimator.save(path)
            left = earlier + int(estimator.chosen_params_["n_estimators"]) - finished
            advice = (
                f" To finish, repeat the command with --init-model {path} --n-estimators {left}"
            )
            tell("note", f"Saved {counted(finished, 'round')} to {path}.{advice if left else ''}")
        raise
