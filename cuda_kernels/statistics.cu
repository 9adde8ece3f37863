// Ordered target statistics, one block of rows at a time: the block's rows first read the sums of
// the earlier blocks, and in a second launch add their own.
//
// Shapes:  block_rows [length]; slots [row_count]; units [1 + target_count][row_count] and sums
//          [1 + target_count][slot_count], each the weights and then the weighted targets less
//          their priors; unit_sizes [1 + target_count]; priors [target_count];
//          means [target_count][row_count].
// Threads: one per row, with a layer of the grid for each target, or each plane of the sums.
// Order:   the sums are integers, and no launch both reads and writes them.

#include "arithmetic.cuh"
#include "threads.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
read_means(const int* __restrict__ block_rows, int length, const int* __restrict__ slots,
           int row_count, int slot_count, const i64* __restrict__ sums,
           const double* __restrict__ unit_sizes, const double* __restrict__ priors,
           double prior_weight, double* __restrict__ means) {
  const i64 target = blockIdx.y;
  for (i64 i = thread_in_grid(); i < length; i += threads_in_grid()) {
    const int row = block_rows[i], slot = slots[row];
    const double weight = (double)sums[slot] * unit_sizes[0];
    const double excess = (double)sums[(1 + target) * slot_count + slot] * unit_sizes[1 + target];
    means[target * row_count + row] = priors[target] + excess / (weight + prior_weight);
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
add_block(const int* __restrict__ block_rows, int length, const int* __restrict__ slots,
          int row_count, int slot_count, const i64* __restrict__ units, i64* sums) {
  const i64 plane = blockIdx.y;
  for (i64 i = thread_in_grid(); i < length; i += threads_in_grid()) {
    const int row = block_rows[i];
    add_atomically(sums + plane * slot_count + slots[row], units[plane * row_count + row]);
  }
}
