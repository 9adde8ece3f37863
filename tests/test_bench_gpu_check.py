"""The dry run of bench.gpu_check, and how its runner treats jobs that go wrong."""

import json
import math
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

from bench import internals, provenance
from bench.gpu_check import huge, parity, peers, sanitizer
from bench.gpu_check.__main__ import main
from bench.gpu_check.mixes import Mix, soft_error
from bench.gpu_check.stages import STAGES, Stage
from bench.jobs import ROOT, Job, run_job
from bench.libraries import LIBRARIES
from bench.synthetic import Shape
from gpuboost import Dataset, GPUBoostRegressor
from tests.cases import OBJECTIVES, OPTIONS
from tests.support import BIN_SAMPLE_ROWS, paths_taken, split_statistics_of, tuned

AMPLE_SECONDS = 600


def read_results(folder):
    return {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}


def records_by_job(result):
    return {job["name"]: job["records"] for job in result["jobs"]}


def test_dry_run_passes_every_stage_and_reports_no_time(tmp_path):
    options = ["--dry-run", "--out", tmp_path, "--commit", "abc123", "--budget", "3000"]
    run = subprocess.run(
        [sys.executable, "-m", "bench.gpu_check", *options],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    results = read_results(tmp_path)
    assert results.keys() == STAGES.keys()
    for result in results.values():
        assert (result["status"], result["emulated"], result["commit"]) == (
            "passed",
            True,
            "abc123",
        )
        assert result["hardware"]["gpu"] == "Emulated T4"
        assert result["hardware"]["peak_gb_per_second"] == 320  # a T4's data sheet
        for job in result["jobs"]:
            assert job["status"] != "failed", job
            for record in job["records"]:
                assert set(record.get("timing", {}).values()) <= {"emulated"}

    mixes = [record for job in results["parity"]["jobs"] for record in job["records"]]
    assert len({record["fingerprint"] for record in mixes}) == len(mixes) > 1
    inputs = {place for record in mixes for place in record["inputs"]}
    assert inputs == {"host", "device", "SciPy", "cupyx"}
    assert [len(records) for records in records_by_job(results["huge"]).values()] == [2, 2]
    assert (
        set(results["sanitizer"]["jobs"][0]["records"][-1]["kernels"]) == internals.kernel_names()
    )

    timed = {record["case"]: record for record in records_by_job(results["kernels"])["goss"]}
    for step in ("histogram", "partition"):
        assert timed[step]["least_bytes"] > 0
        assert "share_of_bandwidth" in timed[step]["timing"]
    assert timed["draw_sample"]["launches"] == 1

    scored = [record["case"] for record in records_by_job(results["scoring"])["gpuboost"]]
    assert {(case.split(",")[0], case.split()[-2]) for case in scored} == {
        (task, place) for task in ("predict", "shap") for place in ("host", "device")
    }

    fits = records_by_job(results["peers"])
    assert fits.keys() == {"tables", *LIBRARIES}
    for ours, theirs in zip(fits["gpuboost"], fits["lightgbm"], strict=True):
        assert (ours["device"], theirs["device"]) == ("cuda", "cpu")
        if not ours["case"].startswith("ranking"):  # three queries, whose ties each breaks its way
            assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.05)


def test_the_sweeps_dry_run_tries_every_value(tmp_path):
    assert main(["--sweep", "--dry-run", "--out", str(tmp_path), "--budget", "3000"]) == 0
    (records,) = records_by_job(read_results(tmp_path)["sweep"]).values()
    values = [f"{name}={value}" for name, own in internals.SWEEP.items() for value in own]
    assert [record["case"] for record in records] == ["defaults", *values, "defaults"]


def report_one():
    yield {"case": "fine"}


def report_nothing():
    yield from ()


def crash_after_one():
    yield from report_one()
    os._exit(7)


def hang():
    time.sleep(AMPLE_SECONDS)
    yield from report_one()


def with_one_wrong_target_on_the_gpu(work):
    fit = GPUBoostRegressor.fit

    def faulty_fit(self, X, y, sample_weight=None):
        if self.device == "cuda":
            y = np.append(y[:-1], y[-1] + 1)
        return fit(self, X, y, sample_weight)

    with patch.object(GPUBoostRegressor, "fit", faulty_fit):
        yield from work()


def test_mismatches_and_crashes_fail_their_stage_and_stop_no_other(tmp_path):
    def faulty(compare, *arguments):
        return Job(
            "faulty", partial(with_one_wrong_target_on_the_gpu, partial(compare, *arguments))
        )

    jobs = {
        "parity": [faulty(parity.compare, [Mix(Shape(100, 3, 0), {"n_estimators": 1})])],
        "huge": [faulty(huge.compare, 300, 8)],
        "crash": [Job("crash", crash_after_one), Job("next", report_one)],
        "optional": [Job("peer", report_nothing, required=False), Job("ours", report_one)],
        "absent": [Job("tool", report_one, skip_reason="not installed")],
    }
    stages = {name: Stage(lambda dry_run, own=own: own, weight=1) for name, own in jobs.items()}
    assert main(["--dry-run", "--out", str(tmp_path), "--budget", "3000"], stages) == 1

    results = read_results(tmp_path)
    statuses = [results[name]["status"] for name in jobs]
    assert statuses == ["failed", "failed", "failed", "passed", "skipped"]
    faults = records_by_job(results["parity"])["faulty"][0]["faults"]
    assert sum("fingerprint differs" in fault for fault in faults) == 2
    assert sum("prediction(s) differ" in fault for fault in faults) == 2
    on_host, on_device = records_by_job(results["huge"])["faulty"]
    assert on_host["faults"] and on_device["faults"]
    crashed, following = results["crash"]["jobs"]
    assert (crashed["reason"], crashed["records"]) == ("exit status 7", [{"case": "fine"}])
    assert following["status"] == "passed"
    assert results["optional"]["jobs"][0]["reason"] == "it reported nothing"

    assert main(["absent", "--dry-run", "--out", str(tmp_path / "alone")], stages) == 0
    assert read_results(tmp_path / "alone").keys() == {"absent"}


