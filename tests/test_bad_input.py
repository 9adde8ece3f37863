"""Bad data gets a ValueError that names the cause, before any training."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from tests.cases import estimator, fingerprint, table

X, TARGETS = table(rows=50)
LABELS = np.arange(50) % 2


def with_value(vector, value):
    vector = np.array(vector, float)
    vector[[7, 30]] = value
    return vector


def weights_with(value):
    return {"sample_weight": with_value(np.ones(50), value)}


ANY_LOSS = {
    "NaN target": ({"y": with_value(LABELS, np.nan)}, r"y contains NaN in 2 row.*first in row 7"),
    "infinite target": ({"y": with_value(LABELS, -np.inf)}, "y contains infinity"),
    "negative weight": (weights_with(-1e-9), "sample_weight is negative.*row 7"),
    "NaN weight": (weights_with(np.nan), "sample_weight contains NaN"),
    "infinite weight": (weights_with(np.inf), "sample_weight contains infinity"),
    "huge weight": (weights_with(1e60), "largest sample_weight.*times the median"),
    "no weight": ({"sample_weight": np.zeros(50)}, "Every sample_weight is zero"),
    "short weights": ({"sample_weight": np.ones(49)}, r"sample_weight must.*50 rows.*\(49,\)"),
    "table of weights": ({"sample_weight": np.ones((50, 2))}, r"sample_weight must.*\(50, 2\)"),
    "short y": ({"y": LABELS[:49]}, r"y must.*50 rows.*\(49,\)"),
    "table of y": ({"y": np.c_[LABELS, LABELS]}, r"y must.*\(50, 2\)"),
    "vector X": ({"X": X[:, 0]}, r"X must have two dimensions.*\(50,\)"),
    "cube X": ({"X": X[:, :, None]}, "X must have two dimensions"),
    "no rows": ({"X": X[:0], "y": LABELS[:0]}, "0 sample"),
    "no features": ({"X": X[:, :0]}, "0 feature"),
    "complex X": ({"X": X + 1j}, "(?i)complex"),
    "complex y": ({"y": LABELS + 1j}, "(?i)complex"),
}
CASES = {
    **{
        f"{name}, {loss}": (loss, *case)
        for name, case in ANY_LOSS.items()
        for loss in ("squared_error", "logistic")
    },
    "huge target": ("squared_error", {"y": with_value(TARGETS, 1e200)}, "y is beyond"),
    "one class": ("logistic", {"y": np.ones(50)}, "only one class"),
    "one class with weight": ("logistic", {"sample_weight": LABELS}, "one class among the rows"),
    "fractions as labels": ("logistic", {"y": TARGETS}, "continuous.*GPUBoostRegressor"),
}


@pytest.mark.parametrize("place", ["cpu", "cuda from the host", "cuda from the device"])
@pytest.mark.parametrize("name", CASES)
def test_bad_data_is_refused_before_training(emulator, name, place):
    import cupy

    loss, faulty, message = CASES[name]
    xp = cupy if place.endswith("device") else np
    arrays = {key: xp.asarray(own) for key, own in ({"X": X, "y": LABELS} | faulty).items()}
    model = estimator(loss, device=place.split()[0])
    with pytest.raises(ValueError, match=message):
        model.fit(**arrays)
    assert "count_exponents" not in emulator.counters.launches
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "requires y"),
        (["a", "b"] * 24 + ["a", None], "missing label, first in row 49"),
        (["a", "b"] * 24 + [np.nan, "b"], "missing label, first in row 48"),
        (["a", 1] * 25, "cannot be sorted"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        estimator("logistic").fit(X, labels)


def test_too_many_classes():
    with pytest.raises(ValueError, match="20,000 classes, and the limit"):
        estimator("softmax").fit(np.zeros((20_000, 1)), np.arange(20_000))


@pytest.mark.parametrize(("shape", "noun"), [((2**31, 1), "samples"), ((1, 2**31), "features")])
def test_a_table_too_large_to_index(shape, noun):
    with pytest.raises(ValueError, match=f"2,147,483,648 {noun}, and the limit"):
        estimator().fit(np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape[0]))


def test_a_tensor_that_cannot_be_exported():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match=r"X, a Tensor.*cannot be read.*detach"):
        estimator().fit(torch.tensor(X, requires_grad=True), TARGETS)


def test_predicting_with_another_number_of_features(gpu):
    model = estimator().fit(X, TARGETS)
    for narrow in (X[:, :4], gpu.asarray(X[:, :4])):
        for predict in (model.predict, model.booster_.predict):
            with pytest.raises(ValueError, match=r"X has 4 features, but .* 5"):
                predict(narrow)


def test_divergence_is_an_error_and_the_earlier_model_stays(device):
    model = estimator(device=device).fit(X, TARGETS)
    before = fingerprint(model), model.predict(X).tolist()
    with pytest.raises(ValueError, match=r"diverged in round 2\. Lower learning_rate"):
        model.set_params(learning_rate=1e90).fit(X[:, :2], TARGETS)
    assert (fingerprint(model), model.predict(X).tolist()) == before
