// Grows a symmetric tree by one level: finds the question with the highest sum of gains over the
// open nodes, and splits those that gain by it. The others stay open, with their histograms.
//
// A question is a feature, a bin and the side of the missing values. The bins from 1 up to its own
// go left, or that one alone if the feature is categorical. So the bin 0, with missing values on
// the left, sets those against the rest.
//
// Shapes:  children [tree][2 * batch_size] are the open nodes from left to right, which take up as
//          many histogram slots; node_gains [tree][2 * batch_size][cell_count], with x for missing
//          values on the right and y for the left; gains, choices [tree][feature_count], where a
//          choice is 2 * bin + whether missing values go left; the rest as in plan.cu.
// Threads: measure_questions has one warp per (node, feature), sum_questions one warp per feature,
//          and both have one lane per bin. plan_level has one block per tree, with a thread for
//          each open node.
// Order:   one lane adds a question's gains, from the leftmost node to the rightmost. Equal sums go
//          to the lower feature, then to the lower bin, then to missing right.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "newton.cuh"
#include "cells.cuh"
#include "search.cuh"
#include "plan.cuh"

extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 3)
measure_questions(const Progress* __restrict__ progress, const Node* __restrict__ children,
                  const Sibling* __restrict__ siblings, const Scales* __restrict__ scales,
                  int batch_size, const Feature* __restrict__ features, int feature_count,
                  int slot_count, int cell_words, int cell_count, int min_child_samples,
                  i64* histograms, const FeatureRule* __restrict__ feature_rules,
                  const u8* __restrict__ in_tree, double2* __restrict__ node_gains) {
  const i64 tree = blockIdx.y, item_count = (i64)progress[tree].child_count * feature_count;
  if (item_count == 0) return;
  const Scales own_scales = scales[tree];
  histograms += tree * slot_count * cell_words * cell_count;

  for (i64 item = thread_in_grid() / WARP_SIZE; item < item_count;
       item += threads_in_grid() / WARP_SIZE) {
    const i64 node = tree * 2 * batch_size + item / feature_count;
    const int feature = (int)(item % feature_count);
    if (in_tree && !in_tree[feature]) continue;
    const Parent parent = describe_parent(children[node], own_scales);
    const FeatureCells cells =
        open_cells(histograms, cell_words, cell_count, children[node], siblings[node], own_scales)
            .at(features[feature], parent.total);
    const int bin_count = features[feature].bin_count;
    double2* results = node_gains + node * cell_count + features[feature].first_cell;

    Words earlier = {0, 0, 0};
    Sums missing = {0, 0, 0};
    for (int first = 0; first < bin_count; first += WARP_SIZE) {
      const int bin = first + lane_index();
      Sums left = cells.read(bin);
      if (first == 0) missing = shuffle_sums(left, MISSING_BIN);
      if (bin == MISSING_BIN) left = {0, 0, 0};
      if (features[feature].subset_index == NONE) left = cells.running_sums(left, earlier);
      if (bin >= bin_count) continue;
      // Missing values against all the others says nothing of order.
      const int direction = bin == MISSING_BIN ? 0 : feature_rules[feature].direction;
      const auto gain_of = [&](Sums sums) {
        return split_gain(sums, parent, own_scales, min_child_samples, direction);
      };
      const double gain = gain_of(left);
      results[bin] = make_double2(gain, missing.count == 0 ? gain : gain_of(left + missing));
    }
  }
}

extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 3)
sum_questions(const Progress* __restrict__ progress, int batch_size,
              const Feature* __restrict__ features, int feature_count, int cell_count,
              const u8* __restrict__ in_tree, const double2* __restrict__ node_gains,
              double* __restrict__ gains, int* __restrict__ choices) {
  const i64 tree = blockIdx.y;
  const int open_count = progress[tree].child_count;
  if (open_count == 0) return;
  node_gains += tree * 2 * batch_size * cell_count;

  for (i64 feature = thread_in_grid() / WARP_SIZE; feature < feature_count;
       feature += threads_in_grid() / WARP_SIZE) {
    const int bin_count = in_tree && !in_tree[feature] ? 0 : features[feature].bin_count;
    double best_gain = 0.0;
    int best_choice = 0;
    for (int bin = lane_index(); bin < bin_count; bin += WARP_SIZE) {
      const double2* own = node_gains + features[feature].first_cell + bin;
      double right_sum = 0.0, left_sum = 0.0;
#pragma unroll 8
      for (int node = 0; node < open_count; ++node) {
        const double2 gain = own[(i64)node * cell_count];
        right_sum += gain.x;
        left_sum += gain.y;
      }
      if (fmax(right_sum, left_sum) > best_gain) {
        best_gain = fmax(right_sum, left_sum);
        best_choice = 2 * bin + (left_sum > right_sum);
      }
    }
    warp_best(best_gain, best_choice);
    if (lane_index() != 0) continue;
    gains[tree * feature_count + feature] = best_gain;
    choices[tree * feature_count + feature] = best_choice;
  }
}

// The level's question as nodes store it, which sends the bins from low to high to the left.
struct Question {
  int low, high, missing_left;
};

