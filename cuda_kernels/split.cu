// Finds the best threshold of each (new node, numeric feature), and completes a larger child's
// histogram on the way by subtracting its sibling's from their parent's.
//
// Shapes:  children, siblings [tree][2 * batch_size]; histograms as in histogram.cu;
//          gains, candidates [tree][2 * batch_size][feature_count]. A gain of 0 means no split,
//          or none that beats a lower feature's.
// Threads: the warps are shared out among the nodes, and a node's warps take its features in turn.
//          A lane has one bin, 32 bins at a time.
// Order:   the prefix sums are integers. Equal gains go to the lower bin, then to missing right.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "newton.cuh"
#include "cells.cuh"
#include "search.cuh"

constexpr double BAR_SLACK = 0x1p-40;  // far above the rounding errors of a gain

// The sum of its sides' scores that a split needs, at the very least, to gain more than `gain`.
__device__ __forceinline__ double bar_for(double gain, double parent_score) {
  return (gain + parent_score) - (gain + fabs(parent_score)) * BAR_SLACK;
}

// No score exceeds G^2 / (H + lambda). That rules out most splits, and takes no division.
__device__ __forceinline__ bool falls_short(Sums left, Sums right, double reg_lambda, double bar) {
  const double left_pull = (double)left.gradient, right_pull = (double)right.gradient;
  const double left_curvature = (double)left.hessian + reg_lambda;
  const double right_curvature = (double)right.hessian + reg_lambda;
  return left_pull * left_pull * right_curvature + right_pull * right_pull * left_curvature <
         bar * left_curvature * right_curvature;
}

// The split that sends `left` left, as nodes store it.
__device__ __forceinline__ Candidate describe_split(Sums left, int bin, int missing_left,
                                                    i64 rows, i64 missing_rows, int bin_count) {
  const i64 right_rows = rows - left.count;
  if (missing_rows == 0) return {left, bin, left.count >= right_rows};
  // Missing against the rest: larger values belong with the rest too.
  return {left, !missing_left && right_rows == missing_rows ? bin_count - 1 : bin, missing_left};
}

// What all the lanes of a warp know alike would take a third of their registers.
__device__ __forceinline__ const FeatureCells& shared_by_warp(const FeatureCells& cells,
                                                              FeatureCells* places) {
  __syncwarp();
  if (lane_index() == 0) places[warp_index()] = cells;
  __syncwarp();
  return places[warp_index()];
}

// By a warp. Writes the feature's best split if it gains more than `to_beat`, and returns the
// higher of the two gains.
__device__ __forceinline__ double search_feature(const FeatureCells& cells, const Node& node,
                                                 double parent_score, const Scales& scales,
                                                 int min_child_samples, const FeatureRule& rule,
                                                 double to_beat, Candidate* candidate) {
  const Sums total = node.total;
  double bar = bar_for(to_beat, parent_score);
  Words earlier = {0, 0, 0};
  Sums missing = {0, 0, 0};
  Stored next = cells.fetch(lane_index());
  for (int first = 0; first < cells.bin_count; first += WARP_SIZE) {
    const int bin = first + lane_index();
    const Sums own = cells.complete(bin, next);
    next = cells.fetch(bin + WARP_SIZE);
    if (first == 0) missing = shuffle_sums(own, MISSING_BIN);
    if (!__any_sync(WHOLE_WARP, own.count > 0)) continue;
    const Sums through = cells.running_sums(own, earlier);

    // An empty bin would only repeat the split of the bin before it.
    const int sides = own.count == 0 || bin == MISSING_BIN ? 0 : missing.count == 0 ? 1 : 2;
    double gain = to_beat;
    int choice = 0;  // 2 * bin + whether missing values go left
#pragma unroll 1
    for (int missing_left = 0; missing_left < sides; ++missing_left) {
      const Sums left = missing_left ? through : through - missing;
      if (falls_short(left, total - left, scales.reg_lambda, bar)) continue;
      // Missing values against all the others says nothing of order.
      const bool is_ordered = missing_left || through.count < total.count;
      const double own_gain = split_gain(left, {total, node.bounds, parent_score}, scales,
                                         min_child_samples, is_ordered ? rule.direction : 0);
      if (own_gain > gain) {
        gain = own_gain;
        choice = 2 * bin + missing_left;
      }
    }
    if (!__any_sync(WHOLE_WARP, gain > to_beat)) continue;
    warp_best(gain, choice);
    to_beat = gain;
    bar = bar_for(gain, parent_score);
    if (bin == choice / 2) {
      *candidate = describe_split(choice % 2 ? through : through - missing, bin, choice % 2,
                                  total.count, missing.count, cells.bin_count);
    }
    __syncwarp();  // another lane may write a better one
  }
  return to_beat;
}

// With `limits_nodes`, a feature may be ruled out afterwards, so each needs its own best split.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, SEARCH_BLOCKS)
find_splits(const Progress* __restrict__ progress, const Node* __restrict__ children,
            const Sibling* __restrict__ siblings, const Scales* __restrict__ scales,
            int batch_size, const Feature* __restrict__ features, int feature_count, int slot_count,
            int cell_words, int cell_count, int min_child_samples, int max_depth, int limits_nodes,
            i64* histograms, double* __restrict__ gains,
            const FeatureRule* __restrict__ feature_rules, const u8* __restrict__ in_tree,
            Candidate* __restrict__ candidates) {
  __shared__ FeatureCells of_node[SEARCH_THREADS / WARP_SIZE];
  __shared__ FeatureCells of_feature[SEARCH_THREADS / WARP_SIZE];
  const int tree = blockIdx.y, child_count = progress[tree].child_count;
  if (child_count == 0) return;
  const int warp_count = gridDim.x * warps_in_block();
  const int sharers = min(max(warp_count / child_count, 1), feature_count);
  histograms += (i64)tree * slot_count * cell_words * cell_count;

  for (int item = blockIdx.x * warps_in_block() + warp_index(); item < child_count * sharers;
       item += warp_count) {
    const int child = tree * 2 * batch_size + item / sharers;
    const Node& node = children[child];
    // Nothing is ever subtracted from the histogram of a node whose children must be leaves.
    const bool is_kept = node.depth + 1 < max_depth;
    const FeatureCells opened = open_cells(histograms, cell_words, cell_count, node,
                                           siblings[child], scales[tree], is_kept);
    const FeatureCells& cells = shared_by_warp(opened, of_node);
    const double parent_score = describe_parent(node, scales[tree]).score;
    const bool may_split = node.total.count >= 2 * (i64)min_child_samples;
    double best_gain = 0.0;
    for (int feature = item % sharers; feature < feature_count; feature += sharers) {
      if (features[feature].subset_index != NONE) continue;
      const i64 result = (i64)child * feature_count + feature;
      const double to_beat = limits_nodes ? 0.0 : best_gain;
      best_gain = to_beat;
      if (may_split && (!in_tree || in_tree[feature])) {
        const FeatureCells& own =
            shared_by_warp(cells.at(features[feature], node.total), of_feature);
        best_gain = search_feature(own, node, parent_score, scales[tree], min_child_samples,
                                   feature_rules[feature], to_beat, candidates + result);
      }
      if (lane_index() == 0) gains[result] = best_gain > to_beat ? best_gain : 0.0;
    }
  }
}
