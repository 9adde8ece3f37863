// What the searches for thresholds and for subsets share. Twin: backends/cpu/search.py.
//
// A warp searches one feature of one node. Lane l reads the bins l, l + 32, and so on.

__device__ __forceinline__ Sums shuffle_sums(Sums sums, int lane) {
  return {__shfl_sync(WHOLE_WARP, sums.gradient, lane), __shfl_sync(WHOLE_WARP, sums.hessian, lane),
          __shfl_sync(WHOLE_WARP, (int)sums.count, lane)};
}

// A feature's part of a node's histogram.
struct FeatureCells {
  i64* cells;
  const i64* sibling;  // null, unless `cells` still holds the parent's sums
  int plane_size, default_bin;
  bool unit_hessians;
  Sums default_sums;

  __device__ __forceinline__ i64 complete(i64 offset) const {
    if (sibling) return cells[offset] -= sibling[offset];
    return cells[offset];
  }

  // Subtracts the sibling on the way, so while there is one, each bin must be read just once.
  __device__ __forceinline__ Sums read(int bin) const {
    if (bin == default_bin) return default_sums;
    const i64 gradient = complete(bin), count = complete(2 * (i64)plane_size + bin);
    return {gradient, unit_hessians ? count : complete((i64)plane_size + bin), count};
  }

  __device__ __forceinline__ Sums running_sums(Sums own) const {
    const i64 gradient = warp_inclusive_sum(own.gradient);
    const i64 count = warp_inclusive_sum((int)own.count);
    return {gradient, unit_hessians ? count : warp_inclusive_sum(own.hessian), count};
  }

  __device__ __forceinline__ Sums warp_total(Sums own) const {
    return shuffle_sums(running_sums(own), WARP_SIZE - 1);
  }
};

// No row is added to a default bin, so it gets what the other bins leave of the node's total.
__device__ __forceinline__ FeatureCells open_cells(i64* histograms, int cell_count, int slot,
                                                   int sibling_slot, const Feature& feature,
                                                   Sums total, const Scales& scales) {
  i64* first = histograms + feature.first_cell;
  const i64 slot_size = 3 * (i64)cell_count;
  FeatureCells cells = {first + slot * slot_size,
                        sibling_slot < 0 ? nullptr : first + sibling_slot * slot_size,
                        cell_count,
                        feature.default_bin,
                        scales.hessian_bits == 0,
                        {0, 0, 0}};
  if (feature.default_bin == NONE) return cells;
  Sums stored = {0, 0, 0};
  for (int bin = lane_index(); bin < feature.bin_count; bin += WARP_SIZE) {
    stored = stored + cells.read(bin);
  }
  cells.sibling = nullptr;
  cells.default_sums = total - cells.warp_total(stored);
  return cells;
}

// 0 where the split is not allowed.
__device__ __forceinline__ double split_gain(Sums left, Sums total, double parent_score,
                                             const Scales& scales, int least_rows,
                                             double smoothing = 0.0) {
  const Sums right = total - left;
  if (min(left.count, right.count) < least_rows) return 0.0;
  if ((double)min(left.hessian, right.hessian) < scales.min_child_weight) return 0.0;
  const double score = leaf_score(left, scales, smoothing) + leaf_score(right, scales, smoothing);
  const double gain = score - parent_score;
  return gain > scales.min_split_gain && gain > score * ROUNDING_NOISE ? gain : 0.0;
}
