// Turns the best-first order into a tree with leaf values, and adds the tree to the scores.
//
// Shapes:  orders as in plan.cu; grown [tree][2 * order_size + 1], where the children of the
//          i-th split are nodes 2i + 1 and 2i + 2; scores [output][row_count];
//          grown_subsets [tree][order_size][SUBSET_SIZE], by split.
// Threads: finish_trees has one block per tree, update_scores one thread per row and tree.
// Order:   nodes and rows are independent.
//
// Rows walk the tree instead of being looked up by leaf: the scores are then written in order,
// and rows outside the sample need no path of their own.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "newton.cuh"
#include "rows.cuh"

__device__ __forceinline__ GrownNode make_leaf(Sums sums, const Scales& scales,
                                               double learning_rate) {
  const double value =
      leaf_step(sums, scales) * (scales.gradient_unit / scales.hessian_unit) * learning_rate;
  return {LEAF, 0, 0, 0, value, 0.0, (double)sums.hessian * scales.hessian_unit, sums.count};
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
finish_trees(const Progress* __restrict__ progress, const Node* __restrict__ orders, int order_size,
             const Sums* __restrict__ totals, const Scales* __restrict__ scales,
             const int* __restrict__ order_subsets, double learning_rate, GrownNode* grown,
             int* __restrict__ grown_subsets) {
  const i64 tree = blockIdx.x;
  const Progress state = progress[tree];
  if (state.rounds == 0 || state.child_count > 0) return;  // not in use, or still growing
  const i64 start = (2 * tree + state.rounds % 2) * order_size;
  const Node* order = orders + start;
  const Scales own_scales = scales[tree];
  grown += tree * (2 * order_size + 1);

  if (threadIdx.x == 0) grown[0] = make_leaf(totals[tree], own_scales, learning_rate);
  for (int i = threadIdx.x; i < state.node_count; i += blockDim.x) {
    grown[2 * i + 1] = make_leaf(order[i].left, own_scales, learning_rate);
    grown[2 * i + 2] = make_leaf(order[i].total - order[i].left, own_scales, learning_rate);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < state.node_count; i += blockDim.x) {
    GrownNode& node = grown[order[i].parent + 1];
    node.feature = order[i].feature;
    node.bin = order[i].bin;
    node.missing_left = order[i].missing_left;
    node.left = 2 * i + 1;
    node.gain = order[i].gain * (own_scales.gradient_unit / own_scales.hessian_unit) *
                own_scales.gradient_unit;
    if (order[i].bin != SUBSET) continue;
    copy_subset(order_subsets + (start + i) * SUBSET_SIZE,
                grown_subsets + (tree * order_size + i) * SUBSET_SIZE);
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
update_scores(const GrownNode* __restrict__ grown, const int* __restrict__ grown_subsets,
              int order_size, const Feature* __restrict__ features, const u8* __restrict__ bins,
              int tile_width, const int* __restrict__ byte_cells,
              const i64* __restrict__ row_starts, const int* __restrict__ entries, int row_count,
              int first_output, int output_count,
              double* __restrict__ scores) {
  static_assert(sizeof(GrownNode) % sizeof(int4) == 0, "a node's route is one aligned load");
  const i64 tree = blockIdx.y;
  if (first_output + tree >= output_count) return;
  grown += tree * (2 * order_size + 1);
  scores += (first_output + tree) * row_count;

  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    const double score = scores[row];
    int node = 0;
    while (true) {
      const int4 route = *(const int4*)(grown + node);  // feature, bin, missing_left, left
      if (route.x == LEAF) break;
      const Feature& feature = features[route.x];
      const u8* column = column_bytes(bins, row_count, tile_width, feature.column);
      const int byte = feature.column == NONE ? 0 : column[row * tile_width];
      const int bin = decode_bin({byte_cells, row_starts, entries}, feature, byte, row);
      const int* subset = grown_subsets + (tree * order_size + route.w / 2) * SUBSET_SIZE;
      node = route.w + !goes_left(bin, route.y, route.z, subset);
    }
    scores[row] = score + grown[node].value;
  }
}
