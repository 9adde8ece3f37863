"""The images and the workflow stay in step with the package. No test builds an image."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml

from gpuboost import Dataset, GPUBoostRegressor
from tests.cli_support import frame, in_own_folder, predict, run, train, written  # noqa: F401
from tests.support import MIN_GPU_WALKS, driver_answering, emulated

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PROJECT = PYPROJECT["project"]
WORKFLOW = (ROOT / ".github/workflows/ci.yml").read_text(encoding="utf-8")


def steps(stage, keyword):
    """The arguments of each such instruction, in a stage and in those that it is built on."""
    text = (ROOT / "docker/Dockerfile").read_text(encoding="utf-8").replace("\\\n", " ")
    own = re.search(rf"(?ms)^FROM (\S+) AS {stage}$.*?(?=^FROM|\Z)", text)
    earlier = [] if ":" in own[1] else steps(own[1], keyword)
    return earlier + re.findall(rf"(?m)^{keyword} (.*)", own[0])


def environment(stage):
    return dict(pair.split("=", 1) for line in steps(stage, "ENV") for pair in shlex.split(line))


def extras(stage):
    return set(",".join(re.findall(r"whl\)\[(.*?)\]", " ".join(steps(stage, "RUN")))).split(","))


def copied(stage):
    lines = (line.split()[:-1] for line in steps(stage, "COPY") if "--from" not in line)
    return {word for line in lines for word in line if not word.startswith("--")}


def test_the_images_install_extras_that_exist_and_the_workflow_builds_every_variant():
    declared = PROJECT["optional-dependencies"].keys()
    assert extras("cpu") == {"cli", "dask", "jit"} <= declared
    assert extras("gpu") == extras("cpu") | {"cuda${CUDA}"}
    versions = {name.removeprefix("cuda") for name in declared if name.startswith("cuda")}
    assert steps("gpu", "ARG") == [f"CUDA={max(versions)}"]
    built = re.findall(r"\{ target: (\w+)(?:, cuda: (\d+))? \}", WORKFLOW)
    assert set(built) == {("cpu", ""), *(("gpu", own) for own in versions)}


def test_the_base_is_pinned_to_a_supported_python_that_the_workflow_tests():
    minor = re.match(r"python:3\.(\d+)\.\d+-slim-[a-z]+ ", steps("gpu", "FROM")[0])[1]
    assert int(minor) >= int(PROJECT["requires-python"].removeprefix(">=3."))
    assert f'python-version: "3.{minor}"' in WORKFLOW


def test_the_builder_gets_what_the_wheel_needs_and_nothing_else():
    folders = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    needed = {"pyproject.toml", PROJECT["readme"], *PROJECT["license-files"], *folders}
    assert copied("wheel") == needed
    patterns = re.findall(r"(?m)^[^#\n].*", (ROOT / ".dockerignore").read_text())
    allowed = {own[1:] for own in patterns if own.startswith("!")}
    assert patterns[0] == "*" and allowed == needed | copied("gpu")
    assert all((ROOT / own).exists() for own in allowed)


@pytest.mark.parametrize("stage", ["cpu", "gpu"])
def test_the_command_is_process_1_and_not_root(stage):
    (command,) = json.loads(steps(stage, "ENTRYPOINT")[-1])
    module, function = PROJECT["scripts"][command].split(":")
    assert f"from {module} import {function}\n" in (ROOT / "docker/launcher.py").read_text()
    assert int(steps(stage, "USER")[-1].partition(":")[0]) > 0


def test_the_cluster_is_open_to_this_machine_only_and_each_worker_has_its_own_card():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"].values()
    assert [port for own in services for port in own.get("ports", ())] == ["127.0.0.1:8786:8786"]
    assert not any("network_mode" in own for own in services)
    reserved = [own["deploy"]["resources"]["reservations"] for own in services if "deploy" in own]
    assert [own["devices"][0]["device_ids"] for own in reserved] == [["0"], ["1"]]


@pytest.fixture
def in_gpu_image(monkeypatch):
    for name, value in environment("gpu").items():
        if name.startswith("GPUBOOST"):
            monkeypatch.setenv(name, value)


@pytest.fixture(params=[None, 100], ids=["no driver", "no device"])
def forgotten_flag(request, in_gpu_image):
    with emulated(devices=0), driver_answering(request.param):
        yield


def test_without_a_gpu_python_refuses_to_train_unless_told_to(forgotten_flag):
    X, y = frame()[["x"]], frame().y
    for start in GPUBoostRegressor(n_estimators=1).fit, Dataset:
        with pytest.raises(RuntimeError, match=r"GPUBOOST_REQUIRE_GPU.*--gpus all.*device='cpu'"):
            start(X, y)
    assert GPUBoostRegressor(n_estimators=1).fit(Dataset(X, y, device="cpu")).device_ == "cpu"
    model = GPUBoostRegressor(n_estimators=2, device="cpu").fit(X, y)
    batch = X.sample(MIN_GPU_WALKS, replace=True, random_state=0)
    assert (model.predict(batch) == model.set_params(device="auto").predict(batch)).all()


def test_without_a_gpu_the_command_refuses_before_it_reads_the_table(forgotten_flag):
    train("absent.csv", "--device=auto").refused("--gpus all", "--device cpu")
    run("doctor").refused("--gpus all")
    run("doctor", "--device=cpu").succeeded()
    train(written(frame()), "--device=cpu").succeeded()
    predict("t.csv", "--device=auto").succeeded()


def test_with_a_gpu_the_image_trains_on_it(in_gpu_image, emulator):
    assert "on cuda:0" in train(written(frame()[["x", "y"]]), "--device=auto").succeeded().out


@pytest.mark.parametrize("value", ["0", ""])
def test_the_requirement_can_be_lifted(value, forgotten_flag, monkeypatch):
    assert "GPUBOOST_REQUIRE_GPU" not in environment("cpu")
    monkeypatch.setenv("GPUBOOST_REQUIRE_GPU", value)
    assert "on cpu" in train(written(frame()), "--device=auto").succeeded().out
