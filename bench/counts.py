"""Counts what a tree asks of a GPU, on the emulator, beside the least that the algorithm needs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from bench import internals
from bench.arguments import add_choice, new_parser, positive
from bench.byte_model import SECTOR, STEPS, ByteModel, step_of
from bench.fits import timed_fit
from bench.libraries import Settings
from bench.markdown import print_table
from bench.synthetic import SHAPES, Shape, generate
from gpuboost import Callback, TrainingState

# Fewer rows, and for the wide tables fewer columns. Bins are fewer too, so that rows still outweigh
# histograms, as they do at full size.
SCALED = {
    "higgs": replace(SHAPES["higgs"], rows=60_000),
    "epsilon": replace(SHAPES["epsilon"], rows=12_000, features=96),
    "airline": replace(SHAPES["airline"], rows=80_000),
    "year": replace(SHAPES["year"], rows=14_000),
    "covertype": replace(SHAPES["covertype"], rows=5000),
    "one-hot": replace(SHAPES["one-hot"], rows=20_000, features=200, one_hot=8),
    "ranking": replace(SHAPES["ranking"], rows=8000),
    "tuning": SHAPES["tuning"],
}
_SETTINGS = Settings(n_estimators=2, num_leaves=255, max_bin=31, min_child_samples=5)


class RoundCounter(Callback):
    """Keeps the emulator's counts from the start of the first round to the end of the last."""

    def __init__(self, counters: Any) -> None:
        self._counters = counters
        self.counts: Any = None

    def before_round(self, state: TrainingState) -> None:
        if state.round == 1:
            _finish_queued_work()
            self._counters.reset()

    def after_round(self, state: TrainingState) -> None:
        if state.round == state.last_round:
            waits = self._counters.synchronisation_causes.copy()
            _finish_queued_work()
            self.counts = replace(self._counters.snapshot(), synchronisation_causes=waits)


def _finish_queued_work() -> None:
    import_module("cupy").cuda.get_current_stream().synchronize()


def emulated(**options: Any) -> Any:
    return import_module("tests.support").emulated(**options)


@dataclass(frozen=True)
class Counted:
    """Totals over a fit's rounds."""

    counters: Any
    least: Counter[str]
    trees: int
    leaves: int
    splits_tried: int
    levels: int
    """The depth of each round's deepest tree. A level needs the one above it."""
    rounds: int

    def bytes_by(self, *, flushes: bool) -> Counter[tuple[str, str]]:
        """By kernel and argument."""
        moved: Counter[tuple[str, str]] = Counter()
        for (kernel, argument, access), sectors in self.counters.sectors.items():
            is_flush = access == "added_to" or argument == "byte_cells"
            if flushes == (step_of(kernel) == "histogram" and is_flush):
                moved[kernel, argument] += SECTOR * sectors
        return moved

    def moved(self, steps: Sequence[str] = STEPS) -> int:
        counts = self.bytes_by(flushes=False).items()
        return sum(count for (kernel, _), count in counts if step_of(kernel) in steps)

    def ratio(self, steps: Sequence[str] = STEPS) -> float:
        return self.moved(steps) / max(sum(self.least[step] for step in steps), 1)


def count(shape: Shape, settings: Settings, scale: float, profile: str = "h100") -> Counted:
    """The card keeps `scale` of its multiprocessors, so that a block has its real share of rows.

    Watching the nodes makes the host wait, so that takes a second fit, of the same trees.
    """
    table, model = generate(shape), ByteModel()
    with emulated(profile=profile), internals.smaller_card(scale), internals.watched_growth(model):
        timed_fit("gpuboost", table, settings, "cuda")
    with emulated(profile=profile, check=True) as machine, internals.smaller_card(scale):
        counter = RoundCounter(machine.counters)
        fitted, _ = timed_fit("gpuboost", table, settings, "cuda", callbacks=[counter])
    leaves, depths = internals.tree_sizes(fitted)
    rounds = settings.n_estimators
    levels = int(depths.reshape(rounds, -1).max(axis=1).sum())
    sizes = len(leaves), int(leaves.sum()), model.splits_tried, levels, rounds
    return Counted(counter.counts, model.least, *sizes)


