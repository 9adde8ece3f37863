"""Allocates a fit's device buffers, and shapes the launches over them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost import layout
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.budget import Sizes
from gpuboost.backends.cuda.kernels import Launch, Launcher, Records, allocate, upload_records
from gpuboost.backends.protocol import Problem, Storage
from gpuboost.backends.rules import Plan, Tuning

_OPTIONAL_BUFFERS = "amplified priorities in_tree candidate_subsets order_subsets grown_subsets"
_OPTIONAL_BUFFERS += " derivatives normalisers limbs gaps row_numbers"
_QUANTISED_ROWS = 2  # for a thread, where they are too few to fill the card


def problem_arguments(problem: Problem) -> dict[str, Any]:
    names = "loss loss_parameter targets weights scores row_count output_count"
    names += " max_bits bounded_derivatives unit_hessians"
    return {name: getattr(problem, name) for name in names.split()}


def allocate_arguments(
    launcher: Launcher,
    sizes: Sizes,
    storage: Storage,
    bins: dict[str, Any],
    problem: Problem,
    plan: Plan,
) -> dict[str, Any]:
    """The buffers and constants of a fit, under the names by which the kernels take them."""
    cupy, groups = runtime.import_cupy(), plan.features.groups
    table_height = -(-int(storage.column_heights.max(initial=1)) // 4) * 4
    plane_bytes = table_height * layout.WARP_SIZE * 4
    categorical_features = np.flatnonzero(storage.features["subset_index"] != layout.NONE)
    arguments: dict[str, Any] = {
        **bins,
        **vars(sizes),
        **vars(plan.rules),
        **(vars(plan.sampling) if plan.sampling else {}),
        **problem_arguments(problem),
        "feature_rules": upload_records(plan.features.features),
        "feature_groups": None if groups is None else cupy.asarray(groups),
        "group_words": 0 if groups is None else groups.shape[1],
        "cell_words": sizes.cell_words,
        "sent_words": sizes.sent_words,
        "limits_nodes": plan.features.limits_nodes,
        "node_share": plan.features.node_share,
        "categorical_features": cupy.asarray(categorical_features.astype(np.int32)),
        "lane_bits": min(int(storage.entries_per_row / 2).bit_length(), 5),
        "table_height": table_height,
        "table_planes": min(launcher.limits.shared_bytes // plane_bytes, 3),
        "sample_rows": cupy.arange(sizes.row_count, dtype=np.int32) if sizes.samples_rows else None,
        **dict.fromkeys(_OPTIONAL_BUFFERS.split()),
        **{name: allocate(dtype, shape) for name, (dtype, shape) in sizes.buffers().items()},
    }
    if arguments["table_planes"] < 2:
        raise RuntimeError(
            f"This GPU has {launcher.limits.shared_bytes // 1024} KiB of shared memory for a "
            "block, and 255 bins need 64 KiB. Set max_bin to 191 or less."
        )

    arguments["exponent_counts"].fill(0)
    for name in ("scales", "guesses", "grown"):
        arguments[name].storage.fill(0)
    if sizes.ranks_rows:
        arguments["digit_counts"].fill(0)
    if sizes.on_cluster:
        arguments["parcel"].fill(0)
        arguments["totals"].storage.fill(0)
    if problem.share is not None and arguments["row_numbers"] is not None:
        arguments["row_numbers"].set(problem.share.numbers_in(np, np.int32))
    # This worker's, and then that of all, which in one process is the same record.
    every_row, samples = np.zeros(1 + sizes.on_cluster, layout.Sample), arguments["samples"].storage
    for place, count in ((0, sizes.row_count), (-1, sizes.total_rows)):
        every_row["tally"][place] = count << 32 | count
    samples.set(every_row.view(np.uint8))
    arguments["sample"] = Records(layout.Sample, samples[: layout.Sample.itemsize])
    arguments["whole_sample"] = Records(layout.Sample, samples[-layout.Sample.itemsize :])
    if not sizes.column_copy:
        return arguments | {"split_bins": bins["bins"], "split_width": bins["tile_width"]}
    launcher.over("binning.copy_columns", sizes.row_count, arguments)()
    return arguments | {"split_bins": arguments["columns"], "split_width": 1}


def with_constants(launcher: Launcher, sizes: Sizes, tuning: Tuning) -> Launcher:
    """For the kernels that are compiled with the choices of `tuning` and of `sizes`."""
    names = "rows_in_flight histogram_threads histogram_blocks direct_rows build_overhead"
    names += " min_span search_blocks packs_histograms"
    choices = {name: getattr(tuning, name) for name in names.split()}
    choices["moves_gradients"] = sizes.moves_gradients
    return replace(launcher, constants=tuple((n.upper(), int(v)) for n, v in choices.items()))


def tree_launches(
    launcher: Launcher,
    sizes: Sizes,
    plan: Plan,
    tuning: Tuning,
    arguments: dict[str, Any],
    histogram_arguments: dict[str, Any],
) -> dict[str, Launch]:
    """Each grid is sized for the most work that a round can have."""
    rows, trees, children = sizes.row_count, sizes.tree_count, 2 * sizes.batch_size
    per_thread = layout.ROWS_PER_THREAD
    histogram_arguments = arguments | histogram_arguments
    tiles, multiprocessors = histogram_arguments["bins"].shape[0], launcher.limits.multiprocessors
    built_rows = rows + sizes.batch_size * tuning.build_overhead
    table_bytes = 4 * layout.WARP_SIZE * arguments["table_planes"] * arguments["table_height"]
    planner = "symmetric.plan_level" if sizes.symmetric else "plan.plan_round"

    def per_tree(kernel: str, items: int, per_thread: int = 1, **shape: int) -> Launch:
        return launcher.over(kernel, items, arguments, layers=trees, per_thread=per_thread, **shape)

    launches = [
        per_tree("quantise.count_exponents", rows, _QUANTISED_ROWS),
        launcher.blocks("quantise.choose_scales", trees, arguments),
        per_tree("quantise.quantise_rows", rows, _QUANTISED_ROWS),
        launcher.blocks("plan.start_trees", 1, arguments, threads=layout.WARP_SIZE),
        per_tree(
            "partition.partition_rows", rows + sizes.batch_size * layout.CHUNK_ROWS, per_thread
        ),
        per_tree(
            "histogram.clear_histograms",
            sizes.batch_size * max(sizes.cell_count // 2, layout.CHUNK_ROWS),
            per_thread,
        ),
        launcher.blocks(planner, trees, arguments, threads=layout.PLAN_THREADS),
        launcher.blocks("leaves.finish_trees", trees, arguments),
    ]
    if sizes.on_cluster:
        launches += [
            launcher.blocks("cluster.place_rows", trees, arguments, threads=layout.PLAN_THREADS),
            per_tree("cluster.move_parcel", sizes.batch_size * sizes.cell_count, per_thread),
        ]
    if sizes.stores_gradients:
        launches.append(launcher.over("gradients.compute_gradients", rows, arguments))
    if arguments["normalisers"] is not None:
        launches.append(launcher.over("gradients.normalise_rows", rows, arguments))
    if arguments["gaps"] is not None:
        blocks = -(-children * layout.WARP_SIZE // layout.SEARCH_THREADS)
        shape = {"layers": trees, "threads": layout.SEARCH_THREADS}
        launches.append(launcher.blocks("plan.place_children", blocks, arguments, **shape))
    if tiles:
        kernel = "histogram.build_histograms"
        shape = {"threads": tuning.histogram_threads, "shared_bytes": table_bytes}
        resident = min(launcher.resident_blocks(kernel, **shape), tuning.histogram_blocks)
        spans = -(-tiles * built_rows * trees // tuning.min_span)
        blocks = min(spans, resident * multiprocessors)
        launches.append(launcher.blocks(kernel, blocks, histogram_arguments, **shape))
    if arguments["entries"] is not None:
        launches.append(per_tree("entries.add_entries", built_rows << arguments["lane_bits"]))
    # Each has a warp for so many items.
    searches = {"split.find_splits": 0, "subsets.find_subsets": children * sizes.categorical_count}
    if sizes.categorical_count < sizes.feature_count:
        searches["split.find_splits"] = children * sizes.feature_count
    if sizes.symmetric:
        searches = {
            "symmetric.measure_questions": children * sizes.feature_count,
            "symmetric.sum_questions": sizes.feature_count,
        }
    launches += [
        per_tree(kernel, items * layout.WARP_SIZE, threads=layout.SEARCH_THREADS)
        for kernel, items in searches.items()
        if items
    ]
    if plan.features.limits_nodes:
        askers = 1 if sizes.symmetric else children
        launches.append(launcher.blocks("features.limit_features", askers, arguments, layers=trees))
    if sizes.ranks_rows:
        launches.append(launcher.over("sampling.rank_rows", rows, arguments))
    if sizes.samples_rows:
        launches.append(
            launcher.over("sampling.draw_sample", rows, arguments, per_thread=per_thread)
        )
    return {launch.name: launch for launch in launches}


def radix_selection(
    launcher: Launcher, arguments: dict[str, Any], sum_digits: Callable[[], None]
) -> Callable[[], None]:
    """Fixes the threshold digit by digit. Once it separates the rows, the rest do nothing."""
    launches: list[Callable[[], None]] = []
    for unknown in range(64, 0, -layout.DIGIT_BITS):
        digit = arguments | {
            "known_bits": 2**64 - 2**unknown,
            "shift": max(unknown - layout.DIGIT_BITS, 0),
        }
        launches += [
            launcher.over(
                "sampling.count_digits",
                digit["row_count"],
                digit,
                per_thread=layout.ROWS_PER_THREAD,
            ),
            sum_digits,
            launcher.blocks("sampling.pick_digit", 1, digit),
        ]

    def run() -> None:
        for launch in launches:
            launch()

    return run
