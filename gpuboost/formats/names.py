"""Names for the columns of what is exported."""

from collections.abc import Sequence
from itertools import count


def made_distinct(names: Sequence[str], kept: Sequence[bool]) -> list[str]:
    """A name that is taken gets a number. The `kept` ones are distinct, and stay as they are."""
    taken = {name for name, is_kept in zip(names, kept, strict=True) if is_kept}
    distinct, numbers = list(names), {name: count(2) for name in names}
    for place, name in enumerate(names):
        if not kept[place]:
            while distinct[place] in taken:
                distinct[place] = f"{name}_{next(numbers[name])}"
            taken.add(distinct[place])
    return distinct
