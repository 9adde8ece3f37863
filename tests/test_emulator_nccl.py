"""The stand-in for NCCL keeps the order of its stream, and reports what would hang a real one."""

import numpy as np
import pytest

from tests.emulator import EmulatorError, emulate
from tests.emulator.testing import cupy
from tests.threads import on_threads

nccl = cupy.cuda.nccl


def on_ranks(size, work, card_count=None):
    """`work(communicator, host)` on each."""
    communicators = []

    def run(host):
        cupy.cuda.runtime.setDevice(host.rank % len(machine.devices))
        communicators.append(own := nccl.NcclCommunicator(size, unique_id, host.rank))
        return work(own, host)

    with emulate(devices=card_count or size, check=True) as machine:
        unique_id = nccl.get_unique_id()
        try:
            return on_threads(size, run)
        finally:
            for own in communicators:
                own.abort()


def add(communicator, array, count=None, kind=nccl.NCCL_INT64):
    start, stream = array.data.ptr, cupy.cuda.get_current_stream().ptr
    communicator.allReduce(start, start, count or array.size, kind, nccl.NCCL_SUM, stream)


def test_a_sum_keeps_its_place_and_goes_on_while_a_host_waits_elsewhere():
    def work(communicator, host):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.full(2, host.rank, np.int64)
            add(communicator, array)
            array += 1
            add(communicator, array)
            if host.rank == 0:
                array.get()
            host.gather(None)
            return array.tolist()

    assert on_ranks(3, work) == [[12, 12]] * 3


@pytest.mark.parametrize("odd", [{"count": 1}, {"kind": nccl.NCCL_UINT64}])
def test_the_ranks_must_agree(odd):
    def work(communicator, host):
        add(communicator, array := cupy.ones(2, np.int64), **(odd if host.rank else {}))
        array.get()
        communicator.check_async_error()

    with pytest.raises(EmulatorError, match="in call 0 of allReduce, the ranks have"):
        on_ranks(2, work)


def test_a_call_that_a_rank_leaves_out_is_reported():
    def work(communicator, host):
        if host.rank:
            add(communicator, array := cupy.ones(2, np.int64))
            array.get()
        communicator.destroy()

    with pytest.raises(EmulatorError, match="rank 0 never made call 0"):
        on_ranks(2, work)


def in_a_graph(communicator, array):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        add(communicator, array)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda own, array: add(own, array, count=3), "do not fit"),
        (lambda own, array: add(own, array, kind=8), "only sums of integers"),
        (lambda own, array: (add(own, cupy.empty(2, np.int64)), array.get()), "never written"),
        (lambda own, array: (own.destroy(), add(own, array)), "after its end"),
        (in_a_graph, "during graph capture"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(EmulatorError, match=message):
        on_ranks(1, lambda own, _: misuse(own, cupy.ones(2, np.int64)))


def test_two_ranks_cannot_share_a_card():
    with pytest.raises(nccl.NcclError):
        on_ranks(2, None, card_count=1)
