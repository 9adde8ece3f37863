// Rules out the features that a node may not split on, by interaction constraints and by
// colsample_bynode; and copies the columns that a round has drawn, so that histograms read no more.
//
// Shapes:  feature_rules, in_tree [feature_count]; feature_groups [feature_count][group_words],
//          with a bit for each group that holds the feature; tree_keys [tree]; drawn_columns
//          [drawn_count]; drawn_bins [tile][row_count][drawn_width]; the rest as in plan.cu.
// Threads: limit_features has one block per new node, and gather_columns one thread per row.
//          A symmetric tree has one block and one row of gains, which stand for its whole level.
// Order:   a node's draws are hashes of its path and of the user's number for the feature. A level
//          has its number in place of a path.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "rows.cuh"

constexpr double RULED_OUT = -1.0;  // in place of a gain, which is never negative

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
limit_features(const Progress* __restrict__ progress, const Node* __restrict__ children,
               const Node* __restrict__ orders, int order_size, int batch_size,
               const FeatureRule* __restrict__ feature_rules, int feature_count,
               const u8* __restrict__ in_tree, const u64* __restrict__ feature_groups,
               int group_words, double node_share, const u64* __restrict__ tree_keys,
               int symmetric, double* gains) {
  static_assert(MAX_GROUP_WORDS <= ROW_THREADS, "each word of groups has a thread");
  __shared__ u64 open_groups[MAX_GROUP_WORDS];  // those that hold every feature on the path
  const i64 tree = blockIdx.y, child = tree * 2 * batch_size + blockIdx.x;
  if (blockIdx.x >= progress[tree].child_count) return;
  const Node* order = orders + (2 * tree + progress[tree].rounds % 2) * order_size;
  // A node answers to the splits on its path, and a level to all of the tree's.
  const int nearest = symmetric ? progress[tree].node_count - 1 : children[child].parent >> 1;
  const bool is_constrained = group_words > 0 && nearest >= 0;
  gains += (tree * gridDim.x + blockIdx.x) * feature_count;

  int sole_feature = NONE;  // a feature in no group may still follow itself
  if (is_constrained) {
    sole_feature = order[nearest].feature;
    u64 open = ~0ULL;
    for (int above = nearest; above >= 0;
         above = symmetric ? above - 1 : order[above].parent >> 1) {
      const i64 feature = order[above].feature;
      if (feature != sole_feature) sole_feature = NONE;
      if (threadIdx.x < group_words) open &= feature_groups[feature * group_words + threadIdx.x];
    }
    if (threadIdx.x < group_words) open_groups[threadIdx.x] = open;
    __syncthreads();
  }

  const u64 key = tree_keys[tree] ^ (symmetric ? progress[tree].rounds : children[child].path);
  const auto draw_of = [&](int feature) { return hash_counter(key, feature_rules[feature].id); };
  int own_count = 0;
  for (int feature = threadIdx.x; feature < feature_count; feature += blockDim.x) {
    bool allowed = !is_constrained || feature == sole_feature;
    for (int word = 0; word < group_words && !allowed; ++word) {
      allowed = (open_groups[word] & feature_groups[(i64)feature * group_words + word]) != 0;
    }
    allowed = allowed && (!in_tree || in_tree[feature]);
    if (feature_rules[feature].has_edges) {
      own_count += allowed;
    } else {
      allowed = allowed && (double)(draw_of(feature) >> 11) * power_of_two(-53) < node_share;
    }
    if (!allowed) gains[feature] = RULED_OUT;
  }
  if (node_share == 1.0) return;

  const i64 count = block_sum(own_count).total;
  const i64 wanted = max((i64)((double)count * node_share + 0.5), 1LL);
  const auto competes = [&](int feature) {
    return feature_rules[feature].has_edges && gains[feature] != RULED_OUT;
  };
  // The draws are distinct, so some limit admits exactly as many as are wanted.
  u64 limit = ~0ULL;
  for (u64 low = 0, high = limit, admitted = count; count > wanted && admitted != wanted;) {
    limit = low + (high - low) / 2;
    int own = 0;
    for (int feature = threadIdx.x; feature < feature_count; feature += blockDim.x) {
      own += competes(feature) && draw_of(feature) <= limit;
    }
    admitted = block_sum(own).total;
    if (admitted < wanted) {
      low = limit + 1;
    } else {
      high = limit;
    }
  }
  for (int feature = threadIdx.x; feature < feature_count; feature += blockDim.x) {
    if (competes(feature) && draw_of(feature) > limit) gains[feature] = RULED_OUT;
  }
}

// A thread writes its row's words side by side, which the cache joins into whole sectors.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
gather_columns(const u8* __restrict__ split_bins, int split_width, int row_count,
               const int* __restrict__ drawn_columns, int drawn_count, int drawn_width,
               u8* __restrict__ drawn_bins) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    for (i64 first = blockIdx.y * drawn_width; first < drawn_count;
         first += gridDim.y * drawn_width) {
      u32* words = (u32*)(drawn_bins + first * row_count + row * drawn_width);
      for (int word = 0; word < drawn_width / 4; ++word) {
        u32 packed = 0;
#pragma unroll
        for (int byte = 0; byte < 4; ++byte) {
          const int column = drawn_columns[min(first + 4 * word + byte, (i64)drawn_count - 1)];
          const u8* bytes = column_bytes(split_bins, row_count, split_width, column);
          packed |= (u32)bytes[row * split_width] << 8 * byte;
        }
        words[word] = packed;
      }
    }
  }
}
