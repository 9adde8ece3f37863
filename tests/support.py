"""Every use that tests make of gpuboost's internals, so that a refactoring has one file to mend."""

import asyncio
import os
import re
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from gpuboost import GPUBoostRegressor, batch, caches, layout, limits
from gpuboost.backends import protocol, selection
from gpuboost.backends.cpu import arithmetic, gradients, partition, payback, row_loops, sampling
from gpuboost.backends.cpu import binning as cpu_binning
from gpuboost.backends.cpu import predict as cpu_predict
from gpuboost.backends.cpu import ranking as cpu_ranking
from gpuboost.backends.cpu import shap as cpu_shap
from gpuboost.backends.cpu.workspace import CpuWorkspace
from gpuboost.backends.cuda import (
    binning,
    budget,
    kernels,
    predict,
    probe,
    ranking,
    runtime,
    source,
    transfer,
)
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.cuda.nccl import NcclPeers  # noqa: F401
from gpuboost.backends.memory import to_host
from gpuboost.backends.order_statistics import values_at  # noqa: F401
from gpuboost.backends.peers import ALONE, Part, Share  # noqa: F401
from gpuboost.backends.protocol import Problem
from gpuboost.backends.queries import Queries
from gpuboost.backends.rules import SWEEP, Sampling, Tuning
from gpuboost.backends.sums import exact_sum
from gpuboost.boosting import ordered, pilot, prefixes
from gpuboost.boosting.ensemble import Ensemble
from gpuboost.boosting.grower import Grower
from gpuboost.boosting.preparation import prepare
from gpuboost.boosting.slots import Slots
from gpuboost.data import bundles, cuts
from gpuboost.data.cells import take_rows
from gpuboost.data.pieces import Pieces  # noqa: F401
from gpuboost.data.rebinning import read_bins
from gpuboost.data.tables import MatrixTable
from gpuboost.dataset import Unbinned
from gpuboost.edges import Edges
from gpuboost.params import PLAIN_DEFAULTS
from gpuboost.randomness import Purpose, hash_counter, stream_key
from tests.emulator import emulate

LIMITS = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
PLAIN_VALUES = PLAIN_DEFAULTS
"""What 'auto' stands for beside an integer n_estimators."""
SWEPT_VALUES = [(name, value) for name, values in SWEEP.items() for value in values]
FLUSH_ROWS = layout.FLUSH_ROWS
LIMB_BITS = layout.LIMB_BITS
BIN_SAMPLE_ROWS = cuts.SAMPLE_ROWS
GRID_ROWS = cpu_binning._GRID_STEPS
"""From so many rows on, NumPy finds bins by a lookup grid."""
LONGEST_COUNTED_QUERY = ranking.LONGEST_COUNTED_QUERY
MIN_GPU_WALKS = selection.MIN_GPU_WALKS
JIT_GAIN = selection._JIT_GAIN
# The sizes at which a kernel takes another warp, block, chunk or path.
ROW_LIMITS = {
    layout.WARP_SIZE,
    layout.DIRECT_ROWS,
    layout.ROW_THREADS,
    layout.HISTOGRAM_THREADS,
    layout.CHUNK_ROWS,
    layout.MIN_SPAN,
    layout.MIN_SPAN - layout.BUILD_OVERHEAD,
    layout.HISTOGRAM_THREADS * layout.ROWS_IN_FLIGHT,
    layout.FLUSH_ROWS,
}
FEATURE_LIMITS = {4, 8, 16, layout.WARP_SIZE, 2 * layout.WARP_SIZE}
LEAF_LIMITS = {layout.WARP_SIZE, layout.ROW_THREADS, layout.PLAN_THREADS, 2 * layout.PLAN_THREADS}

portable_exp, portable_log = arithmetic.portable_exp, arithmetic.portable_log


# Models


def trees_of(model):
    """Record arrays of nodes, by round and then by output. Node 0 is the root."""
    return model.booster_.forest.trees()


