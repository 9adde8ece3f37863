// Where a training row's bins and a node's rows are stored.

// Bins are [tile][row][width], and width is a power of two. Width 1 is the column-major copy.
// The feature's bin of row r is at the returned address + r * width.
__device__ __forceinline__ const u8* feature_bins(const u8* bins, int row_count, int width,
                                                  int feature) {
  const int in_tile = feature & (width - 1);
  return bins + (i64)(feature - in_tile) * row_count + in_tile;
}

__device__ __forceinline__ bool goes_left(int bin, int last_left_bin, int missing_left) {
  return bin == MISSING_BIN ? missing_left != 0 : bin <= last_left_bin;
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
