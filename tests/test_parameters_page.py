"""docs/parameters.md is what its generator makes of gpuboost/params.py."""

import re
from dataclasses import dataclass

import pytest

from docs import generate_parameters as generator
from gpuboost import GPUBoostRegressor


@dataclass(kw_only=True)
class WithNewParameter(GPUBoostRegressor):
    novelty: int = 0


@dataclass(kw_only=True)
class WithoutDocstring(GPUBoostRegressor):
    alpha: float = 0.5
    """"""


def test_the_page_is_not_stale():
    remedy = "Run python docs/generate_parameters.py"
    assert generator.PAGE.read_text(encoding="utf-8") == generator.page(), remedy


def test_a_bar_in_a_docstring_does_not_end_its_cell():
    rows = [line for line in generator.page().splitlines() if line.startswith("|")]
    assert any(r"\|gradient" in row for row in rows)
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {5}


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(WithNewParameter, "SECTIONS.*novelty"), (WithoutDocstring, "alpha has no docstring")],
)
def test_no_parameter_is_left_out_or_unexplained(estimator, message, monkeypatch):
    monkeypatch.setitem(generator.ESTIMATORS, "regression", estimator)
    with pytest.raises(ValueError, match=message):
        generator.page()
