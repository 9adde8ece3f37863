"""Frames on a GPU give the model of their host twins, and their rows stay where they are."""

import sys

import numpy as np
import pandas as pd
import pytest

from tests import mock_cudf
from tests.cases import assert_same_bits, estimator, fingerprint, memoriser
from tests.emulator.counters import DEVICE_TO_HOST
from tests.frames import mixed_columns
from tests.support import (
    bin_sample,
    emulated,
    schema_of,
    screening_sample,
    statistics_of,
    tuned,
    used_features_of,
)


class DLPackColumn:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class DLPackFrame:
    def __init__(self, arrays):
        self._arrays, self.columns = arrays, list(arrays)

    def __getitem__(self, name):
        return DLPackColumn(self._arrays[name])


def dlpack_frame(host):
    import cupy

    return DLPackFrame({name: cupy.asarray(host[name].to_numpy()) for name in host})


@pytest.fixture
def cudf(emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "cudf", mock_cudf)
    return mock_cudf


def numeric_table(rows=500):
    """Every column adds to the target."""
    codes = np.random.default_rng(0).integers(4, size=(6, rows))
    frame = {
        "flag": codes[0] > 1,
        "half": codes[1].astype(np.float16),
        "denormal": codes[2].astype(np.float32) * np.float32(1e-44),
        "epoch": 1_700_000_000 + codes[3],
        "gaps": np.where(codes[4] == 0, np.nan, codes[4] * 1e50),
        "code": 2**60 + codes[5],
    }
    return pd.DataFrame(frame), (codes > 1).sum(axis=0) + (codes[4] == 0) * 1.0


def nullable_table(rows=500):
    """The types that only cuDF can bring, each with nulls."""
    codes = np.random.default_rng(0).integers(4, size=(9, rows))
    times = pd.to_datetime(1_700_000_000_000 + codes[3] * 250, unit="ms")
    frame = {
        "flag": pd.array(codes[0] > 1, "boolean"),
        "small": pd.array(codes[1], "Int8"),
        "real": (codes[2] / 3).astype(np.float32),
        "time": times.as_unit("ns"),
        "zoned": pd.to_datetime(codes[4], unit="D", utc=True).tz_convert("Asia/Tokyo"),
        "span": pd.to_timedelta(codes[5] - 2, "ms").as_unit("us"),
        "text": np.array(["b", "a", "é", ""])[codes[6]],
        "category": pd.Categorical(codes[7] * 10, [40, 30, 20, 10, 0]),
        "code": pd.array(2**60 + codes[8], "Int64"),
    }
    nulls = np.random.default_rng(1).random(codes.shape) < 0.1
    return pd.DataFrame(frame).mask(nulls.T), ((codes > 1) | nulls).sum(axis=0) * 1.0


def assert_trains_like_its_twin(host, y, on_device, trained_on):
    weights = np.arange(len(y)) % 4
    params = {"categorical_features": ["code"], "n_estimators": 2, "num_leaves": 60}
    with bin_sample(200):
        expected = estimator(**params, min_child_samples=2).fit(host, y, weights)
        with tuned(chunk_bytes=1024):
            model = estimator(**params, min_child_samples=2, device=trained_on)
            model.fit(on_device(host), y, weights)
    assert len(used_features_of(expected)) == host.shape[1]
    assert model.device_ == ("cpu" if trained_on == "cpu" else "cuda:0")
    assert fingerprint(model) == fingerprint(expected)
    assert schema_of(model) == schema_of(expected)
    for rows in (host.iloc[:, ::-1], host[:0]):
        assert_same_bits(expected.predict(on_device(rows)).get(), expected.predict(rows))


@pytest.mark.parametrize("trained_on", ["auto", "cpu"])
def test_a_frame_of_dlpack_columns(gpu, trained_on):
    assert_trains_like_its_twin(*numeric_table(), dlpack_frame, trained_on)


@pytest.mark.parametrize("trained_on", ["auto", "cpu"])
@pytest.mark.parametrize("table", [numeric_table, nullable_table])
def test_a_cudf_frame(cudf, table, trained_on):
    assert_trains_like_its_twin(*table(), cudf.from_pandas, trained_on)


def test_cudf_is_waited_for_on_the_callers_own_stream(cudf):
    import cupy

    host, y = nullable_table()
    model = estimator(num_leaves=30, categorical_features=["code"]).fit(host, y)
    with cupy.cuda.Stream(non_blocking=True):
        assert_same_bits(model.predict(cudf.from_pandas(host)).get(), model.predict(host))


