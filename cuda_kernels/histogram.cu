// Sums the gradients, hessians and rows of each bin, for all the nodes of a round.
//
// Shapes:  bins [tile][row_count][tile_width]; row_buffers and limbs as in rows.cuh; builds
//          [tree][2 * batch_size]; histograms [tree][slot_count][cell_words][cell_count], as in
//          cells.cuh; byte_cells [column][BYTE_VALUES].
//          The shared table is [table_height][table_planes][32] of int32.
// Threads: the rows of every (tree, tile, pass, node) are laid end to end, and each block takes
//          an equal span. A lane loads one 32-bit word of a row, which is four columns.
// Order:   every sum is an integer.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "rows.cuh"
#include "cells.cuh"

static_assert((i64)FLUSH_ROWS * ((1 << LIMB_BITS) - 1) <= 0x7fffffff, "a cell must not overflow");

constexpr int ABSENT = -1;

// One walk over the rows: which limb it reads, and where each of its planes starts in a bin.
struct Pass {
  int limb, gradient, hessian, count;
};

// A table with room for two planes leaves the counts to a pass of their own.
__device__ __forceinline__ bool counts_go_apart(const Scales& scales, int table_planes) {
  return table_planes < 3 && scales.hessian_bits > 0;
}

__device__ __forceinline__ int count_passes(const Scales& scales, int table_planes) {
  return count_limbs(scales) + counts_go_apart(scales, table_planes);
}

__device__ constexpr Pass lay_out(int limb, bool gradient, bool hessian, bool count) {
  return {limb, gradient ? 0 : ABSENT, hessian ? WARP_SIZE : ABSENT,
          count ? (1 + hessian) * WARP_SIZE : ABSENT};
}

__device__ __forceinline__ Pass describe_pass(const Scales& scales, int table_planes, int index) {
  const bool apart = counts_go_apart(scales, table_planes);
  if (apart && index == 0) return lay_out(0, false, false, true);
  const int limb = index - apart;
  return lay_out(limb, limb * LIMB_BITS < scales.gradient_bits,
                 limb * LIMB_BITS < scales.hessian_bits, index == 0);
}

// Some of one node's rows, in one tile.
struct Segment {
  const HeldRow* rows;
  int length;
  const u8* tile;
  const int2* limbs;
  const int* byte_cells;  // of the tile's columns
  int column_count;       // in the tile, without its padding
  i64* histogram;
  Packing packing;
};

// The table's column is its bank. In step s, the lane with word q of the warp's row r takes
// feature 4q + (s + r) % 4, so four rows never meet in a column. A narrow tile puts more rows in
// a warp, and each further four use another copy of its columns. No data can cause a conflict.
//
// The planes are fixed at compile time: a test before each atomic took five times the instructions.
template <bool GRADIENT, bool HESSIAN, bool COUNT>
__device__ __forceinline__ void add_to_table(const Segment& segment, int tile_width, int bin_size,
                                             int* table) {
  constexpr Pass pass = lay_out(0, GRADIENT, HESSIAN, COUNT);
  const int lanes_per_row = tile_width / 4;
  const int word = threadIdx.x & (lanes_per_row - 1);
  const int row_shift = __ffs(lanes_per_row) - 1;
  const int row_in_warp = lane_index() >> row_shift;
  const int first_column = row_in_warp / 4 * tile_width + 4 * word;
  const int rows_per_step = HISTOGRAM_THREADS >> row_shift;
  const u8* words = segment.tile + 4 * word;

  for (int first = threadIdx.x >> row_shift; first - row_in_warp < segment.length;
       first += rows_per_step * ROWS_IN_FLIGHT) {
    HeldRow rows[ROWS_IN_FLIGHT];
    u32 packed[ROWS_IN_FLIGHT];
    int2 values[ROWS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      // A lane past the end repeats the last row, which keeps the loads free of branches.
      rows[i] = __ldg(segment.rows + min(first + i * rows_per_step, segment.length - 1));
    }
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      packed[i] = __ldcs((const u32*)(words + (u64)(u32)row_number(rows[i]) * (u32)tile_width));
      values[i] = limbs_of(rows[i], segment.limbs);
    }
    // Or the compiler moves each row's loads down to its atomics. It would still move those of
    // read-only data, so `limbs` is not declared to be that.
    __syncwarp();
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      if (first + i * rows_per_step >= segment.length) break;
      const u32 turned = __funnelshift_r(packed[i], packed[i], 8 * row_in_warp);
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        int* cell = table + first_column + (step + row_in_warp) % 4;
        cell = (int*)((u8*)cell + (turned >> 8 * step & 0xff) * (4 * bin_size));
        if (GRADIENT) atomicAdd(cell + pass.gradient, values[i].x);
        if (HESSIAN) atomicAdd(cell + pass.hessian, values[i].y);
        if (COUNT) atomicAdd(cell + pass.count, 1);
      }
    }
  }
}

