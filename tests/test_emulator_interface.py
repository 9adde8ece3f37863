"""The emulator's two entry points, and the stand-in's names against the real CuPy's."""

import ctypes
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
from collections import ChainMap
from pathlib import Path

import pytest

from tests.emulator import EmulatorError, emulate, nccl
from tests.emulator.stand_in import CONTENTS

ROOT = Path(__file__).parent.parent
NEVER_CALLED = ("cupy.cuda.Graph",)  # end_capture() makes it
# CuPy takes these through **kwargs.
UNLISTED_KEYWORDS = {"RawKernel.__call__": ["shared_mem", "stream"]}


def test_emulate_restores_the_modules_and_swaps_only_the_machine(monkeypatch):
    outer = object()
    monkeypatch.setitem(sys.modules, "cupy", outer)
    monkeypatch.setitem(sys.modules, "cupyx", outer)
    with emulate():
        assert sys.modules["cupyx"] is not outer
        first = importlib.import_module("cupy")
        stale = first.zeros(1)
    with emulate("h100"):
        assert importlib.import_module("cupy") is first
        assert importlib.import_module("cupy.cuda").Device().compute_capability == "90"
        with pytest.raises(EmulatorError, match="another emulate"):
            stale.get()
    assert sys.modules["cupy"] is sys.modules["cupyx"] is outer


@pytest.mark.parametrize("target", [["script.py"], ["-m", "script"]])
def test_command_passes_arguments_and_status_through(tmp_path, monkeypatch, target):
    (tmp_path / "script.py").write_text(
        "import cupy, json, sys\n"
        "name = cupy.cuda.runtime.getDeviceProperties(2)['name'].decode()\n"
        "print(json.dumps([name, *sys.argv[1:]]))\n"
        "sys.exit(7)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    arguments = ["--seed", "x", "--", "-m", "--help"]
    command = [sys.executable, "-m", "tests.emulator", "--profile", "h100", "--devices=3"]
    result = subprocess.run(
        [*command, *target, *arguments], cwd=tmp_path, capture_output=True, check=False
    )
    assert result.returncode == 7, result.stderr
    assert json.loads(result.stdout) == ["Emulated H100", *arguments]


def parameter_names(function):
    """From the signature, or else from the first line of the docstring, where Cython puts it."""
    try:
        parameters = inspect.signature(function).parameters.values()
        stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
        names = [stars.get(parameter.kind, "") + parameter.name for parameter in parameters]
    except (TypeError, ValueError):
        names = ["*args"]
    if names[:1] != ["*args"]:
        return names
    listed = re.match(r"\s*[\w.]+\((.*?)\)(?: ->.*)?$", function.__doc__ or "", re.MULTILINE)
    return re.findall(r"(?:^|, )(?:\w+ )?(\**\w+)(?==|,|:|$)", listed[1]) if listed else None


def stand_in_callables():
    """The module, class (or None) and name of everything that the stand-in offers."""
    for module, contents in CONTENTS.items():
        for name, value in contents.items():
            yield module, None, name, value
            if inspect.isclass(value) and value.__module__.startswith("tests."):
                own = [base for base in value.__mro__ if base.__module__.startswith("tests.")]
                for member, attribute in ChainMap(*map(vars, own)).items():
                    if not member.startswith("_") or member in ("__call__", "__dlpack__"):
                        yield module, name, member, attribute


def import_real_nccl(folder):
    """Its names and signatures are CuPy's own, so an empty library spares 200 MB of NCCL."""
    library = folder / "libnccl.so.2"
    command = ["g++", "-shared", f"-Wl,-soname,{library.name}", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=b"", check=True)
    ctypes.CDLL(str(library))
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)
    try:
        return importlib.import_module("cupy.cuda.nccl")
    finally:
        sys.setdlopenflags(flags)


def test_every_name_and_signature_is_cupys(tmp_path):
    real = pytest.importorskip("cupy")
    if real.ndarray is CONTENTS["cupy"]["ndarray"]:
        pytest.skip("the whole test run is emulated")
    assert nccl.CONSTANTS.items() <= vars(import_real_nccl(tmp_path)).items()
    compared = []
    for module, class_name, name, ours in stand_in_callables():
        package, *path = module.split(".")
        owner = importlib.import_module(package)
        for part in [*path, *filter(None, [class_name])]:
            owner = getattr(owner, part)
        theirs = getattr(owner, name)
        if not (callable(ours) and ours.__module__.startswith("tests.")):
            continue
        label = f"{class_name or module}.{name}"
        their_names = parameter_names(theirs)
        if their_names is None or label in NEVER_CALLED:
            continue
        skipped = 1 if class_name else 0  # self
        their_names = [n for n in their_names if n != "self"] + UNLISTED_KEYWORDS.get(label, [])
        parameters = list(inspect.signature(ours).parameters.values())[skipped:]
        positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
        assert positional == their_names[: len(positional)], label
        assert keywords <= set(their_names), label
        compared.append(label)
    assert len(compared) > 120
    assert {"cupy.cuda.nccl.NcclCommunicator", "NcclCommunicator.allReduce"} <= set(compared)
