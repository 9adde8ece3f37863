"""The stand-in's arrays compute what NumPy's do, and refuse what CuPy's refuse."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.emulator import EmulatorError, emulate
from tests.emulator.testing import cupy

HOST = np.array([[3, -1, 4], [1, 5, -9], [2, 6, 5], [3, 5, 8]], np.float32)


@pytest.fixture(autouse=True)
def gpu():
    with emulate(check=True) as machine:
        yield machine


def assigned(array, key, value):
    array[key] = value
    return array


@pytest.mark.parametrize(
    "expression",
    [
        lambda xp, a: a[::-2, 1:].T.reshape(-1),
        lambda xp, a: a[1, 2],
        lambda xp, a: a[xp.asarray([3, 0]), ::2],
        lambda xp, a: a[a > 2],
        lambda xp, a: a[:0].astype(np.int8),
        lambda xp, a: (a.view(np.uint32) >> 23) & ~np.uint32(1),
        lambda xp, a: 1 - np.float64(2) * abs(a) / a[0],
        lambda xp, a: assigned(a, a < 0, xp.nan),
        lambda xp, a: assigned(a, [2, 0], a[1].astype(np.int64)),
        lambda xp, a: assigned(a, np.s_[:, 1], a[:, 0]),
        lambda xp, a: a.sum(axis=0) + a.argmax(1).max(),
        lambda xp, a: a.sort(axis=0) or a,
        lambda xp, a: xp.unique(a.ravel(), return_inverse=True)[1],
        lambda xp, a: xp.searchsorted(xp.sort(a[:, 0]), a[:, 1], side="right"),
        lambda xp, a: xp.bincount(xp.flatnonzero(a > 3) % 3, minlength=5),
        lambda xp, a: xp.where(xp.isfinite(a), xp.rint(a / 2), 0),
        lambda xp, a: xp.concatenate([xp.stack([a[0], a[1]]), xp.full((1, 3), 7)]),
        lambda xp, a: xp.take(a, xp.arange(1, 3), axis=1),
    ],
)
def test_agrees_with_numpy(expression):
    result = expression(cupy, cupy.asarray(HOST))
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(result.get(), expression(np, HOST.copy()), strict=True)


def test_layout_and_views():
    a = cupy.asarray(np.asfortranarray(HOST))
    assert a.strides == a.astype(np.int32).strides == (4, 16)
    assert cupy.ascontiguousarray(a).strides == a.copy().strides == (12, 4)
    assert cupy.asarray(a) is a
    assert a[::-1].data.ptr == a.data.ptr + 12
    a.T.reshape(-1)[1].fill(0)
    assert float(a[1, 0]) == 0


@pytest.mark.parametrize(
    "mistake",
    [
        np.asarray,
        lambda a: a + HOST,
        lambda a: HOST + a,
        lambda a: cupy.isnan(HOST),
        lambda a: cupy.concatenate([a, HOST]),
        lambda a: a.set(HOST.astype(np.float64)),
        lambda a: a.sum(initial=1),
        lambda a: a.astype(np.int32).__iadd__(0.5),
    ],
)
def test_type_errors(mistake):
    with pytest.raises(TypeError):
        mistake(cupy.asarray(HOST))


def test_assignments_are_checked_when_they_are_made():
    a = cupy.asarray(HOST)
    with pytest.raises(ValueError, match=r"numpy\.ndarray"):
        a[...] = HOST
    with pytest.raises(ValueError, match="broadcast"):
        a[0] = a


def test_calls_on_which_cupy_differs_from_numpy():
    whole = cupy.arange(3)
    with pytest.raises(ValueError, match="zero-size"):
        cupy.bincount(whole[:0])
    with pytest.raises(EmulatorError, match="C's rules"):
        cupy.searchsorted(whole, whole.astype(np.uint64))
    with pytest.raises(NotImplementedError):
        cupy.searchsorted(whole, np.int64(1))
    with pytest.raises(TypeError):
        cupy.where(True, whole, 0)
    assert assigned(cupy.zeros(1, int), whole * 0, whole).item() != 2


def test_bincount_takes_a_copy_of_the_counts_for_each_block(gpu):
    values, counts = cupy.arange(2**17), cupy.zeros(2**17, np.int32)
    cupy.add.at(counts, values // 2, 1)
    assert (int(counts.max()), int(counts.sum())) == (2, 2**17)
    assert gpu.devices[0].peak_bytes < 5 * values.nbytes
    cupy.bincount(values)
    assert gpu.devices[0].peak_bytes > 20 * values.nbytes


def test_index_that_cupy_would_wrap_is_an_error():
    with pytest.raises(EmulatorError, match="wrap around"):
        cupy.asarray(HOST)[cupy.asarray([4])].get()


def test_float32_denormals_flush_in_arithmetic_but_not_in_copies():
    tiny = cupy.asarray(np.array([1e-40], np.float32))
    assert cupy.sort(tiny.copy()).item() > 0
    assert not tiny > 0
    assert tiny.astype(np.float64).item() == 0


def test_from_dlpack_shares_memory_and_orders_streams():
    a = cupy.asarray(HOST)
    producer = SimpleNamespace(__dlpack_device__=a.__dlpack_device__)

    def export_from_null_stream(**options):
        with cupy.cuda.Stream.null:
            return a.__dlpack__(**options)

    producer.__dlpack__ = export_from_null_stream
    with cupy.cuda.Stream(non_blocking=True):
        taken = cupy.from_dlpack(producer)
        assert taken.data.ptr == a.data.ptr
        assert (taken.get() == HOST).all()
    with pytest.raises(BufferError):
        cupy.from_dlpack(HOST)


def test_cuda_array_interface():
    a = cupy.asarray(HOST)[::-1, 1:]
    producer = SimpleNamespace(__cuda_array_interface__=a.__cuda_array_interface__)
    with cupy.cuda.Stream(non_blocking=True):
        assert (cupy.asarray(producer).get() == HOST[::-1, 1:]).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda a: cupy.searchsorted(a, np.array(1.0)),
        lambda a: cupy.clip(0.5, a, a),
        lambda a: cupy.flatnonzero(1.0),
    ],
)
def test_a_host_scalar_is_refused_where_cupy_needs_an_array(call):
    with pytest.raises((TypeError, NotImplementedError), match="supported"):
        call(cupy.arange(3.0))
