"""Shares jobs of a few microseconds among threads, which is too quick for Python to hand them out.

Thread 0 leads: it posts each job's tasks, works on them, and waits for those that others took. It
never waits for a thread to turn up, so a busy machine only leaves it more to do. Each thread starts
with the same share of every job, whose data is then still in its cache, and goes on to the others'.
"""

import numpy as np

from gpuboost.backends.cpu.loops.intrinsics import (
    atomic_add,
    atomic_exchange,
    atomic_load,
    loop,
    yield_thread,
)
from gpuboost.layout import NONE

_LINE = 16  # words between those that different threads write
_LOCK_COUNT = 32
_SPINS_BEFORE_YIELD = 2**12
_POSTED, JOB, IS_CLOSED = 0, 1, 2
_UNFINISHED, _LOCKS = _LINE, 2 * _LINE
_SHARES = _LOCKS + _LOCK_COUNT * _LINE  # for each thread: its share's end << 32 | next


def new_board(thread_count: int) -> np.ndarray:
    """For one call, so that a helper that turns up after its end finds nothing to do."""
    return np.zeros(_SHARES + thread_count * _LINE, np.int64)


@loop
def team_size(board: np.ndarray) -> int:
    return (len(board) - _SHARES) // _LINE


@loop
def post(board: np.ndarray, job: int, task_count: int) -> None:
    size = team_size(board)
    board[JOB], board[_UNFINISHED] = job, task_count
    for thread in range(size):
        first, end = -(-task_count * thread // size), -(-task_count * (thread + 1) // size)
        atomic_exchange(board, _SHARES + thread * _LINE, end << 32 | first)
    if task_count > 1:
        atomic_add(board, _POSTED, 1)


@loop
def claim(board: np.ndarray, thread: int) -> int:
    """A task of the job on the board, which stays there until the task is reported; or NONE."""
    size = team_size(board)
    for other in range(thread, thread + size):
        place = _SHARES + (other if other < size else other - size) * _LINE
        share = atomic_load(board, place)
        if share & 2**32 - 1 < share >> 32:
            share = atomic_add(board, place, 1)
            if share & 2**32 - 1 < share >> 32:
                return share & 2**32 - 1
    return NONE


@loop
def report(board: np.ndarray, task_count: int) -> None:
    if task_count:
        atomic_add(board, _UNFINISHED, -task_count)


@loop
def _pause(spins: int) -> int:
    if spins > _SPINS_BEFORE_YIELD:
        yield_thread()
    return spins + 1


@loop
def await_tasks(board: np.ndarray) -> None:
    spins = 0
    while atomic_load(board, _UNFINISHED):
        spins = _pause(spins)


@loop
def await_job(board: np.ndarray, seen: int) -> int:
    """The count of posted jobs once it differs from `seen`, or NONE once the leader has left."""
    spins = 0
    while not atomic_load(board, IS_CLOSED):
        posted = atomic_load(board, _POSTED)
        if posted != seen:
            return posted
        spins = _pause(spins)
    return NONE


@loop
def lock(board: np.ndarray, key: int) -> None:
    place, spins = _LOCKS + key % _LOCK_COUNT * _LINE, 0
    while atomic_load(board, place) or atomic_exchange(board, place, 1):
        spins = _pause(spins)


@loop
def unlock(board: np.ndarray, key: int) -> None:
    atomic_exchange(board, _LOCKS + key % _LOCK_COUNT * _LINE, 0)
