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

// What a split of a node is measured against.
struct Parent {
  Sums total;
  Bounds bounds;
  double score;
};

__device__ __forceinline__ Parent describe_parent(const Node& node, const Scales& scales) {
  return {node.total, node.bounds, newton_step(node.total, scales, node.bounds).score};
}

// 0 where the split is not allowed. A `direction` of 1 wants the right value to be no lower.
__device__ __forceinline__ double split_gain(Sums left, const Parent& parent, const Scales& scales,
                                             int least_rows, int direction = 0,
                                             double smoothing = 0.0) {
  const Sums right = parent.total - left;
  if (min(left.count, right.count) < least_rows) return 0.0;
  if ((double)min(left.hessian, right.hessian) < scales.min_child_weight) return 0.0;
  const Step first = newton_step(left, scales, parent.bounds, smoothing);
  const Step second = newton_step(right, scales, parent.bounds, smoothing);
  if (first.value == second.value || (second.value - first.value) * direction < 0.0) return 0.0;
  const double gain = (first.score + second.score) - parent.score;
  const double noise = (fabs(first.score) + fabs(second.score)) * ROUNDING_NOISE;
  return gain > scales.min_split_gain && gain > noise ? gain : 0.0;
}