def initial_scores_of(model):
    return model.booster_.forest.initial_scores


def is_leaf(nodes):
    return nodes["feature"] == layout.LEAF


def subsets_of(model):
    """For each tree, a list with each node's set of level numbers, which is empty for most."""
    forest = model.booster_.forest
    nodes = np.split(forest.subset_levels, forest.subset_starts[1:])
    return [
        [set(own.tolist()) for own in nodes[root : root + size]]
        for root, size in zip(forest.roots, forest.tree_sizes, strict=True)
    ]


def has_leaf_tables(model):
    return model.booster_.forest.leaf_tables is not None


@contextmanager
def predicting_by(way):
    """By "walk", or by "table" wherever a forest has tables, whichever would be quicker."""
    least_walks, most_questions = (0, 1e9) if way == "table" else (np.inf, -1)
    with (
        patch.object(cpu_predict, "_TABLE_WALKS", least_walks),
        patch.object(cpu_predict, "_TABLE_ROWS", 1),
        patch.object(predict, "_QUESTIONS_PER_STEP", most_questions),
        patch.object(predict, "_on_card", predict._upload),  # or an earlier choice would stay
    ):
        yield


def slabs_of(rows):
    """Makes a host batch go in slabs of at most so many rows."""
    return patch.multiple(batch, _SLAB_SCORES=1, _LEAST_SLAB_ROWS=rows)


def cached_owner_count():
    return len(caches._by_owner)


def used_features_of(model):
    return model.booster_.forest.used_features


def statistics_of(model):
    """Each has its `columns`, `keys` and `values`."""
    return model.booster_.encoding.statistics


def split_statistics_of(model):
    """The columns of each statistic that some tree splits on."""
    places = used_features_of(model) - model.n_features_in_
    return {model.booster_.encoding.sources[own] for own in places[places >= 0]}


def schema_of(model):
    return model.booster_.schema


def levels_of(model, feature):
    """In the order of their numbers."""
    return schema_of(model).levels[feature].values


# Datasets


def edges_of(dataset, feature):
    (place,) = np.flatnonzero(dataset.binned.binning.features == feature)
    return dataset.binned.binning.edges.of(place)


def bins_between(edges, values):
    """The bins that the NumPy backend gives one feature's values."""
    backend, table = selection.CpuBackend(), MatrixTable.of(values[:, None])
    with backend.session():
        return backend.bin_features(table, Edges(edges, np.array([len(edges)])), 1).ravel()


def binned_arrays_of(dataset):
    bins, edges = dataset.binned.bins, dataset.binned.binning.edges
    stored = {"columns": bins.columns, "row_starts": bins.row_starts, "entries": bins.entries}
    return stored | {"edges": edges.values.view(np.int64), "edge_counts": edges.counts}


def binning_of(dataset):
    """All that workers must agree on."""
    binning, storage = dataset.binned.binning, dataset.binned.bins.storage
    return (
        binning.schema,
        binning.features,
        binning.edges.values,
        binning.edges.counts,
        vars(storage),
    )


def row_bins_of(dataset):
    """For each row, its bins and then the hash that breaks its ties."""
    backend, binned = dataset.choose_backend(dataset), dataset.binned
    with backend.session():
        features = range(len(binned.binning.features))
        columns = [to_host(read_bins(backend, binned.bins, own)) for own in features]
    return np.column_stack([*columns, to_host(binned.tie_breaks)])


def byte_columns_of(dataset):
    return dataset.binned.bins.storage.column_count


def entry_count_of(dataset):
    entries = dataset.binned.bins.entries
    return 0 if entries is None else len(entries)


