"""Stream order, graphs, memory accounts and contexts of the stand-in."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.emulator import EmulatorError, emulate
from tests.emulator.testing import cupy, kernel

Stream = cupy.cuda.Stream


@pytest.fixture(autouse=True)
def gpu():
    with emulate(devices=2, memory_bytes=1 << 20) as machine:
        yield machine


def increment(x):
    kernel("int* x", "x[t] += 1;")((1,), (x.size,), (x,))


def settled_zero():
    x = cupy.zeros(1, np.int32)
    cupy.cuda.Device().synchronize()
    return x


def pinned_integer():
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)


@pytest.mark.parametrize(("pinned", "arrives"), [(True, 2), (False, 1)])
def test_only_a_pinned_buffer_is_read_late(pinned, arrives):
    host, x = pinned_integer() if pinned else np.empty(1, np.int32), cupy.empty(1, np.int32)
    host[0] = 1
    x.set(host)
    host[0] = 2
    assert x.item() == arrives


def test_asynchronous_download_arrives_with_its_event():
    host, x = pinned_integer(), settled_zero()
    x.get(out=host, blocking=False)
    event = cupy.cuda.get_current_stream().record()
    increment(x)
    x.get(out=host, blocking=False)
    assert host[0] == 0x7B7B7B7B
    event.synchronize()
    assert host[0] == 0


@pytest.mark.parametrize(("non_blocking", "seen"), [(True, 0), (False, 1)])
def test_only_blocking_streams_are_ordered_with_the_null_stream(non_blocking, seen):
    x, y = settled_zero(), settled_zero()
    increment(x)
    with Stream(non_blocking=non_blocking):
        assert x.item() == seen
        increment(y)
    assert y.item() == seen


def test_wait_event_orders_two_streams():
    x = settled_zero()
    with Stream(non_blocking=True) as producer:
        x += 5
        event = producer.record()
    with Stream(non_blocking=True) as consumer:
        assert x.item() == 0
        consumer.wait_event(event)
        assert x.item() == 5


def test_elapsed_time_needs_finished_events():
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    end.record()
    with pytest.raises(EmulatorError, match="nothing has waited"):
        cupy.cuda.get_elapsed_time(start, end)
    end.synchronize()
    assert cupy.cuda.get_elapsed_time(start, end) > 0


def test_graph_replays_what_it_captured_while_its_arrays_live(gpu):
    with Stream(non_blocking=True) as stream:
        x = cupy.zeros(1, np.int32)
        stream.begin_capture()
        increment(x)
        x *= 2
        graph = stream.end_capture()
        assert x.item() == 0
        graph.launch()
        graph.launch(stream)
        assert x.item() == 6
        assert (gpu.counters.graph_launches, gpu.counters.launches) == (2, {"tiny": 2})
        del x
        with pytest.raises(EmulatorError, match="freed"):
            graph.launch()


@pytest.mark.parametrize(
    "action",
    [
        lambda x: x.get(),
        lambda x: x.set(np.zeros(1, np.int32)),
        lambda x: x + 1,
        lambda x: cupy.cuda.get_current_stream().synchronize(),
        lambda x: x.device.synchronize(),
    ],
)
def test_refused_during_capture(action):
    with Stream(non_blocking=True) as stream:
        x = cupy.zeros(1, np.int32)
        stream.begin_capture()
        with pytest.raises(EmulatorError, match="during graph capture"):
            action(x)


def test_default_stream_cannot_be_captured():
    with pytest.raises(EmulatorError, match="default stream"):
        cupy.cuda.get_current_stream().begin_capture()


def test_counters_tell_waits_from_queued_work(gpu):
    x = settled_zero()
    before = gpu.counters.snapshot()
    y = cupy.sort(cupy.asarray(np.arange(10)) * 2).max()
    increment(x)
    assert (gpu.counters - before).synchronisations == 0
    int(y), x[x > 0], cupy.unique(x), cupy.flatnonzero(x)
    since = gpu.counters - before
    assert since.synchronisations == 4
    assert since.transfers == [("host_to_device", 80), ("device_to_host", 8)]
    gpu.counters.reset()
    assert not gpu.counters.launches


def test_pool_caches_blocks_until_told_to_free_them(gpu):
    card, pool = gpu.devices[0], cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        large = cupy.zeros(4000, np.uint8)[1:]
        assert pool.used_bytes() == 4096
        del large
        assert (pool.free_bytes(), card.held_bytes) == (4096, 4096)
        small = cupy.zeros(1, np.uint8)
    pool.free_all_blocks()
    assert card.held_bytes == 4096, "a block that was split stays while any part is in use"
    del small
    pool.free_all_blocks()
    assert (card.held_bytes, card.peak_bytes) == (0, 4096)
    assert cupy.get_default_memory_pool().total_bytes() == 0


@pytest.mark.parametrize(
    ("kept_sizes", "lost"), [([], 4096), ([512], 4096), ([2048, 2048], 4096), ([4096], 0)]
)
def test_a_dead_pool_loses_the_blocks_that_it_had_cached_or_split(gpu, kept_sizes, lost):
    pool = cupy.cuda.MemoryPool()
    pool.malloc(4096)
    kept = [pool.malloc(size) for size in kept_sizes]
    del pool
    assert gpu.devices[0].held_bytes == 4096
    kept.clear()
    assert gpu.devices[0].held_bytes == lost


def test_array_operations_are_counted_apart_from_transfers(gpu):
    values = cupy.asarray(np.arange(4))
    before = gpu.counters.snapshot()
    (values[1:] + 1)[values[:2]].get()
    assert (before.array_operations, (gpu.counters - before).array_operations) == (0, 2)


def test_out_of_memory_comes_only_after_the_cache_is_given_back():
    cupy.empty(600 << 10, np.uint8)
    kept = cupy.empty(700 << 10, np.uint8)
    assert cupy.cuda.runtime.memGetInfo() == ((1 << 20) - kept.nbytes, 1 << 20)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="allocating 409,600 bytes"):
        cupy.empty(400 << 10, np.uint8)


def test_memory_may_be_reused_only_behind_the_work_that_uses_it():
    increment(settled_zero())
    assert cupy.ones(1, np.int32).item() == 1

    x = settled_zero()
    with Stream(non_blocking=True) as other:
        increment(x)
    del x
    cupy.ones(1, np.int32).get()
    with pytest.raises(EmulatorError, match="handed out again"):
        other.synchronize()


def test_queries_create_no_context_and_leaving_a_device_block_does(gpu):
    runtime, driver = cupy.cuda.runtime, cupy.cuda.driver
    assert (runtime.getDeviceCount(), runtime.getDevice(), driver.ctxGetCurrent()) == (2, 0, 0)
    assert cupy.cuda.Device(1).attributes["MultiProcessorCount"] == 40
    assert runtime.getDeviceProperties(1)["name"] == b"Emulated T4"
    with cupy.cuda.Device(1):
        context = driver.ctxGetCurrent()
        assert [card.has_context for card in gpu.devices] == [False, True]
    assert gpu.devices[0].has_context
    driver.ctxSetCurrent(context)
    assert runtime.getDevice() == 1
    with pytest.raises(runtime.CUDARuntimeError, match="invalid device ordinal"):
        runtime.setDevice(2)


def test_array_of_another_card_is_refused_until_it_is_copied():
    x = cupy.ones(1, np.int32)
    with cupy.cuda.Device(1):
        with pytest.raises(EmulatorError, match="is on device 0, and is used on device 1"):
            increment(x)
        copy = cupy.asarray(x)
        increment(copy)
    assert (copy.device.id, copy.item()) == (1, 2)


def test_device_stream_and_allocator_belong_to_the_thread():
    def allocate():
        return cupy.empty(1).device.id, cupy.cuda.get_current_stream().ptr

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), Stream(), cupy.cuda.Device(1):
        assert ThreadPoolExecutor(1).submit(allocate).result() == (0, 0)
    assert pool.total_bytes() == 0
