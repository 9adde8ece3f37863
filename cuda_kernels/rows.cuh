// Where a training row's bins and a node's rows are stored.

// Bytes are [tile][row][width], and width is a power of two. Width 1 is the column-major copy.
// The column's byte of row r is at the returned address + r * width.
__device__ __forceinline__ const u8* column_bytes(const u8* bins, int row_count, int width,
                                                  int column) {
  const int in_tile = column & (width - 1);
  return bins + (i64)(column - in_tile) * row_count + in_tile;
}

// What it takes to find a bin of a feature that has a default. data/bundles.py describes it.
struct Listed {
  const int* byte_cells;
  const i64* row_starts;
  const int* entries;
};

// `byte` is the row's byte in the feature's column, if it has one.
__device__ __forceinline__ int decode_bin(const Listed& listed, const Feature& feature, int byte,
                                          i64 row) {
  if (feature.default_bin == NONE) return byte;
  const auto is_own = [&](int cell) {
    return (u32)(cell - feature.first_cell) < (u32)feature.bin_count;
  };
  int cell = NONE;
  if (feature.column != NONE) cell = listed.byte_cells[(i64)feature.column * BYTE_VALUES + byte];
  if (feature.has_entries && !is_own(cell)) {
    const int* entries = listed.entries + listed.row_starts[row];
    const int length = (int)(listed.row_starts[row + 1] - listed.row_starts[row]);
    const int place = count_leading(length, [&](int i) { return entries[i] < feature.first_cell; });
    if (place < length) cell = entries[place];
  }
  return is_own(cell) ? cell - feature.first_cell : feature.default_bin;
}

__device__ __forceinline__ bool is_below(int bin, int last_left_bin, int missing_left) {
  return bin == MISSING_BIN ? missing_left != 0 : bin <= last_left_bin;
}

__device__ __forceinline__ bool goes_left(int bin, int last_left_bin, int missing_left,
                                          const int* subset) {
  if (bin == MISSING_BIN || last_left_bin != SUBSET) {
    return is_below(bin, last_left_bin, missing_left);
  }
#pragma unroll
  for (int step = SUBSET_SIZE / 2; step > 0; step /= 2) {
    if (subset[step - 1] < bin) subset += step;
  }
  return *subset == bin;
}

// The node that holds a place in the round's rows, which are laid end to end.
__device__ __forceinline__ Build build_at(const Build* builds, int build_count, i64 offset) {
  return builds[count_leading(build_count, [&](int i) { return builds[i].offset <= offset; }) - 1];
}

// A row as a node holds it: its number, and with MOVES_GRADIENTS its lowest limbs above that.
template <int MOVES>
struct HeldWord {
  using Type = u32;
};
template <>
struct HeldWord<1> {
  using Type = u64;
};
using HeldRow = HeldWord<MOVES_GRADIENTS>::Type;

__device__ __forceinline__ HeldRow hold_row(int row, int2 limbs) {
  if (!MOVES_GRADIENTS) return row;
  return (HeldRow)(((u64)(i64)limbs.x << LIMB_BITS | limbs.y) << HELD_ROW_BITS | row);
}

__device__ __forceinline__ int row_number(HeldRow held) {
  return MOVES_GRADIENTS ? (int)held & ((1 << HELD_ROW_BITS) - 1) : (int)held;
}

// Limbs are [tree][limb_room - MOVES_GRADIENTS][row_count], without those that the rows hold.
template <class Pair>
__device__ __forceinline__ Pair* limb_plane(Pair* limbs, int limb_room, i64 row_count, i64 tree,
                                            int limb) {
  if (MOVES_GRADIENTS && limb == 0) return nullptr;
  return limbs + (tree * (limb_room - MOVES_GRADIENTS) + limb - MOVES_GRADIENTS) * row_count;
}

__device__ __forceinline__ int2 limbs_of(HeldRow held, const int2* plane) {
  if (!MOVES_GRADIENTS || plane) return plane[row_number(held)];
  return make_int2((int)((i64)held >> (HELD_ROW_BITS + LIMB_BITS)),
                   (int)((i64)held >> HELD_ROW_BITS) & ((1 << LIMB_BITS) - 1));
}

// A tree has two row buffers, [tree][2][row_count], which alternate with depth.
__device__ __forceinline__ HeldRow* rows_at_depth(const void* row_buffers, int row_count, int tree,
                                                  int depth) {
  return (HeldRow*)row_buffers + (i64)(2 * tree + depth % 2) * row_count;
}
