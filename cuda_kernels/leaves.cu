// Turns the best-first order into a tree with leaf values.
//
// Shapes:  orders as in plan.cu; grown [tree][2 * order_size + 1], where the children of the
//          i-th split are nodes 2i + 1 and 2i + 2; grown_subsets [tree][order_size][SUBSET_SIZE].
// Threads: one block per tree.
// Order:   nodes are independent.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "newton.cuh"

__device__ __forceinline__ GrownNode make_leaf(Sums sums, const Scales& scales, Bounds bounds) {
  const double value =
      newton_step(sums, scales, bounds).value * (scales.gradient_unit / scales.hessian_unit);
  return {LEAF, 0, 0, 0, value, 0.0, (double)sums.hessian * scales.hessian_unit, sums.count};
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 2)
finish_trees(const Progress* __restrict__ progress, const Node* __restrict__ orders, int order_size,
             const Sums* __restrict__ totals, const Scales* __restrict__ scales,
             const int* __restrict__ order_subsets, GrownNode* grown,
             int* __restrict__ grown_subsets) {
  const i64 tree = blockIdx.x;
  const Progress state = progress[tree];
  if (state.rounds == 0 || state.child_count > 0) return;  // not in use, or still growing
  const i64 start = (2 * tree + state.rounds % 2) * order_size;
  const Node* order = orders + start;
  const Scales own_scales = scales[tree];
  grown += tree * (2 * order_size + 1);

  if (threadIdx.x == 0) grown[0] = make_leaf(totals[tree], own_scales, root_bounds(own_scales));
  for (int i = threadIdx.x; i < state.node_count; i += blockDim.x) {
    grown[2 * i + 1] = make_leaf(order[i].left, own_scales, order[i].bounds);
    grown[2 * i + 2] = make_leaf(order[i].total - order[i].left, own_scales, order[i].bounds);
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
