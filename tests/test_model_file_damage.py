"""A damaged file gives a ValueError that names the cause, even if its checksum is right."""

import json
import pickle

import numpy as np
import pytest

from gpuboost import load
from gpuboost.formats.container import VERSION
from tests.cases import assert_same_bits, pick
from tests.models import FOLDER, frame, parts

FILES = {path.stem: path.read_bytes() for path in sorted((FOLDER / "v1").glob("*.gpuboost"))}
GOOD = FILES["classifier"]
MODEL, ARRAYS = parts.split(GOOD)
LEAF = np.flatnonzero(ARRAYS["feature"] == -1)[0]
CUT = np.flatnonzero((ARRAYS["feature"] >= 0) & (ARRAYS["has_subset"] == 0))[0]
SUBSET = np.flatnonzero(ARRAYS["subset_size"] > 1)[0]
FIRST_LEVEL = int(ARRAYS["subset_size"][:SUBSET].sum())
SECOND_SPLIT = np.flatnonzero(ARRAYS["left"] == 3)[0]
ROWS = frame()


@pytest.fixture
def load_bytes(tmp_path):
    def load_bytes(payload):
        path = tmp_path / "damaged"
        path.write_bytes(payload)
        try:
            return load(path)
        finally:
            path.unlink()

    return load_bytes


def assert_refused(load_bytes, payload, cause):
    with pytest.raises(ValueError, match=f"^Cannot load '.*damaged': .*{cause}"):
        load_bytes(payload)


def resized(**arrays):
    return parts.joined(MODEL, ARRAYS | arrays)


FILE_FAULTS = {
    "is empty": b"",
    "not a gpuboost model": pickle.dumps({}),
    "not a gpuboost model file": GOOD.replace(b"\r\n", b"\n"),
    "truncated after 5": GOOD[:5],
    "truncated: it has": GOOD[:-1],
    "and should have": GOOD + b"\n",
    "checksum": GOOD.replace(b"Oslo", b"Oslu"),
    "newer .* Upgrade": parts.joined(MODEL, ARRAYS, VERSION + 1),
    "no format version 0": parts.joined(MODEL, ARRAYS, 0),
    "header is longer": parts.with_checksum(GOOD[:24] + b"\xff" * 8 + GOOD[32:-32]),
    "nested": parts.sealed(b'["\\\\", "]]\\"]",' + b"[" * 10**6, {}),
    "not JSON .*utf-8": parts.sealed(b"\xff", {}),
    "not JSON .*NaN": parts.sealed(b"[NaN]", {}),
    "not JSON .*digits": parts.sealed(b"9" * 10**6, {}),
    "not a JSON object": parts.sealed(b"[]", {}),
    "1 bytes belong to no array": parts.sealed(
        parts.header_of(MODEL, ARRAYS), ARRAYS | {"more": np.zeros(1, "u1")}
    ),
    "unknown field 'more'": resized(more=np.zeros(1)),
    "'left' must have the dtype": resized(left=ARRAYS["left"].astype("<i8")),
    "'gain' has 1 values": resized(gain=np.zeros(1)),
    "0 trees": resized(tree_sizes=np.zeros(0, "<i8")),
    "whole rounds of 0": resized(initial_scores=np.zeros(0)),
    "whole rounds of 4": resized(initial_scores=np.zeros(4)),
    "softmax cannot have 2": resized(initial_scores=np.zeros(2)),
    "more than 2,147,483,647 nodes": resized(tree_sizes=np.full(3 * 2**12, 2**18 - 1)),
    "but 0 are stored": resized(subset_levels=np.zeros(0, "<i4")),
}


