"""Measures what ten times the rows, columns, classes or rounds costs a whole fit on the CPU."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench.arguments import add_choice, new_parser, positive
from bench.cost import Cost, cost_of
from bench.markdown import print_table
from bench.synthetic import Shape, generate
from gpuboost import GPUBoostClassifier

_FACTOR = 10
_WARM_UP_ROWS = 2000


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int = 20
    classes: int = 3
    rounds: int = 30


AXES = ("rows", "columns", "classes", "rounds")


def _fit(case: Case, threads: int) -> Callable[[], Any]:
    # Or the smaller fit might run in NumPy, and the larger one pay for loading Numba.
    os.environ["GPUBOOST_EAGER_JIT"] = "1"
    table = generate(Shape(case.rows, case.columns, case.classes))
    labels = table.y.copy()
    labels[: case.classes] = range(case.classes)  # the rule may never choose some
    model = GPUBoostClassifier(n_estimators=2, device="cpu", n_jobs=threads)
    model.fit(table.X[:_WARM_UP_ROWS], labels[:_WARM_UP_ROWS])
    return partial(model.set_params(n_estimators=case.rounds).fit, table.X, labels)


def _cost(case: Case, threads: int, repeats: int) -> Cost:
    """The quickest, since a first run may compile a loop that the warm-up did not need."""
    costs = [cost_of(_fit, case, threads) for _ in range(repeats)]
    return min(costs, key=lambda cost: cost.seconds)


def _rows(base: Case, axes: Sequence[str], threads: int, repeats: int) -> Iterator[list[str]]:
    def cells(cost: Cost) -> list[str]:
        times, memory = cost.seconds / first.seconds, cost.added_bytes / max(first.added_bytes, 1)
        size = cost.added_bytes / 2**20
        return [f"{cost.seconds:.2f}", f"{times:.1f}", f"{size:.0f}", f"{memory:.1f}"]

    yield ["Ten times the", "Seconds", "× the time", "Peak MiB above the input", "× the memory"]
    first = _cost(base, threads, repeats)
    yield ["nothing", *cells(first)]
    for axis in axes:
        larger = replace(base, **{axis: _FACTOR * getattr(base, axis)})
        yield [axis, *cells(_cost(larger, threads, repeats))]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("scaling", __doc__)
    parser.add_argument("--rows", type=positive, default=250_000, help="of the smallest fit")
    parser.add_argument("--rounds", type=positive, default=Case.rounds, help="of the smallest fit")
    parser.add_argument("--threads", type=positive, default=1, help="n_jobs")
    parser.add_argument("--repeats", type=positive, default=2, help="processes for each fit")
    add_choice(parser, "--axes", AXES)
    options = parser.parse_args(arguments)
    base = Case(options.rows, rounds=options.rounds)
    shape = Shape(base.rows, base.columns, base.classes)
    print(f"{shape}, {base.rounds} rounds, {options.threads} thread(s)\n")
    print_table(_rows(base, options.axes, options.threads, options.repeats))


if __name__ == "__main__":
    main()
