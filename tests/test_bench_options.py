"""The benchmark of the options runs them all, and counts the rounds alone."""

import itertools
from types import SimpleNamespace

import pytest

from bench import options
from bench.synthetic import Shape, generate

SMALL = ["--rows", "600", "--features", "6", "--leaves", "8", "--rounds", "2"]


def printed(capsys, *arguments):
    """By option and then by heading."""
    options.main([*SMALL, *arguments])
    lines = capsys.readouterr().out.splitlines()[2:]
    headings, _, *rows = (line.strip("| ").split(" | ") for line in lines)
    return {
        name: dict(zip(headings[1:], (float(c.replace(",", "")) for c in cells), strict=True))
        for name, *cells in rows
    }


def test_a_time_is_the_median_of_fits_in_turn_after_the_warm_up(capsys, monkeypatch):
    durations = [100, 100, 1, 7, 2, 5, 9, 4]
    ticks = itertools.chain.from_iterable((0, seconds) for seconds in durations)
    monkeypatch.setattr(options, "time", SimpleNamespace(perf_counter=ticks.__next__))
    assert printed(capsys, "huber", "--repeats", "3") == {
        "plain": {"Seconds": 2, "Times the plain fit": 1, "Leaves": 8},
        "huber": {"Seconds": 5, "Times the plain fit": 2.5, "Leaves": 8},
    }


def test_every_option_changes_the_fit():
    table, outcomes = generate(Shape(600, 6, 0)), set()
    for option in (known := options.options_for(6)).values():
        fit = options._Fit(option, table, {"n_estimators": 2, "device": "cpu"})
        fit.run()
        assert fit.leaves_per_tree > 4
        outcomes.add((fit.model.booster_.fingerprint(), repr(fit.model.evals_result_)))
    assert len(outcomes) == len(known)


def test_the_counts_leave_out_what_comes_before_the_first_round(capsys):
    rows = printed(capsys, "--counts", "huber", "colsample_bynode")
    plain, limited = rows["plain"], rows["colsample_bynode"]
    assert 1 <= plain["Synchronisations"] <= 2 and plain["CuPy operations"] == 0
    assert rows["huber"]["CuPy operations"] > 0
    assert all(0 < own["Bytes to the host"] < 600 * 4 for own in rows.values())
    # A step is five kernels, or six with the limit, and each wait for the tree follows one more.
    others = [
        own["Kernel launches"] - kernels * own["Growth steps"] - own["Synchronisations"]
        for own, kernels in ((plain, 5), (limited, 6))
    ]
    assert 0 < others[0] == others[1]  # to quantise, to start the tree and to update the scores


@pytest.mark.parametrize(
    "arguments", [["dart"], ["--device", "auto"], ["--counts", "--device", "cpu"], ["--rows", "0"]]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit) as refusal:
        options.main(arguments)
    assert refusal.value.code == 2
