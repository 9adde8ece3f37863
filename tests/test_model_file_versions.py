"""A saved model opens in every later release."""

import json
import pickle

import pytest

from gpuboost import load
from gpuboost.formats.container import VERSION
from tests.models import FOLDER, answers, parts
from tests.support import has_leaf_tables, split_statistics_of

VERSIONS = range(1, VERSION + 1)
NAMES = ("regressor", "classifier", "booster", "ranker", "forest")
NAMES += ("statistics", "symmetric", "ordered")


def expected_answers(version, name):
    path = FOLDER / f"v{version}" / "expected.json"
    assert path.exists(), f"Format version {version} has no kept files: python -m tests.models"
    return json.loads(path.read_text())[name]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", NAMES)
def test_every_version_has_a_kept_file_with_the_same_answers(version, name):
    expected, path = expected_answers(version, name), FOLDER / f"v{version}" / f"{name}.gpuboost"
    assert int.from_bytes(path.read_bytes()[12:16], "little") == version
    assert answers(load(path)) == expected


def test_the_kept_files_have_a_combination_symmetric_trees_and_ordered_boosting():
    kept = {name: load(FOLDER / f"v{VERSION}" / f"{name}.gpuboost") for name in NAMES}
    for name in ("statistics", "ordered"):
        assert (1, 2) in split_statistics_of(kept[name])
    assert kept["symmetric"].grow_policy == "symmetric" and has_leaf_tables(kept["symmetric"])
    assert kept["ordered"].boosting_type == "ordered"


@pytest.mark.parametrize("version", VERSIONS)
def test_a_kept_pickle_has_the_same_answers(version):
    model = pickle.loads((FOLDER / f"v{version}" / "classifier.pickle").read_bytes())
    assert answers(model) == expected_answers(version, "classifier")


@pytest.mark.parametrize("name", NAMES)
def test_only_new_parameters_come_without_a_new_version(name, tmp_path):
    kept = FOLDER / f"v{VERSION}" / f"{name}.gpuboost"
    load(kept).save(tmp_path / "again")
    old, old_arrays = parts.split(kept.read_bytes())
    new, new_arrays = parts.split((tmp_path / "again").read_bytes())
    if estimator := new["estimator"]:
        known = old["estimator"]["parameters"]
        estimator["parameters"] = {own: estimator["parameters"][own] for own in sorted(known)}
    assert parts.joined(new, new_arrays) == parts.joined(old, old_arrays)


def test_a_parameter_that_is_newer_than_the_file_takes_its_default(tmp_path):
    model, arrays = parts.split((FOLDER / "v1" / "regressor.gpuboost").read_bytes())
    del model["estimator"]["parameters"]["num_leaves"]
    (tmp_path / "older").write_bytes(parts.joined(model, arrays))
    loaded = load(tmp_path / "older")
    assert (loaded.num_leaves, loaded.n_estimators) == (type(loaded)().num_leaves, 2)
