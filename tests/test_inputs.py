"""The arrays, labels and weights that the estimators take, and what they answer with."""

import numpy as np
import pytest

from tests.cases import LOSSES, assert_same_bits, estimator, fingerprint, table


class DLPackOnly:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class CudaInterfaceOnly:
    def __init__(self, array):
        self._array = array

    @property
    def __cuda_array_interface__(self):
        return self._array.__cuda_array_interface__


def weighted_table(loss="logistic"):
    X, y = table(loss)
    X[::7, 1] = np.nan
    return X, y, 1.0 + np.arange(len(y)) % 3


def read_only(array):
    return np.broadcast_to(array, array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def as_tensor(array):
    return pytest.importorskip("torch").from_numpy(array)


HOST_FORMS = {
    "list": np.ndarray.tolist,
    "read-only": read_only,
    "unaligned": unaligned,
    "other byte order": lambda array: array.astype(array.dtype.newbyteorder()),
    "long double": lambda array: array.astype(np.longdouble),
    "masked": lambda array: np.ma.array(np.nan_to_num(array), mask=np.isnan(array)),
    "dlpack": DLPackOnly,
    "torch": as_tensor,
}


@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
@pytest.mark.parametrize("form", HOST_FORMS)
def test_each_form_of_host_array_gives_the_same_model(device, form, loss):
    arrays = weighted_table(loss)
    expected = estimator(loss).fit(*arrays)
    X, y, weights = map(HOST_FORMS[form], arrays)
    model = estimator(loss, device=device).fit(X, y, weights)
    assert fingerprint(model) == fingerprint(expected)
    assert_same_bits(model.booster_.predict(X), expected.booster_.predict(arrays[0]))


@pytest.mark.parametrize("wrap", [lambda array: array, DLPackOnly, CudaInterfaceOnly])
def test_gpu_arrays_are_trained_on_and_answered_on_the_gpu(gpu, wrap):
    arrays = weighted_table()
    expected = estimator("logistic").fit(*arrays)
    X, y, weights = (wrap(gpu.asarray(array)) for array in arrays)
    model = estimator("logistic", device="auto").fit(X, y, weights)
    assert (model.device_, fingerprint(model)) == ("cuda:0", fingerprint(expected))
    assert isinstance(model.classes_, np.ndarray)
    for method in (model.predict, model.predict_proba, model.decision_function):
        assert isinstance(method(X), gpu.ndarray)
        assert_same_bits(method(X).get(), method(arrays[0]))


@pytest.mark.parametrize("on_gpu", [(0,), (1,), (2,), (0, 1, 2)])
@pytest.mark.parametrize("trained_on", ["cpu", "cuda"])
def test_host_and_gpu_arrays_can_be_mixed(gpu, trained_on, on_gpu):
    arrays = weighted_table()
    expected = estimator("logistic").fit(*arrays)
    mixed = [gpu.asarray(own) if index in on_gpu else own for index, own in enumerate(arrays)]
    model = estimator("logistic", device=trained_on).fit(*mixed)
    assert fingerprint(model) == fingerprint(expected)
    assert model.score(*mixed) == expected.score(*arrays)


@pytest.mark.parametrize("wrap", [lambda array: array, DLPackOnly])
def test_input_that_a_stream_is_still_computing_is_waited_for(gpu, wrap):
    X, y = table()
    with gpu.cuda.Stream(non_blocking=True):
        model = estimator(device="cuda").fit(wrap(gpu.asarray(X) * 2), wrap(gpu.asarray(y) + 1))
    assert fingerprint(model) == fingerprint(estimator().fit(X * 2, y + 1))


@pytest.mark.parametrize("loss", LOSSES)
def test_inputs_are_left_unchanged(gpu, loss):
    originals = weighted_table(loss)
    for xp, trained_on in ((np, "cpu"), (np, "cuda"), (gpu, "cuda")):
        arrays = [xp.array(array) for array in originals]
        estimator(loss, device=trained_on).fit(*arrays).predict(arrays[0])
        for array, original in zip(arrays, originals, strict=True):
            assert_same_bits(gpu.asnumpy(array), original)


@pytest.mark.parametrize("loss", LOSSES)
def test_no_rows_give_no_predictions(gpu, loss):
    X, y = table(loss)
    model = estimator(loss, device="cuda").fit(X, y)
    shape = (0, *model.booster_.predict(X).shape[1:])
    for empty in (X[:0], gpu.asarray(X)[:0]):
        assert model.booster_.predict(empty).shape == shape
        assert model.predict(empty).shape == (0,)


LABELS = [
    np.array([False, True]),
    np.array([-7, 0, 100], np.int8),
    np.array([2**63, 2**63 + 1, 2**64 - 1], np.uint64),
    np.array([-1.0, 3.0], np.float32),
    np.array(["ant", "bee", "cicada"]),
    np.array(["no", "yes"], object),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: labels.dtype.name)
def test_any_labels_come_back_as_they_were_given(device, labels):
    X, codes = table("softmax", classes=len(labels))
    expected = estimator("softmax").fit(X, codes)
    model = estimator("softmax", device=device).fit(X, labels[codes])
    assert fingerprint(model) == fingerprint(expected)
    np.testing.assert_array_equal(model.classes_, labels, strict=True)
    np.testing.assert_array_equal(model.predict(X), labels[expected.predict(X)], strict=True)


def test_text_labels_of_gpu_rows_come_back_on_the_host(gpu):
    X, codes = table("logistic")
    model = estimator("logistic", device="cuda").fit(gpu.asarray(X), np.array(["a", "b"])[codes])
    np.testing.assert_array_equal(model.predict(gpu.asarray(X)), model.predict(X), strict=True)


@pytest.mark.parametrize("loss", LOSSES)
def test_rows_of_weight_zero_are_as_good_as_absent(device, loss):
    X, y, weights = weighted_table(loss)
    weights[::4], y[::4] = 0, 9
    kept = weights > 0
    expected = estimator(loss).fit(X[kept], y[kept], weights[kept])
    assert fingerprint(estimator(loss, device=device).fit(X, y, weights)) == fingerprint(expected)


def test_the_scale_of_the_weights_does_not_matter(device):
    X, y, weights = weighted_table()

    def fitted(weights):
        return fingerprint(estimator("logistic", device=device, reg_lambda=1).fit(X, y, weights))

    assert fitted(weights * 2.0**-300) == fitted(weights) != fitted(None)
    assert fitted(np.full(len(y), 0.3)) == fitted(None)


def test_a_whole_weight_acts_as_repeated_rows(device):
    X, y = table(rows=200)
    weights = np.tile([1, 1, 1, 2, 3], 40)
    model = estimator(device=device, min_child_samples=1, reg_lambda=2)
    weighted = model.fit(X, y, weights).predict(X)
    repeated = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict(X)
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_order_of_the_rows_changes_no_bit(device, loss):
    arrays = weighted_table(loss)
    order = np.random.default_rng(0).permutation(len(arrays[0]))
    shuffled = estimator(loss, device=device).fit(*(array[order] for array in arrays))
    assert fingerprint(shuffled) == fingerprint(estimator(loss).fit(*arrays))
