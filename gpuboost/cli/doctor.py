"""`gpuboost doctor`."""

import platform
from argparse import Namespace
from importlib import metadata

import numpy as np

from gpuboost import __version__
from gpuboost.backends.cuda import probe, runtime
from gpuboost.cli.messages import report
from gpuboost.estimators import GPUBoostClassifier

_CUPY_BUILDS = ("cupy-cuda12x", "cupy-cuda13x", "cupy")
_PACKAGES = ("numpy", "scikit-learn", "narwhals", "pyarrow", "numba", *_CUPY_BUILDS)
_ROWS = 2000
_ROUNDS = 3


def run(arguments: Namespace) -> None:
    _report_versions()
    device = getattr(arguments, "device", "auto")
    card = None if device == "cpu" else _find_card(device)

    X, y = _trial_table()
    on_cpu = _trial_fit(X, y, "cpu")
    report("CPU fit", on_cpu.booster_.fingerprint())
    if card is None:
        report("result", "gpuboost works, on the CPU")
        return
    on_gpu = _trial_fit(X, y, f"cuda:{card}")
    report("GPU fit", on_gpu.booster_.fingerprint())
    if on_gpu.booster_.fingerprint() != on_cpu.booster_.fingerprint():
        raise RuntimeError("The GPU trained another model than the CPU. Use device 'cpu'.")
    cupy = runtime.import_cupy()
    with runtime.using_card(card):  # a host batch this small would be predicted on the CPU
        from_gpu = on_gpu.predict_proba(cupy.asarray(X)).get()
    if not np.array_equal(from_gpu, on_cpu.predict_proba(X)):
        raise RuntimeError("The GPU predicts other values than the CPU. Use device 'cpu'.")
    report("result", "the GPU's model and predictions equal the CPU's, bit for bit")


def _report_versions() -> None:
    report("gpuboost", __version__)
    report("Python", f"{platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        for installed in metadata.distributions(name=package):
            report(package, installed.version)
    if version := probe.ask_driver()[1]:
        report("driver", f"supports CUDA {version // 1000}.{version % 1000 // 10}")


def _find_card(device: str) -> int | None:
    """None on a machine without a GPU, which is no fault unless one is asked for."""
    number = device.partition(":")[2]
    try:
        card = probe.usable_card(int(number) if number else None)
    except probe.GpuUnavailableError as error:
        if error.gpu_is_present or device != "auto" or probe.gpu_is_required():
            raise
        report("GPU", f"none. {error}")
        return None
    cuda = runtime.import_cupy().cuda
    properties = cuda.runtime.getDeviceProperties(card)
    report(
        "GPU",
        f"cuda:{card} of {cuda.runtime.getDeviceCount()}, {properties['name'].decode()}, compute "
        f"capability {properties['major']}.{properties['minor']}, "
        f"{properties['totalGlobalMem'] / 2**30:.1f} GiB",
    )
    return card


def _trial_table() -> tuple[np.ndarray, np.ndarray]:
    """Numbers with missing values, and categories with few and with many levels."""
    random = np.random.RandomState(0)
    numbers = random.random_sample((_ROWS, 3))
    few, many = random.randint(3, size=_ROWS), random.randint(30, size=_ROWS)
    y = (numbers[:, 0] + numbers[:, 1] > 1).astype(int) + ((few == 1) ^ (many % 3 == 0))
    numbers[::7, 0] = np.nan
    return np.column_stack([few, many, numbers]), y


def _trial_fit(X: np.ndarray, y: np.ndarray, device: str) -> GPUBoostClassifier:
    model = GPUBoostClassifier(
        n_estimators=_ROUNDS, num_leaves=8, categorical_features=[0, 1], device=device
    )
    return model.fit(X, y)
