// Finds the best subset of levels of each (new node, categorical feature): one level alone, or
// the first or last few in the order of gradient / hessian. Missing values are a level like any.
//
// Shapes:  categorical_features [categorical_count]; candidate_subsets
//          [tree][2 * batch_size][categorical_count][SUBSET_SIZE]; the rest as in split.cu.
// Threads: one warp per (node, feature). A subset holds no more levels than a warp has lanes, so
//          nothing is sorted: the lanes keep the two ends of the order as the levels stream by.
// Order:   equal ratios rank by bin. Equal gains go to a single level, the lower bin first, then
//          to the low end, then to the high end, the smaller subset first.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "newton.cuh"
#include "cells.cuh"
#include "search.cuh"

static_assert(SUBSET_SIZE == WARP_SIZE, "a lane stands for one member of a subset");

struct Ranked {
  double ratio;
  int bin;
};

__device__ __forceinline__ bool precedes(Ranked a, Ranked b) {
  return a.ratio < b.ratio || (a.ratio == b.ratio && a.bin < b.bin);
}

__device__ __forceinline__ Ranked shuffle_ranked(Ranked own, int lane) {
  return {__shfl_sync(WHOLE_WARP, own.ratio, lane), __shfl_sync(WHOLE_WARP, own.bin, lane)};
}

// Lane i holds the i-th of all the levels offered so far.
__device__ __forceinline__ void keep_first(Ranked& kept, Ranked offer, bool offers) {
  const Ranked last = shuffle_ranked(kept, WARP_SIZE - 1);
  u32 waiting = __ballot_sync(WHOLE_WARP, offers && precedes(offer, last));
  for (; waiting; waiting &= waiting - 1) {
    const Ranked arrival = shuffle_ranked(offer, __ffs(waiting) - 1);
    const Ranked previous = shuffle_ranked(kept, max(lane_index() - 1, 0));
    if (precedes(arrival, kept)) {
      kept = lane_index() > 0 && precedes(arrival, previous) ? previous : arrival;
    }
  }
}

__device__ __forceinline__ void write_ascending(int own, int* subset) {
  int rank = 0;
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    const int other = __shfl_sync(WHOLE_WARP, own, lane);
    rank += other < own || (other == own && lane < lane_index());
  }
  subset[rank] = own;
}

extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 3)
find_subsets(const Progress* __restrict__ progress, const Node* __restrict__ children,
             const Sibling* __restrict__ siblings, const Scales* __restrict__ scales,
             int batch_size, const Feature* __restrict__ features, int feature_count,
             const int* __restrict__ categorical_features, int categorical_count, int slot_count,
             int cell_words, int cell_count, int min_child_samples, i64* histograms,
             double* __restrict__ gains, const u8* __restrict__ in_tree,
             Candidate* __restrict__ candidates, int* __restrict__ candidate_subsets) {
  const i64 tree = blockIdx.y;
  const int item_count = progress[tree].child_count * categorical_count;
  if (item_count == 0) return;
  const Scales own_scales = scales[tree];
  const double smoothing = own_scales.subset_smoothing;
  histograms += tree * slot_count * cell_words * cell_count;

  for (int item = blockIdx.x * warps_in_block() + warp_index(); item < item_count;
       item += gridDim.x * warps_in_block()) {
    const i64 child = tree * 2 * batch_size + item / categorical_count;
    const int feature = categorical_features[item % categorical_count];
    const i64 result = child * feature_count + feature;
    const Sums total = children[child].total;
    if (total.count < 2 * (i64)min_child_samples || (in_tree && !in_tree[feature])) {
      if (lane_index() == 0) gains[result] = 0.0;
      continue;
    }
    const int bin_count = features[feature].bin_count;
    FeatureCells cells =
        open_cells(histograms, cell_words, cell_count, children[child], siblings[child], own_scales)
            .at(features[feature], total);
    const Parent parent = describe_parent(children[child], own_scales);

    double best_gain = 0.0;
    int best_choice = 0;  // a single bin, or bin_count + end * WARP_SIZE + the last member's lane
    int ranked_count = 0;
    const Ranked nothing = {power_of_two(EXPONENT_BIAS + 1), 0};  // at infinity
    Ranked lowest = nothing, highest = nothing;                   // `highest` is negated
    for (int first = 0; first < bin_count; first += WARP_SIZE) {
      const int bin = first + lane_index();
      const Sums own = cells.read(bin);
      const double gain = split_gain(own, parent, own_scales, min_child_samples);
      if (gain > best_gain) {
        best_gain = gain;
        best_choice = bin;
      }
      const bool ranks = own.count >= RANKED_LEVEL_ROWS && bin_count > SINGLES_ONLY_BINS;
      const u32 ranking_lanes = __ballot_sync(WHOLE_WARP, ranks);
      if (!ranking_lanes) continue;
      ranked_count += __popc(ranking_lanes);
      const double ratio = (double)own.gradient / ((double)own.hessian + smoothing);
      keep_first(lowest, {ratio, bin}, ranks);
      keep_first(highest, {-ratio, -bin}, ranks);
    }
    cells.settle();
    __syncwarp();  // from here on, a lane reads bins that other lanes have completed

    const int least_rows = max(min_child_samples, SUBSET_ROWS);
    const bool is_tried = lane_index() < (ranked_count + 1) / 2;
    for (int end = 0; end < 2; ++end) {
      const int bin = end ? -highest.bin : lowest.bin;
      Words earlier = {0, 0, 0};
      const Sums left = cells.running_sums(is_tried ? cells.read(bin) : Sums{0, 0, 0}, earlier);
      if (!is_tried) continue;
      const double gain = split_gain(left, parent, own_scales, least_rows, 0, smoothing);
      if (gain > best_gain) {
        best_gain = gain;
        best_choice = bin_count + end * WARP_SIZE + lane_index();
      }
    }
    warp_best(best_gain, best_choice);
    if (lane_index() == 0) gains[result] = best_gain;
    if (best_gain == 0.0) continue;

    const int rank = best_choice - bin_count;
    const bool is_member = lane_index() <= max(rank, 0) % WARP_SIZE;
    const int bin = rank < 0 ? best_choice : rank < WARP_SIZE ? lowest.bin : -highest.bin;
    const Sums left = cells.warp_total(is_member ? cells.read(bin) : Sums{0, 0, 0});
    bool missing_left = __any_sync(WHOLE_WARP, is_member && bin == MISSING_BIN);
    if (cells.read(MISSING_BIN).count == 0) missing_left = 2 * left.count >= total.count;
    if (lane_index() == 0) candidates[result] = {left, SUBSET, missing_left};
    write_ascending(is_member && bin != MISSING_BIN ? bin : NO_LEVEL,
                    candidate_subsets +
                        (child * categorical_count + item % categorical_count) * SUBSET_SIZE);
  }
}