// Takes four neighbouring columns of one bin out of a plane, with all their copies.
__device__ __forceinline__ int4 take_sums(int* first, int plane, int tile_width) {
  int4 sums = make_int4(0, 0, 0, 0);
  if (plane == ABSENT) return sums;
#pragma unroll 1
  for (int copy = 0; copy < WARP_SIZE; copy += tile_width) {
    int4& cells = *(int4*)(first + plane + copy);
    const int4 own = cells;
    sums = make_int4(sums.x + own.x, sums.y + own.y, sums.z + own.z, sums.w + own.w);
    cells = make_int4(0, 0, 0, 0);
  }
  return sums;
}

// Moves the table into the histogram and leaves it zero. A warp takes at least four neighbouring
// bins of each feature, so that their atomics share a sector.
__device__ __forceinline__ void flush_table(const Segment& segment, const Pass& pass,
                                            int tile_width, int table_height, int bin_size,
                                            i64 scale, i64 cell_count, int* table) {
  const int first_feature = 4 * threadIdx.x & (tile_width - 1);
  const int bin_shift = __ffs(tile_width / 4) - 1;
  for (int bin = threadIdx.x >> bin_shift; bin < table_height;
       bin += HISTOGRAM_THREADS >> bin_shift) {
    int* first = table + bin * bin_size + first_feature;
    const int4 gradients = take_sums(first, pass.gradient, tile_width);
    const int4 hessians = take_sums(first, pass.hessian, tile_width);
    const int4 counts = take_sums(first, pass.count, tile_width);
    const auto cell_of = [&](int feature, int any_sum) {
      const bool is_padding = feature >= segment.column_count;
      return !any_sum || is_padding ? NONE : segment.byte_cells[feature * BYTE_VALUES + bin];
    };
    const auto add = [&](int cell, int gradient, int hessian, int count) {
      if (cell == NONE) return;
      segment.packing.add(segment.histogram + cell, cell_count,
                          {gradient * scale, hessian * scale, count});
    };
    const int4 cells = make_int4(cell_of(first_feature, gradients.x | hessians.x | counts.x),
                                 cell_of(first_feature + 1, gradients.y | hessians.y | counts.y),
                                 cell_of(first_feature + 2, gradients.z | hessians.z | counts.z),
                                 cell_of(first_feature + 3, gradients.w | hessians.w | counts.w));
    add(cells.x, gradients.x, hessians.x, counts.x);
    add(cells.y, gradients.y, hessians.y, counts.y);
    add(cells.z, gradients.z, hessians.z, counts.z);
    add(cells.w, gradients.w, hessians.w, counts.w);
  }
}

// For so few rows that flushing a table would cost more than they do.
__device__ __forceinline__ void add_directly(const Segment& segment, const Pass& pass,
                                             int tile_width, i64 scale, i64 cell_count) {
  const int feature = threadIdx.x & (tile_width - 1);
  if (feature >= segment.column_count) return;
  const int width_shift = __ffs(tile_width) - 1;
  const int rows_per_step = HISTOGRAM_THREADS >> width_shift;
  for (int i = threadIdx.x >> width_shift; i < segment.length; i += rows_per_step) {
    const HeldRow held = segment.rows[i];
    const i64 row = row_number(held);
    const int2 value = limbs_of(held, segment.limbs);
    const int byte = segment.tile[row * tile_width + feature];
    const int index = segment.byte_cells[feature * BYTE_VALUES + byte];
    if (index == NONE) continue;
    segment.packing.add(segment.histogram + index, cell_count,
                        {pass.gradient == ABSENT ? 0 : value.x * scale,
                         pass.hessian == ABSENT ? 0 : value.y * scale, pass.count != ABSENT});
  }
}

__device__ __forceinline__ void add_segment(const Segment& segment, const Pass& pass,
                                            int tile_width, int table_height, int bin_size,
                                            i64 cell_count, int* table) {
  const i64 scale = 1LL << pass.limb * LIMB_BITS;
  if (segment.length <= DIRECT_ROWS) {
    return add_directly(segment, pass, tile_width, scale, cell_count);
  }
  __syncthreads();  // the table is zero once every thread is here
  const bool has_gradient = pass.gradient != ABSENT, has_hessian = pass.hessian != ABSENT;
  if (pass.count != ABSENT) {
    if (has_hessian) add_to_table<true, true, true>(segment, tile_width, bin_size, table);
    else if (has_gradient) add_to_table<true, false, true>(segment, tile_width, bin_size, table);
    else add_to_table<false, false, true>(segment, tile_width, bin_size, table);
  } else {
    if (!has_hessian) add_to_table<true, false, false>(segment, tile_width, bin_size, table);
    else if (has_gradient) add_to_table<true, true, false>(segment, tile_width, bin_size, table);
    else add_to_table<false, true, false>(segment, tile_width, bin_size, table);
  }
  __syncthreads();
  flush_table(segment, pass, tile_width, table_height, bin_size, scale, cell_count, table);
}