__device__ __forceinline__ Question describe_question(int choice, const Feature& feature) {
  const int bin = choice / 2;
  if (feature.subset_index != NONE) return {max(bin, 1), bin, choice % 2};
  // A threshold cannot lie below every value, so the two sides change places.
  if (bin == MISSING_BIN) return {1, feature.bin_count - 1, 0};
  return {1, bin, choice % 2};
}

// By a warp.
__device__ __forceinline__ Sums sum_left(const FeatureCells& cells, const Question& question) {
  Sums own = {0, 0, 0};
  if (lane_index() == 0 && question.missing_left) own = cells.read(MISSING_BIN);
  for (int bin = question.low + lane_index(); bin <= question.high; bin += WARP_SIZE) {
    own = own + cells.read(bin);
  }
  return cells.warp_total(own);
}

extern "C" __global__ void __launch_bounds__(PLAN_THREADS, 1)
plan_level(Progress* progress, Node* orders, int order_size, Node* children, Sibling* siblings,
           const double* __restrict__ gains, const int* __restrict__ choices,
           const double2* __restrict__ node_gains, int feature_count, int batch_size, int max_depth,
           i64* histograms, int slot_count, int cell_words, int cell_count, Split* splits,
           u64* split_tallies, Build* builds, const Feature* __restrict__ features,
           int* order_subsets, const FeatureRule* __restrict__ feature_rules,
           const Scales* __restrict__ scales, int on_cluster) {
  __shared__ Sums lefts[PLAN_THREADS];
  __shared__ int missing_counts[PLAN_THREADS];
  const i64 tree = blockIdx.x, first_child = tree * 2 * batch_size;
  const Progress before = progress[tree];
  if (before.child_count == 0) return;
  const Work work = {splits + tree * batch_size, split_tallies + tree * batch_size,
                     children + first_child, siblings + first_child, builds + first_child};
  histograms += tree * slot_count * cell_words * cell_count;

  // Every warp finds the same. With no question at all, no node gains and the tree is finished.
  double level_gain;
  const int feature = best_feature(gains + tree * feature_count, feature_count, level_gain);
  const int choice = choices[tree * feature_count + feature];
  const Question question = describe_question(choice, features[feature]);
  const auto gain_of = [&](int node) {
    if (level_gain == 0.0 || node >= before.child_count) return 0.0;
    const double2 both =
        node_gains[(first_child + node) * cell_count + features[feature].first_cell + choice / 2];
    return choice % 2 ? both.y : both.x;
  };
  for (int node = warp_index(); node < before.child_count; node += warps_in_block()) {
    if (gain_of(node) == 0.0) continue;
    const Node& open = work.children[node];
    const FeatureCells cells =
        open_cells(histograms, cell_words, cell_count, open, no_sibling(), scales[tree])
            .at(features[feature], open.total);
    const Sums left = sum_left(cells, question);
    if (lane_index() != 0) continue;
    lefts[node] = left;
    missing_counts[node] = (int)cells.read(MISSING_BIN).count;
  }

  const int index = threadIdx.x;
  const bool is_open = index < before.child_count, takes = gain_of(index) > 0.0;
  Node node = work.children[is_open ? index : 0];
  const BlockSum takers = block_sum(takes);  // also publishes what the warps found
  const i64 missing_count = block_sum(takes ? missing_counts[index] : 0).total;
  const i64 left_lead = block_sum(takes ? 2 * lefts[index].count - node.total.count : 0).total;

  // Splits never move, so each goes into both copies of the order, for whichever is read.
  const int position = before.node_count + (int)takers.before;
  const i64 entry = 2 * tree * order_size + position;
  if (takes) {
    const bool has_subset = features[feature].subset_index != NONE;
    node.gain = gain_of(index);
    node.left = lefts[index];
    node.feature = feature;
    node.bin = has_subset ? SUBSET : question.high;
    node.missing_left = missing_count == 0 ? left_lead >= 0 : question.missing_left;
    orders[entry] = orders[entry + order_size] = node;
    for (int i = 0; has_subset && i < SUBSET_SIZE; ++i) {
      const int member = question.low + i <= question.high ? question.low + i : NO_LEVEL;
      order_subsets[entry * SUBSET_SIZE + i] = member;
      order_subsets[(entry + order_size) * SUBSET_SIZE + i] = member;
    }
  }

  Progress after = {0, 0, 0, 0, 0, 0, 0};
  if (takers.total > 0 && before.rounds + 1 < max_depth) {
    const int place = index + (int)takers.before;
    if (is_open && !takes) {
      work.children[place] = node;
      work.siblings[place] = no_sibling();
    }
    const Expansion own = {takes ? orders + entry : nullptr, position, entry * SUBSET_SIZE,
                           (int)takers.before, place};
    after = expand(own, work, features, feature_rules, scales[tree], on_cluster,
                   [&](int build) { return before.child_count + build; });
    after.split_count = (int)takers.total;
    after.child_count = before.child_count + (int)takers.total;
  }
  after.node_count = before.node_count + (int)takers.total;
  after.rounds = before.rounds + 1;
  if (index == 0) progress[tree] = after;
}
