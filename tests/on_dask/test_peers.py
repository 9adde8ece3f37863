"""The collectives, and who gets which rows."""

import numpy as np
import pytest

from tests.on_dask.support import ON_ONE_CLUSTER
from tests.support import on_dask_peers, on_waiting_links, stretches_by_worker

pytestmark = ON_ONE_CLUSTER


def numbers(rank, length, dtype):
    bounds = np.iinfo(dtype)
    values = np.random.default_rng(rank).integers(bounds.min, bounds.max, length, dtype)
    if rank != 1:  # mostly narrow, like a histogram
        values[np.arange(length) % 50 > 0] >>= bounds.bits - 28
    return values


def sum_and_gather(peers):
    for length, dtype in (0, np.int64), (1, np.int64), (9_001, np.int32), (70_001, np.int64):
        own = numbers(peers.rank, length, dtype)
        peers.sum(own)
        parts = [numbers(rank, length, dtype) for rank in range(peers.size)]
        assert np.array_equal(own, np.sum(parts, axis=0, dtype=dtype))
    expected = [[bytes(rank * 10**5) for rank in range(peers.size)]] * peers.size
    assert peers.gather(peers.gather(bytes(peers.rank * 10**5))) == expected
    return peers.rank


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_sums_and_gathers(client, workers, size):
    assert on_dask_peers(workers[:size], sum_and_gather) == 0


@pytest.mark.parametrize("size", [2, 5])
def test_a_write_may_wait_until_it_is_read(size):
    assert on_waiting_links(size, sum_and_gather) == [*range(size)]


def test_workers_that_are_out_of_step_say_so(client, workers):
    with pytest.raises(RuntimeError, match="out of step"):
        on_dask_peers(workers[:2], lambda peers: peers.sum(np.zeros(1 + peers.rank, np.int64)))


@pytest.mark.parametrize("seed", range(20))
def test_each_row_gets_one_worker_and_none_gets_too_many(seed):
    rng = np.random.default_rng(seed)
    lengths = (rng.integers(1, 1000, 8) * (rng.random(8) < 0.7)).tolist()
    holders = [rng.choice(list("abcdef"), rng.integers(3)).tolist() for _ in lengths]
    taken = stretches_by_worker(lengths, holders, list("abcd"))
    rows = [[row for stretch in own for row in stretch] for own in taken.values()]
    assert sorted(np.concatenate(rows)) == list(range(sum(lengths)))
    assert all(own == sorted(own) and len(own) <= 1.1 * (sum(lengths) / 4 + 1) for own in rows)
