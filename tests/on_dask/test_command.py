"""`gpuboost train --scheduler`."""

from pathlib import Path

import pytest

from tests.cli_support import fingerprint, frame, in_own_folder, train  # noqa: F401
from tests.on_dask.support import ON_ONE_CLUSTER

pytestmark = ON_ONE_CLUSTER


@pytest.fixture
def scheduler(client):
    rows = frame().assign(label=lambda own: (own.x > 0).map({True: "yes", False: "no"}))
    Path("parts").mkdir()
    for number, (start, stop) in enumerate([(0, 150), (150, 150), (150, 200)]):
        rows[start:stop].to_parquet(f"parts/{number}.parquet")
    frame(50, seed=1).assign(label="no").to_parquet("other.parquet")
    return f"--scheduler={client.scheduler.address}"


@pytest.mark.parametrize(
    "flags",
    [
        ["--weight=w", "--categorical-features=shop", "--eval-set=other.parquet"],
        ["--target=label", "--ignore=x", "--class-weight=yes=2"],
    ],
)
def test_it_trains_the_model_of_one_process(scheduler, flags):
    train("parts", *flags).succeeded()
    assert "200 rows" in train("parts", *flags, scheduler, "--model=other").succeeded().out
    assert fingerprint("other") == fingerprint()


def test_what_cannot_work_is_refused(scheduler):
    train("parts", scheduler, "--holdout=0.2").refused("--holdout does not work with --scheduler")
    train("parts", scheduler, "--target=absent").refused("no column 'absent'")
    train("absent.parquet", scheduler).refused("absent.parquet")
