"""The results as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean

from bench.jobs import Record
from bench.markdown import format_table

OURS = "gpuboost"
Piece = Mapping[str, Record]
"""One case's records by library. They were taken side by side, and only they are compared."""


def summarise(pieces: Sequence[Piece]) -> str:
    timed = [
        {name: record for name, record in piece.items() if "timing" in record} for piece in pieces
    ]
    compared = [piece for piece in timed if OURS in piece]
    failures = [
        f"- {name} failed on {record['case']}: {record['faults'][0].splitlines()[0]}"
        for piece in pieces
        for name, record in piece.items()
        if "faults" in record
    ]
    tables = (_table_rows(timed), _case_rows(timed), _peer_rows(compared), _goss_rows(timed))
    parts = [format_table(rows) for rows in map(list, tables) if len(rows) > 1]
    notes = "\n".join([*_against_the_best(compared), *failures])
    return "\n\n".join(filter(None, [*parts, notes]))


def _seconds(record: Record) -> float:
    return float(record["timing"]["median_seconds"])


def _table_rows(pieces: Sequence[Piece]) -> Iterator[Sequence[str]]:
    yield "Shape", "Table", "Rounds", "Loss"
    yield from dict.fromkeys(
        (record["case"].partition(",")[0], own["table"], str(own["rounds"]), own["loss"])
        for piece in pieces
        for record in piece.values()
        for own in [record["details"]]
    )


def _case_rows(pieces: Sequence[Piece]) -> Iterator[Sequence[str]]:
    on_cards = any("device_bytes" in record for piece in pieces for record in piece.values())
    memories = ("host_bytes", "device_bytes")[: 1 + on_cards]
    yield (
        *("Case", "Library", "Seconds a fit (least to most)", "Binning", "Boosting"),
        *("Our speed-up", "Test loss", "Leaves", *("Host MiB", "Device MiB")[: len(memories)]),
    )
    for piece in pieces:
        for name, record in piece.items():
            timing, is_compared = record["timing"], OURS in piece and name != OURS
            times = timing["seconds"]
            spread = f"{min(times):.3f} to {max(times):.3f}" if len(times) > 1 else "once"
            yield (
                *(record["case"], name, f"{_seconds(record):.3f} ({spread})"),
                *(f"{timing[part]:.3f}" for part in ("binning_seconds", "boosting_seconds")),
                f"{_seconds(record) / _seconds(piece[OURS]):.2f}×" if is_compared else "",
                *(f"{record['loss']:.5g}", f"{record['leaves']:.0f}"),
                *(f"{record[memory] / 2**20:,.0f}" for memory in memories),
            )


def _peer_rows(pieces: Sequence[Piece]) -> Iterator[Sequence[str]]:
    yield (
        *("Peer", "Cases", "Our speed-up, geometric mean", "Our worst speed-up"),
        *("Our loss, geometric mean", "Our memory as a share of its, at worst"),
    )
    for peer in dict.fromkeys(name for piece in pieces for name in piece if name != OURS):
        pairs = [(piece[OURS], piece[peer]) for piece in pieces if peer in piece]
        gains = {ours["case"]: _seconds(theirs) / _seconds(ours) for ours, theirs in pairs}
        loss = geometric_mean(_ratio(ours["loss"], theirs["loss"]) for ours, theirs in pairs)
        place = "device" if "device_bytes" in pairs[0][1] else "host"
        key = f"{place}_bytes"
        memory = {ours["case"]: _ratio(ours[key], theirs[key]) for ours, theirs in pairs}
        slowest, largest = min(gains, key=gains.__getitem__), max(memory, key=memory.__getitem__)
        yield (
            *(f"{peer} {pairs[0][1]['details']['version']}", str(len(pairs))),
            *(f"{geometric_mean(gains.values()):.2f}×", f"{gains[slowest]:.2f}× ({slowest})"),
            *(f"{loss - 1:+.2%}", f"{memory[largest]:.2f} on the {place} ({largest})"),
        )


def _ratio(ours: float, theirs: float) -> float:
    """A tiny table can have no loss at all, or need no new memory."""
    return max(ours, 1e-12) / max(theirs, 1e-12)


def _goss_rows(pieces: Sequence[Piece]) -> Iterator[Sequence[str]]:
    yield "Case", "Library", "Speed-up over its plain fit", "Change in its loss"
    known = {(own["case"], name): own for piece in pieces for name, own in piece.items()}
    for (case, name), record in known.items():
        plain = known.get((record["details"]["plain_case"], name), record)
        if plain is not record:
            change = _ratio(record["loss"], plain["loss"]) - 1
            yield case, name, f"{_seconds(plain) / _seconds(record):.2f}×", f"{change:+.2%}"


def _against_the_best(pieces: Sequence[Piece]) -> Iterator[str]:
    pairs = [
        (piece[OURS], theirs, f"{theirs['case']}, beside {name}")
        for piece in pieces
        for name, theirs in piece.items()
        if name != OURS
    ]
    if pairs:
        gain, case = min((_seconds(theirs) / _seconds(ours), case) for ours, theirs, case in pairs)
        yield f"- Our worst speed-up over the fastest peer is {gain:.2f}× ({case})."
        gap, case = max((_ratio(ours["loss"], own["loss"]), case) for ours, own, case in pairs)
        yield f"- Our loss is at worst {gap - 1:+.2%} from the best peer's ({case})."
