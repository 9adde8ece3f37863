"""NVRTC compiles every kernel as production does, and the machine code has no known slow form."""

import re
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import pytest
from cupy.cuda import nvrtc

from gpuboost.backends.cuda import source
from gpuboost.layout import ROWS_IN_FLIGHT

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
FILES = sorted(path.stem for path in source.KERNEL_FOLDER.glob("*.cu"))


@cache
def compile_text(text, architecture):
    """Returns the assembler's report, the PTX and the machine code."""
    program = nvrtc.createProgram(text, "kernels.cu", [], [])
    # CuPy adds -ftz=true to every compilation, and a cached one would give no report.
    options = ["-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v", "--no-cache"]
    try:
        nvrtc.compileProgram(program, [*source.COMPILER_OPTIONS, *options])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program)


def local_bytes(report):
    """For each kernel, the bytes of its stack frame and of its spills."""
    pattern = r"properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    found = re.findall(pattern, report, re.DOTALL)
    return {kernel: int(stack) + int(spills) for kernel, stack, spills in found}


def disassemble(cubin, folder):
    (folder / "kernels.cubin").write_bytes(cubin + b"\0")  # CuPy drops the last byte
    tool = next(Path(sysconfig.get_path("purelib"), "nvidia").rglob("nvdisasm"))
    return subprocess.check_output([tool, "--print-code", folder / "kernels.cubin"], text=True)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_kernels_stay_in_registers_and_keep_denormals(file, architecture):
    report, ptx, _ = compile_text(source.assemble(file), architecture)
    assert local_bytes(report) == dict.fromkeys(source.signatures(file), 0)
    assert ".ftz" not in ptx
    assert "fma.rn.f64" not in ptx


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_histogram_atomics_are_native(architecture, tmp_path):
    code = disassemble(compile_text(source.assemble("histogram"), architecture)[2], tmp_path)
    assert "ATOMS" in code
    assert ".CAS" not in code


@pytest.mark.parametrize("moves", [0, 1])
@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_the_histogram_loads_all_its_rows_before_an_atomic(architecture, moves, tmp_path):
    text = source.assemble("histogram", (("MOVES_GRADIENTS", moves),))
    code = disassemble(compile_text(text, architecture)[2], tmp_path)
    runs = re.findall("A+", "".join(own[0] for own in re.findall("LDG|ATOMS", code)))
    assert min(map(len, runs)) >= 4 * ROWS_IN_FLIGHT


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", ["entries", "histogram", "partition", "quantise"])
def test_kernels_stay_in_registers_when_gradients_move(file, architecture):
    report, _, _ = compile_text(source.assemble(file, (("MOVES_GRADIENTS", 1),)), architecture)
    assert set(local_bytes(report).values()) == {0}


def test_the_checks_see_a_local_array_and_a_compare_and_swap_loop(tmp_path):
    text = """extern "C" __global__ void slow(double* x, const int* at) {
      __shared__ double sum;
      double own[64];
      for (int i = 0; i < 64; ++i) own[at[i]] = x[i];
      atomicAdd(&sum, own[at[64]]);
      __syncthreads();
      x[threadIdx.x] = sum;
    }"""
    report, _, cubin = compile_text(text, 90)
    assert local_bytes(report)["slow"] > 0
    assert ".CAS" in disassemble(cubin, tmp_path)
