"""From the arguments of a fit to its binned examples."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from numbers import Real

import numpy as np

from gpuboost.backends.protocol import Array, Backend, Bins, Storage
from gpuboost.backends.rules import Plan
from gpuboost.booster import Booster
from gpuboost.boosting.defaults import candidates
from gpuboost.boosting.examples import Examples
from gpuboost.boosting.plan import make_plan, symmetric_depth
from gpuboost.boosting.screening import may_need_statistics
from gpuboost.data.binning import Binned, Binning, bin_alike, bin_data, encoded
from gpuboost.data.rebinning import with_stored_statistics
from gpuboost.data.spread import Spread
from gpuboost.data.tables import BaseTable
from gpuboost.data.targets import RowInfo, Targets, prepare_targets, prepare_weights
from gpuboost.dataset import Dataset, Source, Unbinned
from gpuboost.errors import prefixed_errors
from gpuboost.layout import Link
from gpuboost.objectives.initial import class_masses
from gpuboost.objectives.metrics import chosen_metrics
from gpuboost.objectives.objective import Objective
from gpuboost.params import ClassifierParams, Params, RankerParams
from gpuboost.tracing import phase


@dataclass(frozen=True)
class Setup:
    """What all the models of one fit or cross-validation share."""

    backend: Backend
    params: Params
    """One of `defaults.candidates`."""
    objective: Objective
    binning: Binning
    seed: int
    start: Booster | None

    def plan(self, row_count: int) -> Plan:
        return make_plan(self.params, self.objective, row_count, self.binning)


def prepare(
    backend: Backend,
    params: Params,
    source: Source,
    eval_sets: Sequence[Source],
    seed: int,
    start: Booster | None,
) -> tuple[Setup, Examples, dict[str, Examples]]:
    """Everything that can be refused without bins is refused first."""
    with reported("targets", backend, params):
        targets = _targets(backend, params, source.info, None if start is None else start.classes)
        objective = Objective.of(params, targets.class_count).scaled_to(targets)
        objective.check_targets(backend, targets)
        if any(map(callable, chosen_metrics(params, objective))) and targets.share.peers.size > 1:
            raise ValueError(
                "eval_metric cannot be a function on a cluster, where no worker has all the rows. "
                "Name a built-in metric."
            )
        if start is not None:
            _check_continuation(params, objective, start)
            if start.had_offsets != bool(source.info.init_score):
                had = "with" if start.had_offsets else "without"
                raise ValueError(f"init_model was trained {had} an init_score, and must go on so.")
        if params.boosting_type == "rf" and targets.class_count and source.info.init_score:
            raise ValueError("A classifier with boosting_type='rf' cannot take an init_score.")
        eval_targets = []
        for number, own in enumerate(eval_sets):
            with prefixed_errors(f"eval_set {number}"):
                if bool(own.info.init_score) != bool(source.info.init_score):
                    raise ValueError("init_score and eval_init_score must be given together")
                eval_targets.append(_targets(backend, params, own.info, targets.classes))
                objective.check_targets(backend, eval_targets[-1])
        if isinstance(params, ClassifierParams) and params.class_weight is not None:
            targets = _weigh_classes(backend, targets, params.class_weight)

    column_count = (source if isinstance(source, Dataset) else source.data).shape[1]
    params = candidates(params, targets.share.total, column_count, objective.hessian_scale)[0]
    symmetric_depth(params)  # to refuse too many levels now
    with reported("binning", backend, params):
        binned = _bin(backend, params, objective, source, targets, start)
        setup = Setup(backend, params, objective, binned.binning, seed, start)
        earlier = _earlier_sums(setup, source, binned.bins, targets)
        validation = {}
        for number, (own, own_targets) in enumerate(zip(eval_sets, eval_targets, strict=True)):
            with prefixed_errors(f"eval_set {number}"):
                levels = None
                if own is source:
                    bins = binned.bins
                elif isinstance(own, Dataset):
                    raise ValueError("another Dataset has other bins. Pass (X, y) instead")
                else:
                    bins = bin_alike(
                        backend, own.data, own_targets.rows, own_targets.share, binned.binning
                    )
                    levels = _levels_of(setup, own, own_targets)
                sums = _earlier_sums(setup, own, bins, own_targets)
            validation[f"valid_{number}"] = Examples(bins, own_targets, None, sums, levels)
    return setup, Examples(binned.bins, targets, binned.tie_breaks, earlier), validation


def _levels_of(setup: Setup, source: Unbinned, targets: Targets) -> BaseTable | None:
    backend, schema = setup.backend, setup.binning.schema
    if not may_need_statistics(schema, setup.params.categorical_encoding):
        return None
    columns = schema.telling_unseen, np.array(sorted(schema.levels)), "the model"
    return encoded(backend, source.data, targets.rows, targets.share, *columns).joined()


@contextmanager
def reported(name: str, backend: Backend, params: Params) -> Iterator[None]:
    start = time.perf_counter()
    with phase(name):
        yield
    if params.verbose > 0:
        seconds = time.perf_counter() - start
        print(f"gpuboost: {name} took {seconds:.3f} s on {backend.name}", file=sys.stderr)


def _targets(
    backend: Backend, params: Params, info: RowInfo, classes: np.ndarray | None
) -> Targets:
    if isinstance(params, RankerParams) and info.qid is None:
        raise ValueError("A ranking needs the query of each row: pass qid, and eval_qid.")
    if info.qid is not None and not isinstance(params, RankerParams):
        raise ValueError("qid is for rankings: use GPUBoostRanker or the objective 'lambdarank'.")
    classify = isinstance(params, ClassifierParams)
    return prepare_targets(backend, info, classify=classify, classes=classes if classify else None)


def _weigh_classes(backend: Backend, targets: Targets, chosen: str | Mapping) -> Targets:
    assert targets.classes is not None
    labels = targets.classes.tolist()
    if isinstance(chosen, str):
        masses = class_masses(backend, targets)
        factors = [float(Fraction(min(masses), mass)) for mass in masses]
    else:
        for label, factor in chosen.items():
            if label not in labels:
                raise ValueError(f"class_weight has {label!r}, which is not among the classes.")
            if not (isinstance(factor, Real) and 0 < float(factor) < np.inf):
                raise ValueError(f"class_weight must hold positive numbers, got {factor!r}.")
        factors = [float(chosen.get(label, 1)) for label in labels]
    weights = backend.asarray(np.array(factors) / max(factors))[targets.values.astype(np.int64)]
    weights = weights if targets.weights is None else weights * targets.weights
    weights = backend.xp.maximum(weights, np.finfo(np.float64).smallest_normal)
    return replace(targets, weights=prepare_weights(backend, weights, targets.share)[0])


def _check_continuation(params: Params, objective: Objective, start: Booster) -> None:
    if start.link != objective.link:
        raise ValueError(
            f"init_model's raw scores have the {start.link.name.lower()} link, but those of the "
            f"objective {objective.name!r} have the {objective.link.name.lower()} link."
        )
    if start.averaged != (params.boosting_type == "rf"):
        raise ValueError("init_model was trained with another boosting_type.")
    for item in () if params.categorical_features is None else params.categorical_features:
        if start.schema.find(item, "categorical_features") not in start.schema.levels:
            raise ValueError(f"categorical_features has {item!r}, which is numeric in init_model.")


def _bin(
    backend: Backend,
    params: Params,
    objective: Objective,
    source: Source,
    targets: Targets,
    start: Booster | None,
) -> Binned:
    if isinstance(source, Dataset):
        if start is not None and start.schema != source.binned.binning.schema:
            raise ValueError(
                "init_model has other columns or levels than the Dataset. Pass X and y."
            )
        return source.binned
    return bin_data(
        backend,
        source.data,
        targets.rows,
        targets.share,
        params,
        hash_rows=objective.is_ranking,
        schema=None if start is None else start.schema,
        check_room=partial(_check_room, backend, params, objective, targets),
    )


def _check_room(
    backend: Backend,
    params: Params,
    objective: Objective,
    targets: Targets,
    binning: Binning,
    storage: Storage,
) -> None:
    plan = Setup(backend, params, objective, binning, 0, None).plan(targets.share.total)
    backend.check_room(storage, len(targets.values), objective.output_count, plan)


def _earlier_sums(setup: Setup, source: Source, bins: Bins, targets: Targets) -> Array | None:
    backend, start = setup.backend, setup.start
    if start is None:
        return None
    if isinstance(source, Unbinned):
        sums = first_sums(backend, start.forest.initial_scores, targets, averaged=start.averaged)
        # Copies, so that what is uploaded for them does not stay on the card after the fit.
        start = replace(start, forest=replace(start.forest), encoding=replace(start.encoding))
        encode, width = partial(start.table_of, name="init_model"), len(start.forest.used_features)
        tables = Spread.encoded(backend, source.data, targets.rows, targets.share, encode, width)
        for part, table in tables:
            own = sums[:, part]
            own[...] = backend.predict(start.forest, table, Link.IDENTITY, own.T, False).T
        return sums
    binning = setup.binning
    if start.encoding.statistics:
        nodes = start.forest.nodes
        binning, bins = with_stored_statistics(backend, binning, bins, start.encoding, nodes)
    sums = sums_by_bins(backend, start, binning, bins, targets)
    if sums is None:
        raise ValueError("init_model splits at values where the Dataset has no edge. Pass X and y.")
    return sums


def sums_by_bins(
    backend: Backend, model: Booster, binning: Binning, bins: Bins, targets: Targets
) -> Array | None:
    """Of the model's trees, as (outputs, rows). None if its splits are not between these bins."""
    trees = model.forest.to_grown(binning.edges, binning.features)
    if trees is None:
        return None
    sums = first_sums(backend, model.forest.initial_scores, targets, averaged=model.averaged)
    walker = backend.open_walker(bins)
    for first in range(0, len(trees), len(sums)):
        walker.add_trees(trees[first : first + len(sums)], sums)
    return sums


def first_sums(
    backend: Backend, initial_scores: np.ndarray, targets: Targets, *, averaged: bool = False
) -> Array:
    """What the first tree is added to, as (outputs, rows). A forest's trees are summed from 0."""
    sums = backend.xp.zeros((len(initial_scores), len(targets.values)), np.float64)
    if not averaged:
        sums += backend.asarray(initial_scores[:, None])
        if targets.offsets is not None:
            sums += targets.offsets
    return sums
