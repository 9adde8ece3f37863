"""Times what a new process waits for: the import, a first small fit, and compiling the kernels."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from tempfile import TemporaryDirectory
from unittest.mock import patch

from bench.arguments import add_choice, new_parser, positive
from bench.markdown import print_table
from bench.synthetic import Shape, generate
from gpuboost import GPUBoostClassifier

_SCRIPT = """
import time
{setup}
start = time.perf_counter()
{timed}
print(time.perf_counter() - start)
"""
_EVERYTHING = "from gpuboost import *"  # a bare import would leave the modules for later
_TABLE = f"""{_EVERYTHING}
from bench.synthetic import Shape, generate
table = generate(Shape({{rows}}, 20, classes=2))
"""
_FIT = "GPUBoostClassifier(n_estimators={rounds}, device='cpu').fit(table.X, table.y)"
_EMULATED_SHAPE = Shape(60, 2, classes=2)

Row = tuple[str, list[float]]


def _run(arguments: list[str], **variables: str) -> str:
    inherited = {name: own for name, own in os.environ.items() if not name.endswith("_JIT")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=inherited | variables, text=True)


def _seconds(setup: str, timed: str, **variables: str) -> float:
    return float(_run(["-c", _SCRIPT.format(setup=setup, timed=timed)], **variables))


def _imports(options: argparse.Namespace) -> Iterator[Row]:
    def help_seconds() -> float:
        start = time.perf_counter()
        _run(["-m", "gpuboost", "--help"])
        return time.perf_counter() - start

    dependencies, repeats = "import numpy, sklearn.base", range(options.repeats)
    _run(["-c", f"{_EVERYTHING}; import gpuboost.cli.main"])
    yield "Importing NumPy and `sklearn.base`", [_seconds("", dependencies) for _ in repeats]
    yield (
        "Importing all of gpuboost after them",
        [_seconds(dependencies, _EVERYTHING) for _ in repeats],
    )
    yield "`gpuboost --help`, the whole process", [help_seconds() for _ in repeats]


def _first_fits(options: argparse.Namespace) -> Iterator[Row]:
    setup, timed = _TABLE.format(rows=options.rows), _FIT.format(rounds=options.rounds)

    def with_empty_cache() -> float:
        with TemporaryDirectory() as empty:
            return _seconds(setup, timed, NUMBA_CACHE_DIR=empty)

    name = f"A first fit of {options.rows:,} × 20 and {options.rounds} rounds"
    repeats = range(options.repeats)
    yield (
        f"{name}, without jit",
        [_seconds(setup, timed, GPUBOOST_DISABLE_JIT="1") for _ in repeats],
    )
    yield "The same with jit and an empty cache", [with_empty_cache() for _ in repeats]
    with TemporaryDirectory() as cache:
        _seconds(setup, timed, NUMBA_CACHE_DIR=cache)
        filled = [_seconds(setup, timed, NUMBA_CACHE_DIR=cache) for _ in repeats]
    yield "The same with jit and the cache that it left", filled


def _kernels(options: argparse.Namespace) -> Iterator[Row]:
    """The emulator only says which sources a default fit loads. NVRTC itself needs no GPU."""
    table = generate(_EMULATED_SHAPE)
    with import_module("tests.support").emulated():
        cupy = import_module("cupy")
        with patch.object(cupy, "RawModule", wraps=cupy.RawModule) as modules:
            GPUBoostClassifier(device="cuda").fit(table.X, table.y)
    nvrtc = import_module("cupy.cuda").nvrtc
    added = "-ftz=true", f"-arch=sm_{options.architecture}", "--no-cache"  # CuPy adds the first two

    def compile_all() -> float:
        start = time.perf_counter()
        for call in modules.call_args_list:
            program = nvrtc.createProgram(call.kwargs["code"], "kernels.cu", [], [])
            nvrtc.compileProgram(program, [*call.kwargs["options"], *added])
            nvrtc.destroyProgram(program)
        return time.perf_counter() - start

    name = (
        f"NVRTC on the {modules.call_count} files of a default fit, for sm_{options.architecture}"
    )
    yield name, [compile_all() for _ in range(options.repeats)]


PARTS = {"imports": _imports, "fits": _first_fits, "kernels": _kernels}


def _rows(options: argparse.Namespace) -> Iterator[list[str]]:
    yield ["What", "Least seconds", "Median", "Most"]
    for part in options.parts:
        for name, seconds in PARTS[part](options):
            yield [name, *(f"{pick(seconds):.3f}" for pick in (min, statistics.median, max))]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("cold_start", __doc__)
    parser.add_argument("--rows", type=positive, default=2000, help="of the first fit")
    parser.add_argument("--rounds", type=positive, default=100, help="of the first fit")
    parser.add_argument("--repeats", type=positive, default=3, help="of each measurement")
    parser.add_argument("--architecture", type=positive, default=90, help="for NVRTC")
    add_choice(parser, "--parts", PARTS)
    print_table(_rows(parser.parse_args(arguments)))


if __name__ == "__main__":
    main()
