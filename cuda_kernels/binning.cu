// Finds where to cut each feature, and maps values to bins.
//
// Shapes:  matrix [length][feature] with byte strides; keys, each feature's from its key_starts;
//          gaps [feature][MAX_EDGES][2]; sets [feature][SET_SLOTS]; edges [feature][MAX_EDGES] as
//          ascending keys; bins [tile][row_count][tile_width]; columns [column][row_count].
// Threads: find_gaps has one block per feature; the others one thread per row.
// Order:   cuts and distinct values are collected in any order, and then sorted.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "values.cuh"
#include "rows.cuh"

// A hash set whose empty slots hold MISSING_KEY. Returns whether `key` took it past `limit`.
__device__ __forceinline__ bool overfills(u64* set, int* size, u64 key, int limit) {
  const int first_slot = (int)(hash_counter(0, key) % SET_SLOTS);
  for (int step = 0; step < SET_SLOTS; ++step) {
    const u64 held = atomicCAS(set + (first_slot + step) % SET_SLOTS, (u64)MISSING_KEY, key);
    if (held == key) return false;
    if (held == MISSING_KEY) return atomicAdd(size, 1) >= limit;
  }
  return true;
}

// Adds each feature's keys to its set, until that has more than `limit`. A block gathers them in
// shared memory first, or every row would contend for the same few addresses.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
find_distinct(const void* matrix, i64 row_stride, i64 column_stride, int value_type, int length,
              int feature_count, int limit, u64* sets, int* set_sizes) {
  __shared__ u64 own_set[SET_SLOTS];
  __shared__ int own_size;
  for (i64 feature = blockIdx.y; feature < feature_count; feature += gridDim.y) {
    __syncthreads();  // the set of the feature before may still be read
    for (int slot = threadIdx.x; slot < SET_SLOTS; slot += blockDim.x) own_set[slot] = MISSING_KEY;
    if (threadIdx.x == 0) own_size = 0;
    __syncthreads();
    const u8* cells = (const u8*)matrix + feature * column_stride;
    i64 previous = MISSING_KEY;
    for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
      const i64 key = load_key(cells + row * row_stride, value_type);
      if (key == previous || key == MISSING_KEY) continue;
      if (overfills(own_set, &own_size, key, limit)) break;
      previous = key;
    }
    __syncthreads();
    int* size = set_sizes + feature;
    for (int slot = threadIdx.x; slot < SET_SLOTS; slot += blockDim.x) {
      if (own_set[slot] == MISSING_KEY) continue;
      if (atomicOr(size, 0) > limit) break;
      overfills(sets + feature * SET_SLOTS, size, own_set[slot], limit);
    }
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
gather_keys(const void* matrix, i64 row_stride, i64 column_stride, int value_type, int length,
            int first_row, int feature_count, int sample_size, i64* keys) {
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    const u8* cells = (const u8*)matrix + row * row_stride;
    for (i64 feature = blockIdx.y; feature < feature_count; feature += gridDim.y) {
      keys[feature * sample_size + first_row + row] =
          load_key(cells + feature * column_stride, value_type);
    }
  }
}

// A feature's ascending keys, in which `zeros` zeros take the place of the stored ones.
struct SortedKeys {
  const i64* stored;
  int negatives, stored_zeros, positives, zeros;

  __device__ __forceinline__ int size() const { return negatives + zeros + positives; }

  __device__ __forceinline__ i64 operator[](int i) const {
    return i < negatives ? stored[i] : i < negatives + zeros ? 0 : stored[i - zeros + stored_zeros];
  }

  // Zeros beyond one step change no cut, so sparse columns need not spell them out.
  __device__ __forceinline__ SortedKeys at_step(int step) const {
    return {stored, negatives, stored_zeros, positives, min(zeros, step)};
  }
};

// Calls cut(p) for each position p at which a new bin starts, given the rows per bin. The run
// of equal keys under every step-th row ends a bin, and a run of `step` rows starts one too.
template <class Cut>
__device__ __forceinline__ void visit_cuts(const SortedKeys& keys, int step, Cut cut) {
  const int size = keys.size();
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
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
find_gaps(const i64* keys, const i64* key_starts, const i64* implicit_zeros, int max_bin, i64* gaps,
          int* gap_counts) {
  __shared__ int cuts[MAX_EDGES];
  __shared__ int cut_count;
  const i64 feature = blockIdx.x;
  keys += key_starts[feature];
  gaps += feature * MAX_EDGES * 2;
  const auto count_below = [&](i64 bound) {
    const int length = (int)(key_starts[feature + 1] - key_starts[feature]);
    return count_leading(length, [&](int i) { return keys[i] < bound; });
  };
  const int negatives = count_below(0), stored_zeros = count_below(1) - negatives;
  const SortedKeys all = {keys, negatives, stored_zeros,
                          count_below(MISSING_KEY) - negatives - stored_zeros,
                          stored_zeros + (int)implicit_zeros[feature]};

  int too_fine = 0, step = max(all.size(), 1);
  while (step - too_fine > 1) {
    const int middle = (too_fine + step) / 2;
    int found = 0;
    visit_cuts(all.at_step(middle), middle, [&](int) { ++found; });
    if (block_sum(found).total < max_bin) {
      step = middle;
    } else {
      too_fine = middle;
    }
  }

  if (threadIdx.x == 0) cut_count = 0;
  __syncthreads();
  const SortedKeys chosen = all.at_step(step);
  visit_cuts(chosen, step, [&](int position) { cuts[atomicAdd(&cut_count, 1)] = position; });
  __syncthreads();
  for (int i = threadIdx.x; i < cut_count; i += blockDim.x) {
    int rank = 0;
    for (int other = 0; other < cut_count; ++other) rank += cuts[other] < cuts[i];
    gaps[2 * rank] = chosen[cuts[i] - 1];
    gaps[2 * rank + 1] = chosen[cuts[i]];
  }
  if (threadIdx.x == 0) gap_counts[feature] = cut_count;
}

// A warp works on one feature at a time, so its searches stay within one short list of edges.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
bin_rows(const void* matrix, i64 row_stride, i64 column_stride, int value_type, int length,
         int first_row, int row_count, int feature_count, int tile_width,
         const i64* __restrict__ edges, const int* __restrict__ edge_counts, u8* bins) {
  const int tile_count = divide_up(feature_count, tile_width);
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    const u8* cells = (const u8*)matrix + row * row_stride;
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
copy_columns(const u8* __restrict__ bins, int row_count, int column_count, int tile_width,
             u8* __restrict__ columns) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    for (int column = 0; column < column_count; ++column) {
      columns[(i64)column * row_count + row] =
          column_bytes(bins, row_count, tile_width, column)[row * tile_width];
    }
  }
}