@pytest.mark.parametrize("cause", FILE_FAULTS)
def test_faults_of_the_file(cause, load_bytes):
    assert_refused(load_bytes, FILE_FAULTS[cause], cause)


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("tree_sizes", 0, 0, "tree 0 has a size"),
        ("tree_sizes", 1, 2**62, "tree 1 has a size"),
        ("initial_scores", 2, np.nan, "output 2 has a value"),
        ("value", LEAF, np.inf, f"node {LEAF} has a value"),
        ("value", LEAF, -1e308, "beyond"),
        ("gain", 0, np.nan, "gain"),
        ("weight", 0, np.inf, "weight that is not finite"),
        ("weight", 0, -1, "negative weight"),
        ("count", 0, -1, "negative count"),
        ("missing_left", 0, 2, "missing_left that is neither"),
        ("has_subset", SUBSET, 2, "has_subset that is neither"),
        *((name, LEAF, 1, f"leaf, but its {name}") for name in ("left", "has_subset", "threshold")),
        ("left", SECOND_SPLIT, SECOND_SPLIT, "does not come after"),
        ("left", 0, -1, "does not come after"),
        ("left", 0, ARRAYS["tree_sizes"][0] - 1, "outside its tree"),
        ("left", 0, 2**31 - 1, "outside its tree"),
        ("left", 0, 3, "node 1 is not reached exactly once"),
        ("feature", CUT, -2, "feature out of range"),
        ("feature", CUT, 6, "feature out of range"),
        ("feature", CUT, 1, "threshold on a categorical"),
        ("feature", SUBSET, 0, "column without levels"),
        ("threshold", CUT, np.nan, "threshold that is NaN"),
        ("threshold", SUBSET, 1, "threshold on a categorical"),
        ("subset_size", CUT, 1, "but no subset"),
        ("subset_size", SUBSET, 33, "more than 32"),
        ("subset_levels", 0, -1, "level out of range"),
        ("subset_levels", FIRST_LEVEL + 1, 9, "level out of range"),
        ("subset_levels", FIRST_LEVEL + 1, ARRAYS["subset_levels"][FIRST_LEVEL], "ascending"),
    ],
)
def test_faults_of_the_trees(name, place, value, cause, load_bytes):
    model, arrays = parts.split(GOOD)
    arrays[name][place] = value
    assert_refused(load_bytes, parts.joined(model, arrays), cause)


KEY = {"array": ["<u4", "01" * 4 * 624]}
TOWN, CLASSES = "model.schema.typed.0", "model.classes"
PARAMETERS = "model.estimator.parameters"
NOT_CURVES = (
    *(None, ["set", "auc"], [0, "auc", [0.5, 0.5]], ["set", None, [0.5, 0.5]], ["set", "auc", 0.5]),
    *(["set", "auc", [0.5, odd]] for odd in (None, 1, True, "0.5", [0.5])),
)


