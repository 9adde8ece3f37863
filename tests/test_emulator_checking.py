"""Checking mode reports each kind of fault, passes the mended kernel, and counts traffic."""

import numpy as np
import pytest

from tests.emulator import EmulatorError, emulate
from tests.emulator.counters import KernelCounts
from tests.emulator.testing import cupy, kernel, run

PRELUDE = """
struct Record { int a, b, c, d, e, f; };
__device__ __noinline__ Record make(int a) { return {a, a, a, a, a, a}; }
__device__ __noinline__ int first(Record record) { return record.a; }
__device__ const int TABLE[2] = {3, 4};
"""

# The kernel, with {} at the fault; the faulty text; the mended text; the report.
FAULTS = {
    "plain add in place of an atomic": (
        "__shared__ int n; if (t == 0) n = 0; __syncthreads();\n{};",
        "n += 1",
        "atomicAdd(&n, 1)",
        r"race on offset 0 of shared 'n': read at tiny\.cu:2 against write by thread \d+",
    ),
    "missing barrier before a read": (
        "__shared__ int s[64]; s[t] = t; {}; if (!blockIdx.x) x[t] = s[63 - t];",
        "__syncwarp()",
        "__syncthreads()",
        "(race|unwritten).* shared 's'",
    ),
    "missing barrier before a second write": (
        "__shared__ int s[64]; s[t] = t; __syncthreads(); atomicAdd(x, s[0]); {}; s[t] = 0;",
        "__syncwarp()",
        "__syncthreads()",
        "race on offset 0 of shared 's'",
    ),
    "lanes in lockstep": (
        "__shared__ int s[64]; s[t] = 0; __syncthreads(); s[t] = 1; {}; atomicAdd(x, s[t ^ 1]);",
        "__ballot_sync(~0u, 1)",
        "__syncwarp()",
        "race",
    ),
    "warp barrier that leaves the writer out": (
        "__shared__ int s[64]; s[t] = 0; __syncthreads(); s[t] = 1;"
        "__syncwarp(0xffffu << (t & 16)); atomicAdd(x, s[t ^ {}]);",
        "16",
        "8",
        "race",
    ),
    "two blocks write one cell": (
        "__syncthreads(); if (t == 0) x[{}] = 1;",
        "0",
        "blockIdx.x",
        "race on offset 0 of global 'x': write .* against write by thread 0 of block",
    ),
    "plain read beside atomics": (
        "atomicAdd(x, 1); if (t == 0 && blockIdx.x == 0) x[2] = x[{}];",
        "0",
        "1",
        "race.*atomic",
    ),
    "byte under a word": (
        "if (blockIdx.x) return; if (t == 0) x[0] = 1; if (t == 1) ((char*)x)[{}] = 1;",
        "3",
        "4",
        "race",
    ),
    "neighbouring bytes": ("if (!blockIdx.x) ((char*)x)[t / {}] = 1;", "2", "1", "race"),
    "past a global array": (
        "\n\nif (__ldg(x + t + {})) __trap();",
        "1",
        "0",
        r"thread 63 .*out of bounds read of 4 bytes at tiny\.cu:3: offset 256 of global 'x'",
    ),
    "before a global array": ("atomicAdd(x + t - {}, 1);", "1", "0", "offset -4 of global 'x'"),
    "past a shared array": (
        "__shared__ int a[64];\n__shared__ int b[64]; b[t] = 0; a[t + {}] = 0;",
        "1",
        "0",
        "out of bounds write .* offset 256 of shared 'a'",
    ),
    "past dynamic shared memory": (
        "extern __shared__ int table[]; table[t + {}] = 0;",
        "1",
        "0",
        "offset 256 of shared 'dynamic",
    ),
    "write to a constant": ("{} = TABLE[t % 2];", "((int*)TABLE)[x[0]]", "int y", "out of bounds"),
    "record written past the end": (
        "if (t < {} && !blockIdx.x) ((Record*)x)[t] = make(t);",
        "11",
        "10",
        "out of bounds write of 24 bytes",
    ),
    "record passed from past the end": (
        "if (t < {} && first(((Record*)x)[t + 1])) __trap();",
        "11",
        "9",
        "out of bounds read",
    ),
    "memcpy": ("int y[2]; memcpy(y, x + {}, 8);", "63", "62", "out of bounds read of 8 bytes"),
    "memset": ("if (!blockIdx.x) memset(x + t, 0, {});", "5", "4", "race|out of bounds"),
    "misaligned vector": (
        "int4 v = __ldg((const int4*)(x + {})); if (v.x) __trap();",
        "2",
        "4",
        r"misaligned access at tiny\.cu:1",
    ),
    "misaligned atomic": ("atomicAdd((unsigned long long*)(x + {}), 1);", "1", "2", "misaligned"),
    "shared array that asked for too little alignment": (
        "__shared__ {} int s[256]; ((int4*)s)[t] = make_int4(t, t, t, t);",
        "",
        "alignas(16)",
        "misaligned",
    ),
    "shared cell that only another block wrote": (
        "__shared__ int n; if (t == 0 && {}) n = 0; __syncthreads(); atomicAdd(&n, 1);",
        "atomicAdd(x, 1) == 0",
        "true",
        "atomic of unwritten memory .* shared 'n'",
    ),
    "shift by the whole width": ("atomicOr(x, 1 << t % {});", "33", "32", "shift"),
    "float too large for its integer": ("atomicOr(x, (int)(t * {}));", "1e9", "1e6", "cast"),
}


