"""`train` with `--n-estimators auto`, and what it says of categorical columns."""

import os
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error

import gpuboost
from gpuboost import Callback, GPUBoostRegressor
from gpuboost.cli import train as train_command
from gpuboost.cli.holdout import held_share
from tests.cli_support import (  # noqa: F401
    fingerprint,
    frame,
    in_own_folder,
    predict,
    reported,
    rows_of,
    run,
    saved,
    train,
    written,
)

# A high rate and small trees keep the search short.
BRISK = {"learning_rate": 0.3, "num_leaves": 4, "device": "cpu"}
BRISK_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in BRISK.items()]


def search(table, *flags):
    return run("train", table, "--target=y", "--model=model", *BRISK_FLAGS, *flags)


def fitted(table, *sets, **params):
    pairs = [(own, own.y) for own in sets]
    return GPUBoostRegressor(**BRISK | params).fit(table.drop(columns="y"), table.y, eval_set=pairs)


def entry(label, out):
    """The text after a label of the report, on one line."""
    return " ".join(re.search(rf"(?m)^{label} +(.*(\n {{16}}.*)*)", out)[1].split())


def noisy_frame(seed=0):
    table = frame(seed=seed)
    return table.assign(y=table.y + np.random.default_rng([seed, 1]).normal(size=len(table)))


def frame_of_levels(rows=3000):
    random = np.random.default_rng(0)
    counts = {"few": 4, "maker": 300, "noise": 300, "left": 12, "right": 12}
    codes = pd.DataFrame({name: random.integers(own, size=rows) for name, own in counts.items()})
    y = random.normal(size=300)[codes.maker] + random.normal(size=(12, 12))[codes.left, codes.right]
    return codes.map("n{}".format).assign(y=y + random.normal(0, 0.3, rows))


class CtrlC(Callback):
    def __init__(self, searching, number):
        self.moment = searching, number

    def before_round(self, state):
        if (state.searching, state.round) == self.moment:
            raise KeyboardInterrupt


def interrupted(table, *flags, searching, number):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train_command, "LogResults", lambda _: CtrlC(searching, number))
        result = search(table, *flags, "--log-every=1")
    assert result.status == 130
    return result.err.splitlines()


def flags_in(advice):
    return shlex.split(advice[advice.index("--init-model") :])


def test_without_flags_the_model_is_that_of_python_and_the_report_says_what_was_chosen():
    table = noisy_frame()[:40]
    out = run("train", written(table), "--target=y", "--model=model").succeeded().out
    model = GPUBoostRegressor().fit(table.drop(columns="y"), table.y)
    assert fingerprint() == model.booster_.fingerprint()
    assert "trained on all 40 rows" in entry("saved", out)
    assert entry("held out", out) == "8 rows, from a fit to the others"

    chosen = entry("chosen", out).split()
    assert {"--n-estimators", "--learning-rate", "--num-leaves"} < {
        flag.partition("=")[0] for flag in chosen
    }
    out = run("train", "t.csv", "--target=y", "--model=again", "--holdout=0", *chosen).out
    assert fingerprint("again") == fingerprint() and "chosen" not in out


def test_every_flag_that_can_be_auto_takes_it():
    names = [name for name, value in GPUBoostRegressor().get_params().items() if value == "auto"]
    flags = [f"--{name.replace('_', '-')}=auto" for name in names]
    train(written(frame(8)), *flags).succeeded()
    assert all(getattr(saved(), name) == "auto" for name in names) and len(names) > 8


@pytest.mark.parametrize(
    ("flags", "params"),
    [
        ("", {}),
        ("--eval-metric mae", {"eval_metric": "mae"}),
        ("--early-stopping-rounds 2", {"early_stopping_rounds": 2}),
        ("--validation-fraction 0.3", {"validation_fraction": 0.3}),
        ("--eval-set t.csv", {}),
        ("--eval-set other.csv", {}),
    ],
)
def test_a_held_out_share_has_no_say_in_the_rounds(flags, params):
    table, other = noisy_frame(), noisy_frame(seed=1)
    written(other, "other.csv")
    out = search(written(table), "--holdout=0.3", *flags.split()).succeeded().out
    sets = [other] * ("other" in flags)
    assert fingerprint() == fitted(table, *sets, **params).booster_.fingerprint()

    is_held = held_share(GPUBoostRegressor(), rows_of(table.y.to_numpy()), 0.3)
    held = table[is_held]
    loss = mean_absolute_error(held.y, fitted(table[~is_held], *sets, **params).predict(held))
    assert reported("mae", out).expected[-1, 0] == pytest.approx(loss, rel=1e-5)
    assert out.count("\nheld out") == 1 + ("--eval-set" in flags or "fraction" in flags)


