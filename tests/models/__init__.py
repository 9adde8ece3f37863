"""Model files of every format version, in v1/, v2/ and so on. They are never changed or removed."""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent


def frame(rows=24):
    """Every kind of column. The kept answers are for these rows, so they must stay as they are."""
    row = np.arange(rows)
    days = np.datetime64("2020-01-01", "s") + (row * 37 % 101).astype("m8[D]")
    return pd.DataFrame(
        {
            "size": np.where(row % 11 == 5, np.nan, row * 29 % 53 / 4),
            "town": np.array(["Oslo", "Zürich", "東京", None, "", "Lima", "Rome"], object)[row % 7],
            "code": row * 5 % 9 * 1000,
            "day": days,
            "seen": pd.Series(days + row % 13 * 10**7).dt.tz_localize("UTC"),
            "wait": (row * 3 % 17).astype("m8[s]"),
        }
    )


def answers(model):
    """What must be the same in every release, as JSON."""
    booster, strangers = getattr(model, "booster_", model), frame().assign(town="Bern")
    return {
        "class": type(model).__name__,
        "fingerprint": booster.fingerprint(),
        "predictions": model.predict(frame()).tolist(),
        "raw_scores": booster.predict(frame(), raw_score=True).tolist(),
        "unseen_levels": booster.predict(strangers[:6], raw_score=True).tolist(),
        "encodings": repr(booster.categorical_encodings()),
        "chosen_params": booster.chosen_params,
        "curves": repr(booster.evals_result),  # as text, since NaN equals nothing
    }
