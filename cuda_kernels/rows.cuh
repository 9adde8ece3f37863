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

__device__ __forceinline__ bool goes_left(int bin, int last_left_bin, int missing_left,
                                          const int* subset) {
  if (bin == MISSING_BIN) return missing_left != 0;
  if (last_left_bin != SUBSET) return bin <= last_left_bin;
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

// A tree has two row buffers, [tree][2][row_count], which alternate with depth.
__device__ __forceinline__ i64 row_buffer_start(int row_count, int tree, int depth) {
  return (i64)(2 * tree + depth % 2) * row_count;
}

// The roots of all trees share the sample, so no tree has to copy it.
__device__ __forceinline__ const int* rows_at_depth(const int* sample_rows, const int* row_buffers,
                                                    int row_count, int tree, int depth) {
  return depth == 0 ? sample_rows : row_buffers + row_buffer_start(row_count, tree, depth);
}