@pytest.fixture
def gpu():
    with emulate(check=True) as machine:
        yield machine


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_reported_in_any_order_and_its_mend_is_not(name):
    template, faulty, mended, report = FAULTS[name]
    for seed in range(5):
        with emulate(check=True, seed=seed):
            run(template.format(mended), blocks=2, prelude=PRELUDE, shared_mem=256)
            with pytest.raises(EmulatorError, match=f"(?=kernel tiny).*({report})"):
                run(template.format(faulty), blocks=2, prelude=PRELUDE, shared_mem=256)


def test_a_view_is_bounded_by_its_own_elements(gpu):
    tiny = kernel("int* x", "x[t] = 1;")
    tiny((1,), (5,), (cupy.empty(10, np.int32)[2:6],))
    with pytest.raises(EmulatorError, match="offset 16 of global 'x', which has 16 bytes"):
        gpu.finish()


def test_race_through_two_views_of_one_array(gpu):
    x = cupy.zeros(3, np.int32)
    kernel("int* a, const int* b", "a[t] = b[t];")((1,), (2,), (x[:2], x[1:]))
    with pytest.raises(EmulatorError, match="race"):
        gpu.finish()


def test_written_bytes_are_followed_through_kernels_and_copies(gpu):
    copy = kernel("const int* x, int* y", "y[t] = x[t];")
    x, y = cupy.empty(4, np.int32), cupy.empty(4, np.int32)
    x[:2].set(np.array([5, 6], np.int32))
    x[2] = 7
    copy((1,), (3,), (x.copy(), y))
    assert y.get()[:3].tolist() == [5, 6, 7]
    assert int(y[:3].sum()) == 18
    with pytest.raises(EmulatorError, match="unwritten"):
        int(y.sum())
    copy((1,), (4,), (y[cupy.arange(4)], x))
    with pytest.raises(EmulatorError, match=r"read of unwritten memory .* offset 12 of global 'x'"):
        gpu.finish()


def traffic(gpu, body):
    before = gpu.counters.snapshot()
    start = "__shared__ alignas(16) int s[2048]; for (int i = t; i < 2048; i += 64) s[i] = 0;"
    run(f"{start} __syncthreads(); {body}", size=2048)
    return (gpu.counters - before).kernels["tiny"]


def test_global_traffic_is_counted_by_warp_instruction(gpu):
    body = "x[1024 + t] = x[8 * t] + x[0]; if (t < 5) atomicAdd(x + 2047, 1);"
    assert traffic(gpu, body) == KernelCounts(
        global_sectors_read=64 + 2, global_sectors_written=8, global_atomics=5
    )


@pytest.mark.parametrize(
    ("body", "instructions", "atomic_conflicts", "plain_conflicts"),
    [
        ("for (int i = 0; i < 3; ++i) atomicAdd(s + (t * 7 + i) % 64 * 32 + t % 32, 1);", 6, 0, 0),
        ("atomicAdd(s + t / 2, 1);", 2, 2, 0),
        ("if (s[t / 2]) __trap();", 0, 0, 0),
        ("s[2 * t] = 1;", 0, 0, 2),
        ("s[32 * t] = 1;", 0, 0, 62),
        ("((long long*)s)[t] = 1;", 0, 0, 0),
        ("((int4*)s)[2 * t] = make_int4(t, t, t, t);", 0, 0, 8),
    ],
)
def test_bank_conflicts(gpu, body, instructions, atomic_conflicts, plain_conflicts):
    assert traffic(gpu, body) == KernelCounts(
        shared_atomic_instructions=instructions,
        shared_atomic_conflicts=atomic_conflicts,
        shared_plain_conflicts=plain_conflicts,
    )
