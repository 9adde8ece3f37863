// Finds where to cut each feature, and maps values to bins.
//
// Shapes:  matrix [length][feature] with byte strides; keys [feature][sample_size];
//          gaps [feature][MAX_EDGES][2]; edges [feature][MAX_EDGES] as ascending keys;
//          bins [tile][row_count][tile_width]; columns [feature][row_count].
// Threads: find_gaps has one block per feature; the others one thread per row.
// Order:   cuts are collected in any order, and then sorted.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "values.cuh"
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
gather_keys(const void* matrix, i64 row_stride, i64 column_stride, int value_type,
            const int* picked, int length, int first_row, int feature_count, int sample_size,
            i64* keys) {
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    const u8* cells = row_start(matrix, row_stride, picked, row);
    for (i64 feature = blockIdx.y; feature < feature_count; feature += gridDim.y) {
      keys[feature * sample_size + first_row + row] =
          load_key(cells + feature * column_stride, value_type);
    }
  }
}

// Calls cut(p) for each position p at which a new bin starts, given the rows per bin. The run
// of equal keys under every step-th row ends a bin, and a run of `step` rows starts one too.
template <class Cut>
__device__ __forceinline__ void visit_cuts(const i64* keys, int size, int step, Cut cut) {
  for (int multiple = threadIdx.x + 1; multiple <= size / step; multiple += blockDim.x) {
    const int probe = multiple * step - 1;
    const i64 key = keys[probe];
    if (probe + step < size && keys[probe + step] == key) continue;  // the next probe has this run
    const int begin = count_leading(probe, [&](int i) { return keys[i] < key; });
    const int end = count_leading(size, [&](int i) { return keys[i] <= key; });
    if (end < size) cut(end);
    const int earlier_probe = begin / step * step - 1;
    const bool already_cut =
        begin == 0 || (earlier_probe >= 0 && keys[earlier_probe] == keys[begin - 1]);
    if (end - begin >= step && !already_cut) cut(begin);
  }
}

// Bisects for the fewest rows per bin that leave at most max_bin bins, and reports the keys on
// both sides of each cut. The keys of a feature arrive sorted.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
find_gaps(const i64* keys, int sample_size, int max_bin, i64* gaps, int* gap_counts) {
  __shared__ int cuts[MAX_EDGES];
  __shared__ int cut_count;
  const i64 feature = blockIdx.x;
  keys += feature * sample_size;
  gaps += feature * MAX_EDGES * 2;
  const int size = count_leading(sample_size, [&](int i) { return keys[i] != MISSING_KEY; });

  int too_fine = 0, step = max(size, 1);
  while (step - too_fine > 1) {
    const int middle = (too_fine + step) / 2;
    int found = 0;
    visit_cuts(keys, size, middle, [&](int) { ++found; });
    if (block_sum(found).total < max_bin) {
      step = middle;
    } else {
      too_fine = middle;
    }
  }

  if (threadIdx.x == 0) cut_count = 0;
  __syncthreads();
  visit_cuts(keys, size, step, [&](int position) { cuts[atomicAdd(&cut_count, 1)] = position; });
  __syncthreads();
  for (int i = threadIdx.x; i < cut_count; i += blockDim.x) {
    int rank = 0;
    for (int other = 0; other < cut_count; ++other) rank += cuts[other] < cuts[i];
    gaps[2 * rank] = keys[cuts[i] - 1];
    gaps[2 * rank + 1] = keys[cuts[i]];
  }
  if (threadIdx.x == 0) gap_counts[feature] = cut_count;
}

// A warp works on one feature at a time, so its searches stay within one short list of edges.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
bin_rows(const void* matrix, i64 row_stride, i64 column_stride, int value_type, const int* picked,
         int length, int first_row, int row_count, int feature_count, int tile_width,
         const i64* __restrict__ edges, const int* __restrict__ edge_counts, u8* bins) {
  const int tile_count = divide_up(feature_count, tile_width);
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    const u8* cells = row_start(matrix, row_stride, picked, row);
    for (i64 tile = blockIdx.y; tile < tile_count; tile += gridDim.y) {
      u32* words = (u32*)(bins + (tile * row_count + first_row + row) * tile_width);
      for (int word = 0; word < tile_width / 4; ++word) {
        u32 packed = 0;
        for (int byte = 0; byte < 4; ++byte) {
          const i64 feature = tile * tile_width + 4 * word + byte;
          if (feature >= feature_count) break;
          const i64 key = load_key(cells + feature * column_stride, value_type);
          if (key == MISSING_KEY) continue;
          const i64* own_edges = edges + feature * MAX_EDGES;
          const u32 bin =
              1 + count_leading(edge_counts[feature], [&](int i) { return own_edges[i] < key; });
          packed |= bin << 8 * byte;
        }
        words[word] = packed;
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
copy_columns(const u8* __restrict__ bins, int row_count, int feature_count, int tile_width,
             u8* __restrict__ columns) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    for (int feature = 0; feature < feature_count; ++feature) {
      columns[(i64)feature * row_count + row] =
          feature_bins(bins, row_count, tile_width, feature)[row * tile_width];
    }
  }
}