def paths_taken(dataset, model):
    """Which ways of storing and of splitting a fit on `dataset` used."""
    features, nodes = dataset.binned.bins.storage.features, model.booster_.forest.nodes
    has_column, has_entries = features["column"] != layout.NONE, features["has_entries"] > 0
    shares_column = has_column & (np.bincount(features["column"] + 1)[features["column"] + 1] > 1)
    is_used = np.isin(dataset.binned.binning.features, nodes["feature"])
    paths = {
        "subsets": nodes["subset_size"] > 1,
        "many levels": is_used & (features["bin_count"] > layout.BYTE_VALUES),
        "bundles": is_used & shares_column,
        "spills": is_used & shares_column & has_entries,
        "entries": is_used & ~has_column,
    }
    return {name for name, flags in paths.items() if flags.any()}


# Cards


def _forget_kernels():
    for cached in (kernels._module, kernels.load_kernel, source.assemble, source.signatures):
        cached.cache_clear()


@contextmanager
def _fresh_process():
    """As if gpuboost had never looked for a GPU, both inside the block and after it."""

    def forget():
        _forget_kernels()
        probe.ask_driver.cache_clear()
        selection._warn_once.cache_clear()
        runtime._pools_in_use.clear()
        for values in list(caches._by_owner.values()):
            values.clear()

    forget()
    try:
        with patch.object(probe, "_started_in", None):
            yield
    finally:
        forget()


@contextmanager
def emulated(*, jit_gain=1, **options):
    """`emulate`, with nothing carried over from or to another card.

    Host batches go to it from `MIN_GPU_WALKS` on even with jit, since larger ones take long.
    """
    with (
        _fresh_process(),
        emulate(**options) as machine,
        patch.object(selection, "_JIT_GAIN", jit_gain),
    ):
        yield machine


@contextmanager
def cuda_session():
    backend = CudaBackend(0, n_jobs=2)
    with backend.session():
        yield backend


def has_real_gpu():
    with _fresh_process():
        try:
            probe.usable_card(None)
        except probe.GpuUnavailableError:
            return False
    return True


def driver_answering(status, version=13000):
    """Stands in for the NVIDIA driver: its start-up status, or None if it is not installed."""
    return patch.object(probe, "ask_driver", lambda: (status, version))


# Choices that must not change a model