def _work_rows(results: dict[str, Counted]) -> Iterator[Sequence[str]]:
    yield (
        *("Shape", "Leaves", "Splits tried", "Kernel launches", "CuPy operations"),
        *("Growth steps (least)", "Synchronisations (least)", "Global atomics"),
        *("Shared atomic instructions", "Their bank conflicts in histograms"),
        "Other bank conflicts",
    )
    for name, own in results.items():
        counters, kernels = own.counters, own.counters.kernels.values()
        in_histograms = counters.kernels["build_histograms"].shared_atomic_conflicts
        conflicts = sum(k.shared_atomic_conflicts + k.shared_plain_conflicts for k in kernels)
        totals = own.leaves, own.splits_tried, counters.launches.total(), counters.array_operations
        atomics = (
            sum(kernel.global_atomics for kernel in kernels),
            sum(kernel.shared_atomic_instructions for kernel in kernels),
            *(in_histograms, conflicts - in_histograms),
        )
        yield (
            name,
            *(f"{total / own.trees:,.0f}" for total in totals),
            f"{counters.launches['plan_round'] / own.trees:.1f} ({own.levels / own.trees:.1f})",
            f"{counters.synchronisations / own.trees:.2f} ({own.rounds / own.trees:.2f})",
            *(f"{total / own.trees:,.0f}" for total in atomics),
        )


def _byte_rows(results: dict[str, Counted]) -> Iterator[Sequence[str]]:
    ratios = [f"{step.capitalize()} alone" for step in STEPS]
    yield "Shape", "Size", "MB moved", "Least", "Ratio", *ratios, "MB of flushes"
    for name, own in results.items():
        yield (
            name,
            f"{SCALED[name].rows:,} × {SCALED[name].features}",
            *(_megabytes(total, own) for total in (own.moved(), own.least.total())),
            *(f"{own.ratio(steps):.2f}" for steps in (STEPS, *([step] for step in STEPS))),
            _megabytes(own.bytes_by(flushes=True).total(), own),
        )


def _kernel_rows(own: Counted) -> Iterator[Sequence[str]]:
    yield (
        *("Kernel", "Step", "Launches", "MB moved", "MB that warps ask for", "Global atomics"),
        *("Bank conflicts", "MB of the largest arguments"),
    )
    moved = own.bytes_by(flushes=False)
    for name, counts in own.counters.kernels.items():
        arguments = Counter({key[1]: total for key, total in moved.items() if key[0] == name})
        asked = SECTOR * (counts.global_sectors_read + counts.global_sectors_written)
        conflicts = counts.shared_atomic_conflicts + counts.shared_plain_conflicts
        yield (
            *(name, step_of(name), f"{own.counters.launches[name] / own.trees:.1f}"),
            *(_megabytes(total, own) for total in (arguments.total(), asked)),
            *(f"{total / own.trees:,.0f}" for total in (counts.global_atomics, conflicts)),
            ", ".join(f"{key} {_megabytes(total, own)}" for key, total in arguments.most_common(4)),
        )


def _megabytes(total: int, own: Counted) -> str:
    return f"{total / own.trees / 1e6:.2f}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("counts", __doc__)
    add_choice(parser, "--shapes", SCALED)
    parser.add_argument("--by-kernel", action="store_true", help="add a table for each shape")
    parser.add_argument("--goss", action="store_true", help="sample from the second round on")
    parser.add_argument("--rounds", type=positive, default=_SETTINGS.n_estimators, help="in a fit")
    parser.add_argument("--leaves", type=positive, default=_SETTINGS.num_leaves, help="in a tree")
    parser.add_argument("--bins", type=positive, default=_SETTINGS.max_bin, help="for a feature")
    parser.add_argument("--profile", choices=("t4", "h100"), default="h100", help="the card")
    options = parser.parse_args(arguments)
    settings = replace(
        _SETTINGS, n_estimators=options.rounds, num_leaves=options.leaves, max_bin=options.bins
    )
    if options.goss:
        settings = settings.with_early_goss()

    print(
        f"For each tree, on an emulated {options.profile.upper()}: synthetic tables, "
        f"{options.rounds} rounds, {options.leaves} leaves, {options.bins} bins"
        + ", GOSS"
        * options.goss,
        flush=True,
    )
    results = {
        name: count(SCALED[name], settings, SCALED[name].rows / SHAPES[name].rows, options.profile)
        for name in options.shapes
    }
    for rows in (_work_rows(results), _byte_rows(results)):
        print()
        print_table(rows)
    for name, own in results.items() if options.by_kernel else ():
        least = ", ".join(f"{step} {_megabytes(own.least[step], own)}" for step in STEPS)
        print(f"\n{name}, with the least MB for {least}\n")
        print_table(_kernel_rows(own))


if __name__ == "__main__":
    main()
