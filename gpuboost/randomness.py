"""Counter-based random numbers: a draw depends on what it is for, never on earlier draws."""

from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np

from gpuboost.layout import HASH_FIRST_FACTOR, HASH_SECOND_FACTOR, HASH_STEP

_WORD = 2**64 - 1


class Purpose(IntEnum):
    BIN_SAMPLE = 0
    ROW_SAMPLE = 1
    TREE_FEATURES = 2
    NODE_FEATURES = 3
    HOLD_OUT = 4
    ROW_ORDER = 5


def hash_counter(key: int, counter: Any) -> Any:
    """The counter-th number of the stream `key`, for a Python int or an array of uint64."""
    return hash_words(key, counter, int if isinstance(counter, int) else np.uint64)


def hash_words(key: Any, counter: Any, word: Any) -> Any:
    """CuPy and compiled loops need the constants typed, as `word`."""
    bits = ((counter + word(1)) * word(HASH_STEP) + word(key)) & word(_WORD)
    bits = ((bits ^ (bits >> 30)) * word(HASH_FIRST_FACTOR)) & word(_WORD)
    bits = ((bits ^ (bits >> 27)) * word(HASH_SECOND_FACTOR)) & word(_WORD)
    return bits ^ (bits >> 31)


def stream_key(seed: int, purpose: Purpose, boosting_round: int = 0) -> int:
    return int(hash_counter(_purpose_key(seed, purpose), boosting_round))


@lru_cache
def _purpose_key(seed: int, purpose: Purpose) -> int:
    return int(hash_counter(hash_counter(0, seed), int(purpose)))


def sample_rows(row_count: int, size: int) -> np.ndarray | None:
    """One hashed row from each of `size` equal stretches, or None if that would be every row.

    It takes no seed, so that one binned table serves fits with any seed.
    """
    if row_count <= size:
        return None
    stretches = np.arange(size + 1, dtype=np.uint64)
    starts = stretches * row_count // size
    draws = hash_counter(stream_key(0, Purpose.BIN_SAMPLE), stretches[:-1])
    return np.asarray(starts[:-1] + draws % np.diff(starts), np.int32)


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return int(random_state or 0)
