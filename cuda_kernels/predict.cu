// Scores rows of raw values with a whole forest: by walking each tree, or, given the tables of
// gpuboost/lookup.py, by asking all of its questions and looking the leaf up.
//
// Shapes:  matrix [length][feature] with byte strides; nodes, and subset_levels, of all the trees;
//          roots, table_starts [round][output], the latter with its end; questions
//          [round][output][question_width], which are copies of nodes; table_leaves, into nodes;
//          scores [length][output], which hold the starting scores on entry;
//          leaves [length][round][output], in their place; answers [length][output or class].
// Threads: one per row and output. With tables, all the lanes of a warp ask the same questions.
// Order:   a thread adds its trees from first to last.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "values.cuh"
#include "links.cuh"

// It branches on the node alone, and never on the row's value.
__device__ __forceinline__ bool answers_left(ForestNode node, i64 key, const int* subset_levels) {
  const bool is_missing = key == MISSING_KEY;
  bool is_left = key <= node.payload;
  if (node.question & 2) {
    // A level is never negative, so its key is its bits.
    const int level = (int)__longlong_as_double(is_missing ? 0 : key);
    const int* levels = subset_levels + (node.payload >> 6);
    int size = node.payload & 63;
    for (; size > 1; size -= size / 2) levels += levels[size / 2] <= level ? size / 2 : 0;
    is_left = size > 0 && *levels == level;
  }
  return is_missing ? node.question & 1 : is_left;
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
predict_scores(const void* matrix, i64 row_stride, i64 column_stride, int value_type, i64 length,
               const ForestNode* __restrict__ nodes, const int* __restrict__ roots, int round_count,
               const int* __restrict__ subset_levels, int output_count,
               const ForestNode* __restrict__ questions, int question_width,
               const i64* __restrict__ table_starts, const int* __restrict__ table_leaves,
               double* __restrict__ scores, int* __restrict__ leaves) {
  const int output = blockIdx.y;
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    const u8* cells = (const u8*)matrix + row * row_stride;
    const auto goes_left = [&](ForestNode node) {
      const i64 key = load_key(cells + (node.question >> 2) * column_stride, value_type);
      return answers_left(node, key, subset_levels);
    };
    double score = scores ? scores[row * output_count + output] : 0.0;
    for (int round = 0; round < round_count; ++round) {
      const i64 tree = (i64)round * output_count + output;
      const int root = roots[tree];
      int place = root;
      ForestNode node;
      if (table_leaves) {
        const int size = (int)(table_starts[tree + 1] - table_starts[tree]);
        int index = 0;
        for (int bit = 0; 1 << bit < size; ++bit) {
          index |= goes_left(questions[tree * question_width + bit]) << bit;
        }
        place = table_leaves[table_starts[tree] + index];
        node = nodes[place];
      } else {
        for (node = nodes[place]; node.question != LEAF; node = nodes[place]) {
          place = node.left + !goes_left(node);
        }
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
