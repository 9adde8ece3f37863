"""Which device is chosen, and what is said when a GPU cannot be used."""

import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from tests.cases import GOSS, assert_same_bits, estimator, fingerprint, table
from tests.support import MIN_GPU_WALKS, driver_answering, emulated

ROOT = Path(__file__).parent.parent


def run_python(code, *arguments):
    result = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", code, *arguments],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def device_of(device, X=None, y=None):
    return estimator(device=device).fit(*(table() if X is None else (X, y))).device_


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_a_working_gpu_is_used(gpu, device):
    assert device_of(device) == "cuda:0"


def test_device_cpu_leaves_the_gpu_alone(emulator):
    X, y = table(rows=MIN_GPU_WALKS // 2)
    model = estimator(device="cpu").fit(X, y)
    model.predict(X)
    assert model.device_ == "cpu"
    assert not emulator.devices[0].has_context


def test_a_small_host_batch_is_predicted_on_the_cpu(emulator):
    X, y = table()
    estimator(device="cuda").fit(X, y).predict(X)
    assert "predict_scores" not in emulator.counters.launches


def test_cuda_means_the_current_card_unless_the_data_is_elsewhere():
    with emulated(devices=3):
        import cupy

        with cupy.cuda.Device(2):
            X, y = map(cupy.asarray, table())
        with cupy.cuda.Device(1):
            assert device_of("cuda") == "cuda:1"
            assert device_of("cuda", X, y) == "cuda:2"
            with pytest.raises(ValueError, match="'cuda:0', but the data is on cuda:2"):
                device_of("cuda:0", X, y)
            with pytest.raises(ValueError, match=r"different GPUs: \[1, 2\]"):
                device_of("auto", X, cupy.asarray(table()[1]))


def test_a_card_that_does_not_exist(emulator):
    with pytest.raises(RuntimeError, match="no cuda:3: CUDA sees 1 GPU"):
        device_of("cuda:3")


@contextmanager
def broken_host(status, version=13000, *, has_cupy=True):
    """A host whose CuPy cannot reach a card, or that has no CuPy."""
    with emulated(devices=0), driver_answering(status, version):
        if not has_cupy:
            sys.modules["cupy"] = None  # the end of the block puts the real one back
        yield


NO_GPU = [
    ({"status": None}, "No NVIDIA driver"),
    ({"status": None, "has_cupy": False}, "No NVIDIA driver.*CuPy is missing too"),
    ({"status": 100}, "sees no GPU.*CUDA_VISIBLE_DEVICES"),
]
UNUSABLE_GPU = [
    ({"status": 0, "has_cupy": False}, r"CuPy is not installed.*\[cuda13\]"),
    ({"status": 0, "version": 12040, "has_cupy": False}, r"CuPy is not installed.*\[cuda12\]"),
    ({"status": 0, "version": 12040}, r"CuPy cannot use the GPU.*supports CUDA 12.*\[cuda12\]"),
    ({"status": 0, "version": 11080}, "only CUDA 11. Update"),
    ({"status": 803}, "failed to start, with CUDA error 803"),
]


@pytest.mark.parametrize(("host", "message"), NO_GPU + UNUSABLE_GPU)
def test_device_cuda_names_the_missing_piece(host, message):
    with broken_host(**host), pytest.raises(RuntimeError, match=message):
        device_of("cuda")


@pytest.mark.parametrize("host", [host for host, _ in NO_GPU])
def test_auto_is_silent_without_a_gpu(host):
    with broken_host(**host), warnings.catch_warnings(action="error"):
        assert device_of("auto") == "cpu"


@pytest.mark.parametrize(("host", "message"), UNUSABLE_GPU)
def test_auto_warns_once_about_an_unusable_gpu(host, message):
    with broken_host(**host), pytest.warns(RuntimeWarning, match=message) as caught:
        assert [device_of("auto"), device_of("auto")] == ["cpu", "cpu"]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_forked_child_is_told_to_spawn(emulator):
    device_of("cuda")
    with (
        patch.object(os, "getpid", return_value=os.getpid() + 1),
        pytest.raises(RuntimeError, match=r"forked.*'spawn'"),
    ):
        device_of("cuda")


def test_fits_in_several_threads_do_not_disturb_each_other(gpu):
    def fit(device, max_bin):
        return fingerprint(estimator(device=device, max_bin=max_bin, **GOSS).fit(*table()))

    max_bins = [255, 7, 100, 31]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, ["cuda"] * 4, max_bins))
    assert found == [fit("cpu", max_bin) for max_bin in max_bins]


WATCH_FOR_CUDA = """
import sys

def report_cuda(event, arguments):
    name = str(arguments[0]) if event in ("import", "ctypes.dlopen") else ""
    if name.startswith(("cupy", "libcuda", "libnvrtc", "nvcuda")):
        print(name)

sys.addaudithook(report_cuda)
import gpuboost
model = gpuboost.GPUBoostRegressor(n_estimators=1, device="cpu").fit([[0], [1]], [0, 1])
model.predict([[0]])
print("so far untouched")
model.set_params(device="auto").fit([[0], [1]], [0, 1])
"""


def test_import_and_a_fit_on_the_cpu_never_touch_cuda():
    before, after = run_python(WATCH_FOR_CUDA).split("so far untouched")
    assert before == ""
    assert "cupy" in after


LOAD_WITHOUT_CUPY = """
import pathlib, pickle, sys
sys.modules["cupy"] = None
path = pathlib.Path(sys.argv[1])
model, X = pickle.loads(path.read_bytes())
answers = model.booster_.fingerprint(), model.predict_proba(X), model.predict(X)
path.write_bytes(pickle.dumps(answers))
"""


def test_a_gpu_trained_pickle_predicts_without_cupy(gpu, tmp_path):
    X, y = table("softmax")
    model = estimator("softmax", device="cuda").fit(gpu.asarray(X), gpu.asarray(y))
    batch, _ = table(rows=MIN_GPU_WALKS // 8)  # so large that it would go to a GPU
    path = tmp_path / "model.pickle"
    path.write_bytes(pickle.dumps((model, batch)))
    run_python(LOAD_WITHOUT_CUPY, path)
    loaded_fingerprint, probabilities, labels = pickle.loads(path.read_bytes())
    assert loaded_fingerprint == fingerprint(model)
    assert_same_bits(probabilities, model.predict_proba(gpu.asarray(batch)).get())
    np.testing.assert_array_equal(labels, probabilities.argmax(axis=1))


def test_nvtx_ranges_mark_each_phase(device, monkeypatch):
    nvtx = pytest.importorskip("nvtx")
    annotate, open_ranges, paths = nvtx.annotate, [], []

    @contextmanager
    def recording(name, domain):
        assert domain == "gpuboost"
        open_ranges.append(name)
        paths.append("/".join(open_ranges))
        with annotate(name, domain=domain):
            yield
        open_ranges.pop()

    monkeypatch.setattr(nvtx, "annotate", recording)
    X, y = table()
    estimator(device=device, **GOSS).fit(X, y).predict(X)
    steps = ("gradients", "sample", "quantise", "grow", "update scores")
    assert {"fit/binning", "predict", *(f"fit/boosting/{step}" for step in steps)} <= set(paths)
    assert paths.count("fit/boosting/grow") == 3
    assert open_ranges == []
