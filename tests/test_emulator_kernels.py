"""The emulator runs kernels as CUDA defines them, and refuses the launches that it should."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.emulator import EmulatorError, compiler, emulate
from tests.emulator.testing import OPTIONS, cupy, kernel, run

LANES = np.arange(64) % 32
THREADS = np.arange(64)
REVERSE = "__shared__ int s[1024]; s[t] = t; __syncthreads(); x[t] = s[blockDim.x - 1 - t];"


@pytest.fixture(params=[False, True], ids=["plain", "check"])
def either_mode(request):
    with emulate(check=request.param):
        yield


@pytest.fixture
def gpu():
    with emulate() as machine:
        yield machine


@pytest.mark.parametrize("threads", [1, 33, 1024])
def test_barrier_orders_shared_memory(either_mode, threads):
    assert run(REVERSE, threads, size=threads).tolist() == list(range(threads))[::-1]


def test_portable_fibers(gpu, monkeypatch):
    monkeypatch.setattr(compiler, "RUNTIME_FLAGS", (*compiler.RUNTIME_FLAGS, "-DPORTABLE_FIBERS"))
    monkeypatch.setattr(compiler, "load", compiler.Library)
    assert run(REVERSE).tolist() == THREADS[::-1].tolist()


def test_every_thread_of_a_3d_launch_runs_once(either_mode):
    body = """
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + t;
        x[block * 70 + thread] += 1;"""
    x = cupy.zeros(24 * 70, np.int32)
    kernel("int* x", body)((4, 3, 2), (5, 7, 2), (x,))
    assert (x.get() == 1).all()


def test_threads_that_never_ask_for_their_index_all_run(gpu):
    assert run("if (blockIdx.x % 2) atomicAdd(x, 1);", threads=100, blocks=6)[0] == 300


def test_warp_and_block_collectives(either_mode):
    cases = {
        "__shfl_sync(~0u, t, 35)": THREADS - LANES + 3,
        "__shfl_sync(~0u, t, 1, 8)": THREADS // 8 * 8 + 1,
        "__shfl_up_sync(~0u, (long long)t << 40, 3) >> 40": THREADS - 3 * (LANES >= 3),
        "2 * __shfl_down_sync(~0u, t / 2.0, 3, 16)": THREADS + 3 * (THREADS % 16 < 13),
        "__shfl_xor_sync(~0u, (unsigned)t, 5)": THREADS ^ 5,
        "__ballot_sync(~0u, t % 32 < 3 ? 2 : 0)": 7,
        "t % 2 ? __ballot_sync(0xaaaaaaaa, t % 32 < 4) : __ballot_sync(0x55555555, t % 32 < 4)": (
            np.where(THREADS % 2, 10, 5)
        ),
        "__any_sync(~0u, t == 40)": THREADS >= 32,
        "__all_sync(~0u, t != 40)": THREADS < 32,
        "__syncthreads_count(t % 3 == 0)": 22,
        "__syncthreads_or(t == 63)": 1,
        "__syncthreads_or(t == 64)": 0,
    }
    body = "\n".join(f"x[{64 * row} + t] = {code};" for row, code in enumerate(cases))
    rows = run(body, size=64 * len(cases)).reshape(-1, 64)
    for row, (code, expected) in zip(rows, cases.items(), strict=True):
        assert (row == expected).all(), code


def test_scalar_builtins(gpu):
    cases = {
        "__popc(0xf0f0u)": 8,
        "__ffs(0)": 0,
        "__ffs(8)": 4,
        "__clz(0)": 32,
        "__clzll(1)": 63,
        "__funnelshift_r(0x12345678u, 0xabu, 40)": 0xAB123456,
        "__double2ll_rn(2.5)": 2,
        "__double2ll_rn(1e30)": 2**63 - 1,
        "__double_as_longlong(fmin(0.0, -0.0))": -(2**63),
        "fmax(__longlong_as_double(-1), 3.0)": 3,
        "min(-1, 1u)": 1,
        "llabs(-(1ll << 40))": 2**40,
        "alignof(int2) + alignof(double2)": 24,
    }
    body = "\n".join(f"x[{row}] = {code};" for row, code in enumerate(cases))
    x = cupy.empty(len(cases), np.int64)
    kernel("long long* x", body)((1,), (1,), (x,))
    assert dict(zip(cases, x.tolist(), strict=True)) == cases


def test_atomics(either_mode):
    body = "atomicAdd(x, t); atomicMin(x + 1, -t); atomicMax(x + 2, t); atomicOr(x + 3, t & 9);"
    assert run(body, blocks=2)[:4].tolist() == [4032, -63, 63, 9]


def test_overloads_that_cuda_lacks_do_not_compile(gpu):
    with pytest.raises(EmulatorError, match=r"tiny\.cu:1:\d+: error"):
        kernel("long long* x", "atomicAdd(x, 1ll);")


def test_threads_may_return_before_a_barrier_or_a_vote(either_mode):
    body = "if (t >= 40) return; int n = __syncthreads_count(1); x[t] = n + __all_sync(~0u, 1);"
    assert run(body).tolist() == [41] * 40 + [0] * 24


def test_each_template_instance_has_its_own_shared_variables(either_mode):
    prelude = """
        struct Pair { int a, b; };
        template <int N> __device__ Pair* storage() {
            __shared__ __align__(16) Pair pairs[N];
            return [] { return pairs; }();
        }"""
    body = """
        extern __shared__ int table[];
        storage<1>()[0] = {1, 2};
        storage<2>()[0] = {3, 4};
        table[1] = 5;
        x[0] = 100 * storage<1>()->a + 10 * storage<2>()->b + table[1];
        x[1] = (size_t)storage<1>() % 16;"""
    assert run(body, threads=1, prelude=prelude, shared_mem=8)[:2].tolist() == [145, 0]


def test_seed_decides_the_order_of_threads_and_blocks():
    def order(seed):
        with emulate(seed=seed):
            body = "x[1 + atomicAdd(x, 1)] = blockIdx.x * 64 + t;"
            return run(body, blocks=16, size=1025)[1:]

    orders = np.array([order(seed) for seed in range(20)])
    assert (orders[1] == order(1)).all()
    assert len(np.unique(orders // 64, axis=0)) > 15
    assert len(np.unique(orders % 64, axis=0)) == 20


def test_fresh_memory_is_poisoned_for_every_block(gpu):
    body = """
        __shared__ int fixed;
        extern __shared__ int table[];
        if (t == 0) { x[2 * blockIdx.x] = fixed; x[2 * blockIdx.x + 1] = table[0]; }
        fixed = table[0] = 0;"""
    seen = run(body, threads=1, blocks=4, size=8, shared_mem=4)
    assert set(seen) == set(cupy.empty(3, np.int32).get()) == {0x7B7B7B7B}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", r"divergent barrier.*tiny\.cu:2"),
        ("if (t % 2) __syncwarp();\n__syncthreads();", r"wrong mask at tiny\.cu:1"),
        ("x[t] = __shfl_sync(0xffff, t, 0);", "leaves out the calling lane"),
        ("if (t < 16) x[t] = __shfl_down_sync(0xffff, t, 1);", "lane 15 reads lane 16"),
        ("if (t % 2) __any_sync(~0u, 1);\nelse __all_sync(~0u, 1);", "divergent warp"),
        ("x[(long long)t << 44] = 1;", "out of bounds"),
        ("__shared__ int s[12289]; s[t] = 0;", "49156 bytes"),
    ],
)
def test_faults_are_reported_and_the_next_launch_works(gpu, body, message):
    with pytest.raises(EmulatorError, match=f"kernel tiny, thread .*{message}"):
        run(body)
    assert run(REVERSE).tolist() == THREADS[::-1].tolist()


def test_a_fault_that_nothing_waited_for_is_raised_at_the_end():
    with pytest.raises(EmulatorError, match="__trap"), emulate():
        kernel("", "__trap();")((1,), (1,), ())


def test_arguments_arrive_as_cupy_passes_them(either_mode):
    tiny = kernel(
        "double* out, const int* __restrict__ last, const int* none, i64 n, int k, double x",
        "out[0] = last[-2]; out[1] = !none; out[2] = n; out[3] = k; out[4] = x;",
        prelude="typedef long long i64;",
    )
    out, backwards = cupy.empty(5), cupy.arange(9, dtype=np.int32)[::-2]
    tiny((1,), (1,), (out, backwards, None, -(2**40), np.int32(-3), 0.5))
    assert out.tolist() == [6, 1, -(2**40), -3, 0.5]


def test_arguments_must_match_the_signature(gpu):
    tiny = kernel("int* x, int k, double y", "")
    x, k = cupy.zeros(1, np.int32), np.int32(1)
    for arguments, message in [
        ((x, k), "takes 3 arguments"),
        ((x, 1, 1.0), "'k' takes an integer of 4 bytes"),
        ((x, x, 1.0), "'k' takes an integer"),
        ((x, k, 1), "'y' takes a float"),
        ((x, k, np.float32(1)), "'y' takes a float of 8 bytes"),
        ((np.zeros(1), k, 1.0), "'x' takes a pointer"),
        ((8, k, 1.0), "no device address"),
    ]:
        with pytest.raises(EmulatorError, match=message):
            tiny((1,), (1,), arguments)


def test_launch_limits(gpu):
    tiny = kernel("", "", "constexpr int HALF = 64;", "__launch_bounds__(2 * (HALF), 1)")
    tiny((1, 65535), (64, 2), ())
    for grid, block in [((0,), (1,)), ((1, 65536), (1,)), ((1,), (129,)), ((1,), (1, 1, 65))]:
        with pytest.raises(EmulatorError, match=r"grid|block"):
            tiny(grid, block, ())


@pytest.mark.parametrize(("profile", "limit"), [("t4", 64 << 10), ("h100", 227 << 10)])
def test_shared_memory_limits(profile, limit):
    with emulate(profile) as gpu:
        tiny = kernel("", "__shared__ int s[4]; s[t] = 0;")
        with pytest.raises(EmulatorError, match="max_dynamic_shared_size_bytes is 49152"):
            tiny((1,), (1,), (), shared_mem=49153)
        with pytest.raises(EmulatorError, match="cannot give"):
            tiny.max_dynamic_shared_size_bytes = limit + 1
        tiny.max_dynamic_shared_size_bytes = limit - 16
        tiny((1,), (1,), (), shared_mem=limit - 16)
        gpu.finish()
        tiny.max_dynamic_shared_size_bytes = limit - 15
        tiny((1,), (1,), (), shared_mem=limit - 15)
        with pytest.raises(EmulatorError, match="room for 15"):
            gpu.finish()


def test_module_errors(gpu):
    with pytest.raises(EmulatorError, match="--fmad=false"):
        cupy.RawModule(code="")
    with pytest.raises(EmulatorError, match="named 'absent'"):
        cupy.RawModule(code="", options=OPTIONS).get_function("absent")


def test_a_cached_kernel_follows_the_mode_of_the_block_that_uses_it():
    with emulate():
        racy = kernel("int* x", "x[0] = t;")
    with pytest.raises(EmulatorError, match="race"), emulate(check=True):
        racy((1,), (2,), (cupy.zeros(1, np.int32),))


def test_launches_from_several_threads(either_mode):
    tiny = kernel("int* x, int k", "__syncthreads(); atomicAdd(x, k);")

    def total(k):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.zeros(1, np.int32)
            for _ in range(20):
                tiny((8,), (256,), (x, np.int32(k)))
                result = x.item()
            return result

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(8))) == [k * 20 * 8 * 256 for k in range(8)]
