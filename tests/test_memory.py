"""Device memory is given back, is taken on the chosen card only, and its lack is explained."""

import gc
import re

import numpy as np
import pytest

from gpuboost import Dataset, Interrupted, cv
from tests.cases import (
    GOSS,
    LOSSES,
    OPTIONS,
    estimator,
    fingerprint,
    largest_gap,
    option_case,
    pseudo_huber,
    table,
)
from tests.support import MIN_GPU_WALKS, emulated

MIB = 2**20


@pytest.fixture(autouse=True)
def without_cycle_collection():
    """Memory that only the garbage collector frees is still held when `fit` returns."""
    gc.disable()
    yield
    gc.enable()


def assert_all_given_back(card):
    assert card.peak_bytes > 0
    assert card.held_bytes == 0


@pytest.mark.parametrize("loss", LOSSES)
def test_nothing_is_held_after_a_fit(emulator, loss):
    X, y = table(loss)
    model = estimator(loss, device="cuda", **GOSS).fit(X, y, np.arange(len(y)) % 3)
    assert model.device_ == "cuda:0"
    assert_all_given_back(emulator.devices[0])


@pytest.mark.parametrize("option", OPTIONS)
def test_nothing_is_held_after_a_fit_with_evaluation_sets(emulator, option):
    case = option_case(option, rows=200, n_estimators=2, num_leaves=3)
    case.evaluates = True
    assert case.fit("cuda").evals_result_
    assert_all_given_back(emulator.devices[0])


@pytest.mark.parametrize("option", ["huber", "class metrics", "lambdarank"])
def test_cv_holds_nothing_and_a_dropped_dataset_neither(emulator, option):
    case, card = option_case(option, rows=200, num_leaves=3), emulator.devices[0]
    case.params.pop("validation_fraction", None)
    data = case.dataset("cuda")
    held = card.held_bytes
    result = cv(estimator(case.loss, device="cuda", **case.params), data, 2)
    assert card.held_bytes == held > 0
    del data
    assert_all_given_back(card)
    assert len(result.boosters) == 2


def test_nothing_is_held_after_continuing_a_model(emulator):
    X, y = table()
    start = estimator().fit(X, y)
    estimator(device="cuda").fit(X, y, eval_set=(X, y), init_model=start)
    estimator(device="cuda").fit(Dataset(X, y, device="cuda"), init_model=start)
    assert_all_given_back(emulator.devices[0])


