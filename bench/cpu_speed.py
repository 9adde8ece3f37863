"""Times a whole fit() of the NumPy path beside LightGBM's, at equal settings and threads."""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import replace

from bench.arguments import positive
from bench.fits import loss_name, loss_on, timed_fit
from bench.libraries import LIBRARIES, Settings
from bench.synthetic import SHAPES, train_and_test


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.cpu_speed",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--rows", type=positive, default=1_000_000, help="training rows")
    parser.add_argument("--rounds", type=positive, default=100, help="boosting rounds")
    parser.add_argument("--leaves", type=positive, default=63, help="leaves in a tree")
    parser.add_argument("--threads", type=positive, default=1, help="for both libraries")
    parser.add_argument("--repeats", type=positive, default=1, help="fits behind each median")
    options = parser.parse_args(arguments)

    shape = replace(SHAPES["higgs"], rows=options.rows)
    settings = Settings(
        n_estimators=options.rounds, num_leaves=options.leaves, n_jobs=options.threads
    )
    train, test = train_and_test(shape)
    print(f"{shape}; {options.rounds} rounds, {options.leaves} leaves, {options.threads} thread(s)")
    medians = {}
    for name in ("lightgbm", "gpuboost"):
        fits = [timed_fit(name, train, settings, "cpu") for _ in range(options.repeats)]
        medians[name] = statistics.median(seconds for _, seconds in fits)
        print(
            f"{name} {LIBRARIES[name].version}: {medians[name]:.2f} s, "
            f"test {loss_name(test)} {loss_on(test, fits[0][0]):.5f}",
            flush=True,
        )
    print(f"gpuboost takes {medians['gpuboost'] / medians['lightgbm']:.2f} times LightGBM's time")


if __name__ == "__main__":
    main()
