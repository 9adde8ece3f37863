"""Constants and record layouts that Python and the kernels share.

Every upper-case number, enumeration and record here is also declared, under the same name, at the
top of each kernel's source. Records have no padding.
"""

from enum import IntEnum

import numpy as np


class Loss(IntEnum):
    SQUARED_ERROR = 0
    LOGISTIC = 1
    SOFTMAX = 2
    ABSOLUTE_ERROR = 3
    HUBER = 4
    QUANTILE = 5
    TWEEDIE = 6  # Poisson at the power 1, and gamma at 2
    EXPONENTIAL = 7
    LAMBDARANK = 8
    CUSTOM = 9
    ERROR_RATE = 10  # only measured


class Link(IntEnum):
    """What a raw score is of the prediction."""

    IDENTITY = 0
    LOG = 1
    LOGIT = 2
    HALF_LOGIT = 3
    SOFTMAX = 4


class Value(IntEnum):
    """The dtypes that kernels read, named as NumPy names them."""

    FLOAT32 = 0
    FLOAT64 = 1
    FLOAT16 = 2
    BFLOAT16 = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    UINT8 = 8
    UINT16 = 9
    UINT32 = 10
    UINT64 = 11
    BOOL = 12


# float64
MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
EXPONENT_VALUES = 2048
INVERSE_LN2 = 1.4426950408889634
LN2_HIGH = 0.693145751953125  # so few bits that a whole multiple of it is exact
LN2_LOW = 1.4286068203094173e-06
EXP_LIMIT = 700.0  # exp stays a normal number within this
TAME_EXP_LIMIT = 240.0  # times any target and weight, exp stays finite within this
LEAST_CURVATURE = 2.0**-10  # of a Tweedie hessian, as a share of mu^(2 - p)
SQRT2_BITS = 0x3FF6A09E667F3BCD
LOG_TERMS = 11

# Exact sums
SUM_LIMBS = 3
SUM_LIMB_BITS = 30  # 2^32 such limbs add up within an int64
MAX_SUM_EXPONENT = 2000  # biased; a sum with a larger value counts as infinite

# LambdaRank
RANKED_TOP = 30  # a pair counts if one of its rows ranks so high
RANK_SOFTENING = 0.01  # a pair's weight is divided by this plus the gap between its scores

# The constants of SplitMix64 (Steele, Lea and Flood), with Stafford's mixing factors.
HASH_STEP = 0x9E3779B97F4A7C15
HASH_FIRST_FACTOR = 0xBF58476D1CE4E5B9
HASH_SECOND_FACTOR = 0x94D049BB133111EB

# Bins. Values take the bins from 1 up.
MISSING_BIN = 0
BYTE_VALUES = 256
MAX_EDGES = BYTE_VALUES - 2
NONE = -1  # in place of a column, a cell, a default bin or an index
SET_SLOTS = 4 * BYTE_VALUES  # of the hash set of a feature's distinct values
MISSING_KEY = 2**63 - 1  # sorts after every value

# Fixed point
LIMB_BITS = 17
MAX_LIMBS = 3
HELD_ROW_BITS = 63 - 2 * LIMB_BITS  # what a gradient's limb and a hessian's leave of a word
QUARTILE_KEEPS_BITS = 8
PERCENTILE_KEEPS_BITS = 4
MEAN_KEEPS_BITS = 8
MASS_BITS = 30  # values this far below the largest add nothing to the mean
MIN_UNIT_EXPONENT = -800  # the ratio of two units stays finite

# Trees
LEAF = -1
ROOT_PATH = 0
MAX_GROUP_WORDS = 256  # of 64 interaction groups each
ROUNDING_NOISE = 2.0**-49  # a gain under this share of its terms is only their rounding error

# Categories
SUBSET = -1  # in place of the bin, in a split that sends a subset of the levels left
SUBSET_SIZE = 32  # a subset is so many ascending bins, filled up with NO_LEVEL
NO_LEVEL = 2**31 - 1
SINGLES_ONLY_BINS = 5  # up to so many bins, the missing one included, each is tried alone
RANKED_LEVEL_ROWS = 10  # a level with fewer rows in the node is too noisy to be ranked
SUBSET_ROWS = 100  # the fewest rows on either side of a ranked subset
SUBSET_SMOOTHING = 10.0  # added to the hessians of a ranked level, and to a subset's lambda

