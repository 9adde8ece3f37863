"""The loops of binning.py and of data/cells.py, for `jit.compiled`.

A block of cells comes as flat float64, with the distances from a cell to that of the next row and
of the next feature, so that one signature serves every table. Indices are unsigned, which spares
Numba its test for negative ones.
"""

import numpy as np
from numpy import float64, int64, uint64

from gpuboost.layout import BYTE_VALUES, HASH_STEP, MISSING_BIN

_TILE_ROWS = 128  # whose cells stay in the first cache while each feature takes its turn
GRID_STEPS = 1024
_SLOT_BITS = 11
SET_SLOTS = 2**_SLOT_BITS
EMPTY_SLOT = int(float64(np.nan).view(int64))

Grid = np.dtype(
    [
        ("origin", "f8"),
        ("scale", "f8"),
        ("reach", "u8"),
        ("edges", "f8", BYTE_VALUES),
        ("firsts", "u1", GRID_STEPS),
    ],
    align=True,
)
"""A value's step never falls as the value rises. So however the arithmetic rounds, it is above the
first `firsts[step]` edges, and a search of fewer than `reach` more gives its bin."""


def step_of(value: float, origin: float, scale: float) -> np.uint64:
    place = (value - origin) * scale
    place = place if place > 0.0 else 0.0  # NaN too
    return uint64(int64(place if place < GRID_STEPS - 1.0 else GRID_STEPS - 1.0))


def make_grids(edges: np.ndarray, starts: np.ndarray, grids: np.ndarray) -> None:
    for feature in range(len(grids)):
        grid, first = grids[feature], starts[feature]
        count = starts[feature + 1] - first
        origin, scale = 0.0, 0.0
        if count > 2:  # without the outer edges, which may be beside an infinity
            origin = edges[first + 1]
            scale = (GRID_STEPS - 1) / (edges[first + count - 2] - origin)
            scale = scale if 0.0 < scale < np.inf and count > 3 else 1.0
        reach, run, step = 1, 0, 0
        for place in range(count):
            own = int64(step_of(edges[first + place], origin, scale))
            run = run + 1 if own < step else 1
            reach = 2 * reach if run == reach else reach
            while step <= own:
                grid["firsts"][step] = place
                step += 1
        for step in range(step, GRID_STEPS):  # noqa: B020 (it goes on from there)
            grid["firsts"][step] = count
        for step in range(GRID_STEPS):  # so that no search leaves the edges
            grid["firsts"][step] = min(grid["firsts"][step], BYTE_VALUES - reach)
        for place in range(BYTE_VALUES):
            grid["edges"][place] = edges[first + place] if place < count else np.inf
        grid["origin"], grid["scale"], grid["reach"] = origin, scale, reach


def bin_block(
    cells: np.ndarray,
    row_step: int,
    feature_step: int,
    grids: np.ndarray,
    bins: np.ndarray,
    first_column: int,
) -> None:
    """Each stage is a loop of its own over a tile's rows, so none waits for the row before."""
    values, passed = np.empty(_TILE_ROWS, float64), np.empty(_TILE_ROWS, uint64)
    for first_row in range(0, len(bins), _TILE_ROWS):
        count = uint64(min(len(bins) - first_row, _TILE_ROWS))
        for feature in range(len(grids)):
            grid = grids[feature]
            origin, scale, edges, firsts = (
                grid["origin"],
                grid["scale"],
                grid["edges"],
                grid["firsts"],
            )
            first_cell = uint64(first_row * row_step + feature * feature_step)
            for row in range(count):
                values[row] = cells[first_cell + uint64(row) * uint64(row_step)]
            for row in range(count):
                passed[row] = step_of(values[row], origin, scale)
            for row in range(count):
                passed[row] = firsts[passed[row]]
            stride = grid["reach"] >> uint64(1)
            while stride:
                for row in range(count):
                    is_above = edges[passed[row] + stride - uint64(1)] < values[row]
                    passed[row] += stride * uint64(is_above)
                stride >>= uint64(1)
            column = uint64(first_column + feature)
            for row in range(count):
                own = passed[row] + uint64(1) if values[row] == values[row] else uint64(MISSING_BIN)
                bins[uint64(first_row) + uint64(row), column] = own


def collect_distinct(
    cells: np.ndarray,
    row_step: int,
    feature_step: int,
    row_count: int,
    sets: np.ndarray,
    rooms: np.ndarray,
) -> None:
    """Adds values to each feature's hash set until it has no room. NaN is an empty slot."""
    for first_row in range(0, row_count, _TILE_ROWS):
        for feature in range(len(sets)):
            for row in range(first_row, min(first_row + _TILE_ROWS, row_count)):
                if rooms[feature] == 0:
                    break
                value = float64(cells[uint64(row * row_step + feature * feature_step)] + 0.0)
                key = value.view(int64) if value == value else EMPTY_SLOT
                mixed = (uint64(key) ^ uint64(key) >> uint64(32)) * uint64(HASH_STEP)
                slot = mixed >> uint64(64 - _SLOT_BITS)
                while sets[feature, slot] != key:
                    if sets[feature, slot] == EMPTY_SLOT:
                        sets[feature, slot] = key
                        rooms[feature] -= 1
                        break
                    slot = (slot + uint64(1)) & uint64(SET_SLOTS - 1)


