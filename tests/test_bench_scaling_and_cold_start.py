"""The benchmarks of scaling and of a cold start run, and print whole tables."""

from bench import cold_start, scaling


def rows_printed(capsys):
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert {len(row) for row in rows} == {len(header)}
    return rows


def test_scaling_sets_a_larger_fit_beside_the_first(capsys, monkeypatch):
    monkeypatch.setenv("GPUBOOST_DISABLE_JIT", "1")
    scaling.main(["--rows=200", "--rounds=1", "--repeats=1", "--axes", "classes"])
    first, larger = rows_printed(capsys)
    assert (first[0], first[2], larger[0]) == ("nothing", "1.0", "classes")


def test_cold_start_times_imports_and_first_fits(capsys):
    cold_start.main(["--rows=100", "--rounds=1", "--repeats=1", "--parts", "imports", "fits"])
    assert len(rows_printed(capsys)) == 6