@pytest.mark.parametrize(
    ("where", "value", "cause"),
    [
        ("arrays.0.length", 2**62, "does not fit"),
        ("arrays.0.length", -1, "does not fit"),
        ("arrays.0.length", True, "wrong type"),
        ("arrays.0.dtype", "O", "unknown dtype"),
        ("arrays.1.name", "initial_scores", "appears twice"),
        ("model.schema", {}, "lacks the field 'count'"),
        ("model.offset", 1, "unknown field 'offset'"),
        ("model.link", "probit", "unknown link"),
        *(("model.link", link, "cannot have 3 output") for link in ("log", "logit", "half_logit")),
        *(("model.averaged", odd, "'averaged' of the wrong type") for odd in (0, None, "true")),
        ("model.curves", {}, "'curves' of the wrong type"),
        *(("model.curves", [odd], "not a curve") for odd in NOT_CURVES),
        ("model.curves", [["set", "auc", [0.5, {"float": "0.5"}]]], "not a valid value"),
        ("model.curves", [["set", "auc", [0.5]]], "'auc' on 'set' ends before the model"),
        ("model.curves", [["set", "auc", [0.5, 0.5]]] * 2, "'auc' on 'set' twice"),
        ("model.schema.count", 2**25 + 1, "may have 1 to"),
        ("model.schema.count", 7, "6 names for 7"),
        ("model.schema.names.0", 0, "not text"),
        ("model.schema.names.0", "town", "same name"),
        (f"{TOWN}.feature", 6, "no column 6"),
        (f"{TOWN}.feature", 2, "described twice"),
        (f"{TOWN}.kind", "colour", "unknown kind"),
        (f"{TOWN}.kind", "time", "must have levels"),
        (f"{TOWN}.levels", None, "must have levels"),
        (f"{TOWN}.levels.0", "Oslo", "same level twice"),
        *((f"{TOWN}.levels.0", odd, "has a level") for odd in (None, 2.0, {"float": "nan"})),
        ("model.estimator.class_name", "Pipeline", "unknown estimator"),
        ("model.estimator.class_name", "GPUBoostRegressor", "cannot have the link softmax"),
        ("model.estimator.class_name", "GPUBoostRanker", "cannot have the link softmax"),
        ("model.estimator.device", "auto", "unknown device"),
        (CLASSES, None, "array of 3 classes"),
        (f"{CLASSES}.array", ["|u1", "0102"], "array of 3 classes"),
        (f"{CLASSES}.array", ["|u1", "010201"], "same class twice"),
        (f"{CLASSES}.array", ["object", [1, 2, None]], "missing value"),
        (f"{CLASSES}.array", ["object", [1, 2, []]], "not a label"),
        (f"{CLASSES}.array", ["|O", "00" * 24], "unknown dtype"),
        (f"{CLASSES}.array", ["<M8[0s]", "00" * 24], "unknown dtype"),
        (f"{CLASSES}.array", ["<U99999999", "00"], "not a valid value"),
        (f"{CLASSES}.array", ["longdouble", ["1.e+99999"]], "not a valid value"),
        (f"{CLASSES}.array", ["<U1", "ff" * 12], "not Unicode"),
        (f"{CLASSES}.array", ["|b1", "000102"], "neither 0 nor 1"),
        (f"{PARAMETERS}.depth", 3, "parameter.*'depth'"),
        (f"{PARAMETERS}.n_jobs", "all", "n_jobs must be"),
        (f"{PARAMETERS}.n_jobs", {"function": "len"}, "n_jobs must be"),
        (f"{PARAMETERS}.objective", {"function": ["os", "system"]}, "unknown tag"),
        (f"{PARAMETERS}.objective", "poisson", "objective must be"),
        (f"{PARAMETERS}.class_weight", {"dict": [[[], 1.0]]}, "not a valid value"),
        (f"{PARAMETERS}.monotone_constraints", 1, "monotone_constraints must be"),
        (f"{PARAMETERS}.boosting_type", "rf", "learning_rate takes effect only"),
        (f"{PARAMETERS}.n_jobs", {"import": "os"}, "unknown tag"),
        (f"{PARAMETERS}.n_jobs", {"fraction": ["1", "0"]}, "not a valid value"),
        (f"{PARAMETERS}.num_leaves", {"scalar": ["<m8[s]", "05" + "00" * 7]}, "num_leaves must"),
        (f"{PARAMETERS}.random_state", {"random_state": [KEY, 625, 0, 0.0]}, "no state"),
        (f"{PARAMETERS}.random_state", {"random_state": [[1], 0, 0, 0.0]}, "no state"),
    ],
)
def test_faults_of_the_header(where, value, cause, load_bytes):
    assert_refused(load_bytes, with_header(GOOD, where, value), cause)


def with_header(payload, where, value):
    model, arrays = parts.split(payload)
    owner = header = parts.header_of(model, arrays)
    *steps, last = (int(step) if step.isdigit() else step for step in where.split("."))
    for step in steps:
        owner = owner[step]
    owner[last] = value
    return parts.sealed(header, arrays)


# It has statistics of town, of code and of both, each with a count and three means.
ENCODED = FILES["statistics"]
ENCODED_MODEL, ENCODED_ARRAYS = parts.split(ENCODED)
KEYS, VALUES = ENCODED_ARRAYS["statistic_keys"], ENCODED_ARRAYS["statistic_values"]
LISTED, CHOSEN = "model.encoding.statistics", "model.chosen_params"
NOT_COLUMNS = ([0], [6], [-1], [2, 1], [1, 1], [True], [1.0], ["town"], [[1]], [None])


