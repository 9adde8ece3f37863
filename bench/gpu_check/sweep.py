"""Times each value of the choices that only a GPU can settle, with the others at their defaults."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import geometric_mean
from typing import Any

from bench import internals
from bench.fits import timed_fit
from bench.jobs import Job, Record
from bench.markdown import format_table
from bench.synthetic import Shape, generate
from bench.training.cases import Case, cases_of

# Leaves, and the share of the rows. The tables stay far larger than a card's cache.
_CASES = (
    ("higgs", 255, 1.0),
    ("year", 1023, 1.0),
    ("airline", 63, 0.25),
    ("epsilon", 63, 0.25),
    ("covertype", 63, 1.0),
    ("higgs", 1023, 1.0),
    ("tuning", 255, 1.0),
)
_ROUNDS = 30
_REPEATS = 2
_LEAST_GAIN = 0.02  # a value must beat the default by this, and by the noise
_DEFAULTS = "defaults"


def jobs(dry_run: bool) -> list[Job]:
    cases = [
        cases_of(table, "cuda", [leaves], goss=False, scale=scale, rounds=_ROUNDS)[0]
        for table, leaves, scale in _CASES
    ]
    if dry_run:
        settings = replace(cases[0].settings, n_estimators=2, num_leaves=5, max_bin=15)
        cases = [Case("higgs", Shape(1200, 20, classes=2), settings)]
    repeats = 1 if dry_run else _REPEATS
    return [Job(own.name, partial(time_choices, own, internals.SWEEP, repeats)) for own in cases]


def time_choices(
    case: Case, choices: Mapping[str, Sequence[Any]], repeats: int
) -> Iterator[Record]:
    """The defaults come first and last, which shows the noise."""
    table, expected = generate(case.shape), None
    changes = [{name: value} for name, values in choices.items() for value in values]
    for change in ({}, *changes, {}):
        label = "".join(f"{name}={value}" for name, value in change.items()) or _DEFAULTS
        times, fingerprints = [], set()
        try:
            with internals.tuned(**change):
                for _ in range(repeats):
                    model, spent = timed_fit("gpuboost", table, case.settings, "cuda")
                    times.append(spent.boosting)  # which leaves out compiling
                    fingerprints.add(model.booster_.fingerprint())
        except Exception as error:  # the card may refuse one value, and take the next
            if not change:
                raise
            yield {"case": label, "faults": [f"{type(error).__name__}: {error}"]}
            continue
        expected = expected or model.booster_.fingerprint()
        record: Record = {"case": label, "timing": {"boosting_seconds": min(times)}}
        if fingerprints != {expected}:
            record["faults"] = [f"the fingerprint differs with {label}"]
        yield record


def summary(results: Sequence[Record]) -> str:
    """Each value's time as a share of the default's, and each choice's winner."""
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    faulty, noises = set(), []
    for job in results:
        faulty |= {own["case"] for own in job["records"] if "faults" in own}
        times = [
            (own["case"], own["timing"]["boosting_seconds"])
            for own in job["records"]
            if "faults" not in own
        ]
        if defaults := [seconds for label, seconds in times if label == _DEFAULTS]:
            noises.append(max(defaults) / min(defaults))
            for label, seconds in times:
                if label != _DEFAULTS:
                    shares[label][job["name"]] = seconds / min(defaults)
    if not shares:
        return "Nothing was timed."
    means = {label: geometric_mean(own.values()) for label, own in shares.items()}
    noise, cases = geometric_mean(noises) - 1, [job["name"] for job in results]
    rows = [["Value", *cases, "Geometric mean"]]
    for label, own in shares.items():
        cells = [f"{own[case]:.3f}" if case in own else "" for case in cases]
        rows.append([label, *cells, f"{means[label]:.3f}"])

    winners = [["Choice", "Winner", "Its share of the default's time"]]
    for choice in dict.fromkeys(label.partition("=")[0] for label in shares):
        sound = [own for own in means if own.startswith(f"{choice}=") and own not in faulty]
        best = min(sound, key=means.__getitem__, default=None)
        if best and means[best] < 1 - max(noise, _LEAST_GAIN):
            winners.append([choice, best.partition("=")[2], f"{means[best]:.3f}"])
        else:
            winners.append([choice, "the default", "1"])
    note = f"Boosting time as a share of the default's. Two timings of that differ by {noise:.1%}."
    return "\n\n".join([note, format_table(rows), format_table(winners)])
