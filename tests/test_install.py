"""The package installs from a wheel and from a git URL, and trains outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuboost.backends.cuda.source import KERNEL_FOLDER

ROOT = Path(__file__).parents[1]
TRAIN = """
import numpy as np, gpuboost
from gpuboost.backends.cuda import source
X = np.arange(200.0)[:, None]
score = gpuboost.GPUBoostRegressor(device="cpu").fit(X, X[:, 0]).score(X, X[:, 0])
print(gpuboost.__file__, source.KERNEL_FOLDER, score, sep="\\n")
"""


def run(*command, cwd):
    as_users_do = os.environ | {"GPUBOOST_EAGER_JIT": "0"}  # or each copy would compile its loops
    result = subprocess.run(command, cwd=cwd, env=as_users_do, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel_of(project):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)  # by way of the sdist
    return next(project.glob("dist/*.whl"))


def git_url_of(project):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        run("git", *identity, *command, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("package_of", [wheel_of, git_url_of])
def test_an_installed_copy_has_its_kernels_and_trains(package_of, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    for name in ("gpuboost", "cuda_kernels"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--target", site)
    run(sys.executable, "-m", "pip", "install", *offline, package_of(project), cwd=tmp_path)

    module, kernels, score = run(sys.executable, "-c", TRAIN, cwd=site).splitlines()
    assert Path(module).is_relative_to(site)
    assert Path(kernels).is_relative_to(site)
    assert {p.name for p in Path(kernels).iterdir()} == {p.name for p in KERNEL_FOLDER.iterdir()}
    assert float(score) > 0.99
