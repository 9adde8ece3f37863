// Scores rows of raw values with a whole forest.
//
// Shapes:  matrix [length][feature] with byte strides; nodes, and subset_levels, of all the trees;
//          roots [round][output]; scores [length][output], which hold the starting scores on entry;
//          leaves [length][round][output], in their place; answers [length][output or class].
// Threads: one per row and output.
// Order:   a thread adds its trees from first to last.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "values.cuh"
#include "links.cuh"

__device__ __forceinline__ bool answers_left(ForestNode node, i64 key, const int* subset_levels) {
  if (key == MISSING_KEY) return node.question & 1;
  if (!(node.question & 2)) return key <= node.payload;
  const int level = (int)__longlong_as_double(key);  // never negative, so the key is its bits
  const int* levels = subset_levels + (node.payload >> 6);
  const int size = node.payload & 63;
  const int place = count_leading(size, [&](int i) { return levels[i] < level; });
  return place < size && levels[place] == level;
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
predict_scores(const void* matrix, i64 row_stride, i64 column_stride, int value_type, i64 length,
               const ForestNode* __restrict__ nodes, const int* __restrict__ roots, int round_count,
               const int* __restrict__ subset_levels, int output_count,
               double* __restrict__ scores, int* __restrict__ leaves) {
  const int output = blockIdx.y;
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    const u8* cells = (const u8*)matrix + row * row_stride;
    double score = scores ? scores[row * output_count + output] : 0.0;
    for (int round = 0; round < round_count; ++round) {
      const int root = roots[(i64)round * output_count + output];
      int place = root;
      ForestNode node = nodes[place];
      while (node.question != LEAF) {
        const i64 key = load_key(cells + (node.question >> 2) * column_stride, value_type);
        place = node.left + !answers_left(node, key, subset_levels);
        node = nodes[place];
      }
      score += __longlong_as_double(node.payload);
      if (leaves) leaves[(row * round_count + round) * output_count + output] = place - root;
    }
    if (scores) scores[row * output_count + output] = score;
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
apply_link(int link, const double* __restrict__ scores, i64 length, int output_count,
           double* answers) {
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    if (link == LINK_LOG) {
      answers[row] = portable_exp(scores[row]);
    } else if (link == LINK_SOFTMAX) {
      double* terms = answers + row * output_count;
      const double sum = softmax_terms(scores + row * output_count, 1, output_count, terms, 1);
      for (int k = 0; k < output_count; ++k) terms[k] /= sum;
    } else {
      const Odds odds = logistic(scores[row] * (link == LINK_HALF_LOGIT ? 2.0 : 1.0));
      answers[2 * row] = odds.negative;
      answers[2 * row + 1] = odds.positive;
    }
  }
}
