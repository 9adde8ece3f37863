"""The pages on Docker and on GPU set-up agree with the code."""

import re
import shlex
from pathlib import Path

from gpuboost.cli.arguments import parse

ROOT = Path(__file__).parents[1]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_every_complaint_of_doctor_has_a_remedy():
    source = read("gpuboost/backends/cuda/probe.py") + read("gpuboost/cli/doctor.py")
    openings = re.findall(r'Error\(\s*f?"([^."{(]+)', source)
    assert len(openings) >= 10
    listed = re.findall(r"(?m)^\| `(.*?)`", read("docs/gpu-setup.md"))
    assert [own for own in openings if not any(map(own.startswith, listed))] == []


def test_the_commands_of_the_docker_page_are_valid():
    page = read("docs/docker.md").replace("\\\n", " ")
    commands = re.findall(r"(?m)(?:^| )gpuboost(?::cpu)? +((?:doctor|train|predict).*)", page)
    tables = [getattr(parse(shlex.split(own)), "table", "") for own in commands]
    assert len(tables) == 5 and all((ROOT / own).exists() for own in tables)
    stages = re.findall(r"(?m)^FROM .* AS (\w+)", read("docker/Dockerfile"))
    assert set(re.findall(r"Dockerfile --target (\w+)", page)) == {"cpu", "gpu"} <= set(stages)
