// Sends binned rows down grown trees, to add their values to the scores or to find the leaves.
//
// Shapes:  nodes [tree][node_count]; subsets [tree][node_count / 2][SUBSET_SIZE], by split;
//          scores and leaves [output][row_count], of which one is null. Tree t is that of output
//          first_output + t. Shared memory holds routes [WALKED_TREES or fewer][route_count], and
//          then, unless staged_tiles is 0, the bytes of each thread's row [thread][staged_words].
// Threads: one per row and WALKED_TREES trees, which all use one reading of its bytes.
// Order:   rows are independent.
//
// Rows walk the tree instead of being looked up by leaf. Nothing partitions the last level, or the
// rows outside a sample, and a leaf's rows lie too far apart for their scores to share sectors.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "rows.cuh"

// A route is a threshold on a column of its own in one word: left | column | missing_left | bin.
constexpr u32 NO_ROUTE = 0;
constexpr int MISSING_SHIFT = 8, COLUMN_SHIFT = 9, LEFT_SHIFT = 20;
constexpr int ROUTED_COLUMNS = 1 << (LEFT_SHIFT - COLUMN_SHIFT);

// A node's feature, bin, missing_left and left.
__device__ __forceinline__ int4 question_of(const GrownNode& node) {
  static_assert(sizeof(GrownNode) % sizeof(int4) == 0, "it is one aligned load");
  return *(const int4*)&node;
}

__device__ __forceinline__ u32 route_of(int4 question, const Feature* features) {
  const bool is_far = question.w >> (32 - LEFT_SHIFT);
  if (question.x == LEAF || question.y == SUBSET || is_far) return NO_ROUTE;
  const Feature& feature = features[question.x];
  if (feature.default_bin != NONE || feature.column >= ROUTED_COLUMNS) return NO_ROUTE;
  return (u32)question.w << LEFT_SHIFT | feature.column << COLUMN_SHIFT |
         question.z << MISSING_SHIFT | question.y;
}

// By a warp: copies the bytes of `length` rows from `first_row` on, reading whole sectors.
__device__ __forceinline__ void stage_rows(const u8* bins, int row_count, int tile_width,
                                           i64 first_row, int length, int staged_tiles,
                                           int staged_words, u32* staged) {
  const int tile_words = tile_width / 4, row_shift = __ffs(tile_words) - 1;
  __syncwarp();  // the last rows may still be walking
  for (int first = 0; first < staged_tiles * tile_words; first += tile_words) {
    const u32* words = (const u32*)bins + (i64)first * row_count + first_row * tile_words;
    u32 loaded[WARP_SIZE / 4];
#pragma unroll
    for (int step = 0; step < WARP_SIZE / 4; ++step) {
      const int i = step * WARP_SIZE + lane_index();
      loaded[step] = i < length * tile_words ? words[i] : 0;
    }
#pragma unroll
    for (int step = 0; step < WARP_SIZE / 4; ++step) {
      const int i = step * WARP_SIZE + lane_index();
      if (step >= tile_words) break;
      staged[(i >> row_shift) * staged_words + first + (i & (tile_words - 1))] = loaded[step];
    }
  }
  __syncwarp();
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
update_scores(const GrownNode* __restrict__ nodes, const int* __restrict__ subsets, int node_count,
              int tree_count, int first_output, double learning_rate, int route_count,
              int staged_tiles, int staged_words, const Feature* __restrict__ features,
              const u8* __restrict__ bins, int tile_width, const int* __restrict__ byte_cells,
              const i64* __restrict__ row_starts, const int* __restrict__ entries, int row_count,
              double* __restrict__ scores, int* __restrict__ leaves) {
  extern __shared__ u32 routes[];
  const int first_tree = blockIdx.y * WALKED_TREES;
  const int own_trees = min(tree_count - first_tree, WALKED_TREES);
  if (own_trees <= 0) return;
  nodes += (i64)first_tree * node_count;
#pragma unroll 4
  for (int i = threadIdx.x; i < own_trees * route_count; i += ROW_THREADS) {
    const GrownNode& node = nodes[i / route_count * node_count + i % route_count];
    routes[i] = route_of(question_of(node), features);
  }
  __syncthreads();
  u32* staged = routes + own_trees * route_count + warp_index() * WARP_SIZE * staged_words;
  const u8* own_bytes = (const u8*)(staged + lane_index() * staged_words);

  for (i64 first = thread_in_grid() - lane_index(); first < row_count; first += threads_in_grid()) {
    const int length = (int)min(row_count - first, (i64)WARP_SIZE);
    if (staged_tiles) {
      stage_rows(bins, row_count, tile_width, first, length, staged_tiles, staged_words, staged);
    }
    const i64 row = first + lane_index();
    const auto byte_of = [&](int column) -> int {
      if (staged_tiles) return own_bytes[column];
      return column_bytes(bins, row_count, tile_width, column)[row * tile_width];
    };
    for (int tree = 0; tree < own_trees && row < row_count; ++tree) {
      const i64 place = (i64)(first_output + first_tree + tree) * row_count + row;
      const double score = scores ? scores[place] : 0.0;
      const GrownNode* own_nodes = nodes + tree * node_count;
      int node = 0;
      while (true) {
        const u32 route = node < route_count ? routes[tree * route_count + node] : NO_ROUTE;
        if (route != NO_ROUTE) {
          const int bin = byte_of(route >> COLUMN_SHIFT & (ROUTED_COLUMNS - 1));
          node = (route >> LEFT_SHIFT) + !is_below(bin, route & 0xff, route >> MISSING_SHIFT & 1);
          continue;
        }
        const int4 question = question_of(own_nodes[node]);
        if (question.x == LEAF) break;
        const Feature& feature = features[question.x];
        const int byte = feature.column == NONE ? 0 : byte_of(feature.column);
        const int bin = decode_bin({byte_cells, row_starts, entries}, feature, byte, row);
        const i64 split = (i64)(first_tree + tree) * (node_count / 2) + question.w / 2;
        node = question.w + !goes_left(bin, question.y, question.z, subsets + split * SUBSET_SIZE);
      }
      if (scores) {
        scores[place] = score + (own_nodes[node].value * learning_rate + 0.0);
      } else {
        leaves[place] = node;
      }
    }
  }
}
