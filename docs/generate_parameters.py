"""Writes parameters.md from the declarations in gpuboost/params.py."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuboost.cli.choosing import ESTIMATORS
from gpuboost.cli.declarations import Declaration, declarations
from gpuboost.hints import describe

PAGE = Path(__file__).with_name("parameters.md")
INTRODUCTION = """\
<!-- Do not edit. `python docs/generate_parameters.py` writes this from gpuboost/params.py. -->
# Parameters

The names are those of LightGBM's scikit-learn estimators, without aliases. An unknown name is a
`TypeError`, which gives our name for [another library's](migrating.md). A value out of range, or
one that would have no effect, is a `ValueError` at `fit`. On the [command line](command-line.md),
`num_leaves=63` is `--num-leaves 63`.

A parameter's *plain value* is what `"auto"` stands for when `n_estimators` is an integer. After a
fit, `chosen_params_` has the value that each `"auto"` came to.
"""
# A heading, the page that says more, and the parameters.
SECTIONS = [
    ("Boosting", "[Training](training.md)", "n_estimators learning_rate boosting_type"),
    ("Loss", "[Losses](losses.md)", "objective alpha tweedie_variance_power class_weight"),
    (
        "Trees",
        "[Training](training.md)",
        """grow_policy num_leaves max_depth min_child_samples min_child_weight min_split_gain
        reg_alpha reg_lambda max_delta_step monotone_constraints interaction_constraints""",
    ),
    (
        "Sampling",
        "[Training](training.md)",
        "data_sample_strategy subsample top_rate other_rate colsample_bytree colsample_bynode",
    ),
    (
        "Evaluation",
        "[Evaluation](evaluation.md)",
        "early_stopping_rounds validation_fraction tol eval_metric importance_type",
    ),
    ("Data", "[Data](data.md)", "max_bin categorical_features categorical_encoding enable_bundle"),
    ("Running", "[GPU set-up](gpu-setup.md)", "device n_jobs random_state verbose"),
]


def page() -> str:
    declared = [(kind, own) for kind in ESTIMATORS.values() for own in declarations(kind)]
    placed = {name for *_, names in SECTIONS for name in names.split()}
    if odd := placed ^ {own.name for _, own in declared}:
        raise ValueError(
            f"SECTIONS in {Path(__file__).name} and params.py differ in {sorted(odd)}."
        )
    lines = [INTRODUCTION]
    for heading, link, names in SECTIONS:
        lines += [f"## {heading}\n", "| Name | Default | Takes | Meaning |", "|---|---|---|---|"]
        for name in names.split():
            lines += _rows(name, {kind: own for kind, own in declared if own.name == name})
        lines.append(f"\n{link} says more.\n")
    return "\n".join(lines)


def _rows(name: str, by_estimator: dict[type, Declaration]) -> Iterator[str]:
    """One if all the estimators agree, and otherwise one for each that has the parameter."""
    first, *others = by_estimator.values()
    is_shared = others == [first] * (len(ESTIMATORS) - 1)
    for number, (kind, own) in enumerate(list(by_estimator.items())[: 1 if is_shared else None]):
        if not own.meaning:
            raise ValueError(f"{name} has no docstring in params.py.")
        owner = "" if is_shared else f"`{kind.__name__}`: "
        cells = (
            "" if number else f"`{name}`",
            f"`{own.default!r}`".replace("'", '"'),
            _markdown("True or False" if own.hint is bool else describe(own.hint)),
            owner + _markdown(own.meaning),
        )
        yield f"| {' | '.join(cells)} |"


def _markdown(text: str) -> str:
    """With each 'value' as code, and nothing that would end a cell or begin an emphasis."""
    return re.sub(r"(?<!\w)'([\w:]+)'", r'`"\1"`', re.sub(r"[|*<]", r"\\\g<0>", text))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