@pytest.mark.parametrize(
    ("where", "value", "cause"),
    [
        ("model.encoding", None, "'encoding' of the wrong type"),
        ("model.encoding", {}, "lacks the field 'statistics'"),
        ("model.encoding", {"statistics": []}, "lacks the field 'without_subsets'"),
        ("model.encoding.prior", 1, "unknown field 'prior'"),
        (LISTED, {}, "'statistics' of the wrong type"),
        (LISTED, [], "belong to no statistic"),
        (f"{LISTED}.1", [], "statistic 1 is not a JSON object"),
        (f"{LISTED}.1", {}, "statistic 1 lacks the field"),
        (f"{LISTED}.1.prior", 1, "unknown field 'prior'"),
        (f"{LISTED}.0.columns", 1, "'columns' of the wrong type"),
        (f"{LISTED}.0.columns", [], "statistic 0 has no columns"),
        *((f"{LISTED}.0.columns", odd, "not ascending categorical") for odd in NOT_COLUMNS),
        (f"{LISTED}.2.columns", [1], "statistic 2 has keys out of range"),
        *(
            (f"{LISTED}.0.{size}", odd, cause)
            for size in ("keys", "features")
            for odds, cause in [((0, -1, 2**62), "do not fit"), ((True, 4.0, None), "wrong type")]
            for odd in odds
        ),
        (f"{LISTED}.2.keys", 1, "belong to no statistic"),
        (f"{LISTED}.2.features", 1, "belong to no statistic"),
        ("model.encoding.without_subsets", None, "'without_subsets' of the wrong type"),
        *(("model.encoding.without_subsets", odd, "not ascending") for odd in NOT_COLUMNS),
        (CHOSEN, [], "'chosen_params' of the wrong type"),
        (f"{CHOSEN}.depth", 3, "chose 3 for 'depth'"),
        *((f"{CHOSEN}.n_estimators", odd, "for 'n_estimators'") for odd in ("auto", 2.5, True)),
        *((f"{CHOSEN}.num_leaves", odd, "for 'num_leaves'") for odd in (None, 2.5, -1)),
        *((f"{CHOSEN}.subsample", odd, "for 'subsample'") for odd in (-0.5, {"float": "nan"})),
        (f"{PARAMETERS}.categorical_encoding", "onehot", "categorical_encoding must be"),
    ],
)
def test_faults_of_the_encoding_and_of_the_chosen_values(where, value, cause, load_bytes):
    assert_refused(load_bytes, with_header(ENCODED, where, value), cause)


def test_a_chosen_value_that_overflows_a_float_is_refused(load_bytes):
    text = json.dumps(parts.header_of(MODEL, ARRAYS)).replace(
        '"subsample": 1.0', '"subsample": 1e999'
    )
    assert_refused(load_bytes, parts.sealed(text.encode(), ARRAYS), "chose inf")


def test_a_combination_whose_keys_would_overflow_is_refused(load_bytes):
    typed = [{"feature": own, "kind": "category", "levels": [0, 1]} for own in range(32)]
    model = ENCODED_MODEL | {"schema": {"count": 32, "names": None, "typed": typed}}
    payload = with_header(parts.joined(model, ENCODED_ARRAYS), f"{LISTED}.0.columns", [*range(32)])
    assert_refused(load_bytes, payload, "statistic 0 has no columns, or too many")


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        *(
            (name, None, f"lacks the field '{name}'")
            for name in ("statistic_keys", "statistic_values")
        ),
        ("statistic_keys", KEYS.astype("<i4"), "'statistic_keys' must have the dtype"),
        ("statistic_values", VALUES.astype("<i8"), "'statistic_values' must have the dtype"),
        ("statistic_keys", KEYS[:-1], "statistic 2 has sizes that do not fit"),
        ("statistic_values", VALUES[:-1], "statistic 2 has sizes that do not fit"),
        ("statistic_keys", np.append(KEYS, 0), "belong to no statistic"),
        ("statistic_values", np.append(VALUES, 0), "belong to no statistic"),
        *(
            ("statistic_keys", changed(KEYS, 0, odd), "statistic 0 has keys")
            for odd in (-1, KEYS[1])
        ),
        ("statistic_keys", changed(KEYS, -1, (6 + 2) * (9 + 2)), "statistic 2 has keys"),
        *(("statistic_values", changed(VALUES, -1, odd), "not finite") for odd in (np.nan, np.inf)),
        ("feature", changed(ENCODED_ARRAYS["feature"], 0, 6 + 3 * 4), "feature out of range"),
        ("has_subset", changed(ENCODED_ARRAYS["has_subset"], 0, 1), "column without levels"),
    ],
)
def test_faults_of_the_statistics(name, array, cause, load_bytes):
    arrays = {key: own for key, own in (ENCODED_ARRAYS | {name: array}).items() if own is not None}
    assert_refused(load_bytes, parts.joined(ENCODED_MODEL, arrays), cause)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("regressor", {"classes": MODEL["classes"]}, "it has classes"),
        ("forest", {"classes": MODEL["classes"]}, "it has classes"),
        ("ranker", {"link": "logit"}, "array of 2 classes"),
        ("booster", {"classes": MODEL["classes"]}, "array of 2 classes"),
        ("booster", {"link": "softmax"}, "cannot have 1 output"),
        ("forest", {"estimator": MODEL["estimator"]}, "Classifier cannot have the link log"),
    ],
)
def test_the_link_the_classes_and_the_estimator_must_agree(name, change, cause, load_bytes):
    model, arrays = parts.split(FILES[name])
    assert_refused(load_bytes, parts.joined(model | change, arrays), cause)


