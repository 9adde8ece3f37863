// What the searches for thresholds and for subsets share. Twin: backends/cpu/search.py.
//
// A warp searches one feature of one node. Lane l reads the bins l, l + 32, and so on.

__device__ __forceinline__ Sums shuffle_sums(Sums sums, int lane) {
  return {__shfl_sync(WHOLE_WARP, sums.gradient, lane), __shfl_sync(WHOLE_WARP, sums.hessian, lane),
          __shfl_sync(WHOLE_WARP, (int)sums.count, lane)};
}

template <class Word>
__device__ __forceinline__ Word scan_word(Word word, Word& carried) {
  word = warp_inclusive_sum(word) + carried;
  carried = __shfl_sync(WHOLE_WARP, word, WARP_SIZE - 1);
  return word;
}

// A bin as it is stored, in the node's slot and in its sibling's.
struct Stored {
  Words own, sibling;
};

// A node's histogram, opened at one feature.
struct FeatureCells {
  i64* slot;
  const i64* sibling_slot;  // null, unless `slot` still holds the parent's sums
  int cell_count;
  Packing packing, slot_packing, sibling_packing;
  bool is_kept;  // whether the difference is written back
  int first_cell, bin_count, default_bin;
  Sums default_sums;

  __device__ __forceinline__ Stored fetch(int bin) const {
    Stored stored = {{0, 0, 0}, {0, 0, 0}};
    if (bin >= bin_count || bin == default_bin) return stored;
    stored.own = slot_packing.load(slot + first_cell + bin, cell_count);
    if (sibling_slot) {
      stored.sibling = sibling_packing.load(sibling_slot + first_cell + bin, cell_count);
    }
    return stored;
  }

  // Subtracts the sibling, so until `settle` each bin must be completed just once.
  __device__ __forceinline__ Sums complete(int bin, const Stored& stored) const {
    if (bin == default_bin) return default_sums;
    Sums sums = slot_packing.unpack(stored.own);
    if (!sibling_slot) return sums;
    sums = sums - sibling_packing.unpack(stored.sibling);
    if (is_kept && bin < bin_count) {
      packing.store(slot + first_cell + bin, cell_count, packing.pack(sums));
    }
    return sums;
  }

  // Zero past the last bin.
  __device__ __forceinline__ Sums read(int bin) const { return complete(bin, fetch(bin)); }

  // Call it once every bin has been read.
  __device__ __forceinline__ void settle() {
    if (!is_kept) return;
    sibling_slot = nullptr;
    slot_packing = packing;
  }

  // Through this lane, on top of `earlier`, which then takes in the whole warp. The sums are
  // shuffled as words, of which a small node has fewer.
  __device__ __forceinline__ Sums running_sums(Sums own, Words& earlier) const {
    Words words = packing.pack(own);
    words.first = scan_word(words.first, earlier.first);
    if (packing.words > 1) words.second = scan_word(words.second, earlier.second);
    if (packing.words > 2) words.third = scan_word(words.third, earlier.third);
    return packing.unpack(words);
  }

  __device__ __forceinline__ Sums warp_total(Sums own) const {
    Words total = {0, 0, 0};
    running_sums(own, total);
    return packing.unpack(total);
  }

  // No row is added to a default bin, so it gets what the other bins leave of the node's total.
  __device__ __forceinline__ FeatureCells at(const Feature& feature, const Sums& total) const {
    FeatureCells cells = *this;
    cells.first_cell = feature.first_cell;
    cells.bin_count = feature.bin_count;
    cells.default_bin = feature.default_bin;
    if (feature.default_bin == NONE) return cells;
    Sums stored = {0, 0, 0};
    for (int bin = lane_index(); bin < feature.bin_count; bin += WARP_SIZE) {
      stored = stored + cells.read(bin);
    }
    cells.settle();
    cells.default_sums = total - cells.warp_total(stored);
    return cells;
  }
};

// `histograms` are one tree's. The result has no feature until `at` gives it one.
__device__ __forceinline__ FeatureCells open_cells(i64* histograms, int cell_words, int cell_count,
                                                   const Node& node, Sibling sibling,
                                                   const Scales& scales, bool is_kept = true) {
  const i64 slot_size = (i64)cell_words * cell_count;
  const int rows = (int)node.total.count;
  return {histograms + node.slot * slot_size,
          sibling.slot < 0 ? nullptr : histograms + sibling.slot * slot_size,
          cell_count,
          packing_of(scales, rows),
          packing_of(scales, rows + sibling.count),
          packing_of(scales, sibling.count),
          is_kept,
          0, 0, NONE, {0, 0, 0}};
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
