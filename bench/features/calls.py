"""Dataset, train and cv; what is done with a fitted model; and the command line."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm

import gpuboost
from bench.features.fitting import estimators
from bench.features.inputs import Feature, Inputs, Pair, with_categories
from bench.jobs import ROOT

_FOLDS = 3
_EXPLAINED_ROWS = 2000


def _datasets(form: str, inputs: Inputs) -> Pair:
    table = getattr(inputs, form)
    params = {"num_threads": inputs.threads, "verbose": -1}
    return Pair(
        partial(gpuboost.Dataset, table.X, table.y, device="cpu", n_jobs=inputs.threads),
        lambda: lightgbm.Dataset(
            with_categories(table.X), table.y, params=params, free_raw_data=False
        ).construct(),
    )


def _train(inputs: Inputs) -> Pair:
    made = _datasets("numbers", inputs)
    ours: Any = made.ours()
    return Pair(
        partial(gpuboost.train, inputs.ours, ours),
        partial(lightgbm.train, inputs.theirs, made.theirs()),
    )


def _cv(form: str, inputs: Inputs) -> Pair:
    made = _datasets(form, inputs)
    ours: Any = made.ours()
    return Pair(
        partial(gpuboost.cv, inputs.ours | {"categorical_encoding": "subset"}, ours, _FOLDS),
        partial(lightgbm.cv, inputs.theirs, made.theirs(), nfold=_FOLDS, stratified=False),
    )


def _with_models(form: str, make: Callable[[Any, Any, Any, Path], Pair], inputs: Inputs) -> Pair:
    table = getattr(inputs, form)
    ours, theirs = estimators(inputs, table, {"categorical_encoding": "subset"}, {})
    models = ours.fit(table.X, table.y), theirs.fit(with_categories(table.X), table.y)
    return make(*models, table.X, inputs.folder)


def _predict(ours: Any, theirs: Any, X: Any, folder: Path) -> Pair:
    return Pair(partial(ours.predict, X), lambda: theirs.predict(with_categories(X)))


def _explain(ours: Any, theirs: Any, X: Any, folder: Path) -> Pair:
    X = X[:_EXPLAINED_ROWS]
    return Pair(partial(ours.shap_values, X), partial(theirs.predict, X, pred_contrib=True))


def _apply(ours: Any, theirs: Any, X: Any, folder: Path) -> Pair:
    return Pair(partial(ours.apply, X), partial(theirs.predict, X, pred_leaf=True))


def _save(ours: Any, theirs: Any, X: Any, folder: Path) -> Pair:
    return Pair(
        partial(ours.save, folder / "ours"), partial(theirs.booster_.save_model, folder / "theirs")
    )


def _load(ours: Any, theirs: Any, X: Any, folder: Path) -> Pair:
    saving = _save(ours, theirs, X, folder)
    saving.ours(), saving.theirs()
    return Pair(
        partial(gpuboost.load, folder / "ours"),
        partial(lightgbm.Booster, model_file=folder / "theirs"),
    )


def _pickle(ours: Any, theirs: Any, X: Any, folder: Path) -> Pair:
    return Pair(
        lambda: pickle.loads(pickle.dumps(ours)), lambda: pickle.loads(pickle.dumps(theirs))
    )


def _export(ours: Any, theirs: Any, X: Any, folder: Path) -> Pair:
    return Pair(ours.booster_.to_lightgbm, theirs.booster_.model_to_string)


# LightGBM's wheel has no command, so these are the scripts that its users would write.
_READ = """
import sys, lightgbm, pandas
table, model, output, rounds, threads = sys.argv[1:]
X = getattr(pandas, "read_" + table.rpartition(".")[2])(table)
y = X.pop("y")
X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
"""
_SCRIPTS = {
    "train": """
params = {"num_threads": int(threads), "verbose": -1}
lightgbm.train(params, lightgbm.Dataset(X, y), int(rounds)).save_model(model)
""",
    "predict": """
found = lightgbm.Booster(model_file=model).predict(X, num_threads=int(threads))
pandas.Series(found).to_csv(output, index=False)
""",
}


def _command(verb: str, form: str, suffix: str, inputs: Inputs) -> Pair:
    table, output = inputs.file(form, suffix), inputs.folder / "scores.csv"
    ours, theirs = (f"{table}.{name}" for name in ("gpuboost", "txt"))
    if verb == "train":
        own = ["train", table, "--target", "y", "--model", ours, "--n-estimators", inputs.rounds]
        own += ["--holdout", 0, "--categorical-encoding", "subset"]
    else:
        if not Path(theirs).exists():
            training = _command("train", form, suffix, inputs)
            training.ours(), training.theirs()
        own = ["predict", ours, table, "--output", output]
    script = _READ + _SCRIPTS[verb]
    return Pair(
        partial(_python, "-m", "gpuboost", *own, "--device", "cpu", "--n-jobs", inputs.threads),
        partial(_python, "-c", script, table, theirs, output, inputs.rounds, inputs.threads),
        "a script with pandas",
    )


def _python(*arguments: object) -> None:
    run = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True
    )
    if run.returncode:
        raise RuntimeError(run.stderr)


CALLS: dict[str, Feature] = {
    **{
        f"Dataset: {form}": partial(_datasets, form)
        for form in ("numbers", "frame", "strings", "one_hot")
    },
    "train: a Dataset": _train,
    **{f"cv: {form}": partial(_cv, form) for form in ("numbers", "strings")},
    **{
        f"predict: {form}": partial(_with_models, form, _predict)
        for form in ("numbers", "strings", "one_hot")
    },
    "model: SHAP values": partial(_with_models, "numbers", _explain),
    "model: leaves of rows": partial(_with_models, "numbers", _apply),
    "model: save": partial(_with_models, "strings", _save),
    "model: load": partial(_with_models, "strings", _load),
    "model: pickle and unpickle": partial(_with_models, "strings", _pickle),
    "model: LightGBM's text": partial(_with_models, "numbers", _export),
}
COMMANDS: dict[str, Feature] = {
    f"command: {verb}, {form} in {suffix}": partial(_command, verb, form, suffix)
    for verb in _SCRIPTS
    for form, suffix in (("strings", "csv"), ("frame", "parquet"))
}