// Clears only the words that each node uses.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
clear_histograms(const Progress* __restrict__ progress, const Build* __restrict__ builds,
                 const Scales* __restrict__ scales, int batch_size, int slot_count, int cell_words,
                 int cell_count, i64* __restrict__ histograms) {
  const i64 tree = blockIdx.y, plane_pairs = cell_count / 2;
  // Many blocks share a large histogram, and a small one gets a block to itself.
  const int sharers = (int)min(divide_up(plane_pairs, (i64)CHUNK_ROWS), (i64)gridDim.x);
  for (int item = blockIdx.x; item < progress[tree].build_count * sharers; item += gridDim.x) {
    const Build& build = builds[tree * 2 * batch_size + item / sharers];
    int4* cells = (int4*)histograms + (tree * slot_count + build.slot) * cell_words * plane_pairs;
    const i64 pairs = packing_of(scales[tree], (int)build.node_rows).words * plane_pairs;
    const int first = item % sharers * ROW_THREADS + threadIdx.x;
    for (i64 i = first; i < pairs; i += sharers * ROW_THREADS) cells[i] = make_int4(0, 0, 0, 0);
  }
}

extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS, HISTOGRAM_BLOCKS)
build_histograms(const Progress* __restrict__ progress, const Build* __restrict__ builds,
                 const Scales* __restrict__ scales, int tree_count, int batch_size,
                 const void* row_buffers, const u8* __restrict__ bins,
                 const int2* limbs, int limb_room, int row_count, int column_count,
                 int tile_width, const int* __restrict__ byte_cells, int table_planes,
                 int table_height, int slot_count, int cell_words, int cell_count,
                 i64* histograms) {
  extern __shared__ int4 table[];
  const int tile_count = divide_up(column_count, tile_width);
  const int bin_size = table_planes * WARP_SIZE;
  const auto work_of = [&](int tree) -> i64 {
    const i64 length = progress[tree].build_length;
    return length ? length * tile_count * count_passes(scales[tree], table_planes) : 0;
  };

  i64 work = 0;
  for (int tree = 0; tree < tree_count; ++tree) work += work_of(tree);
  const i64 span = max(divide_up(work, (i64)gridDim.x), (i64)MIN_SPAN);
  i64 position = blockIdx.x * span;  // from the start of the current tree
  i64 remaining = min(span, work - position);
  if (remaining <= 0) return;
  for (int i = threadIdx.x; i < table_height * bin_size / 4; i += HISTOGRAM_THREADS) {
    table[i] = make_int4(0, 0, 0, 0);
  }

  for (int tree = 0; remaining > 0;) {
    if (position >= work_of(tree)) {
      position -= work_of(tree++);
      continue;
    }
    const i64 length = progress[tree].build_length, offset = position % length;
    const int walk = (int)(position / length), tile = walk % tile_count;
    const Build build =
        build_at(builds + (i64)tree * 2 * batch_size, progress[tree].build_count, offset);
    // A node's rows are followed by BUILD_OVERHEAD empty places, which pay for its flush.
    const int done = (int)(offset - build.offset), rows_left = build.count - done;
    const int step = (int)min(
        (i64)(rows_left > 0 ? min(rows_left, FLUSH_ROWS) : rows_left + BUILD_OVERHEAD), remaining);
    position += step;
    remaining -= step;
    if (rows_left <= 0) continue;

    const Pass pass = describe_pass(scales[tree], table_planes, walk / tile_count);
    const Segment segment = {
        rows_at_depth(row_buffers, row_count, tree, build.depth) + build.begin + done,
        step,
        bins + (i64)tile * tile_width * row_count,
        limb_plane(limbs, limb_room, row_count, tree, pass.limb),
        byte_cells + (i64)tile * tile_width * BYTE_VALUES,
        column_count - tile * tile_width,
        histograms + ((i64)tree * slot_count + build.slot) * cell_words * cell_count,
        packing_of(scales[tree], (int)build.node_rows)};
    add_segment(segment, pass, tile_width, table_height, bin_size, cell_count, (int*)table);
  }
}