def test_a_job_is_stopped_at_its_limit():
    result = run_job(Job("hang", hang), 1, emulated=False)
    assert (result["status"], result["reason"]) == ("failed", "stopped at its limit of 1 s")


@pytest.mark.parametrize("found", [math.nextafter(0.0, 1.0), -0.0, math.nan])
def test_predictions_are_compared_by_their_bits(found):
    assert parity.prediction_faults(np.array([1.0, 0.0]), np.array([1.0, 0.0]), "host") == []
    (fault,) = parity.prediction_faults(np.array([1.0, found]), np.array([1.0, 0.0]), "host")
    assert fault.endswith("from row 1")


def test_huge_shapes_put_their_signal_past_two_to_the_31():
    rows, features = huge.SHAPES["tall"]
    assert (rows - rows // 50) * features > 2**31 and rows * (features - 2) > 2**31
    rows, features = huge.SHAPES["wide"]
    assert rows * (features - 32) > 2**31


def test_huge_fails_if_the_cells_are_not_stored(emulator):
    with patch.dict(huge._PARAMETERS, enable_bundle=True), tuned(always_bundle=True):
        for record in huge.compare(3000, 32):
            assert record["faults"] == ["only 12,000 of 96,000 cells were stored"]


def test_a_real_runs_mixes_reach_subsets_bundles_and_rare_values():
    small, large = (job.work.args[0] for job in parity.jobs(dry_run=False))
    assert {mix.sparse_format for mix in small} == {None, "csr", "csc"}
    rare_forms = {
        mix.sparse_format for mix in large if mix.rare_values and mix.shape.rows > BIN_SAMPLE_ROWS
    }
    assert rare_forms == {None, "csr"}

    reached = set()
    for mix in (mix for mix in small if 600 < mix.shape.rows < 12_000):
        table, weights = mix.build()
        dataset = Dataset(table.X, table.y, weights, device="cpu", **data_params(mix))
        encoding = mix.parameters.get("categorical_encoding", "auto")
        model = GPUBoostRegressor(n_estimators=1, categorical_encoding=encoding).fit(dataset)
        reached |= paths_taken(dataset, model)
        reached |= {f"statistic of {len(own)}" for own in split_statistics_of(model)}
    assert reached >= {"subsets", "many levels", "bundles", "statistic of 1", "statistic of 2"}
    assert any(mix.parameters["n_estimators"] == "auto" for mix in large)


def test_a_real_runs_mixes_have_every_objective_and_option():
    small, _ = (job.work.args[0] for job in parity.jobs(dry_run=False))
    objectives = {mix.parameters["objective"] for mix in small}
    assert objectives == {*OBJECTIVES, "squared_error", "log_loss", "exponential", soft_error} - {
        "custom"
    }
    options = {name for _, own in OPTIONS.values() for name in own}
    assert options <= {name for mix in small for name in mix.parameters}
    encodings = {mix.parameters.get("categorical_encoding") for mix in small}
    assert encodings == {None, "auto", "subset", "ordered"}
    assert {mix.offsets for mix in small} == {False, True}


def test_parity_notices_a_metric_that_differs_alone(emulator):
    mix = Mix(Shape(100, 2, 0), {"n_estimators": 1, "objective": soft_error})
    mix.parameters.update(validation_fraction=0.3, eval_metric=is_on_the_host)
    (record,) = parity.compare([mix])
    assert record["faults"] == [f"the metrics differ with {own} input" for own in record["inputs"]]
    assert '"objective": "soft_error"' in json.dumps(record)


def is_on_the_host(y, predictions):
    return isinstance(y, np.ndarray)


def data_params(mix):
    return {name: mix.all_parameters[name] for name in ("max_bin", "categorical_features")}


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (None, "skipped"),
        ('while [ "$1" != "$PYTHON" ]; do shift; done; exec "$@"', "passed"),
        ("echo 'Invalid __global__ read'; exit 99", "failed"),
        ("echo 'Error: Device not supported'; exit 99", "skipped"),
    ],
)
def test_the_sanitizer_decides_the_status(script, status, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    monkeypatch.setenv("PYTHON", sys.executable)
    if script:
        program = tmp_path / "compute-sanitizer"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    job = replace(sanitizer.jobs(dry_run=False)[0], work=report_one)
    result = run_job(job, AMPLE_SECONDS, emulated=False)
    assert result["status"] == status
    assert ("Invalid __global__ read" in result.get("log", "")) == (status == "failed")


def test_a_real_run_asks_every_library_for_the_gpu():
    assert {job.work.args[3] for job in peers.jobs(dry_run=False)[1:]} == {"cuda"}


@pytest.mark.parametrize(
    "arguments",
    [["--dry-run", "--out", str(provenance.RESULTS / "t4")], ["nonsense"], ["--sweep", "peers"]],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit) as refusal:
        main(arguments)
    assert refusal.value.code == 2
