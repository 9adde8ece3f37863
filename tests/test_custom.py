"""Objectives and metrics that the user writes."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.cases import LOSSES, estimator, fingerprint, pseudo_huber, raw_scores, table
from tests.loss_cases import sample, uneven_weights
from tests.support import initial_scores_of


def squared_error(y, scores):
    return scores - y, scores * 0 + 1


def logistic(y, scores):
    return expit(scores) - y, expit(scores) * expit(-scores)


def three_classes(y, scores):
    chances = softmax(scores, axis=1)
    return chances - (y[:, None] == np.arange(3)), 1.5 * chances * (1 - chances)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("loss", "function"), list(zip(LOSSES, [squared_error, logistic, three_classes], strict=True))
)
def test_a_copy_of_a_loss_gives_its_model_from_the_same_start(loss, function, weighted):
    (X, y), weights = table(loss), uneven_weights(600) ** weighted
    built_in = estimator(loss).fit(X, y, weights)
    start = np.tile(initial_scores_of(built_in), (600, 1)).squeeze()
    custom = estimator(loss, objective=function).fit(X, y, weights, init_score=start)
    assert not initial_scores_of(custom).any()
    assert raw_scores(custom, X) + start == pytest.approx(raw_scores(built_in, X), abs=1e-4)


@pytest.mark.parametrize(
    ("loss", "shape"), [("squared_error", (600,)), ("logistic", (600,)), ("softmax", (600, 3))]
)
def test_functions_get_float_arrays_of_the_device(device, loss, shape):
    seen = []

    def objective(y, scores):
        seen.append((y, scores))
        return scores - 1, scores * 0 + 1

    def metric(y, predictions):
        seen.append((y, predictions))
        return predictions.mean()

    X, y = table(loss)
    model = estimator(loss, device=device, objective=objective, eval_metric=metric)
    model.fit(X, y, eval_set=[(X, y)])
    array = pytest.importorskip("numpy" if device == "cpu" else "cupy").ndarray
    assert len(seen) == 6
    for targets, scores in seen:
        assert isinstance(targets, array) and isinstance(scores, array)
        assert (targets.shape, scores.shape) == ((600,), shape)
        assert targets.dtype == scores.dtype == np.float64


def test_a_function_may_overwrite_its_arguments(device):
    def careless(y, scores):
        answer = pseudo_huber(y, scores)
        y[:], scores[:] = 0, 0
        return answer

    models = estimator(device=device, objective=careless), estimator(objective=pseudo_huber)
    assert len({fingerprint(model.fit(*table())) for model in models}) == 1


@pytest.mark.parametrize("convert", [list, np.float32, np.int8])
def test_host_answers_of_any_numeric_type_are_taken(device, convert):
    X, y = table()

    def fitted(convert, device):
        answer = convert(np.sign(y)), convert(np.ones(600))
        return estimator(device=device, objective=lambda *_: answer).fit(X, y)

    assert fingerprint(fitted(convert, device)) == fingerprint(fitted(np.array, "cpu"))


def test_hessians_of_zero_give_a_finite_model(device):
    def hinge(y, scores):
        is_short = (2 * y - 1) * scores < 1
        return (1 - 2 * y) * is_short, scores * 0

    X, y = table("logistic")
    model = estimator("logistic", device=device, objective=hinge, n_estimators=15).fit(X, y)
    assert model.score(X, y) > 0.8


def test_a_ranker_takes_a_custom_objective():
    (X, y), qid = sample("lambdarank"), np.arange(600) % 30
    ranker = estimator("lambdarank", objective=squared_error).fit(X, y, qid=qid)
    assert (
        ranker.predict(X).tolist()
        == estimator(objective=squared_error).fit(X, y).predict(X).tolist()
    )


def going_wrong_in_round_3(healthy, spoil):
    calls = []

    def function(y, scores):
        calls.append(healthy(y, scores))
        return spoil(calls[-1]) if len(calls) == 3 else calls[-1]

    return function


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pair: pair[0], r"not \(gradients, hessians\)"),
        (lambda pair: None, "a NoneType"),
        (lambda pair: (pair[0][1:], pair[1]), r"gradients of shape \(599,\)"),
        (lambda pair: (pair[0], pair[1][:, None]), r"hessians of shape \(600, 1\)"),
        (lambda pair: (pair[0], ["a"] * 600), "must be numbers"),
        (lambda pair: ([[1], [1, 2]], pair[1]), "gradients that are not an array"),
        (lambda pair: (pair[0] * np.nan, pair[1]), "gradients that are NaN"),
        (lambda pair: (pair[0], pair[1] * np.inf), "hessians that are infinite"),
        (lambda pair: (pair[0], -pair[1]), "negative hessians"),
    ],
)
def test_a_bad_answer_from_an_objective_names_the_round(device, spoil, message):
    model = estimator(device=device, objective=going_wrong_in_round_3(squared_error, spoil))
    with pytest.raises(ValueError, match=f"^In round 3, the objective .*{message}"):
        model.fit(*table())


def test_classes_must_be_on_the_second_axis():
    model = estimator("softmax", objective=lambda y, scores: (scores.T, scores.T))
    with pytest.raises(ValueError, match=r"round 1.*\(3, 600\).*\(600, 3\)"):
        model.fit(*table("softmax"))


@pytest.mark.parametrize(
    ("answer", "message"),
    [(np.nan, "NaN"), (np.ones(2), r"shape \(2,\)"), ("low", "a str"), (None, "a NoneType")],
)
def test_a_bad_answer_from_a_metric_names_the_round(answer, message):
    metric = going_wrong_in_round_3(lambda *_: 1.0, lambda _: answer)
    with pytest.raises(ValueError, match=f"^In round 3, the metric function .*{message}"):
        estimator(eval_metric=metric).fit(*table(), eval_set=[table()])


class Bias:
    def __call__(self, y, predictions, scale=1):
        return scale * (predictions - y).mean()


@pytest.mark.parametrize(
    ("metric", "name"),
    [(Bias(), "Bias"), (partial(Bias(), scale=1), "Bias"), (partial(np.dot), "dot")],
)
def test_any_callable_has_a_name_as_a_metric(metric, name):
    model = estimator(eval_metric=metric).fit(*table(), eval_set=[table()])
    assert list(model.evals_result_["valid_0"]) == [name]