def test_a_callback_that_keeps_its_state_keeps_no_memory(emulator):
    (X, y), model, kept = table(rows=200), estimator(device="cuda"), []
    callbacks = [kept.append, lambda state: kept.append(state.booster())]
    model.fit(X, y, eval_set=(X, y), callbacks=callbacks)
    cv(model, Dataset(X, y, device="cuda"), 2, callbacks=kept.append)
    assert len(kept) == 9
    assert_all_given_back(emulator.devices[0])


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("place", ["objective", "eval_metric", "callbacks"])
@pytest.mark.parametrize("way", ["fit", "cv"])
def test_an_exception_from_the_users_code_holds_nothing(emulator, way, place, error):
    X, y = table(rows=200)
    data, calls = Dataset(X, y, device="cuda"), []
    held = emulator.devices[0].held_bytes
    functions = {"objective": pseudo_huber, "eval_metric": largest_gap, "callbacks": repr}
    function = functions[place]

    def failing(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise error
        return function(*arguments)

    functions[place] = failing
    callbacks, model = functions.pop("callbacks"), estimator(device="cuda", **functions)
    with pytest.raises(Interrupted if error is KeyboardInterrupt else error) as kept:
        if way == "cv":
            cv(model, data, 2, callbacks=callbacks)
        else:
            model.fit(data, eval_set=(X, y), callbacks=callbacks)
    assert kept.tb is not None
    assert emulator.devices[0].held_bytes == held


def test_a_refused_evaluation_set_holds_nothing(emulator):
    X, y = table("logistic")
    with pytest.raises(ValueError, match="every class") as kept:
        estimator("logistic", device="cuda", eval_metric="auc").fit(X, y, eval_set=(X, 0 * y))
    assert kept.tb is not None
    assert_all_given_back(emulator.devices[0])


def test_arrays_that_a_users_function_kept_are_freed_by_the_next_fit(emulator):
    kept = []

    def hoarding(y, scores):
        kept.append(scores[:1] + 1)  # small, so that it splits a cached block
        return pseudo_huber(y, scores)

    estimator(device="cuda", objective=hoarding).fit(*table())
    assert emulator.devices[0].held_bytes > 0
    kept.clear()
    estimator(device="cuda").fit(*table())
    assert_all_given_back(emulator.devices[0])


def test_only_the_callers_arrays_are_held_after_a_fit_on_them(emulator):
    import cupy

    X, y = map(cupy.asarray, table("softmax"))
    before = emulator.devices[0].held_bytes
    estimator("softmax", device="cuda").fit(X, y)
    assert emulator.devices[0].held_bytes == before < emulator.devices[0].peak_bytes


def test_nothing_but_the_model_is_held_after_predicting_a_host_batch(emulator):
    model = estimator(n_estimators=2).fit(*table()).set_params(device="cuda")
    model.predict(table(rows=MIN_GPU_WALKS // 2)[0])
    assert emulator.devices[0].held_bytes < 2**14
    del model
    assert_all_given_back(emulator.devices[0])


@pytest.mark.parametrize(
    ("params", "target", "message"), [({}, np.nan, "NaN"), ({"learning_rate": 1e90}, 0, "diverged")]
)
def test_nothing_is_held_by_the_traceback_of_a_failed_fit(emulator, params, target, message):
    X, y = table()
    y[3] = target
    with pytest.raises(ValueError, match=message) as kept:
        estimator(device="cuda", **params).fit(X, y)
    assert kept.tb is not None
    assert_all_given_back(emulator.devices[0])


@pytest.mark.parametrize(
    "phase", ["binning", "gradients", "grow", "update scores", "sample", "evaluate"]
)
def test_an_interrupted_fit_holds_nothing_and_the_next_one_works(emulator, monkeypatch, phase):
    nvtx = pytest.importorskip("nvtx")
    annotate = nvtx.annotate

    def interrupting(name, **options):
        if name == phase:
            raise KeyboardInterrupt
        return annotate(name, **options)

    model = estimator(device="cuda", **GOSS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr(nvtx, "annotate", interrupting)
        model.fit(*table())
    assert kept.tb is not None
    assert_all_given_back(emulator.devices[0])
    assert fingerprint(model.fit(*table())) == fingerprint(estimator(**GOSS).fit(*table()))


@pytest.mark.parametrize("on_device", [False, True])
def test_a_card_that_was_not_chosen_gets_no_memory_and_no_context(on_device):
    X, y = table("logistic", rows=MIN_GPU_WALKS // 32)
    with emulated(devices=3) as machine:
        import cupy

        if on_device:
            cupy.cuda.runtime.setDevice(1)
            X, y = cupy.asarray(X), cupy.asarray(y)
            cupy.cuda.driver.ctxSetCurrent(0)  # like a new thread, which has chosen no card
        device = "auto" if on_device else "cuda:1"
        model = estimator("logistic", device=device, n_estimators=32, num_leaves=2).fit(X, y)
        model.predict(X)
        model.score(X, y)
        assert model.device_ == "cuda:1"
        assert machine.counters.launches["predict_scores"] > 0
        assert [card.has_context for card in machine.devices] == [False, True, False]
        assert [card.peak_bytes > 0 for card in machine.devices] == [False, True, False]


def test_the_callers_card_and_stream_stay_current():
    with emulated(devices=2):
        import cupy

        cupy.cuda.runtime.setDevice(1)
        with cupy.cuda.Stream() as stream:
            for device in ("cuda:0", "cuda:1"):
                estimator(device=device).fit(*table())
                assert cupy.cuda.runtime.getDevice() == 1
                assert cupy.cuda.get_current_stream().ptr == stream.ptr


def fit_within(memory_bytes, **params):
    """The fingerprint or the MemoryError, and the most memory that was taken."""
    X, y = table("softmax", rows=3000, features=6, classes=8)
    with emulated(memory_bytes=int(memory_bytes)) as machine:
        model = estimator("softmax", **{"device": "cuda", "n_estimators": 1} | params)
        try:
            outcome = fingerprint(model.fit(X, y))
        except MemoryError as error:
            outcome = error
        assert machine.devices[0].held_bytes == 0
    return outcome, machine.devices[0].peak_bytes


def test_with_less_memory_a_fit_gives_the_same_model_or_says_what_it_needs():
    expected, _ = fit_within(0, device="cpu")
    _, unlimited = fit_within(2**30)
    outcomes = [fit_within(limit)[0] for limit in np.geomspace(1000, unlimited / 3, 16)]
    assert outcomes[-1] == expected
    assert isinstance(outcomes[0], MemoryError)
    for outcome in outcomes:
        if outcome != expected:
            assert re.search(r"[\d,.]+ (bytes|MiB)", str(outcome))
            assert "cuda:0" in str(outcome)
            assert "device='cpu'" in str(outcome)


def test_a_fold_leaves_room_for_the_limbs_that_earlier_folds_come_to_need():
    X, y = table(rows=3000, features=12)
    weights = np.random.default_rng(0).lognormal(0, 6, len(y))

    def predictions(device):
        params = {"n_estimators": 1, "num_leaves": 63, "min_child_samples": 5, "device": device}
        return cv(params, Dataset(X, y, sample_weight=weights, device=device), folds=3).predictions

    with emulated(memory_bytes=10 * MIB):
        found = predictions("cuda")
    assert np.array_equal(found, predictions("cpu"))


def test_the_need_that_the_message_states_is_enough():
    limit = 0.35 * MIB
    error, _ = fit_within(limit)
    needed, free = map(float, re.findall(r"([\d.]+) MiB", str(error)))
    assert needed > free
    rounding = 0.1
    outcome, _ = fit_within(limit + (needed - free + rounding) * MIB)
    assert outcome == fit_within(0, device="cpu")[0]