@contextmanager
def tuned(
    *, multiprocessors=None, chunk_bytes=None, always_bundle=False, sample_rows=None, **knobs
):
    """Makes estimators use `Tuning(**knobs)`.

    With few `multiprocessors` or `chunk_bytes`, small inputs take the loops of large ones. With few
    `sample_rows`, bundles are proposed in error, and have to spill.
    """
    with ExitStack() as stack:

        def override(owner, name, value):
            stack.enter_context(patch.object(owner, name, value))

        for name in ("CpuBackend", "CudaBackend"):
            override(selection, name, partial(getattr(selection, name), tuning=Tuning(**knobs)))
        if multiprocessors:
            limits_of = runtime.Limits.of
            override(
                runtime.Limits,
                "of",
                lambda card: replace(limits_of(card), multiprocessors=multiprocessors),
            )
        if chunk_bytes:
            override(transfer, "CHUNK_BYTES", chunk_bytes)
            override(predict, "CHUNK_BYTES", chunk_bytes)
            override(binning, "SORT_CELLS", chunk_bytes // 8)
            override(CudaBackend, "part_size", chunk_bytes)
        if always_bundle:
            override(bundles, "_saves_enough", lambda columns, table: True)
        if sample_rows:
            override(bundles, "_SAMPLE_ROWS", sample_rows)
        yield


LOAD_SECONDS, COMPILE_SECONDS = payback._LOAD_SECONDS, payback._COMPILE_SECONDS


def fresh_payback(code_version):
    """What a new process has."""
    return payback.Payback(lambda: code_version)


def without_column_copy():
    return patch.multiple(partition, _COPIED_COLUMNS=0, _COPIED_BYTES=0)


def walking_within_bounds():
    """Makes the compiled walk raise for an index past the end of an array."""
    import numba

    from gpuboost.backends.cpu.loops.walk import walk_rows

    checked = numba.njit(walk_rows, boundscheck=True)
    return patch("gpuboost.backends.cpu.walk._compiled_walk", lambda: checked)


@contextmanager
def growing_by(way):
    """By "numpy" or by "jit". Yields a set that collects the kinds of steps that fits have used."""
    used, use_steps = set(), CpuWorkspace._use_steps

    def recording(workspace, **options):
        use_steps(workspace, **options)
        used.add(type(workspace._steps).__name__)

    variables = {"GPUBOOST_DISABLE_JIT": str(int(way == "numpy")), "GPUBOOST_EAGER_JIT": "1"}
    with patch.dict(os.environ, variables), patch.object(CpuWorkspace, "_use_steps", recording):
        yield used
    assert ("NumpySteps" if way == "numpy" else "CompiledSteps") in used


@contextmanager
def recorded_limb_counts():
    """Yields a set that collects the limb counts which the NumPy backend chooses."""
    seen, finished_trees = set(), CpuWorkspace._finished_trees

    def recording(workspace):
        scales = workspace._growth.scales[: workspace._settings["tree_count"]]
        bits = {*scales["gradient_bits"].tolist(), *scales["hessian_bits"].tolist()} - {0}
        seen.update(-(-own // LIMB_BITS) for own in bits)
        return finished_trees(workspace)

    with patch.object(CpuWorkspace, "_finished_trees", recording):
        yield seen


@contextmanager
def recorded_samples():
    """Yields a list that collects each round's factor for each row, 0 outside its sample."""
    samples, prepare_round = [], Ensemble._prepare_round

    def recording(ensemble):
        prepare_round(ensemble)
        rows, factors = ensemble._workspace.sampled_rows()
        samples.append(np.zeros(ensemble._problem.row_count))
        samples[-1][to_host(rows)] = 1 if factors is None else to_host(factors)

    with patch.object(Ensemble, "_prepare_round", recording):
        yield samples


# Loops over rows

Loss, Link = layout.Loss, layout.Link


@contextmanager
def row_steps(*, compiled, n_jobs):
    """Yields the CPU's steps over rows, on arrays. Even a few rows go to all the threads."""
    backend = selection.CpuBackend(n_jobs)

    def derivatives(*, in_pairs, queries=None, **rows):
        if queries is not None:
            queries = Queries(np, queries, rows["targets"], layout.RANKED_TOP, [rows["targets"]])
        problem = protocol.Problem(**rows, queries=queries)
        if in_pairs:
            backend.compute_derivatives(problem, found := np.empty((*problem.scores.shape, 2)))
        else:
            twin = gradients if queries is None else cpu_ranking
            found = np.empty((2, *problem.scores.shape))
            twin.compute_gradients(problem, found, backend._workers)
        return found

    def ndcg(queries, grades, scores):
        return exact_sum(backend, backend.ndcg_terms(Queries(np, queries, grades, 10), scores))

    def sample(values, key, **rules):
        return sampling.draw_sample(
            values, Sampling(**rules), key, backend._workers, Share(values.shape[2])
        )

    with (
        patch.dict(os.environ, GPUBOOST_DISABLE_JIT=str(int(not compiled)), GPUBOOST_EAGER_JIT="1"),
        patch.object(row_loops, "_THREAD_ELEMENTS", 16),
        backend.session(),
    ):
        yield SimpleNamespace(
            derivatives=derivatives,
            ndcg=ndcg,
            sample=sample,
            n_jobs=n_jobs,
            slots=Slots,
            losses=lambda link, **rows: backend.row_losses(protocol.Problem(**rows), link),
            sum_limbs=lambda values: backend.sum_limbs([values])[0],
            sum_groups=lambda pairs, **own: backend.sum_groups(
                pairs, protocol.Grouping(**own, peers=ALONE)
            ),
        )


# SHAP values


def always_on_gpu():
    """No host batch is too small for the trip."""
    return patch.object(selection, "MIN_GPU_WALKS", 0)


def shap_batches(cells):
    return patch.object(cpu_shap, "_BATCH_CELLS", cells)


def with_empty_branch(model):
    """A copy in which no training row went right at the first root, as a file may have it."""
    forest, copied = model.booster_.forest, copy(model)
    nodes, pending = forest.nodes.copy(), [2]
    nodes["count"][0] = nodes["count"][1]
    while pending:
        nodes["count"][own := pending.pop()] = 0
        pending += [] if is_leaf(nodes[own]) else [nodes["left"][own], nodes["left"][own] + 1]
    copied.booster_ = replace(model.booster_, forest=replace(forest, nodes=nodes))
    return copied


# Ordered boosting


def ordering_rules():
    return SimpleNamespace(
        order_count=prefixes.ORDER_COUNT,
        smallest_prefix=prefixes.SMALLEST_PREFIX,
        least_rows=ordered._LEAST_PREFIX_ROWS,
    )


def places_in_order(numbers, order, seed=0):
    """Of rows or queries, from 0 to 1."""
    key = stream_key(seed, Purpose.ROW_ORDER, order)
    return hash_counter(key, numbers.astype(np.uint64)) / 2.0**64


# Choices that change a model


def bin_sample(rows):
    """Takes bin edges from so many rows, so that small tables are sampled too."""
    return patch.object(cuts, "SAMPLE_ROWS", rows)


def sample_groups(cells):
    return patch.object(cuts, "GROUP_CELLS", cells)


def parquet_batches(cells):
    return patch("gpuboost.data.parquet.BATCH_CELLS", cells)


def screening_sample(rows):
    """Chooses the encodings of categories on so many rows."""
    return patch.object(pilot, "SAMPLE_ROWS", rows)


def with_limit(name, value):
    """Lowers a limit in every module that has imported it."""
    stack = ExitStack()
    for module in [own for key, own in sys.modules.items() if key.startswith("gpuboost.")]:
        if hasattr(module, name):
            stack.enter_context(patch.object(module, name, value))
    return stack


def subset_rules():
    """Read on each call, so that they follow `with_constants`."""
    names = "SUBSET_SIZE SINGLES_ONLY_BINS RANKED_LEVEL_ROWS SUBSET_ROWS SUBSET_SMOOTHING"
    return SimpleNamespace(**{name.lower(): getattr(layout, name) for name in names.split()})


@contextmanager
def with_constants(**constants):
    """Changes `layout`'s constants for NumPy and for the kernels. Compiled loops keep theirs."""
    _forget_kernels()
    try:
        with patch.multiple(layout, **constants), patch.dict(os.environ, GPUBOOST_DISABLE_JIT="1"):
            yield
    finally:
        _forget_kernels()


# Kernel sources


@contextmanager
def edited_kernels(edit):
    """Compiles `edit(file name, text)` in place of each kernel file and header."""
    read = source._read
    _forget_kernels()
    try:
        with patch.object(source, "_read", lambda name: edit(name, read(name))):
            yield
    finally:
        _forget_kernels()


@contextmanager
def rows_stored_as_if(row_count, pretended_count):
    """Lays out a fit of `row_count` rows as one of `pretended_count`, and visits the real ones.

    Kernels then compute the offsets of a huge table, in the time of a small one. Not for GOSS,
    whose weights depend on the count.
    """
    bins_shape, buffers, launch = binning.bins_shape, budget.Sizes.buffers, kernels.Launch

    def stretched_launch(card, kernel, grid, threads, arguments, *rest):
        arguments = arguments | {"row_count": pretended_count}
        return launch(card, kernel, grid, threads, arguments, *rest)

    with (
        patch.object(binning, "bins_shape", lambda _, *rest: bins_shape(pretended_count, *rest)),
        patch.object(
            budget.Sizes, "buffers", lambda own: buffers(replace(own, row_count=pretended_count))
        ),
        patch.object(kernels, "Launch", stretched_launch),
        edited_kernels(lambda _, text: re.sub(r"< row_count\b", f"< {row_count}", text)),
    ):
        yield


# Clusters


def grown_in_shares(X, y, **params):
    """Returns a function that grows a few trees on a worker's rows, and gives their bytes."""
    model = GPUBoostRegressor(n_estimators=1, device="cpu", **params)
    source = Unbinned.of(X, y, None, None, None, has_categories=True, labels=False)
    setup, train, _ = prepare(selection.CpuBackend(1), model, source, [], 0, None)

    def grow(peers, rows):
        backend, plan = selection.CpuBackend(1), setup.plan(len(y))
        share = Share(len(y), peers, rows) if peers else None
        scores = np.zeros((1, len(rows)))
        problem = Problem(
            loss=layout.Loss.SQUARED_ERROR,
            targets=y[rows],
            weights=None,
            scores=scores,
            share=share,
        )
        with backend.session():
            workspace = backend.open_workspace(take_rows(backend, train.bins, rows), problem, plan)
            grower, grown = Grower(workspace, plan.rules), []
            for key in range(3):
                workspace.compute_gradients()
                if plan.sampling:
                    workspace.sample_rows(hash_counter(0, key))
                if plan.features.tree_share < 1:
                    workspace.select_features(np.arange(X.shape[1]) != key)
                grown += grower.grow(0, key)
                workspace.add_trees(grown[-1:], 0, 1.0, [])
        return [array.tobytes() for tree in grown for array in tree]

    return grow


@contextmanager
def compiling_by_thread():
    """Yields a function by which a thread says after how many of its steps `jit` starts to pay."""
    own = threading.local()

    def pays(_):
        own.steps = getattr(own, "steps", np.inf) - 1
        return own.steps < 0

    with patch("gpuboost.backends.cpu.jit.pays", pays):
        yield lambda steps: setattr(own, "steps", steps)


def asking_at_once(count):
    """The scores that the workers pass around in one sum, for an area under a curve."""
    return patch("gpuboost.objectives.metrics._ASKED_AT_ONCE", count)


def dask_seats():
    """The jobs that this process, a Dask worker, is in."""
    from gpuboost.dask import seat

    return list(seat._seats)


def without_pause_grace():
    return patch("gpuboost.dask.job._PAUSE_SECONDS", 0)


def stretches_by_worker(*arguments):
    from gpuboost.dask import balance

    return balance.stretches_by_worker(*arguments)


def on_waiting_links(size, work):
    """`work(peers)` on threads whose links, like UCX's, end a write only once it is read."""
    from gpuboost.dask.peers import DaskPeers

    async def run():
        loop, queues = asyncio.get_running_loop(), defaultdict(asyncio.Queue)

        def peers_of(rank):
            async def link(other):
                async def write(message):
                    queues[rank, other].put_nowait(message)
                    await queues[rank, other].join()

                async def read():
                    message = await queues[other, rank].get()
                    queues[other, rank].task_done()
                    return [getattr(own, "data", own) for own in message]

                return SimpleNamespace(write=write, read=read)

            def wait(call):
                return asyncio.run_coroutine_threadsafe(asyncio.wait_for(call, 30), loop).result()

            return DaskPeers(SimpleNamespace(rank=rank, addresses=[""] * size, link=link, run=wait))

        return await asyncio.gather(*(asyncio.to_thread(work, peers_of(at)) for at in range(size)))

    return asyncio.run(run())


def on_dask_peers(workers, work):
    """`work(peers)` on each of those workers of the current client. Returns the first's result."""
    from gpuboost.dask.job import Job
    from gpuboost.dask.peers import DaskPeers

    with Job(workers) as job:
        job.enrol()
        return job.wait(job.launch(lambda seat: work(DaskPeers(seat)), dict.fromkeys(workers, ())))
