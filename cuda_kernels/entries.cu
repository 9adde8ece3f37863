// Adds the entries of each row, which are its cells outside the byte columns, to the histograms.
//
// Shapes:  row_starts [row_count + 1] into entries; the rest as in histogram.cu.
// Threads: 2^lane_bits neighbouring lanes share a row of a node. The cells are too many for a
//          shared table and each is hit seldom, so they go straight to global memory.
// Order:   every sum is an integer.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "rows.cuh"
#include "cells.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
add_entries(const Progress* __restrict__ progress, const Build* __restrict__ builds,
            const Scales* __restrict__ scales, int batch_size, const void* row_buffers,
            const i64* __restrict__ row_starts, const int* __restrict__ entries, int lane_bits,
            const int2* __restrict__ limbs, int limb_room, int row_count, int slot_count,
            int cell_words, int cell_count, i64* histograms) {
  const i64 tree = blockIdx.y, item_count = progress[tree].build_length << lane_bits;
  if (item_count == 0) return;
  const int build_count = progress[tree].build_count, lanes = 1 << lane_bits;
  const int limb_count = count_limbs(scales[tree]);
  builds += tree * 2 * batch_size;

  for (i64 item = thread_in_grid(); item < item_count; item += threads_in_grid()) {
    const i64 offset = item >> lane_bits;
    const Build build = build_at(builds, build_count, offset);
    const i64 position = offset - build.offset;
    if (position >= build.count) continue;
    const HeldRow held =
        rows_at_depth(row_buffers, row_count, tree, build.depth)[build.begin + position];
    const i64 row = row_number(held);
    const i64 first = row_starts[row] + (item & (lanes - 1)), end = row_starts[row + 1];
    if (first >= end) continue;

    i64 gradient = 0, hessian = 0;
    for (int limb = 0; limb < limb_count; ++limb) {
      const int2 value = limbs_of(held, limb_plane(limbs, limb_room, row_count, tree, limb));
      gradient += value.x * (1LL << limb * LIMB_BITS);
      hessian += value.y * (1LL << limb * LIMB_BITS);
    }
    const Packing packing = packing_of(scales[tree], (int)build.node_rows);
    i64* histogram = histograms + (tree * slot_count + build.slot) * cell_words * cell_count;
    for (i64 entry = first; entry < end; entry += lanes) {
      packing.add(histogram + entries[entry], cell_count, {gradient, hessian, 1});
    }
  }
}