def test_every_truncation_is_refused(load_bytes):
    payload = FILES["booster"]
    for length in range(1, len(payload)):
        assert_refused(load_bytes, payload[:length], "truncated")


def mutated_bytes(payload, rng):
    start, length = rng.integers(len(payload)), pick(rng, 1, 1, 2, 8, 100)
    old = payload[start : start + length]
    flipped = bytes([old[0] ^ 1 << rng.integers(8)]) + old[1:]
    new = pick(rng, flipped, flipped, rng.bytes(len(old)), bytes(len(old)), b"", 2 * old)
    return payload[:start] + new + payload[start + length :]


@pytest.mark.parametrize("name", FILES)
def test_every_change_of_the_bytes_is_refused(name, load_bytes):
    rng = np.random.default_rng(0)
    for changed in {mutated_bytes(FILES[name], rng) for _ in range(500)} - {FILES[name]}:
        assert_refused(load_bytes, changed, "(corrupt|truncated|newer|not a gpuboost)")


def resealed_bytes(payload, rng):
    body = mutated_bytes(payload[:-32], rng)
    return parts.with_checksum(body[:16] + (len(body) + 32).to_bytes(8, "little") + body[24:])


def mutated_array(payload, rng):
    model, arrays = parts.split(payload)
    array = pick(rng, *filter(len, arrays.values()))
    place = rng.integers(len(array))
    odd = [np.nan, np.inf, -np.inf, 1e308, 1e199] if array.dtype.kind == "f" else [2**31 - 1, 255]
    near = array[place].item() + pick(rng, -2, -1, 1, 2)
    array[place] = np.array(pick(rng, *odd, -1, 0, 1, near, rng.choice(array))).astype(array.dtype)
    return parts.joined(model, arrays)


def slots_of(owner):
    for key in list(owner) if isinstance(owner, dict) else range(len(owner)):
        yield owner, key
        if isinstance(owner[key], dict | list):
            yield from slots_of(owner[key])


ODD_VALUES = (
    *(None, True, -1, 0, 1, 2, 2**31, 2**64, 0.5, 1e308, "", "cuda", "category", "\ud800", [], {}),
    *({"float": "inf"}, {"int": "f" * 200}, {"decimal": "sNaN"}, {"set": [[]]}, {"dict": [1]}),
    *({"scalar": ["<m8[s]", "01" * 8]}, {"scalar": ["<i2", "0040"]}, {"tuple": [1]}, KEY),
    *({"function": "len"}, {"float": "nan"}, False, "log", "half_logit"),
)


def mutated_header(payload, rng):
    model, arrays = parts.split(payload)
    header = parts.header_of(model, arrays)
    owner, key = pick(rng, *slots_of(header))
    other, other_key = pick(rng, *slots_of(parts.header_of(*parts.split(payload))))
    if rng.random() < 0.2:
        del owner[key]
    else:
        owner[key] = pick(rng, *ODD_VALUES) if rng.random() < 0.7 else other[other_key]
    return parts.sealed(header, arrays)


@pytest.mark.parametrize("mutate", [resealed_bytes, mutated_array, mutated_header])
def test_under_a_true_checksum_a_change_is_refused_or_predicts(mutate, load_bytes, emulator):
    rng, refused, predicted = np.random.default_rng(0), 0, 0
    for _ in range(500):
        try:
            model = load_bytes(mutate(pick(rng, *FILES.values()), rng))
        except ValueError as error:
            assert str(error).startswith("Cannot load")
            refused += 1
            continue
        try:
            assert len(model.predict(ROWS)) == len(ROWS)
        except ValueError as error:  # the change made it a model of other columns
            assert "lacks the column" in str(error) or "in training, but now" in str(error)
            continue
        booster = getattr(model, "booster_", model)
        expected = booster.predict(ROWS, device="cpu")
        assert np.isfinite(expected).all()
        predicted += 1
        if predicted % 10 == 0:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("gpuboost.backends.selection.MIN_GPU_WALKS", 0)
                assert_same_bits(booster.predict(ROWS, device="cuda"), expected)
    assert min(refused, predicted) >= 10
