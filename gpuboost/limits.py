"""What gpuboost refuses to go past. Each limit keeps some index or sum from overflowing."""

MAX_ROWS = 2 * 10**9
MAX_FEATURES = 2**25
MAX_LEVELS = 10**7
"""Of one column. A level's number is then exact in a float32."""
MAX_BINS = 2**30
"""Of all columns together."""
MAX_CLASSES = 10_000
MAX_LEAVES = 2**17
MAX_SYMMETRIC_DEPTH = 10
"""One block plans a level, with a thread for each of its nodes."""
MAX_TARGET = 1e100
MAX_WEIGHT_RATIO = 1e50
"""Of the largest weight to the median."""


def require_within(count: int, limit: int, owner: str, things: str) -> None:
    if count > limit:
        raise ValueError(f"{owner} has {count:,} {things}, and the limit is {limit:,}.")
