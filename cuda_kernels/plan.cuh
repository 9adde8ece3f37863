// What the planners in plan.cu and symmetric.cu share: a chosen split becomes two children, and
// the next round's work on their rows.

constexpr int NO_SLOT = -1;

__device__ __forceinline__ Sibling no_sibling() { return {NO_SLOT, 0}; }

__device__ __forceinline__ Node unsplit_node(Sums total, Bounds bounds, u64 path, int parent,
                                             int depth, int begin, int held, int slot) {
  return {0.0, path, bounds, total, {0, 0, 0}, 0, 0, parent, depth, begin, held, slot, 0, 0};
}

// Under a monotone constraint, the middle of the children's values divides all that grows below.
__device__ __forceinline__ Bounds child_bounds(const Node& node, int side, int direction,
                                               int bin_count, const Scales& scales) {
  Bounds bounds = node.bounds;
  if (direction == 0 || node.bin == bin_count - 1) return bounds;
  const double middle = 0.5 * (newton_step(node.left, scales, bounds).value +
                               newton_step(node.total - node.left, scales, bounds).value);
  if ((direction > 0) == (side == 1)) {
    bounds.lower = middle;
  } else {
    bounds.upper = middle;
  }
  return bounds;
}

// By a warp: the lowest feature among those with the highest gain, which is 0 if none has a split.
__device__ __forceinline__ int best_feature(const double* gains, int feature_count, double& gain) {
  gain = 0.0;
  int feature = 0;
#pragma unroll 8
  for (int f = lane_index(); f < feature_count; f += WARP_SIZE) {
    if (gains[f] > gain) {
      gain = gains[f];
      feature = f;
    }
  }
  warp_best(gain, feature);
  return feature;
}

// One tree's work lists.
struct Work {
  Split* splits;
  u64* split_tallies;
  Node* children;
  Sibling* siblings;
  Build* builds;
};

// A thread's node to expand, and where it and its children go.
struct Expansion {
  const Node* node;  // null for a thread without one
  int position;      // in the order
  i64 subset;        // where its subset starts
  int split_index, child_index;
};

// By a block. The i-th histogram to be built gets free_slot(i). Returns a Progress with only the
// sizes of the lists of chunks and of builds. On a cluster, place_rows then corrects which rows
// the children and the builds have.
template <class FreeSlot>
__device__ __forceinline__ Progress expand(const Expansion& own, const Work& work,
                                           const Feature* features,
                                           const FeatureRule* feature_rules, const Scales& scales,
                                           bool on_cluster, FreeSlot free_slot) {
  // The larger child takes over its parent's histogram. Without one, both are built from rows.
  const Node* node = own.node;
  const int count = node ? (int)node->total.count : 0;
  const int left_count = node ? (int)node->left.count : 0;
  const bool subtracts = node && node->slot != NO_SLOT;
  const int built_rows = subtracts ? min(left_count, count - left_count) : count;
  const int own_builds = !node ? 0 : subtracts ? 1 : 2;
  const BlockSum chunks = block_sum(divide_up(node ? node->held : 0, CHUNK_ROWS));
  const BlockSum build_indices = block_sum(own_builds);
  const BlockSum build_offsets = block_sum((i64)built_rows + own_builds * BUILD_OVERHEAD);
  const Progress sizes = {build_offsets.total, 0, 0, 0, (int)build_indices.total,
                          (int)chunks.total, 0};
  if (!node) return sizes;

  work.splits[own.split_index] = {(int)chunks.before, node->begin, node->held, left_count,
                                  node->depth, node->feature, node->bin, node->missing_left,
                                  own.subset};
  work.split_tallies[own.split_index] = 0;
  const int larger_side = left_count <= count - left_count;
  int next_build = (int)build_indices.before;
  i64 offset = build_offsets.before;
  for (int side = 0; side < 2; ++side) {
    const Sums total = side ? node->total - node->left : node->left;
    const int begin = node->begin + side * left_count;
    const bool inherits = subtracts && side == larger_side;
    const int slot = inherits ? node->slot : free_slot(next_build);
    const Bounds bounds = child_bounds(*node, side, feature_rules[node->feature].direction,
                                       features[node->feature].bin_count, scales);
    work.children[own.child_index + side] =
        unsplit_node(total, bounds, hash_counter(node->path, side), 2 * own.position + side,
                     node->depth + 1, begin, on_cluster ? NONE : (int)total.count, slot);
    work.siblings[own.child_index + side] =
        inherits ? Sibling{free_slot((int)build_indices.before), built_rows} : no_sibling();
    if (inherits) continue;
    const int own_rows = (int)total.count;
    work.builds[next_build++] = {offset, total.count, begin, own_rows, node->depth + 1, slot};
    offset += own_rows + BUILD_OVERHEAD;
  }
  return sizes;
}
