// Scores rows of raw values with a whole forest: by walking each tree, or, given the tables of
// gpuboost/lookup.py, by asking all of its questions and looking the leaf up.
//
// Shapes:  matrix [length][feature] with byte strides; nodes, and subset_levels, of all the trees;
//          roots, table_starts [round][output], the latter with its end; questions
//          [round][output][question_width], which are copies of nodes; table_leaves, into nodes;
//          scores [length][output], which hold the starting scores on entry;
//          leaves [length][round][output], in their place; answers [length][output or class].
//          Shared: leaf values [TREES_PER_PASS][32], then keys [staged_count][32].
// Threads: a block takes 32 rows, one for each lane, and one output. It turns their cells into keys
//          once, in shared memory, where the bank is the row whichever feature a lane asks for. Wide
//          rows (staged_count is 0) are read in place. Each warp takes TREES_IN_FLIGHT trees of a
//          pass, so the lanes share a tree's cache lines and a thread's loads overlap.
// Order:   the first warp adds each pass's leaf values, from the first tree to the last.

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
               int staged_count, const ForestNode* __restrict__ nodes,
               const int* __restrict__ roots, int round_count,
               const int* __restrict__ subset_levels, int output_count,
               const ForestNode* __restrict__ questions, int question_width,
               const i64* __restrict__ table_starts, const int* __restrict__ table_leaves,
               double* __restrict__ scores, int* __restrict__ leaves) {
  extern __shared__ i64 lines[];
  i64* const found = lines + lane_index();
  i64* const keys = found + TREES_PER_PASS * WARP_SIZE;
  const int output = blockIdx.y, first_slot = warp_index() * TREES_IN_FLIGHT;

  for (i64 first = (i64)blockIdx.x * WARP_SIZE; first < length; first += gridDim.x * WARP_SIZE) {
    // Lanes past the end repeat the last row, and write nothing.
    const bool has_row = first + lane_index() < length;
    const i64 row = has_row ? first + lane_index() : length - 1;
    const bool adds = scores && has_row && warp_index() == 0;
    const u8* cells = (const u8*)matrix + row * row_stride;
    for (int feature = warp_index(); feature < staged_count; feature += warps_in_block()) {
      keys[feature * WARP_SIZE] = load_key(cells + feature * column_stride, value_type);
    }
    const auto goes_left = [&](ForestNode node) {
      const int feature = node.question >> 2;
      const i64 key = staged_count ? keys[feature * WARP_SIZE]
                                   : load_key(cells + feature * column_stride, value_type);
      return answers_left(node, key, subset_levels);
    };

    double score = adds ? scores[row * output_count + output] : 0.0;
    for (int pass = 0; pass < round_count; pass += TREES_PER_PASS) {
      __syncthreads();  // the keys are written, and the last pass is added
      const int own_count = round_count - pass - first_slot;
      const auto tree_of = [&](int k) { return (pass + first_slot + k) * output_count + output; };
      int places[TREES_IN_FLIGHT];
      ForestNode reached[TREES_IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < TREES_IN_FLIGHT; ++k) {
        places[k] = 0;
        reached[k] = {0, LEAF, 0};
        if (k >= own_count) continue;
        const int tree = tree_of(k);
        if (table_leaves) {
          const int size = (int)(table_starts[tree + 1] - table_starts[tree]);
          int index = 0;
          for (int bit = 0; 1 << bit < size; ++bit) {
            index |= goes_left(questions[(i64)tree * question_width + bit]) << bit;
          }
          places[k] = table_leaves[table_starts[tree] + index];
        } else {
          places[k] = roots[tree];
        }
        reached[k] = nodes[places[k]];
      }
      for (bool is_going = true; is_going;) {
        is_going = false;
#pragma unroll
        for (int k = 0; k < TREES_IN_FLIGHT; ++k) {
          if (reached[k].question == LEAF) continue;
          places[k] = reached[k].left + !goes_left(reached[k]);
          reached[k] = nodes[places[k]];
          is_going = true;
        }
      }
#pragma unroll
      for (int k = 0; k < TREES_IN_FLIGHT; ++k) {
        if (k >= own_count) continue;
        found[(first_slot + k) * WARP_SIZE] = reached[k].payload;
        if (leaves && has_row) {
          leaves[row * round_count * output_count + tree_of(k)] = places[k] - roots[tree_of(k)];
        }
      }
      __syncthreads();  // which also lets the next rows' keys replace these
      for (int slot = 0; adds && slot < TREES_PER_PASS && pass + slot < round_count; ++slot) {
        score += __longlong_as_double(found[slot * WARP_SIZE]);
      }
    }
    if (adds) scores[row * output_count + output] = score;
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
