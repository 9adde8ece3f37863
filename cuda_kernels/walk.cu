// Sends binned rows down grown trees, to add their values to the scores or to find the leaves.
//
// Shapes:  nodes [tree][node_count]; subsets [tree][node_count / 2][SUBSET_SIZE], by split;
//          scores and leaves [tree][row_count], of which one is null.
// Threads: one per row and tree.
// Order:   rows are independent.
//
// Rows walk the tree instead of being looked up by leaf: the scores are then written in order,
// and rows that the tree was not grown on need no path of their own.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
update_scores(const GrownNode* __restrict__ nodes, const int* __restrict__ subsets, int node_count,
              const Feature* __restrict__ features, const u8* __restrict__ bins, int tile_width,
              const int* __restrict__ byte_cells, const i64* __restrict__ row_starts,
              const int* __restrict__ entries, int row_count, double* __restrict__ scores,
              int* __restrict__ leaves) {
  static_assert(sizeof(GrownNode) % sizeof(int4) == 0, "a node's route is one aligned load");
  const i64 tree = blockIdx.y, first_row = tree * row_count;
  nodes += tree * node_count;

  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    const double score = scores ? scores[first_row + row] : 0.0;
    int node = 0;
    while (true) {
      const int4 route = *(const int4*)(nodes + node);  // feature, bin, missing_left, left
      if (route.x == LEAF) break;
      const Feature& feature = features[route.x];
      const u8* column = column_bytes(bins, row_count, tile_width, feature.column);
      const int byte = feature.column == NONE ? 0 : column[row * tile_width];
      const int bin = decode_bin({byte_cells, row_starts, entries}, feature, byte, row);
      const int* subset = subsets + (tree * (node_count / 2) + route.w / 2) * SUBSET_SIZE;
      node = route.w + !goes_left(bin, route.y, route.z, subset);
    }
    if (scores) {
      scores[first_row + row] = score + nodes[node].value;
    } else {
      leaves[first_row + row] = node;
    }
  }
}
