"""Decides which worker takes which stretches of a table's rows."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

# All wait for the fullest worker, but moving rows takes time too.
_TOLERATED_LOAD = 1.1


def stretches_by_worker(
    lengths: Sequence[int], holders: Sequence[Sequence[str]], workers: Sequence[str]
) -> dict[str, list[range]]:
    """From each partition's length, and the workers that have it. The stretches ascend."""
    taken: dict[str, list[range]] = {worker: [] for worker in workers}
    loads, spare = dict.fromkeys(workers, 0), []
    for bounds, own in zip(pairwise([0, *accumulate(lengths)]), holders, strict=True):
        rows, candidates = range(*bounds), [worker for worker in own if worker in loads]
        if rows and candidates:
            worker = min(candidates, key=loads.__getitem__)
            taken[worker].append(rows)
            loads[worker] += len(rows)
        elif rows:
            spare.append(rows)
    quota = -(-sum(lengths) // len(workers))
    if max(loads.values()) > _TOLERATED_LOAD * quota:
        for worker in workers:
            spare += _cut_off(taken[worker], loads[worker] - quota)
    for worker in workers:
        taken[worker] += _cut_off(spare, quota - loads[worker])
    return {worker: sorted(own, key=lambda rows: rows.start) for worker, own in taken.items()}


def _cut_off(stretches: list[range], count: int) -> list[range]:
    """Removes up to so many rows from the end."""
    removed = []
    while count > 0 and stretches:
        last = stretches.pop()
        if len(last) > count:
            stretches.append(last[:-count])
        removed.append(last[-count:])
        count -= len(last)
    return removed
