// Finds the best threshold of each (new node, numeric feature), and completes a larger child's
// histogram on the way by subtracting its sibling's from their parent's.
//
// Shapes:  children, sibling_slots [tree][2 * batch_size]; histograms as in histogram.cu;
//          gains, candidates [tree][2 * batch_size][feature_count]. A gain of 0 means no split.
// Threads: one warp per (node, feature), one lane per bin, 32 bins at a time.
// Order:   the prefix sums are integers. Equal gains go to the lower bin, then to missing right.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "newton.cuh"
#include "search.cuh"

extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 3)
find_splits(const Progress* __restrict__ progress, const Node* __restrict__ children,
            const int* __restrict__ sibling_slots, const Scales* __restrict__ scales,
            int batch_size, const Feature* __restrict__ features, int feature_count, int slot_count,
            int cell_count, int min_child_samples, i64* histograms, double* __restrict__ gains,
            const FeatureRule* __restrict__ feature_rules, const u8* __restrict__ in_tree,
            Candidate* __restrict__ candidates) {
  const i64 tree = blockIdx.y;
  const int item_count = progress[tree].child_count * feature_count;
  if (item_count == 0) return;
  const Scales own_scales = scales[tree];
  histograms += tree * slot_count * 3 * cell_count;

  for (int item = blockIdx.x * warps_in_block() + warp_index(); item < item_count;
       item += gridDim.x * warps_in_block()) {
    const i64 child = tree * 2 * batch_size + item / feature_count;
    const int feature = item % feature_count;
    if (features[feature].subset_index != NONE) continue;
    const i64 result = child * feature_count + feature;
    const Sums total = children[child].total;
    if (total.count < 2 * (i64)min_child_samples || (in_tree && !in_tree[feature])) {
      if (lane_index() == 0) gains[result] = 0.0;
      continue;
    }
    const int bin_count = features[feature].bin_count, direction = feature_rules[feature].direction;
    const FeatureCells cells =
        open_cells(histograms, cell_count, children[child].slot, sibling_slots[child],
                   features[feature], total, own_scales);
    const Parent parent = describe_parent(children[child], own_scales);

    Sums earlier = {0, 0, 0}, missing = {0, 0, 0}, best_left = {0, 0, 0};
    double best_gain = 0.0;
    int best_choice = 0;  // 2 * bin + whether missing values go left
    for (int first = 0; first < bin_count; first += WARP_SIZE) {
      const int bin = first + lane_index();
      const Sums own = bin < bin_count ? cells.read(bin) : Sums{0, 0, 0};
      if (first == 0) missing = shuffle_sums(own, MISSING_BIN);
      if (!__any_sync(WHOLE_WARP, own.count > 0)) continue;
      const Sums through = cells.running_sums(own) + earlier;
      earlier = shuffle_sums(through, WARP_SIZE - 1);

      // An empty bin would only repeat the split of the bin before it.
      const int sides = own.count == 0 || bin == MISSING_BIN ? 0 : missing.count == 0 ? 1 : 2;
      for (int missing_left = 0; missing_left < sides; ++missing_left) {
        const Sums left = missing_left ? through : through - missing;
        // Missing values against all the others says nothing of order.
        const bool is_ordered = missing_left || through.count < total.count;
        const double gain =
            split_gain(left, parent, own_scales, min_child_samples, is_ordered ? direction : 0);
        if (gain > best_gain) {
          best_gain = gain;
          best_choice = 2 * bin + missing_left;
          best_left = left;
        }
      }
    }

    warp_best(best_gain, best_choice);
    int bin = best_choice / 2, missing_left = best_choice % 2;
    if (lane_index() != bin % WARP_SIZE) continue;
    gains[result] = best_gain;
    if (best_gain == 0.0) continue;
    const i64 right_count = total.count - best_left.count;
    if (missing.count == 0) {
      missing_left = best_left.count >= right_count;
    } else if (!missing_left && right_count == missing.count) {
      bin = bin_count - 1;  // missing against the rest: larger values belong with the rest too
    }
    candidates[result] = {best_left, bin, missing_left};
  }
}