def count_below(values: np.ndarray, low: int, high: int, bound: float, or_equal: bool) -> int:
    """`searchsorted`, for an answer that is known to lie from `low` to `high`."""
    while low < high:
        middle = (low + high) >> 1
        value = values[uint64(middle)]
        if value < bound or (or_equal and value == bound):
            low = middle + 1
        else:
            high = middle
    return low


def cut_at_steps(
    stored: np.ndarray, negatives: int, skipped: int, step: int, gaps: np.ndarray
) -> int:
    """`_cuts` of binning.py, which gives up when `gaps` is full. Returns how many it has.

    The values are the stored ones, except that the zeros among them are `skipped` fewer.
    """
    length = len(stored) - skipped
    zeros_end = count_below(stored, negatives, len(stored), 0.0, True) - skipped
    count, last_cut, probe = 0, 0, step - 1
    while probe < length:
        begin, end = negatives, zeros_end
        if not negatives <= probe < zeros_end:
            shift, low, high = (0, 0, negatives) if probe < negatives else (skipped, end, length)
            place, low, high = probe + shift, low + shift, high + shift
            begin, end = place, place + 1
            if begin > low and stored[begin - 1] == stored[place]:
                begin = count_below(stored, max(low, place - step), place, stored[place], False)
            if end < high and stored[end] == stored[place]:
                end = count_below(stored, end, high, stored[place], True)
            begin, end = begin - shift, end - shift
        for cut in (begin if end - begin >= step else 0, end):
            if last_cut < cut < length:
                if count == len(gaps):
                    return count + 1
                for side in range(2):
                    place = cut - 1 + side
                    is_zero = negatives <= place < zeros_end
                    place += skipped if place >= negatives else 0
                    gaps[count, side] = 0.0 if is_zero else stored[place]
                count, last_cut = count + 1, cut
        probe = probe + step if end <= probe + step else end + step - 1 - end % step
    return count


def find_sorted_gaps(stored: np.ndarray, implicit_zeros: int, gaps: np.ndarray) -> int:
    """Fills the start of `gaps`, whose length is the most that there may be."""
    negatives = count_below(stored, 0, len(stored), 0.0, False)
    stored_zeros = count_below(stored, negatives, len(stored), 0.0, True) - negatives
    zeros = stored_zeros + implicit_zeros
    count = cut_at_steps(stored, negatives, stored_zeros - min(zeros, 1), 1, gaps)
    if count <= len(gaps):
        return count
    too_fine, step = 0, len(stored) + implicit_zeros
    while step - too_fine > 1:
        middle = (too_fine + step) // 2
        count = cut_at_steps(stored, negatives, stored_zeros - min(zeros, middle), middle, gaps)
        if count <= len(gaps):
            step = middle
        else:
            too_fine = middle
    return cut_at_steps(stored, negatives, stored_zeros - min(zeros, step), step, gaps)


def find_cells(
    rows: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
    first_cells: np.ndarray,
    default_bins: np.ndarray,
    kept_rows: np.ndarray,
    cells: np.ndarray,
) -> int:
    """`CellFinder._search`. Returns how many entries it kept."""
    count = uint64(0)
    for entry in range(len(values)):
        feature, value = uint64(features[entry]), values[entry]
        first = uint64(starts[feature])
        left = uint64(starts[feature + uint64(1)]) - first
        # A level's number says how many edges it has passed.
        guess = uint64(int64(value)) if 1.0 <= value < left else uint64(0)
        passed = first + guess
        if not (value <= edges[passed] and (guess == 0 or edges[passed - uint64(1)] < value)):
            passed = first
            while left > 1:
                half = left >> uint64(1)
                passed += half * uint64(edges[passed + half - uint64(1)] < value)
                left -= half
        own = int64(passed - first) + 1 if value == value else MISSING_BIN
        kept_rows[count], cells[count] = rows[entry], first_cells[feature] + own
        count += uint64(own != default_bins[feature])
    return int64(count)  # type: ignore[return-value]


def pack_cells(
    rows: np.ndarray,
    cells: np.ndarray,
    places: np.ndarray,
    cell_bytes: np.ndarray,
    columns: np.ndarray,
    is_entry: np.ndarray,
) -> None:
    """`_pack` of data/cells.py, for one tile of columns."""
    for entry in range(len(cells) - 1, -1, -1):  # as in NumPy, the last of a clash gets the byte
        row, cell = uint64(rows[entry]), uint64(cells[entry])
        column = uint64(places[cell])
        is_entry[entry] = cell_bytes[cell] == 0 or columns[row, column] != 0
        if not is_entry[entry]:
            columns[row, column] = cell_bytes[cell]