def test_the_validation_share_is_said_to_measure_the_search():
    out = search(written(noisy_frame()), "--validation-fraction=0.3").succeeded().out
    assert "trained on all 200 rows" in entry("saved", out)
    assert re.search("from the search's fit to the others.*flatter", entry("held out", out))
    best = min(saved().evals_result_["validation"]["rmse"])
    assert reported("rmse", out).expected[0, 0] == pytest.approx(best, rel=1e-5)


def test_only_other_rows_are_said_to_choose_the_round():
    table, other = written(noisy_frame()), written(noisy_frame(seed=1), "other.csv")
    out = search(table, "--eval-set", other).succeeded().out
    assert "the best" in entry("saved", out) and "flatter" in entry("held out", out)
    out = search(table, "--eval-set", table).succeeded().out
    assert "the best" not in out and entry("held out", out).endswith("the training rows")


@pytest.mark.parametrize(
    "flags",
    [
        "--holdout 0",
        "--validation-fraction 0.3 --early-stopping-rounds 9 --tol 1e-9",
        "--eval-metric quantile --alpha 0.5",
        "--eval-set t.csv --grow-policy symmetric",
        "--eval-set other.csv",
    ],
)
def test_the_advice_after_ctrl_c_finishes_the_same_model(flags):
    table, flags = written(noisy_frame()), ["--categorical-features=shop", *flags.split()]
    flags.append("--categorical-encoding=ordered")
    written(noisy_frame(seed=1), "other.csv")
    search(table, *flags, "--model=whole").succeeded()
    (advice,) = interrupted(table, *flags, searching=False, number=2)
    assert "Saved 1 round to model.interrupted" in advice
    result = search(table, *flags, *flags_in(advice)).succeeded()
    assert fingerprint() == fingerprint("whole")
    assert not re.search("learning-rate|leaves|sample|lambda", result.err)


def test_the_advice_names_the_flags_that_a_continued_run_refuses():
    flags = "--n-estimators=5", "--folds=2", "--checkpoint=part", "--checkpoint-every=1"
    (advice,) = interrupted(written(noisy_frame()), *flags, searching=False, number=3)
    assert "without --folds and with a new --checkpoint and with --init-model" in advice


def test_an_interrupted_search_leaves_no_checkpoint_and_promises_no_end():
    flags = "--checkpoint=part", "--checkpoint-every=1"
    (advice,) = interrupted(written(noisy_frame()), *flags, searching=True, number=4)
    assert "no planned end" in advice and "--n-estimators" not in advice
    assert sorted(os.listdir()) == ["model.interrupted", "t.csv"]


def test_a_run_says_beforehand_how_to_finish_from_its_checkpoint():
    table, flags = (
        written(noisy_frame()),
        ["--checkpoint=part", "--checkpoint-every=1", "--holdout=0"],
    )
    search(table, "--holdout=0", "--model=whole").succeeded()
    note, _ = interrupted(table, *flags, searching=False, number=2)
    left = int(re.search(r"round (\d+)", note)[1]) - gpuboost.load("part").round_count
    result = search(table, *flags, *flags_in(note.replace("ROUNDS_LEFT", str(left)))).succeeded()
    assert fingerprint() == fingerprint("part") == fingerprint("whole") and not result.err


def test_continuing_says_where_auto_comes_to_another_value():
    table = written(noisy_frame())
    search(table, "--holdout=0", "--model=first").succeeded()
    assert not search(table, "--init-model=first").succeeded().err
    flags = "--target=y", "--model=model", "--init-model=first", "--n-estimators=1"
    assert "--learning-rate was 0.3 and is now 0.1" in run("train", table, *flags).succeeded().err


def test_the_report_names_the_use_of_each_categorical_column():
    out = train(written(frame_of_levels())).succeeded().out
    assert entry("  subsets", out) == "few, left, right"
    assert "maker" in entry("  (?:statistics|both)", out)
    assert "left + right" in entry("  combinations", out)
    assert entry("  unused", out) == "noise"
    assert "encodings" not in train(written(frame()[["x", "y"]])).succeeded().out


def test_predict_tells_an_unseen_level_from_a_missing_one_as_python_does():
    table = frame_of_levels()[["maker", "y"]]
    table.loc[table.y > 2, "maker"] = None
    train(written(table), "--categorical-encoding=ordered").succeeded()
    rows = pd.DataFrame({"maker": ["n1", None, "new"], "id": range(3)})
    result = predict(written(rows, "new.csv")).succeeded()
    scores = list(map(float, result.out.split()[1:]))
    assert scores == saved().predict(rows).tolist() and scores[1] > scores[2]
    assert "1 cell of 'maker'" in result.err