# Launch shapes and flags. A `Tuning` can give other values to those that it names.
MOVES_GRADIENTS = 0
PACKS_HISTOGRAMS = 1
WARP_SIZE = 32
ROW_THREADS = 256
ROWS_PER_THREAD = 8
CHUNK_ROWS = ROW_THREADS * ROWS_PER_THREAD
SEARCH_THREADS = 128  # few, since each takes many registers
SEARCH_BLOCKS = 4
PLAN_THREADS = 512
MAX_BATCH = PLAN_THREADS // 2
DIGIT_BITS = 11
HISTOGRAM_THREADS = 640  # with more, a thread has too few registers for its rows in flight
HISTOGRAM_BLOCKS = 1
ROWS_IN_FLIGHT = 8
FLUSH_ROWS = 2 ** (31 - LIMB_BITS)
DIRECT_ROWS = 64  # up to this many rows skip the shared table
BUILD_OVERHEAD = 1024  # what one flush of the table costs, counted in rows
MIN_SPAN = 2048  # the least work that is worth a block
WALKED_TREES = 8  # by one thread of a score update
TREES_IN_FLIGHT = 4  # for each thread of a prediction
TREES_PER_PASS = TREES_IN_FLIGHT * ROW_THREADS // WARP_SIZE


def _record(**fields: str | np.dtype) -> np.dtype:
    return np.dtype(list(fields.items()))


# Where a feature's bins are stored, and where they are in a histogram. data/bundles.py has more.
Feature = _record(
    column="i4",  # of bytes, or NONE
    default_bin="i4",  # of the rows that are not stored; NONE if each byte is the row's bin
    first_cell="i4",
    bin_count="i4",
    subset_index="i4",  # among the categorical features, or NONE
    has_entries="i4",
)

FeatureRule = _record(
    id="i8",  # the user's number for the feature, which does not depend on how X is stored
    direction="i4",  # of its monotone constraint
    has_edges="i4",
)

Bounds = _record(lower="f8", upper="f8")  # of a node's value, in the tree's units

Sums = _record(gradient="i8", hessian="i8", count="i8")

Sample = _record(
    threshold="u8",  # the least priority that is kept
    tally="u8",  # rows in the sample (low word), and kept rows among them (high word)
    wanted="i4",  # rows still to find among those that match the threshold's known bits
    settled="i4",
)

# One tree's fixed-point units, and the regularisers expressed in them.
Scales = _record(
    gradient_unit="f8",
    hessian_unit="f8",
    reg_alpha="f8",
    reg_lambda="f8",
    min_child_weight="f8",
    min_split_gain="f8",
    max_step="f8",
    subset_smoothing="f8",
    gradient_bits="i4",
    hessian_bits="i4",  # 0 where every hessian is one unit
)

# The totals at the last tree's scales, and then whether those are this tree's scales too.
Guess = _record(gradient="i8", hessian="i8", was_right="i8")

# The node whose histogram is to be subtracted from the parent's, if its slot is not negative.
Sibling = _record(slot="i4", count="i4")

Candidate = _record(left=Sums, bin="i4", missing_left="i4")

# A node of a growing tree, with its best split.
Node = _record(
    gain="f8",
    path="u8",  # a hash of the turns from the root
    bounds=Bounds,
    total=Sums,
    left=Sums,
    feature="i4",
    bin="i4",
    parent="i4",  # 2 * the parent's position in the order + the side; -1 for the root
    depth="i4",
    begin="i4",  # of its rows, in the row buffer of its depth
    held="i4",  # its rows on this worker; NONE until a worker's partition has counted them
    slot="i4",  # of its histogram
    missing_left="i2",
    expanded="i2",  # its children have been searched, or need no search
)

# A node whose rows are to be partitioned.
Split = _record(
    first_chunk="i4",
    begin="i4",
    count="i4",
    left_count="i4",
    depth="i4",
    feature="i4",
    bin="i4",
    missing_left="i4",
    subset="i8",  # where it starts, if the split has one
)

# A node whose histogram is to be built from `count` rows. `node_rows` decides its packing.
Build = _record(offset="i8", node_rows="i8", begin="i4", count="i4", depth="i4", slot="i4")

# The sizes of one tree's work lists. A tree with no children to search is finished.
Progress = _record(
    build_length="i8",
    node_count="i4",
    split_count="i4",
    child_count="i4",
    build_count="i4",
    chunk_count="i4",
    rounds="i4",
)

# A node of a finished tree. Its right child follows its left one.
GrownNode = _record(
    feature="i4",
    bin="i4",
    missing_left="i4",
    left="i4",
    value="f8",
    gain="f8",
    weight="f8",
    count="i8",
)

ForestNode = _record(
    # A threshold as a key, 64 * a subset's first level + its size, or the bits of a leaf's value.
    payload="i8",
    question="i4",  # 4 * feature + 2 * whether it has a subset + whether missing goes left, or LEAF
    left="i4",
)

# A split as TreeSHAP needs it. backends/tour.py says what the shares and the slots are.
Fork = _record(
    threshold="f8",  # NaN if it has a subset
    left_share="f8",
    earlier_share="f8",
    left_value="f8",  # 0 unless the child is a leaf
    right_value="f8",
    first_level="i8",  # of its subset
    subset_size="i4",
    place="u4",  # of its feature, among those that the forest uses
    slot="u4",
    earlier_slot="u4",
    missing_left="u1",
    left_forks="u1",  # whether the child is a split
    right_forks="u1",
    is_repeat="u1",  # whether an ancestor splits on the same feature
    left_slot="u4",  # the right child's follows it
)
