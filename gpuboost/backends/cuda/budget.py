"""The device buffers of a fit, and how large they can be in the memory that is free."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpuboost import layout
from gpuboost.backends.cuda.binning import bins_shape
from gpuboost.backends.cuda.source import DOUBLE2, INT2
from gpuboost.backends.peers import Peers
from gpuboost.backends.protocol import Storage
from gpuboost.backends.rules import Plan, TreeRules, Tuning

_USABLE_SHARE = 0.9  # of the free memory; the rest is for rounding, graphs and other programs
_POOL_BYTES = 2**32  # beyond this, rebuilding a histogram now and then is the better deal
_MAX_TREES = 32
_LAUNCH_BOUND_CELLS = 2**22  # below this many, launches cost more than a wasted split
_COPY_BYTES = 2**26  # a larger column-major copy would come near to doubling a fit's memory
_PLANNER_WARPS = layout.PLAN_THREADS // layout.WARP_SIZE


Buffers = dict[str, tuple[np.dtype, tuple[int, ...]]]


def bytes_of(buffers: Buffers) -> int:
    return sum(dtype.itemsize * math.prod(shape) for dtype, shape in buffers.values())


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The defaults are the least that can train. Names are those of the kernels' parameters."""

    row_count: int
    total_rows: int
    """Of all the workers."""
    feature_count: int
    categorical_count: int
    column_count: int
    entry_count: int
    output_count: int
    cell_count: int
    order_size: int
    most_waiting: int
    """Nodes that can wait to be expanded."""
    samples_rows: bool
    ranks_rows: bool
    draws_features: bool
    symmetric: bool
    widest_tile: int
    stores_gradients: bool
    packs_histograms: bool
    on_cluster: bool = False
    stores_hessians: bool = True
    """False if the host knows that each is one unit, in every tree."""
    moves_gradients: bool = False
    limb_room: int = 1
    """Limbs that are allocated. More are, once a tree needs them."""
    tree_count: int = 1
    batch_size: int = 1
    slot_count: int = 2
    column_copy: bool = False
    drawn_count: int = 0
    """Columns in the copy of those that a round has drawn; 0 for no copy."""

    @classmethod
    def least(
        cls, storage: Storage, row_count: int, output_count: int, plan: Plan, tuning: Tuning
    ) -> "Sizes":
        # A symmetric tree holds a whole level. The last one is searched, and never expanded.
        batch_size = max(plan.rules.num_leaves // 4, 1) if plan.rules.symmetric else 1
        deepest = plan.rules.max_depth - 2  # a node whose children must be leaves is not expanded
        return cls(
            row_count=row_count,
            total_rows=row_count,
            feature_count=len(storage.features),
            categorical_count=int(storage.features["subset_index"].max()) + 1,
            column_count=storage.column_count,
            entry_count=round(storage.entries_per_row * row_count),
            output_count=output_count,
            cell_count=storage.cell_count,
            order_size=plan.rules.num_leaves - 1,
            most_waiting=min(plan.rules.num_leaves // 2, 2 ** min(max(deepest, 0), 32)),
            samples_rows=plan.sampling is not None,
            ranks_rows=plan.sampling is not None and plan.sampling.top_count > 0,
            draws_features=plan.features.tree_share < 1,
            symmetric=plan.rules.symmetric,
            widest_tile=tuning.tile_width,
            stores_gradients=tuning.stores_gradients,
            packs_histograms=tuning.packs_histograms,
            batch_size=batch_size,
            slot_count=2 * batch_size,
        )

    @property
    def cell_words(self) -> int:
        """The most that cells.cuh can take for a cell: two, if hessians and counts fit one."""
        low_bits = self.limb_room * layout.LIMB_BITS + 2 * self.total_rows.bit_length()
        return 2 if self.packs_histograms and low_bits <= 63 else 3

    @property
    def sent_words(self) -> int:
        """For a cell, on a cluster. Without hessians, the gradients take their place."""
        if self.stores_hessians or not self.packs_histograms:
            return self.cell_words
        return self.cell_words - 1

    def most_builds(self, round_number: int) -> int:
        """Of one tree. A split builds one histogram, or two if its node had to give up its slot."""
        if round_number == 0:
            return 1
        waiting = min(2 ** min(round_number - 1, 32), self.most_waiting)
        loses_slots = not self.symmetric and self.slot_count - self.batch_size < self.most_waiting
        return min(waiting, self.batch_size) * (1 + loses_slots)

    def buffers(self) -> Buffers:
        rows, trees, children = self.row_count, self.tree_count, 2 * self.batch_size
        table: dict[str, tuple[np.dtype | type, tuple[int, ...]]] = {
            "samples": (layout.Sample, (1 + self.on_cluster,)),
            "exponent_counts": (np.int32, (trees, 2, layout.EXPONENT_VALUES)),
            "scales": (layout.Scales, (trees,)),
            "totals": (layout.Sums, (trees,)),
            "guesses": (layout.Guess, (trees,)),
            "row_buffers": (np.uint64 if self.moves_gradients else np.uint32, (trees, 2, rows)),
            "tree_keys": (np.uint64, (trees,)),
            "progress": (layout.Progress, (trees,)),
            "orders": (layout.Node, (trees, 2, self.order_size)),
            "children": (layout.Node, (trees, children)),
            "siblings": (layout.Sibling, (trees, children)),
            "builds": (layout.Build, (trees, children)),
            "splits": (layout.Split, (trees, self.batch_size)),
            "split_tallies": (np.uint64, (trees, self.batch_size)),
            "histograms": (np.int64, (trees, self.slot_count, self.cell_words, self.cell_count)),
            "grown": (layout.GrownNode, (trees, 2 * self.order_size + 1)),
        }
        if self.on_cluster:
            words = self.most_builds(self.batch_size + 1) * trees * self.sent_words
            table["parcel"] = (np.int64, (words * self.cell_count,))
            table["sent_cells"] = (np.int32, (self.cell_count,))
            table["sent_count"] = (np.int32, (1,))
            if self.samples_rows:
                table["row_numbers"] = (np.int32, (rows,))
        if self.stores_gradients:
            table["derivatives"] = (DOUBLE2, (self.output_count, rows))
        elif self.output_count > 1:
            table["normalisers"] = (DOUBLE2, (rows,))
        if planes := self.limb_room - self.moves_gradients:
            table["limbs"] = (INT2, (trees, planes, rows))
        if children > 2 * _PLANNER_WARPS and not self.symmetric:
            table["gaps"] = (np.int32, (trees, children))
        if self.symmetric:
            table["node_gains"] = (DOUBLE2, (trees, children, self.cell_count))
            table["gains"] = (np.float64, (trees, self.feature_count))
            table["choices"] = (np.int32, (trees, self.feature_count))
        else:
            table["slots_in_use"] = (np.uint8, (trees, self.slot_count))
            table["gains"] = (np.float64, (trees, children, self.feature_count))
            table["candidates"] = (layout.Candidate, (trees, children, self.feature_count))
        if self.samples_rows:
            table["amplified"] = (np.uint8, (rows,))
        if self.ranks_rows:
            table["priorities"] = (np.uint64, (rows,))
            table["digit_counts"] = (np.int32, (2**layout.DIGIT_BITS,))
        if self.categorical_count:
            size = layout.SUBSET_SIZE
            if not self.symmetric:
                shape = (trees, children, self.categorical_count, size)
                table["candidate_subsets"] = (np.int32, shape)
            table["order_subsets"] = (np.int32, (trees, 2, self.order_size, size))
            table["grown_subsets"] = (np.int32, (trees, self.order_size, size))
        if self.draws_features:
            table["in_tree"] = (np.uint8, (self.feature_count,))
        if self.drawn_count:
            table["drawn_columns"] = (np.int32, (self.drawn_count,))
            table["drawn_cells"] = (np.int32, (self.drawn_count, layout.BYTE_VALUES))
            table["drawn_bins"] = (np.uint8, self.tiled(self.drawn_count))
        if self.column_copy:
            table["columns"] = (np.uint8, (self.column_count, rows))
        return {name: (np.dtype(dtype), shape) for name, (dtype, shape) in table.items()}

    def tiled(self, column_count: int) -> tuple[int, int, int]:
        return bins_shape(self.row_count, column_count, self.widest_tile)

    @property
    def workspace_bytes(self) -> int:
        """With all the limbs that a tree may come to need."""
        buffers = replace(self, limb_room=layout.MAX_LIMBS).buffers()
        sample_rows = 4 * self.row_count
        storage = (
            layout.Feature.itemsize + layout.FeatureRule.itemsize
        ) * self.feature_count + 1024 * self.column_count
        return sample_rows + storage + bytes_of(buffers)

    @property
    def bins_bytes(self) -> int:
        # The entries exist twice while their parts are joined.
        listed = 8 * self.entry_count + 12 * self.row_count if self.entry_count else 0
        return math.prod(self.tiled(self.column_count)) + listed


def choose_sizes(least: Sizes, plan: Plan, free_bytes: int, tuning: Tuning) -> Sizes:
    """Spends memory first on one tree's histograms, then on copies of bins, then on more trees."""
    rules, room = plan.rules, free_bytes * _USABLE_SHARE
    pool_slots = max(_POOL_BYTES // (8 * least.cell_words * least.cell_count), 2)
    sizes = least if rules.symmetric else _with_pool(least, rules, pool_slots, room, tuning)

    copied = replace(sizes, column_copy=True)
    is_cheap = least.row_count * least.column_count <= _COPY_BYTES
    if tuning.column_copy or (
        tuning.column_copy is None and is_cheap and copied.workspace_bytes <= room
    ):
        sizes = copied

    drawn = replace(sizes, drawn_count=min(plan.features.most_drawn, least.column_count))
    is_smaller = math.prod(least.tiled(drawn.drawn_count)) < math.prod(
        least.tiled(least.column_count)
    )
    if is_smaller and drawn.workspace_bytes <= room:
        sizes = drawn

    # Moving costs 8 bytes for a partitioned row, and saves a sector for each tile of a summed one.
    tiles, _, _ = least.tiled(sizes.drawn_count or least.column_count)
    moves = tiles > 1 if tuning.moves_gradients is None else tuning.moves_gradients
    sizes = replace(sizes, moves_gradients=moves and least.row_count <= 2**layout.HELD_ROW_BITS)

    tree_count = min(least.output_count, tuning.tree_count or _MAX_TREES)
    tree_count = min(tree_count, max(pool_slots // sizes.slot_count, 1))
    while tree_count > 1 and replace(sizes, tree_count=tree_count).workspace_bytes > room:
        tree_count -= 1
    batches = -(-least.output_count // tree_count)
    return replace(sizes, tree_count=-(-least.output_count // batches))


def agree_on_sizes(sizes: Sizes, peers: Peers) -> Sizes:
    """What shapes a sum across workers is the least that any of them has chosen. Collective."""
    names = "tree_count", "batch_size", "slot_count"
    chosen = peers.gather({name: getattr(sizes, name) for name in names})
    return replace(sizes, **{name: min(own[name] for own in chosen) for name in names})


def _with_pool(
    least: Sizes, rules: TreeRules, pool_slots: int, room: float, tuning: Tuning
) -> Sizes:
    """The largest batch and pool of histograms that are of use, and that fit."""
    most_waiting = least.most_waiting
    batch_size = min(tuning.batch_size or _batch_size(least, rules), layout.MAX_BATCH)
    batch_size = min(batch_size, most_waiting)
    # This many never forces a rebuild.
    slot_count = tuning.histogram_slots or min(most_waiting + batch_size + 1, pool_slots)
    if not tuning.histogram_slots:
        slot_count = max(slot_count, min(2 * batch_size, pool_slots))
    while True:
        sizes = replace(least, slot_count=slot_count, batch_size=min(batch_size, slot_count // 2))
        if sizes.workspace_bytes <= room or slot_count == 2:
            return sizes
        slot_count = max(slot_count * 3 // 4, 2)


def _batch_size(sizes: Sizes, rules: TreeRules) -> int:
    """Larger batches take fewer rounds, but try more splits that the tree then drops."""
    drops_few = rules.depthwise or rules.num_leaves >= 0.75 * 2 ** min(rules.max_depth, 32)
    work = sizes.row_count * sizes.column_count + sizes.entry_count + sizes.cell_count
    # On a cluster, a round sends as many histograms as its batch could have.
    if drops_few or (work < _LAUNCH_BOUND_CELLS and not sizes.on_cluster):
        return rules.num_leaves // 2
    return min(max((rules.num_leaves + 1) // 8, 8), rules.num_leaves // 2)
