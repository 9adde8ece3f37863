"""Gives our flag for another library's name."""

import re
from collections.abc import Sequence

from gpuboost.cli.parameter_flags import flag_of
from gpuboost.foreign import advice_on_name

# The arguments of `fit` whose flags have other names.
_FLAG_NAMES = {
    "y": "target",
    **dict.fromkeys(["sample_weight", "eval_sample_weight"], "weight"),
    **dict.fromkeys(["init_score", "eval_init_score"], "offset"),
    **dict.fromkeys(["qid", "eval_qid"], "query"),
}


def advice_on_flags(words: Sequence[str]) -> str:
    """The library's advice on other libraries' names, with flags in place of Python's names."""
    sentences = ""
    for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
        name = flag[2:].replace("-", "_")
        found = re.match(r"gpuboost calls it (\w+)", advice := advice_on_name(name))
        ours = found[1] if found else name
        if found or ours in _FLAG_NAMES:
            sentences += f"For {flag}, use {flag_of(_FLAG_NAMES.get(ours, ours))}. "
        elif advice.startswith("Leave"):
            sentences += f"{flag}: {advice} "
    return sentences