@pytest.mark.parametrize("table", [numeric_table, nullable_table])
def test_no_row_reaches_the_host(emulator, cudf, table):
    import cupy

    def downloaded(rows):
        host, y = table(rows)
        X = dlpack_frame(host) if table is numeric_table else cudf.from_pandas(host)
        weights = cupy.asarray(np.arange(rows) % 4)
        before = emulator.counters.snapshot()
        model = estimator(device="cuda", n_estimators=1, categorical_features=["code"])
        model.fit(X, cudf.from_pandas(pd.Series(y)), weights).predict(X)
        transfers = (emulator.counters - before).transfers
        return sum(size for direction, size in transfers if direction == DEVICE_TO_HOST)

    assert downloaded(4000) - downloaded(1000) < 3000 / 8


def test_for_statistics_only_a_sample_reaches_the_host(emulator):
    import cupy

    def downloaded(rows):
        codes = np.random.default_rng(0).integers(50, size=(rows, 1))
        X, y = cupy.asarray(codes), cupy.asarray(codes[:, 0] % 7 * 1.0)
        before = emulator.counters.snapshot()
        model = estimator(device="cuda", n_estimators=1, num_leaves=2, categorical_features=[0])
        with screening_sample(500):
            model.fit(X, y).predict(X)
        assert statistics_of(model)
        transfers = (emulator.counters - before).transfers
        return sum(size for direction, size in transfers if direction == DEVICE_TO_HOST)

    assert downloaded(24_000) - downloaded(8000) < 16_000 / 8


def test_a_cudf_frame_is_not_copied_whole(emulator, cudf):
    rng = np.random.default_rng(0)
    host = pd.DataFrame(rng.integers(1, 9, (4000, 64))).astype("Int64")
    host.iloc[0] = None
    X, card = cudf.from_pandas(host), emulator.devices[0]
    before = card.held_bytes
    with tuned(chunk_bytes=2**15), bin_sample(1000):
        estimator(device="cuda", n_estimators=1, num_leaves=2).fit(X, rng.random(4000))
    assert card.peak_bytes - before < 8 * host.size


@pytest.mark.parametrize("labels", [[2**60, 2**60 + 1], ["no", "yes"]])
def test_cudf_series_as_labels_and_weights(cudf, labels):
    columns, signal = mixed_columns()
    host, y = pd.DataFrame(columns), pd.Series(np.array(labels)[1 * (signal > 1)])
    weights = pd.Series(np.arange(len(y)) % 3)
    model = estimator("logistic", device="auto")
    model.fit(*map(cudf.from_pandas, (host, y, weights)))
    assert fingerprint(model) == fingerprint(estimator("logistic").fit(host, y, weights))
    assert model.classes_.tolist() == labels
    with pytest.raises(ValueError, match=r"y contains NaN.*row 7"):
        model.fit(host, cudf.from_pandas(y.convert_dtypes().mask(y.index == 7)))


def test_changed_types_and_unseen_levels_in_cudf(cudf):
    model = memoriser().fit(pd.DataFrame({"x": ["a", "b", None]}), [0, 4, 8])
    found = model.predict(cudf.from_pandas(pd.DataFrame({"x": ["c", "b"]})))
    assert found.tolist() == pytest.approx([8, 4])
    with pytest.raises(ValueError, match="Column 'x' held text in training, but now it holds num"):
        model.predict(cudf.from_pandas(pd.DataFrame({"x": [1, 2]})))


def test_columns_that_do_not_fit_together_are_named():
    with emulated(devices=2):
        import cupy

        with cupy.cuda.Device(1):
            elsewhere = cupy.zeros(4)
        for odd, message in [
            (cupy.zeros(3), r"shape is \(3,\)"),
            (cupy.zeros((4, 1)), r"shape is \(4, 1\)"),
            (cupy.zeros(4, complex), "complex"),
            (np.zeros(4), "not on cuda:0"),
            (elsewhere, "not on cuda:0"),
        ]:
            with pytest.raises(ValueError, match=f"Column 'odd' cannot be used.*{message}"):
                estimator().fit(DLPackFrame({"fine": cupy.zeros(4), "odd": odd}), np.zeros(4))
