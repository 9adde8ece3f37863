"""What a tree asks of a GPU, beside the least that the algorithm needs."""

import numpy as np

from bench import counts, internals
from bench.byte_model import ByteModel
from bench.libraries import Settings
from bench.synthetic import Shape
from gpuboost import GPUBoostRegressor
from tests.emulator.testing import run
from tests.support import emulated


def test_trees_of_255_leaves_stay_near_the_least_bytes_and_wait_at_most_twice():
    settings = Settings(n_estimators=2, num_leaves=255, max_bin=15, min_child_samples=5)
    counted = counts.count(Shape(12_000, 8, classes=2), settings, scale=0.01)
    assert counted.leaves == 2 * 255 and "bin_rows" not in counted.counters.launches
    assert counted.counters.synchronisations <= 2 * counted.trees
    for steps in (counts.STEPS, ["partition"], ["histogram"]):
        assert 0.9 < counted.ratio(steps) <= 1.5
    assert counted.bytes_by(flushes=True).total() > 0


def test_the_least_bytes_of_a_known_tree(emulator):
    # The root sends every fourth row one way. The last split needs no rows moved.
    x = np.tile([0.0, 1.0, 2.0, 9.0], 64)
    with internals.watched_growth(model := ByteModel()):
        GPUBoostRegressor(n_estimators=1, num_leaves=3, device="cuda").fit(x[:, None], x)
    assert model.splits_tried == 1
    assert model.least["partition"] == 256 * (4 + 1 + 4)
    # The smaller child has a row in every sector of the limbs and of the four-byte tile.
    assert model.least["histogram"] == 256 * (4 + 8 + 4) + (64 * 4 + 256 * (8 + 4))


def test_a_sector_is_moved_once_for_a_block_between_barriers():
    body = "int a = x[t % 16]; __syncthreads(); if (a + x[t % 8] + x[7]) x[63] = 1;"
    with emulated(check=True) as machine:
        run(body, blocks=3)
    assert machine.counters.sectors == {("tiny", "x", "read"): 3 * (2 + 1)}
