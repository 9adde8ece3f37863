"""The benchmark of prediction runs, and prints whole tables."""

from bench import predict


def test_every_part_prints_a_table_of_numbers(capsys, monkeypatch):
    monkeypatch.setattr(predict, "_ROW_CALLS", 1)
    sizes = "--rows 1500 --train-rows 1500 --memory-rows 2000 --rounds 1 --repeats 1"
    predict.main(sizes.split())
    tables = capsys.readouterr().out.strip().split("\n\n")
    assert len(tables) == 3
    for own in tables:
        header, _, *rows = (line.split("|")[1:-1] for line in own.splitlines())
        assert {len(row) for row in rows} == {len(header)}
        assert all(float(row[-1].replace(",", "")) > 0 for row in rows)
