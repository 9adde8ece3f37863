"""Compares test loss with LightGBM's at equal settings, plain and with GOSS.

A table is a Parquet file with a column named `target`. Only its numeric columns are used.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from bench.arguments import positive
from bench.fits import loss_name, loss_on, timed_fit
from bench.libraries import Settings
from bench.tables import Table

_TASKS = ("classification", "regression")
_MOST_INFERRED_CLASSES = 30
_TEST_SHARE = 0.2


def read_table(path: Path, task: str | None) -> Table:
    frame = pd.read_parquet(path)
    if "target" not in frame:
        raise ValueError(f"{path} has no column named 'target'.")
    target = frame.pop("target")
    X = frame.select_dtypes(["number", "bool"]).to_numpy(np.float64, na_value=np.nan)
    if task is None:
        is_text = not pd.api.types.is_numeric_dtype(target)
        classify = is_text or target.nunique() <= _MOST_INFERRED_CLASSES
    else:
        classify = task == "classification"
    if not classify:
        return Table(X, target.to_numpy(np.float64), classes=0)
    labels, y = np.unique(target.to_numpy(), return_inverse=True)
    return Table(X, y, len(labels))


def mean_loss(library: str, table: Table, settings: Settings, split_count: int) -> float:
    losses = []
    for seed in range(split_count):
        train, test = train_test_split(
            np.arange(len(table.y)),
            test_size=_TEST_SHARE,
            random_state=seed,
            stratify=table.y if table.classes else None,
        )
        seeded = replace(settings, random_state=seed)
        model, _ = timed_fit(library, table.take(train), seeded, "cpu")
        losses.append(loss_on(table.take(test), model))
    return fmean(losses)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    names = options.names or sorted(path.stem for path in options.folder.glob("*.parquet"))
    tables = {}
    for name, _, task in (entry.partition(":") for entry in names):
        if task and task not in _TASKS:
            parser.error(f"the task of {name} must be {' or '.join(_TASKS)}, got {task!r}")
        try:
            table = read_table(options.folder / f"{name}.parquet", task or None)
        except (OSError, ValueError) as error:
            parser.error(str(error))
        if table.X.shape[1]:
            tables[name] = table
        else:
            print(f"{name} is left out: it has no numeric column")
    if not tables:
        parser.error(f"{options.folder} has no Parquet table with a numeric column")

    plain = Settings(
        n_estimators=options.rounds,
        num_leaves=options.leaves,
        reg_lambda=options.reg_lambda,
        max_delta_step=options.max_delta_step,
        n_jobs=options.threads,
    )
    print(f"{'table':<16}{'sampling':<10}{'loss':<10}{'gpuboost':>12}{'LightGBM':>12}{'ratio':>9}")
    for mode, settings in {
        "plain": plain,
        "GOSS": replace(plain, data_sample_strategy="goss"),
    }.items():
        ratios = []
        for name, table in tables.items():
            ours = mean_loss("gpuboost", table, settings, options.splits)
            theirs = mean_loss("lightgbm", table, settings, options.splits)
            ratios.append(ours / theirs)
            print(
                f"{name:<16}{mode:<10}{loss_name(table):<10}"
                f"{ours:>12.6g}{theirs:>12.6g}{ratios[-1]:>9.4f}",
                flush=True,
            )
        print(f"{'geometric mean':<16}{mode:<44}{geometric_mean(ratios):>9.4f}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME[:TASK]",
        help=f"tables, by default all. TASK is {' or '.join(_TASKS)}. Without it, a target of "
        f"text or of at most {_MOST_INFERRED_CLASSES} values is classified",
    )
    parser.add_argument("--splits", type=positive, default=5, help="random splits to average")
    parser.add_argument("--rounds", type=positive, default=Settings.n_estimators)
    parser.add_argument("--leaves", type=positive, default=Settings.num_leaves)
    parser.add_argument("--reg-lambda", type=float, default=Settings.reg_lambda)
    parser.add_argument("--max-delta-step", type=float, default=Settings.max_delta_step)
    parser.add_argument("--threads", type=positive)
    return parser


if __name__ == "__main__":
    main()
