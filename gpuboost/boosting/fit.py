"""Trains one model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from gpuboost.backends.peers import StoppedError
from gpuboost.backends.protocol import Backend
from gpuboost.booster import Booster
from gpuboost.boosting.encoding import encode
from gpuboost.boosting.examples import HELD_OUT, required_hold_out
from gpuboost.boosting.loop import run_rounds
from gpuboost.boosting.preparation import prepare, reported
from gpuboost.boosting.search import fit_until_stopped, fit_with_search
from gpuboost.callbacks import as_callbacks
from gpuboost.dataset import Dataset, Source, Unbinned
from gpuboost.errors import prefixed_errors
from gpuboost.params import Params, finds_rounds
from gpuboost.randomness import seed_from
from gpuboost.tracing import phase

DEFAULT_FRACTION = 0.1
_Outcome = TypeVar("_Outcome")


@dataclass(frozen=True, kw_only=True)
class EvalSets:
    """The `eval_` arguments of `fit`."""

    eval_set: Any = None
    eval_sample_weight: Any = None
    eval_init_score: Any = None
    eval_qid: Any = None

    def open(self, params: Params, *, has_categories: bool) -> list[Source]:
        opened: list[Source] = []
        for number, own in enumerate(self.arguments()):
            with prefixed_errors(f"eval_set {number}"):
                opened.append(open_source(params, *own, has_categories=has_categories))
        return opened

    def arguments(self) -> list[tuple[Any, ...]]:
        """For each set: X, y, the weights, the offsets and the query ids."""
        sets = [] if self.eval_set is None else self.eval_set
        is_pair = isinstance(sets, tuple) and len(sets) == 2
        if isinstance(sets, Dataset) or (is_pair and not isinstance(sets[0], tuple | Dataset)):
            sets = [sets]
        if not isinstance(sets, list | tuple) or not all(map(_is_a_set, sets)):
            raise ValueError("eval_set must be a list of (X, y) pairs.")
        extras = []
        for name in ("eval_sample_weight", "eval_init_score", "eval_qid"):
            given = getattr(self, name)
            if given is not None and not (
                isinstance(given, list | tuple) and len(given) == len(sets)
            ):
                raise ValueError(f"{name} must be a list with an item for each eval_set.")
            extras.append(given or [None] * len(sets))
        pairs = [(own, None) if isinstance(own, Dataset) else own for own in sets]
        return [(*pair, *others) for pair, *others in zip(pairs, *extras, strict=True)]


def _is_a_set(item: Any) -> bool:
    return isinstance(item, Dataset) or (isinstance(item, tuple | list) and len(item) == 2)


def open_source(params: Params, X: Any, y: Any, *others: Any, has_categories: bool) -> Source:
    """`others` are the weights, the offsets and the query ids."""
    if isinstance(X, Dataset):
        if any(own is not None for own in (y, *others)):
            raise ValueError(
                "A Dataset has its own y, weights, offsets and queries. Pass it alone."
            )
        return X
    require_target(params, y)
    return Unbinned.of(X, y, *others, has_categories=has_categories, labels=params.takes_labels)


def require_target(params: Params, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(params).__name__} requires y to be passed, but the target y is None."
        )


def fit_booster(
    backend: Backend,
    params: Params,
    source: Source,
    eval_sets: Sequence[Source],
    callbacks: Any,
    start: Booster | None,
) -> Booster:
    work = partial(_fit, backend, params, source, eval_sets, callbacks, start)
    return in_session(backend, "fit", work)


def in_session(backend: Backend, name: str, work: Callable[[], _Outcome]) -> _Outcome:
    """`work` has a frame of its own, so its arrays are gone when the session frees the memory."""
    with backend.session(), phase(name):
        try:
            return work()
        except (KeyboardInterrupt, StoppedError) as interrupt:
            # It can strike inside a closure, whose arrays even a cleared frame keeps alive.
            interrupt.__context__ = None
            raise interrupt.with_traceback(None) from None


def _fit(
    backend: Backend,
    params: Params,
    source: Source,
    eval_sets: Sequence[Source],
    callbacks: Any,
    start: Booster | None,
) -> Booster:
    listeners = as_callbacks(callbacks)
    fraction, searches = params.validation_fraction, finds_rounds(params)
    if not (searches or eval_sets or fraction):
        if params.early_stopping_rounds is not None:
            fraction = DEFAULT_FRACTION
        elif params.eval_metric is not None:
            raise ValueError(
                "eval_metric needs rows to measure: pass eval_set or validation_fraction."
            )
    seed = seed_from(params.random_state)
    setup, train, validation = prepare(backend, params, source, eval_sets, seed, start)
    with reported("boosting", backend, params):
        if searches and fraction is None and _ends_with_other_rows(eval_sets, source):
            return fit_until_stopped(params, encode(setup, train, validation), listeners)
        if searches:
            return fit_with_search(params, setup, train, validation, listeners)
        if fraction is not None:
            train, validation[HELD_OUT] = required_hold_out(backend, train, float(fraction), seed)
        ensemble = encode(setup, train, validation).ensemble(setup.params)
        return run_rounds(setup.params, [ensemble], listeners).boosters[0]


def _ends_with_other_rows(eval_sets: Sequence[Source], source: Source) -> bool:
    """Users also pass the training rows as a set, to watch them. Those never say when to stop."""
    if not eval_sets:
        return False
    last, training = eval_sets[-1].info, source.info
    return last.share.total != training.share.total or last.digest_of_y() != training.digest_of_y()
