"""Counts the calls of NCCL that a tree takes, and their bytes, on two emulated cards."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

from bench import internals
from bench.arguments import add_choice, new_parser, positive
from bench.counts import SCALED, emulated
from bench.libraries import LIBRARIES, Settings
from bench.markdown import print_table
from bench.synthetic import generate
from bench.tables import Table
from gpuboost import TrainingState

_CARDS = 2
_SETTINGS = Settings(n_estimators=4, num_leaves=255, max_bin=255, min_child_samples=5)


class Traffic(NamedTuple):
    """For a tree, on one card. None of it depends on the number of cards."""

    calls: float
    array_bytes: float
    """Of the arrays that are summed. In a ring, a card sends just under twice that."""
    waits: float
    """Of the host for the card."""


def count(model: Any, table: Table) -> Traffic:
    """From the second round on, since the first must guess how many steps its trees take."""
    with emulated(profile="h100", devices=_CARDS) as machine:
        seen = []

        def note(state: TrainingState) -> None:
            cuda = import_module("cupy").cuda
            if cuda.runtime.getDevice() == 0:
                sizes = [own.nbytes for own in machine.counters.collectives if own.card == 0]
                seen.append((len(sizes), sum(sizes), machine.devices[0].synchronisations))

        arguments: dict[str, Any] = {} if table.qid is None else {"qid": table.qid}
        fit_on_cards = import_module("tests.cards").fit_on_cards
        fitted = fit_on_cards(model, table.X, table.y, size=_CARDS, callbacks=[note], **arguments)
    trees = len(internals.tree_sizes(fitted[0])[0]) * (len(seen) - 1) / len(seen)
    return Traffic(*((last - first) / trees for first, last in zip(seen[0], seen[-1], strict=True)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("collectives", __doc__)
    add_choice(parser, "--shapes", SCALED)
    parser.add_argument("--goss", action="store_true", help="sample from the second round on")
    parser.add_argument("--leaves", type=positive, default=_SETTINGS.num_leaves, help="in a tree")
    parser.add_argument("--bins", type=positive, default=_SETTINGS.max_bin, help="for a feature")
    options = parser.parse_args(arguments)
    settings = replace(_SETTINGS, num_leaves=options.leaves, max_bin=options.bins)
    if options.goss:
        settings = settings.with_early_goss()

    rows: list[Sequence[str]] = [("Shape", "Size", "Calls of NCCL", "MB summed", "Waits")]
    for name in options.shapes:
        table = generate(SCALED[name])
        model, _ = LIBRARIES["gpuboost"].prepare(table, settings, "cuda", lambda: None)
        calls, array_bytes, waits = count(model, table)
        size = "{:,} × {}".format(*table.X.shape)
        rows.append((name, size, f"{calls:.1f}", f"{array_bytes / 1e6:.2f}", f"{waits:.2f}"))
    print(
        f"For each tree, on one of {_CARDS} emulated cards: synthetic tables, "
        f"{options.leaves} leaves, {options.bins} bins{', GOSS' * options.goss}\n"
    )
    print_table(rows)


if __name__ == "__main__":
    main()
