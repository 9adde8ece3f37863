// Moves the rows of every node in the round's batch to its two children.
//
// Shapes:  splits, split_tallies [tree][batch_size]; row_buffers [tree][2][row_count];
//          split_bins [tile][row_count][split_width], which is the column-major copy if it exists.
// Threads: a block takes CHUNK_ROWS rows of one node at a time, and claims room on both sides
//          with one atomic. The histogram has already told where the right child starts.
//          A worker of a cluster cannot know that, and fills the right child from its end.
// Order:   chunks land in any order, and later kernels only sum integers over a node's rows.
//          Within a chunk the rows keep their order, so that neighbours still share sectors.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
partition_rows(const Progress* __restrict__ progress, const Split* __restrict__ splits,
               u64* split_tallies, int batch_size, const u8* __restrict__ split_bins,
               int split_width, int row_count, const Feature* __restrict__ features,
               const int* __restrict__ byte_cells, const i64* __restrict__ row_starts,
               const int* __restrict__ entries, const int* __restrict__ order_subsets,
               int on_cluster, void* row_buffers) {
  const int tree = blockIdx.y;
  const int split_count = progress[tree].split_count, chunk_count = progress[tree].chunk_count;
  splits += (i64)tree * batch_size;
  split_tallies += (i64)tree * batch_size;

  for (int chunk = blockIdx.x; chunk < chunk_count; chunk += gridDim.x) {
    const int index =
        count_leading(split_count, [&](int i) { return splits[i].first_chunk <= chunk; }) - 1;
    const Split split = splits[index];
    const HeldRow* source = rows_at_depth(row_buffers, row_count, tree, split.depth) + split.begin;
    const Feature feature = features[split.feature];
    const u8* column = column_bytes(split_bins, row_count, split_width, feature.column);
    const int warp_first =
        (chunk - split.first_chunk) * CHUNK_ROWS + warp_index() * WARP_SIZE * ROWS_PER_THREAD;
    const int first = warp_first + lane_index();

    HeldRow rows[ROWS_PER_THREAD];
    int bytes[ROWS_PER_THREAD];
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; ++step) {
      // A lane past the end repeats the last row, which keeps the loads free of branches.
      rows[step] = source[min(first + step * WARP_SIZE, split.count - 1)];
    }
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; ++step) {
      bytes[step] = feature.column == NONE ? 0 : column[(i64)row_number(rows[step]) * split_width];
    }
    u32 left_steps = 0;
    if (feature.default_bin == NONE && split.bin != SUBSET) {  // the usual case, with no branches
#pragma unroll
      for (int step = 0; step < ROWS_PER_THREAD; ++step) {
        left_steps |= is_below(bytes[step], split.bin, split.missing_left) << step;
      }
    } else {
#pragma unroll
      for (int step = 0; step < ROWS_PER_THREAD; ++step) {
        const int row = row_number(rows[step]);
        const int bin = decode_bin({byte_cells, row_starts, entries}, feature, bytes[step], row);
        left_steps |= goes_left(bin, split.bin, split.missing_left, order_subsets + split.subset)
                      << step;
      }
    }
    u32 lefts[ROWS_PER_THREAD];
    int left_count = 0;
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; ++step) {
      const bool exists = first + step * WARP_SIZE < split.count;
      lefts[step] = __ballot_sync(WHOLE_WARP, (left_steps >> step & 1) && exists);
      left_count += __popc(lefts[step]);
    }

    const int warp_rows = min(max(split.count - warp_first, 0), WARP_SIZE * ROWS_PER_THREAD);
    const int right_count = warp_rows - left_count;
    const u64 start = claim_for_warp(split_tallies + index, make_tally(left_count, right_count));
    HeldRow* target = rows_at_depth(row_buffers, row_count, tree, split.depth + 1) + split.begin;
    int next_left = tally_low(start);
    int next_right = on_cluster ? split.count - tally_high(start) - right_count
                                : split.left_count + tally_high(start);
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; ++step) {
      const int lefts_before = lanes_before(lefts[step]);
      const bool is_left = lefts[step] >> lane_index() & 1;
      if (first + step * WARP_SIZE < split.count) {
        target[is_left ? next_left + lefts_before : next_right + lane_index() - lefts_before] =
            rows[step];
      }
      next_left += __popc(lefts[step]);
      next_right += WARP_SIZE - __popc(lefts[step]);
    }
  }
}
